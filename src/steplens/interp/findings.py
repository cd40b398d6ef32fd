"""The tables of probes, SAEs and features, and what they show of each PRM."""

from collections.abc import Iterator, Sequence

import polars as pl

from steplens.core.findings import Caveat, Evidence, Finding
from steplens.core.rows import row_of
from steplens.interp.probes import Probe
from steplens.interp.rows import CategoryRow, FeatureContext, FeatureRow, Quality
from steplens.report.contents import Examples, Json, Results, Table, section
from steplens.report.examples import rounded, within
from steplens.report.published import Exhibit, Line, Ours, Pair
from steplens.report.tables import highest_first, quote
from steplens.report.wording import counted, listed, noted, number, percent, span

PROBES = Table("probes", Probe, "Linear probes of the reward")
SAE = Table(
    "sae",
    Quality,
    "The quality of each SAE",
    needs=("features", "feature_categories", "feature_contexts"),
)
FEATURES = Table(
    "features",
    FeatureRow,
    "Features that prefer reasoning traces",
    keys=("feature",),
    needs=("sae",),
    highest=("validated", "score"),
)
CATEGORIES = Table(
    "feature_categories", CategoryRow, "What features fire on", keys=("category",), needs=("sae",)
)
CONTEXTS = Table(
    "feature_contexts", FeatureContext, "Where features fire most", needs=("sae",), listed=False
)

MAX_FEATURES = 1500
_FEATURE = ("prm", "layer", "feature")
# Each of many layers may have its own note.
_MOST_NOTES = 3


@section(
    "inside",
    "What does the PRM look at?",
    order=70,
    tables=(PROBES, SAE, FEATURES, CATEGORIES),
    remark="Probes and features describe what a PRM represents. They do not show that it causes "
    "a reward, or that it explains a verdict above.",
)
def inside(results: Results) -> Iterator[Finding]:
    for prm in sorted({*results.by(PROBES, "prm"), *results.by(SAE, "prm")}):
        text, evidence = f"The features of {prm} were not analysed.", list[Evidence]()
        if results.rows(CATEGORIES, prm=prm):
            text, evidence = _features(results, prm)
        if layers := results.rows(SAE, prm=prm):
            evidence.append(_sae(layers))
        probes = results.by(PROBES, "kind", "policy", "layer", prm=prm)
        for _, policy in sorted({key[:2] for key in probes}):
            own = {key[2]: probes[key][0] for key in sorted(probes) if key[1] == policy}
            evidence.append(_probes(policy, own))
        yield Finding("inside", "measured", text, evidence=evidence)


def pooled_categories(shares: pl.DataFrame) -> pl.DataFrame:
    """Each category's `share` and `random_share`; a layer weighs as its validated features do."""
    weight = pl.col("validated_features")

    def mean(share: pl.Expr) -> pl.Expr:
        return ((share * weight).sum() / weight.filter(share.is_not_null()).sum()).fill_nan(None)

    by_category = shares.group_by("category", maintain_order=True)
    return by_category.agg(mean(pl.col("share")), mean(pl.col("random_share")))


def _features(results: Results, prm: str) -> tuple[str, list[Evidence]]:
    # With up to a million features, only the best one becomes a typed row.
    features, shares = results.frame(FEATURES, prm=prm), results.frame(CATEGORIES, prm=prm)
    validated = highest_first(features.filter("validated"), FEATURES.highest)
    live, layers = features["score"].count(), shares["layer"].n_unique()
    text = f"Scored: {counted(live, 'live feature')} in {counted(layers, 'layer')}."
    evidence = [Evidence(text, noted(*results.rows(CATEGORIES, prm=prm))[:_MOST_NOTES])]
    if validated.is_empty():
        return f"No feature of {prm} was validated as preferring reasoning traces.", evidence
    if pooled := pooled_categories(shares).drop_nulls().rows():
        parts = [f"{name} {percent(share)} ({percent(random)})" for name, share, random in pooled]
        text = f"Their categories, with matched random features in brackets: {listed(parts)}."
        evidence.append(Evidence(text))
    count = counted(validated.height, "feature")
    text = f"{prm} has {count} validated as preferring reasoning traces"
    if tokens := row_of(FeatureRow, validated.row(0, named=True)).top_tokens:
        text += f"; the highest-scoring fires most on {listed(map(quote, tokens[:3]))}"
    return f"{text}.", evidence


