"""A repaired PRM as a folder that depends on no other, and a PRM's SAEs as SAELens loads them."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from steplens.cli.export.results import (
    NOTICES,
    Results,
    copy_files,
    model_name,
    new_folder,
    published,
    write_card,
)
from steplens.cli.export.weights import merge, write_json
from steplens.config.models import Checkpoint
from steplens.core.formats import STAMP_KEY, Provenance, check_stamp, stamp
from steplens.core.storage import read_provenance, read_table
from steplens.errors import InputError, NotEstimable
from steplens.interp.sae.model import load_sae
from steplens.models.hub import find_file, read_config, read_json
from steplens.models.scorers.recorded_scoring import SCORING_FILE
from steplens.models.scorers.repairs import TRAINING_ARGUMENTS, read_repair, write_repair
from steplens.runner.paths import REPAIR_COMPARISON, REPAIR_GUIDED, SAE, SAE_QUALITY, SCORES

_MANIFEST = "models/repairs/{prm}/{repair}/repair.json"
_EFFECTS = {
    "normalise": "reads every step in plain typography",
    "ablate": "runs without some of its SAE features",
    "finetune": "was fine-tuned on labelled steps",
    "neutralise": "reads each step so that a cue which swayed it makes no difference",
    "pairs": "was fine-tuned on pairs of steps that differ only in a cue which swayed it",
}
_OWN_USAGE = """import steplens

prm = steplens.load_prm("FOLDER"{options})
scores = prm.score("What is 2 + 3?", ["2 + 3 = 5", "The answer is 5."])"""
_STOCK_USAGE = """from transformers import {loader}

