"""Make a PRM that lacks its most influential SAE features."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from steplens.config.models import Checkpoint
from steplens.core.storage import read_table
from steplens.models.hub import pin
from steplens.models.scorers.repairs import start_repair, write_repair
from steplens.runner.job import Job
from steplens.runner.stage import Stage

STAGE = Stage(id="repairs.ablate", version=1)


def run(
    job: Job, *, base: Checkpoint, effects: dict[int, Path], saes: dict[int, Path], features: int
) -> None:
    """`effects` and `saes` are by layer."""
    from steplens.interp.sae.model import ablation_of, load_sae
    from steplens.models.scorers.repair_weights import save_ablation

    job.provenance["prm"] = pin(base).model_dump()
    table = pl.concat(read_table(path).with_columns(layer=at) for at, path in effects.items())
    # `effect` was measured on test problems, on which the repair is about to be judged.
    ranked = table.filter(pl.col("selection_effect") > 0).sort(
        -pl.col("selection_effect"), "layer", "feature"
    )
    chosen = ranked.head(features).select("layer", "feature")
    job.provenance["features"] = chosen.to_dicts()
    repair = start_repair(job.output, base)
    for layer in chosen["layer"].unique().sort():
        numbers = chosen.filter(layer=layer)["feature"].to_list()
        name = f"ablation-{len(repair.ablations)}.safetensors"
        save_ablation(job.output / name, ablation_of(load_sae(saes[layer]), layer, numbers))
        repair = replace(repair, ablations=(*repair.ablations, name))
    if chosen.is_empty():
        note = "No validated feature moves the reward, so there is nothing to ablate."
        repair = replace(repair, note=note)
    write_repair(job.output, repair, job.provenance)
