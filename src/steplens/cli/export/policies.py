"""A policy's reflection direction as safetensors, and a steered policy as a plain checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
import torch

from steplens.api.results import load_direction
from steplens.cli.export.results import (
    Names,
    Results,
    model_name,
    new_folder,
    published,
    write_card,
)
from steplens.cli.export.weights import bake
from steplens.config.reflection import PAPER_CONTRAST, STEP_CONTRAST
from steplens.core.storage import read_provenance, read_table
from steplens.errors import InputError
from steplens.models.engines.base import SteeringVector
from steplens.reflection.direction import Directions
from steplens.runner.paths import (
    ADVICE,
    CONTRAST,
    CONTROLS,
    COVERAGE,
    DIRECTION,
    QUALITY,
    RECOMMENDATION,
    SUMMARY,
    TRIAL,
)

_DIRECTION_USAGE = """from safetensors.numpy import load_file

direction = load_file("FOLDER/direction.safetensors")["direction"]"""
_ORIGINS = {
    PAPER_CONTRAST: "The mean state at the end of an attempt that a reflection follows, minus that "
    "of one that the answer follows, on the training problems of {dataset}.",
    STEP_CONTRAST: "The mean state at a paragraph break that a reflection follows, minus that at "
    "one that an ordinary step follows, on the training problems of {dataset}.",
}
_OWN = "The mean state at the positive examples of `{contrast}`, minus that at the negative ones."
_STEERED_USAGE = """from transformers import AutoModelForCausalLM, AutoTokenizer

