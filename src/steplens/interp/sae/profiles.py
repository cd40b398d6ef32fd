"""What each feature fires on: the classes of tokens, profiles, and the categories of features.

A profile does not grow with the text that was read. It has a row for each feature that fired, with
its `fires`, its activation mass on each token class, its heaviest `tokens` and its strongest
`contexts`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from steplens.config.reflection import REFLECTION_WORDS

CLASSES = ("formatting", "math", "reflection", "other")

_MATH_TERMS = (
    "add|addition|angle|area|average|circle|coefficient|cos|cube|decimal|denominator|derivative|"
    "diameter|difference|digit|divide|divided|divisible|divisor|equal|equation|exponent|factor|"
    "formula|fraction|function|inequality|integer|integral|log|logarithm|matrix|minus|mod|modulo|"
    "multiple|multiplied|multiply|numerator|percent|perimeter|plus|polynomial|prime|probability|"
    "product|quotient|radius|ratio|remainder|root|sin|slope|square|squared|subtract|sum|tan|times|"
    "triangle|variable|vector|volume"
)
_LAYOUT_COMMANDS = "begin|boxed|displaystyle|end|left|mathbf|mathrm|q?quad|right|text|textbf"
_REFLECTION = "|".join(map(re.escape, sorted(REFLECTION_WORDS, key=len, reverse=True)))
_LETTER = r"[^\W\d_]"

# At each place the first alternative wins. A token that spans several gets the highest rank.
_SPANS = {
    "invisible": (4, "formatting", r"[^\S \t\r\n]|[\u00ad\u200b-\u200f\u2060\ufeff]"),
    "markup": (
        0,
        "formatting",
        rf"</?[a-z_|]{{3,}}>|\*{{2,}}|-{{2,}}|={{3,}}|^[ \t]*[-*+>](?= )|"
        rf"\\(?:{_LAYOUT_COMMANDS})(?!{_LETTER})|(?<={_LETTER}{{2}})-(?={_LETTER})",
    ),
    "reflection": (3, "reflection", rf"(?:{_REFLECTION})(?:s|ed|ing)?(?!{_LETTER})"),
    "math": (
        2,
        "math",
        rf"\\[a-z]+|\d+(?:[.,]\d+)*|[-+*/=<>^%°±×÷·²³\u0391-\u03c9\u2200-\u22ff]|"
        rf"(?:(?:{_MATH_TERMS})s?|(?<!['’])[b-hj-z])(?!{_LETTER})",
    ),
    "word": (1, "other", rf"{_LETTER}+"),
}
_PATTERN = re.compile(
    "|".join(f"(?P<{name}>{pattern})" for name, (_, _, pattern) in _SPANS.items()),
    re.IGNORECASE | re.MULTILINE,
)
_CLASS_OF_RANK = {rank: CLASSES.index(name) for rank, name, _ in _SPANS.values()}

_CONTEXTS = 8
_BEFORE, _AFTER = 12, 4
# More than are reported, since a token that is dropped at one merge loses its mass so far.
_KEPT_TOKENS = 64

TRACE_COLUMNS = pl.Schema({"dataset": pl.String(), "problem_id": pl.String(), "sample": pl.Int32()})
TOKEN_COLUMNS = pl.Schema(
    {
        "trace": pl.Int64(),
        "text": pl.String(),
        "name": pl.String(),
        "class": pl.Int8(),
        "ends_step": pl.Boolean(),
    }
)

_TOP_TOKENS = 10
_MATCHES = 10


def classify_tokens(texts: Sequence[str]) -> list[int]:
    """Return each token's index in `CLASSES`, given the text that it adds to a step.

    The whole step is matched, so `Alternatively` is reflection however it is split. A token that
    adds no text, being the first bytes of a character, has the class of the one that ends it.
    """
    text = "".join(texts)
    ranks = bytearray(len(text))
    for match in _PATTERN.finditer(text):
        ranks[match.start() : match.end()] = [_SPANS[str(match.lastgroup)][0]] * len(match[0])
    classes, end, rank = [], len(text), 0
    for token in reversed(texts):
        rank = max(ranks[end - len(token) : end], default=rank)
        classes.append(_CLASS_OF_RANK[rank])
        end -= len(token)
    return classes[::-1]


def token_names(texts: Sequence[str]) -> list[str]:
    """`texts`, with the first bytes of a character named after the token that ends it."""
    names, name = [], "\N{REPLACEMENT CHARACTER}"
    for text in reversed(texts):
        name = text or name
        names.append(name)
    return names[::-1]


@dataclass(frozen=True)
class Firings:
    """The features that fire on the steps' own tokens in some traces."""

    traces: pl.DataFrame
    """dataset, problem_id, sample, and the number of `tokens` that are not sinks."""
    tokens: pl.DataFrame
    """In order: `trace` as a row of `traces`, `text`, `name`, `class` and `ends_step`."""
    token: np.ndarray
    """[firings]: rows of `tokens`. Firings are sorted by this, then by feature."""
    feature: np.ndarray
    activation: np.ndarray
    latents: int

    def sums(self) -> np.ndarray:
        """Each trace's total activations [traces, latents]."""
        cells = self.tokens["trace"].to_numpy()[self.token] * self.latents + self.feature
        shape = (len(self.traces), self.latents)
        return np.bincount(cells, self.activation, shape[0] * shape[1]).reshape(shape)