model = {loader}.from_pretrained("FOLDER")"""
_STOCK_LOADERS = {
    "trl": "AutoModelForTokenClassification",
    "math_shepherd": "AutoModelForCausalLM",
    "rlhflow": "AutoModelForCausalLM",
}


def export_prm(results: Results, out: Path, prm: str | None, repair: str | None) -> None:
    names = results.choose("repaired PRM", [_MANIFEST], prm=prm, repair=repair)
    prm, repair = names["prm"], names["repair"]
    manifest = results.path(_MANIFEST, **names)
    with new_folder(out) as folder:
        repaired = Checkpoint(name=str(manifest.parent))
        made = read_repair(repaired)
        if made.note:
            raise NotEstimable(made.note)
        provenance = check_stamp(manifest, "repair", read_json(manifest)[STAMP_KEY])
        if "prm" not in provenance:
            raise InputError(
                f"{prm}: this repair holds no weights; put it around its scorer with "
                f"steplens.load_prm(SCORER, repair='{manifest.parent}')"
            )
        scoring = _scoring(results, prm, provenance)
        layout, offset = scoring["layout"], 0.0
        if made.tuned:
            repaired = Checkpoint(
                name=repaired.name, allow_pickle=provenance["prm"]["allow_pickle"]
            )
            offset = merge(repaired, layout, folder, provenance)
        else:
            copy_files(manifest.parent, folder)
            write_repair(folder, made, published(provenance))
        # These hold the maker's paths and data. The scoring file has the separator.
        for private in (TRAINING_ARGUMENTS, "pairs.parquet"):
            (folder / private).unlink(missing_ok=True)
        _copy_notices(results, provenance, folder)
        is_plain = not (made.normalise or made.ablations or made.cues)
        (folder / SCORING_FILE).write_text(yaml.safe_dump(scoring), encoding="utf-8")
        rows = [
            table.filter(pl.col("repair").is_in(["none", repair])).select(
                *(pl.lit(each[key]).alias(key) for key in ("policy", "dataset")), pl.all()
            )
            for each in results.find(REPAIR_COMPARISON, prm=prm)
            if (table := results.measured(REPAIR_COMPARISON, manifest.parent, **each)) is not None
            and repair in table["repair"]
        ]
        write_card(
            folder,
            results,
            title=f"The PRM {prm}, repaired by `{repair}`",
            about=(
                f"This is {model_name(provenance['prm'])}, except that it {_EFFECTS[repair]}. "
                f"{_loading(folder, layout, is_plain, offset)} In a study, give this folder as a "
                "PRM's `model`."
            ),
            usage=_usage(folder, layout, is_plain),
            meaning=(
                "Accuracy on test problems without (`baseline`) and with guided search or "
                "best-of-N, and paired intervals. The repair `none` is the original PRM."
            ),
            measured=pl.concat(rows) if rows else None,
            base=provenance["prm"],
            provenance=provenance,
            settings={key: provenance[key] for key in ("features", "examples") if key in provenance}
            | provenance["arguments"].get("tuning", {}),
        )


def _copy_notices(results: Results, provenance: Provenance, folder: Path) -> None:
    """An original that is out of reach by now must not prevent the export."""
    with suppress(InputError):
        original = results.checkpoint(provenance, "prm")
        for name in NOTICES:
            if path := find_file(original, name):
                shutil.copyfile(path, folder / name)


def _loading(folder: Path, layout: str, is_plain: bool, offset: float) -> str:
    sentences = [
        "It is a plain checkpoint with the original's tensor names, so it needs no steplens."
        if is_plain
        else "No weights can express that it rewrites steps or removes features, so **it is not a "
        "plain checkpoint**: steplens applies `repair.json` on loading, as shown below, and "
        "transformers refuses the folder."
    ]
    if offset:
        sentences.append(
            f"Its head has no place for a bias: add {offset:.3g} to its log-odds to get those of "
            "the study. The ranking of steps is the same."
        )
    if is_plain and layout not in _STOCK_LOADERS:
        sentences.append(
            "transformers has no class for its head: load the backbone with `AutoModel`, and read "
            "the head's tensors from the weight files."
        )
    if is_plain and "auto_map" in read_config(Checkpoint(name=str(folder))):
        sentences.append(
            "The original's Python files, which `config.json` names, are not included."
        )
    return " ".join(sentences)


def _usage(folder: Path, layout: str, is_plain: bool) -> str:
    has_pickles = any(folder.glob("*.bin"))
    own = _OWN_USAGE.format(options=", allow_pickle=True" if has_pickles else "")
    if not is_plain or layout not in _STOCK_LOADERS:
        return own
    return f"{_STOCK_USAGE.format(loader=_STOCK_LOADERS[layout])}\n\n# Or, to score steps:\n{own}"


def _scoring(results: Results, prm: str, repair: Provenance) -> dict[str, Any]:
    """Weights do not say how steps are laid out for them; the jobs that used them do."""
    spec = repair["arguments"].get("prm")
    if spec is None:
        files = {
            results.path(pattern, **names): kind
            for pattern, kind in ((REPAIR_GUIDED, "traces"), (SCORES, "table"))
            for names in results.find(pattern, prm=prm)
        }
        if not files:
            raise InputError(f"{results.folder}: {prm} has scored nothing yet; finish the study")
        # Files of a policy or dataset that was dropped keep the settings of their day.
        newest = max(files, key=lambda file: file.stat().st_mtime)
        spec = read_provenance(newest, files[newest])["arguments"]["prm"]
    return {key: value for key, value in spec.items() if key != "checkpoint" and value is not None}


def export_saes(results: Results, out: Path, prm: str | None, layer: int | None) -> None:
    wanted = {"prm": prm} | ({} if layer is None else {"layer": layer})
    chosen = results.choose("SAE", [SAE_QUALITY], **wanted)
    prm = chosen["prm"]
    layers = sorted(int(names["layer"]) for names in results.find(SAE_QUALITY, **chosen))
    with new_folder(out) as folder:
        rows, made, reasons = [], {}, []
        for each in layers:
            source, quality = (results.path(p, prm=prm, layer=each) for p in (SAE, SAE_QUALITY))
            rows.append(read_table(quality).select(pl.lit(each).alias("layer"), pl.all()))
            try:
                load_sae(source)
            except NotEstimable as reason:
                reasons.append(reason)
                continue
            made[each] = read_provenance(quality, "table")
            _copy_sae(source, folder / f"layer_{each}", made[each])
        if not made:
            raise reasons[0]
        first, provenance = next(iter(made.items()))
        # A layer that was dropped from the study keeps the SAE of the PRM of its day.
        if others := [each for each, own in made.items() if own["prm"] != provenance["prm"]]:
            raise InputError(
                f"{results.folder}: the SAEs of layers {first} and {others[0]} read different "
                "models; give --layer"
            )
        write_card(
            folder,
            results,
            title=f"Sparse autoencoders of the PRM {prm}",
            about=(
                f"SAEs on the residual stream of {model_name(provenance['prm'])}, stored as "
                "JumpReLU with a fixed threshold. `layer_N` reads the raw output of block N, "
                "counted from 0. They are not meant for attention sinks: leave out a text's "
                "first token, and states whose norm exceeds `sink_norm` in `cfg.json`."
            ),
            usage=f'from sae_lens import SAE\n\nsae = SAE.load_from_disk("FOLDER/layer_{first}")',
            meaning="On held-out traces. `explained_variance` is the pooled R².",
            measured=pl.concat(rows),
            base=provenance["prm"],
            provenance=provenance,
            settings={f"layer {each}": _settings(own) for each, own in made.items()},
        )


def _copy_sae(source: Path, target: Path, provenance: Provenance) -> None:
    """Copy an SAE's folder, without the paths that its config holds."""
    copy_files(source, target)
    config, prm = read_json(target / "cfg.json"), provenance["prm"]
    config["metadata"]["model_name"] = prm["name"] if prm["revision"] else Path(prm["name"]).name
    config["metadata"][STAMP_KEY] = stamp("sae", published(provenance))
    write_json(target / "cfg.json", config)


def _settings(provenance: dict[str, Any]) -> str:
    if "source" in provenance["arguments"]:
        return "loaded from SAELens, not trained by steplens"
    # The context is cut to the PRM's own; cfg.json has the one that was used.
    asked = provenance["arguments"]["settings"]
    stated = (f"{key} {value}" for key, value in asked.items() if key != "context")
    return ", ".join(["BatchTopK", *stated])
