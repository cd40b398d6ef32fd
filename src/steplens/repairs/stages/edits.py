"""The repairs that need no training: removing features, and editing steps as they are scored."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from steplens.config.models import Checkpoint
from steplens.core.cues import Cue, HistoryCue, TextCue, cue_from_json, cue_to_json
from steplens.core.markers import Phrase
from steplens.core.storage import read_table
from steplens.errors import NotEstimable
from steplens.models.hub import pin
from steplens.models.scorers.repairs import Repair, start_repair, write_repair
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@Stage(id="repairs.ablate", version=1)
def ablate(
    job: Job, *, base: Checkpoint, effects: dict[int, Path], saes: dict[int, Path], features: int
) -> None:
    """Make a PRM that lacks its most influential features. `effects` and `saes` are by layer."""
    from steplens.interp.sae.model import ablation_of, load_sae
    from steplens.models.scorers.repair_weights import save_ablation

    table = pl.concat(read_table(path).with_columns(layer=at) for at, path in effects.items())
    # `effect` was measured on test problems, on which the repair is about to be judged.
    ranked = table.filter(pl.col("selection_effect") > 0).sort(
        -pl.col("selection_effect"), "layer", "feature"
    )
    chosen = ranked.head(features).select("layer", "feature")
    job.provenance["features"] = chosen.to_dicts()
    repair = _start(job, base)
    for layer in chosen["layer"].unique().sort():
        numbers = chosen.filter(layer=layer)["feature"].to_list()
        name = f"ablation-{len(repair.ablations)}.safetensors"
        save_ablation(job.output / name, ablation_of(load_sae(saes[layer]), layer, numbers))
        repair = replace(repair, ablations=(*repair.ablations, name))
    if chosen.is_empty():
        note = "No validated feature moves the reward, so there is nothing to ablate."
        repair = replace(repair, note=note)
    write_repair(job.output, repair, job.provenance)


@Stage(id="repairs.normalise", version=1)
def normalise(job: Job, *, base: Checkpoint | None = None) -> None:
    """Make a scorer that reads every step in plain typography.

    `base` is None for a scorer that is no PRM with weights.
    """
    repair = _start(job, base)
    write_repair(job.output, replace(repair, normalise=True), job.provenance)


@Stage(id="repairs.neutralise", version=1)
def neutralise(job: Job, *, shortcuts: list[Path], base: Checkpoint | None = None) -> None:
    """Make a scorer to which the cue that the audit found makes no difference.

    `base` is None for a scorer that is no PRM with weights.
    """
    repair = _start(job, base)
    try:
        cues = found_cues(shortcuts)
        job.provenance["cues"] = [cue.name for cue in cues]
        repair = replace(repair, cues=(*repair.cues, *map(cue_to_json, cues)))
    except NotEstimable as reason:
        repair = replace(repair, note=str(reason))
    write_repair(job.output, repair, job.provenance)


def found_cues(shortcuts: Sequence[Path]) -> list[Cue]:
    """Choose the strongest of the policies' first cues that held and that no edit refuted.

    A scorer that favours one word often favours its synonyms, so other words follow it if they
    are causal and at least half as strong. Signs do not: more of them carry meaning.
    """
    held = pl.col("confirmed") & pl.col("causal").fill_null(True)
    tables = [read_table(path).filter(held).sort("rank") for path in shortcuts]
    strongest = max(
        (table for table in tables if table.height),
        key=lambda table: abs(table["effect"][0]),
        default=None,
    )
    if strongest is None:
        raise NotEstimable("No shortcut was confirmed, so there is no cue to repair.")
    alike = strongest[1:].filter("causal", pl.col("effect") / strongest["effect"][0] >= 0.5)
    first = cue_from_json(strongest["definition"][0])
    others = map(cue_from_json, alike["definition"] if _is_words(first) else [])
    return [first, *filter(_is_words, others)]


def _start(job: Job, base: Checkpoint | None) -> Repair:
    if base:
        job.provenance["prm"] = pin(base).model_dump()
    return start_repair(job.output, base)


def _is_words(cue: Cue) -> bool:
    if not isinstance(cue, TextCue | HistoryCue) or not isinstance(cue.marker, Phrase):
        return False
    return not cue.absent and all(token.isalpha() for token in cue.marker.tokens)