def no_firings() -> Firings:
    """Return empty firings, of no latents in no traces."""
    traces = pl.DataFrame(schema={**TRACE_COLUMNS, "tokens": pl.Int64()})
    indices = np.empty(0, np.int64)
    tokens = pl.DataFrame(schema=TOKEN_COLUMNS)
    return Firings(traces, tokens, indices, indices, np.empty(0, np.float32), 0)


def profile_of(firings: Firings) -> pl.DataFrame:
    events = firings.tokens.select("trace", "name", "class")[firings.token].with_columns(
        token=pl.Series(firings.token),
        feature=pl.Series(firings.feature, dtype=pl.Int32),
        activation=pl.Series(firings.activation, dtype=pl.Float64),
    )
    masses = {
        name: pl.col("activation").filter(pl.col("class") == index).sum()
        for index, name in enumerate(CLASSES)
    }
    totals = events.group_by("feature").agg(fires=pl.len().cast(pl.Int64), **masses)
    tokens = events.select("feature", token="name", mass="activation")
    return _assemble(totals, tokens, _contexts(firings, events))


def merge_profiles(profiles: Sequence[pl.DataFrame]) -> pl.DataFrame:
    rows = pl.concat(profiles)
    totals = rows.group_by("feature").agg(pl.col("fires", *CLASSES).sum())
    return _assemble(totals, _flatten(rows, "tokens"), _flatten(rows, "contexts"))


def label_contexts(profile: pl.DataFrame, policy: str) -> pl.DataFrame:
    """Record whose traces the contexts are from, before several policies are merged."""
    labelled = pl.element().struct.with_fields(policy=pl.lit(policy))
    return profile.with_columns(pl.col("contexts").list.eval(labelled))


def contexts_of(profile: pl.DataFrame) -> pl.DataFrame:
    """Return one row per context, with its `rank` from 1 among those of its feature."""
    rank = pl.int_range(1, pl.len() + 1).over("feature")
    return _flatten(profile, "contexts").insert_column(1, rank.alias("rank"))