model = AutoModelForCausalLM.from_pretrained("FOLDER")
tokenizer = AutoTokenizer.from_pretrained("FOLDER")"""


def find_direction(results: Results, names: Names, contrast: str) -> tuple[Path, Mapping[str, Any]]:
    """Its file, and the provenance that says whose states it is made of."""
    if contrast == PAPER_CONTRAST:
        file = results.path(DIRECTION, **names)
        return file, read_provenance(results.path(COVERAGE, **names), "table")
    own = results.choose("direction", [CONTRAST], **names, contrast=contrast)
    file = results.path(CONTRAST, **own)
    return file, Directions.provenance(file)


def export_direction(
    results: Results, out: Path, policy: str | None, dataset: str | None, contrast: str | None
) -> None:
    names = results.choose("direction", [DIRECTION, CONTRAST], policy=policy, dataset=dataset)
    contrast = contrast or PAPER_CONTRAST
    file, provenance = find_direction(results, names, contrast)
    with new_folder(out) as folder:
        layers, width = load_direction(file).shape
        if contrast == PAPER_CONTRAST:
            measured, kind = results.measured(QUALITY, file, **names), "reflection"
            meaning = "each layer's direction", "the position in the trace alone"
        else:
            measured, kind = results.measured(CONTROLS, file, **names, contrast=contrast), contrast
            meaning = "the best layer's direction", "each control"
        origin = _ORIGINS.get(contrast, _OWN).format(contrast=contrast, **names)
        origin = "A vector given to the study." if "vector" in provenance["arguments"] else origin
        Directions.load(file).save(folder / file.name, published(Directions.provenance(file)))
        write_card(
            folder,
            results,
            title=f"The {kind} direction of {names['policy']}",
            about=(
                f"{origin} The "
                f"states are those of {model_name(provenance['reader'])}, and the direction fits "
                f"no other model. The tensor is float32 [{layers}, {width}] and not normalised; "
                "row N belongs to the raw output of block N, counted from 0."
            ),
            usage=_DIRECTION_USAGE,
            meaning=(
                f"How well {meaning[0]} tells the two classes apart on held-out problems, "
                f"beside {meaning[1]}. This does not show that it steers."
            ),
            measured=measured,
            base=provenance["reader"],
            provenance=provenance,
            settings=names | {"contrast": contrast},
        )


def export_steered(
    results: Results,
    out: Path,
    policy: str | None,
    dataset: str | None,
    layer: int | None,
    beta: float | None,
    contrast: str | None,
) -> None:
    names = results.choose(
        "direction", [DIRECTION, CONTRAST, SUMMARY], policy=policy, dataset=dataset
    )
    source, swept = _direction_source(results, names)
    contrast = contrast or swept
    file, provenance = find_direction(results, source, contrast)
    kind = "reflection" if contrast in (PAPER_CONTRAST, STEP_CONTRAST) else contrast
    with new_folder(out) as folder:
        direction = load_direction(file)
        sweep = _sweep(results, names, file) if contrast == swept else None
        if layer is None:
            if sweep is None:
                raise InputError(
                    f"{results.folder}: has no current sweep that steers {names['policy']} at "
                    "every position; give --layer and --beta"
                )
            layer = int(sweep["layer"][0])
        if not 0 <= layer < len(direction):
            raise InputError(f"--layer {layer}: the model has layers 0 to {len(direction) - 1}")
        if beta is None:
            is_swept = sweep is not None and layer == sweep["layer"][0]
            beta = _recommended(results, names, file, is_swept)
        shift = SteeringVector(layer, -beta * torch.tensor(direction[layer]))
        prompt = provenance["arguments"]["reader"]["prompt"]
        bake(results.checkpoint(provenance, "reader"), shift, folder, prompt["template"])
        if sweep is not None:
            sweep = sweep.filter(pl.col("beta").is_in([0.0, beta]), layer=layer)
            sweep = sweep.drop("method", "seconds", "direction_policy", "direction_dataset")
        write_card(
            folder,
            results,
            title=f"{names['policy']}, steered with β = {beta:g}",
            about=(
                f"This is {model_name(provenance['reader'])} with {beta:g} times a {kind} "
                f"direction subtracted from the output of block {layer}, at every position. "
                f"Positive β is meant to suppress {kind}. The vector is a bias of that block's "
                "`mlp.down_proj` in a stock Llama checkpoint, so serving it needs no other code."
            ),
            usage=_STEERED_USAGE,
            meaning=(
                f"On the test problems of {names['dataset']}, beside the unsteered model (β = 0). "
                "They were taken in the study, with the same vector added to the original model."
            ),
            measured=sweep if sweep is not None and beta in sweep["beta"] else None,
            base=provenance["reader"],
            provenance=provenance,
            settings={
                "direction": f"from the traces of {source['policy']} on {source['dataset']}",
                "contrast": contrast,
                **{
                    f"the study's prompt.{key}": f"`{prompt[key]!r}`"
                    for key in ("system", "user", "bos", "options")
                    if prompt[key] not in (None, {})
                },
            },
        )


def _direction_source(results: Results, names: Names) -> tuple[Names, str]:
    """A policy may have been steered with the direction of another's traces, or contrast."""
    summary = results.path(SUMMARY, **names)
    if not summary.is_file():
        return names, PAPER_CONTRAST
    row = read_table(summary).filter(beta=0).row(0, named=True)
    return {key: row[f"direction_{key}"] for key in names}, row.get("contrast", PAPER_CONTRAST)


def _sweep(results: Results, names: Names, direction: Path) -> pl.DataFrame | None:
    """The study's runs along the direction, if they steered as a bias does."""
    summary = results.measured(SUMMARY, direction, **names)
    if summary is None:
        return None
    sweep = summary.filter(pl.col("layer").is_not_null(), method="direction")
    if sweep.is_empty():
        return None
    trial = results.path(TRIAL, candidate=sweep["layer"][0], **names)
    positions = read_provenance(trial, "traces")["arguments"]["push"]["positions"]
    return sweep if positions == "all" else None


def _recommended(results: Results, names: Names, direction: Path, is_swept: bool) -> float:
    """That of the report, which is over all datasets. This one's own stands in if there is none."""
    advice = results.measured(ADVICE, direction, **names)
    if advice is not None:
        advice = advice.filter(~pl.col("too_costly_on").list.contains(names["dataset"]))
    else:
        advice = results.measured(RECOMMENDATION, direction, **names)
    # Advice without a bound is of a release that gave no guarantee.
    if is_swept and advice is not None and "accuracy_bound" in advice:
        for beta in advice.filter(method="direction", qualifies=True)["beta"]:
            return float(beta)
    raise InputError(
        f"{results.folder}: recommends no β for {names['policy']} at this layer; give --beta"
    )