def _sae(layers: Sequence[Quality]) -> Evidence:
    explained = [row.explained_variance for row in layers if row.explained_variance is not None]
    text = "No SAE could be evaluated."
    if explained:
        text = f"The SAEs explain {span(explained, '.1%')} of their layers' variance."
    return Evidence(text, noted(*layers)[:_MOST_NOTES])


def _probes(policy: str, by_layer: dict[int, Probe]) -> Evidence:
    fitted = [layer for layer, row in by_layer.items() if row.r2 is not None]
    if not fitted:
        caveats = noted(*by_layer.values())[:_MOST_NOTES]
        return Evidence(f"{policy}: no probe could be fitted.", caveats)
    ends, last = {at: by_layer[at] for at in (fitted[0], fitted[-1])}, by_layer[fitted[-1]]
    scores = [f"{number(row.r2, 'z.2f')} at layer {layer}" for layer, row in ends.items()]
    text = (
        f"{policy}: a probe reads the reward with R² {listed(scores)}; surface features give "
        f"{number(last.surface_r2, 'z.2f')}."
    )
    caveats = noted(*ends.values())
    if last.overflow_rows and last.rows:
        text_of_share = f"{percent(last.overflow_rows / last.rows)} of the steps"
        caveats.append(
            Caveat(f"{text_of_share} lay beyond the PRM's context.", rows=last.overflow_rows)
        )
    return Evidence(text, caveats)


def feature_views(results: Results, room: int) -> list[Json]:
    """The features that have contexts. Layers take turns, so that none crowds out the others."""
    if FEATURES not in results:
        return []
    features, contexts = results.frame(FEATURES), results.frame(CONTEXTS)
    keys = contexts.select(_FEATURE).unique().cast({n: features.schema[n] for n in _FEATURE})
    shown = features.join(keys, on=_FEATURE, how="semi", maintain_order="left")
    turn = pl.int_range(pl.len()).over("prm", "layer")
    ranked = highest_first(shown, FEATURES.highest)
    ranked = ranked.sort(~pl.col("validated"), turn, nulls_last=True, maintain_order=True)
    ranked = ranked.head(MAX_FEATURES)
    wanted = ranked.select(_FEATURE).cast({name: contexts.schema[name] for name in _FEATURE})
    by_feature = contexts.join(wanted, on=_FEATURE, how="semi").sort("rank")
    groups = by_feature.partition_by(_FEATURE, as_dict=True)
    views = []
    for row in ranked.iter_rows(named=True):
        own = groups[tuple(row[name] for name in _FEATURE)]
        own = own.unique("tokens", keep="first", maintain_order=True)
        view = {name: row[name] for name in (*_FEATURE, "validated", "category")}
        view |= {name: rounded(row[name]) for name in ("score", "q", "cohens_d")}
        view["top_tokens"] = [*map(quote, row["top_tokens"] or [])]
        view["contexts"] = [
            {
                "source": f"{each['policy']} · {each['dataset']}",
                "tokens": each["tokens"],
                "activations": [rounded(value) or 0 for value in each["activations"]],
            }
            for each in own.iter_rows(named=True)
        ]
        views.append(view)
    return within(views, room)


def _published_variance(paper: Json, exhibit: Json, ours: Ours[Quality]) -> Iterator[Line]:
    for layer, printed in exhibit["rows"].items():
        row = ours.first(prm=paper["prm"], layer=int(layer)) or Quality(latents=0)
        pairs = {"Explained variance": Pair(printed, row.explained_variance)}
        yield Line("", layer, pairs, noted(row))


FEATURE_VIEWS = Examples("features", 3_000_000, feature_views)
PUBLISHED_VARIANCE = Exhibit(
    "explained_variance",
    SAE,
    _published_variance,
    "Variance that each SAE explains",
    "Layer",
    "The paper does not name the problems that its SAEs were trained on. Its text gives a range "
    "of 0.72 to 0.92, and this table 0.70 to 0.91.",
)