def _contexts(firings: Firings, events: pl.DataFrame) -> pl.DataFrame:
    """The text around each feature's peaks. A trace gives one, so no passage fills the list."""
    peaks = _strongest(
        events.group_by("feature", "trace")
        .agg(pl.col("activation").max(), pl.col("token").get(pl.col("activation").arg_max()))
        .sort("trace"),
        "activation",
        _CONTEXTS,
    ).with_row_index("peak")
    places = peaks["token"].to_numpy()[:, None] + np.arange(-_BEFORE, _AFTER + 1)
    trace = np.append(firings.tokens["trace"].to_numpy(), -1)
    inside = trace[places.clip(-1, len(trace) - 1)] == peaks["trace"].to_numpy()[:, None]
    peak, places = inside.nonzero()[0], places[inside]
    keys = firings.token * firings.latents + firings.feature
    wanted = places * firings.latents + peaks["feature"].to_numpy()[peak]
    rows = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    # The blank line that the PRM's marker stands for.
    text = pl.col("text") + pl.when("ends_step").then(pl.lit("\n\n")).otherwise(pl.lit(""))
    around = (
        firings.tokens[places]
        .select(
            peak=pl.Series(peak, dtype=peaks["peak"].dtype),
            tokens=text,
            activations=pl.Series(np.where(keys[rows] == wanted, firings.activation[rows], 0)),
        )
        .group_by("peak", maintain_order=True)
        .agg("tokens", "activations")
    )
    sources = firings.traces.drop("tokens")[peaks["trace"]]
    return peaks.select("feature", "activation").hstack(sources).hstack(around.drop("peak"))


def _assemble(totals: pl.DataFrame, tokens: pl.DataFrame, contexts: pl.DataFrame) -> pl.DataFrame:
    tokens = tokens.group_by("feature", "token").agg(pl.col("mass").sum()).sort("token")
    lists = {
        "tokens": _strongest(tokens, "mass", _KEPT_TOKENS),
        "contexts": _strongest(contexts, "activation", _CONTEXTS),
    }
    for name, rows in lists.items():
        nested = rows.group_by("feature").agg(pl.struct(pl.exclude("feature")).alias(name))
        totals = totals.join(nested, on="feature")
    return totals.sort("feature")


def _strongest(rows: pl.DataFrame, column: str, count: int) -> pl.DataFrame:
    """Each feature's first `count` rows by `column`. Ties keep their order."""
    ranked = rows.sort("feature", column, descending=[False, True], maintain_order=True)
    return ranked.filter(pl.int_range(pl.len()).over("feature") < count)


def _flatten(profile: pl.DataFrame, column: str) -> pl.DataFrame:
    return profile.select("feature", column).explode(column).unnest(column)


def describe_features(profile: pl.DataFrame) -> pl.DataFrame:
    """A feature's category is the token class that has most of its activation mass."""
    masses = pl.concat_list(CLASSES)
    total = masses.list.sum()
    heaviest = pl.col("tokens").list.head(_TOP_TOKENS)
    return profile.select(
        "feature",
        category=masses.list.arg_max().replace_strict(
            dict(enumerate(CLASSES)), return_dtype=pl.String
        ),
        top_tokens=heaviest.list.eval(pl.element().struct.field("token")),
        fires="fires",
        **{f"{name}_share": pl.col(name) / total for name in CLASSES},
    )


def matched_features(features: pl.DataFrame) -> np.ndarray:
    """Return the rows [validated, matches] of features that fire as often as each validated one.

    Rare and common features fall in different categories, so an unmatched sample would mislead.
    """
    validated, rate = features["validated"].to_numpy(), np.log(features["fires"].to_numpy())
    others = np.flatnonzero(~validated)
    nearest = [
        others[np.abs(rate[others] - validated_rate).argsort(kind="stable")[:_MATCHES]]
        for validated_rate in rate[validated]
    ]
    return np.array(nearest, dtype=int).reshape(len(nearest), min(_MATCHES, len(others)))


def category_shares(features: pl.DataFrame) -> pl.DataFrame:
    """Return one row per category, from the live features.

    `random_share` is the mean over all choices of one match for each validated feature.
    """
    category = features["category"]
    groups = {
        "share": category.filter(features["validated"]),
        "random_share": category.gather(matched_features(features).ravel()),
        "live_share": category,
    }
    shares = {
        column: pl.Series([(group == name).mean() for name in CLASSES], dtype=pl.Float64)
        for column, group in groups.items()
    }
    counts = [(groups["share"] == name).sum() for name in CLASSES]
    return pl.DataFrame({"category": CLASSES, **shares, "features": counts})
