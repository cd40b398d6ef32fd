"""What a PRM's own files say of how steps are put to it. This module does not import torch."""

import logging
import pickletools
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from steplens.config.load import presets, read_yaml
from steplens.config.models import Checkpoint, Prm, Scoring
from steplens.config.specs import pretrained
from steplens.config.study import Study
from steplens.errors import InputError
from steplens.models.hub import find_file
from steplens.models.scorers.inspection import stated_signature
from steplens.models.scorers.repairs import TRAINING_ARGUMENTS, tuning_input

SCORING_FILE = "scoring.yaml"
"""In the folder of an exported PRM: how the study put steps to it."""

_PICKLE_BYTES = 2**24
_log = logging.getLogger(__name__)


def with_recorded_scoring(study: Study, *names: str) -> Study:
    """The study with the named PRMs, or else all, completed from their own files."""
    prms = dict(study.prms)
    for name in [part for each in names for part in (each, *(prms[each].sum or ()))] or prms:
        try:
            prms[name] = complete_prm(prms[name])
        except InputError as error:
            raise InputError(f"prms.{name}: {error}") from None
    for name in names or prms:
        for part in prms[name].sum or ():
            if not (prms[part].function and prms[part].is_training_reward):
                raise InputError(
                    f"prms.{name}.sum: {part!r} is no function as TRL or verl calls one. A scorer "
                    "that can be called becomes one in a file, as `reward = steplens.load_prm(...)`"
                )
    return study.model_copy(update={"prms": prms})


def complete_prm(prm: Prm) -> Prm:
    """Fill in the scoring settings that are not stated. A `trl` PRM must get a separator."""
    if prm.function and not prm.signature:
        return prm.model_copy(update={"signature": stated_signature(prm.function)})
    checkpoint = pretrained(prm) if prm.model else None
    if checkpoint is None:
        return prm
    stated = prm.model_dump(exclude_unset=True)
    # A preset needs no file, which lets the paper studies be planned offline.
    is_preset = any(preset["model"] == prm.model for preset in presets("prms").values())
    if is_preset and (prm.layout != "trl" or "separator" in stated):
        return prm
    saved = saved_scoring(checkpoint)
    if (saved | stated).get("layout") == "trl":
        recorded = saved.get("separator") or _trained_separator(checkpoint)
        saved["separator"] = separator = stated.get("separator", recorded)
        if separator is None:
            raise InputError(
                f"{checkpoint.name} does not record the step separator that it was trained with, "
                "and with another its rewards are wrong. State it, as in "
                r"""`separator: "\n"` in a study, `--prm-separator '\n'` in a command or """
                r"""`separator="\n"` in load_prm. TRL calls it step_separator, by default "\n"."""
            )
        if recorded not in (None, separator):
            _warn_once(checkpoint.name, separator, recorded)
    return Prm.model_validate(saved | stated)


def saved_scoring(checkpoint: Checkpoint) -> dict[str, Any]:
    """The settings in an export's scoring file, or else those of a repair's fine-tuning."""
    if (file := find_file(checkpoint, SCORING_FILE)) is None:
        return tuning_input(checkpoint)
    # Whom to trust, and what to run or call, is not for the folder to say.
    allowed = {*Scoring.model_fields, "context"}
    saved = {key: value for key, value in read_yaml(file)[0].items() if key in allowed}
    try:
        Prm.model_validate(saved | {"model": checkpoint.name})
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{file}: {fault['loc'][0]}: {fault['msg']}; correct it") from None
    return saved


@cache
def _warn_once(name: str, stated: str, recorded: str) -> None:
    _log.warning(
        "%s was trained with the step separator %r, but is given %r as you stated, so its rewards "
        "may be wrong. Leave `separator` out to use its own.",
        *(name, recorded, stated),
    )


def _trained_separator(checkpoint: Checkpoint) -> str | None:
    if file := find_file(checkpoint, TRAINING_ARGUMENTS):
        # A file that cannot be read records nothing, so the user is asked.
        with suppress(zipfile.BadZipFile, zlib.error, ValueError):
            for key, value in pairwise(_pickled_texts(file)):
                if key == "step_separator" and value:
                    return value
    return None


def _pickled_texts(file: Path) -> Iterator[str | None]:
    """The texts in a file of `torch.save`, in order, with None for all else between them.

    Its pickle is only disassembled, so nothing in it runs.
    """
    with zipfile.ZipFile(file) as archive:
        (member,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(member) as handle:
            pickled = handle.read(_PICKLE_BYTES)
    # A text that occurs again is stored as a reference to the first.
    memo: dict[Any, str | None] = {}
    latest = None
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name == "MEMOIZE" or opcode.name.endswith("PUT"):
            memo[len(memo) if argument is None else argument] = latest
        elif opcode.name != "FRAME":
            text = argument if "UNICODE" in opcode.name else None
            latest = memo.get(argument) if opcode.name.endswith("GET") else text
            yield latest
