"""A model that is named outside any study, by preset, hub name, folder or function."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from steplens.config.load import load_study, presets
from steplens.config.models import Checkpoint
from steplens.config.study import Study, suggest
from steplens.errors import InputError
from steplens.models.hub import is_sequence_classifier
from steplens.models.scorers.recorded_scoring import saved_scoring, with_recorded_scoring

ENTRY = "entry"
_TERM = re.compile(r"([+-]?)\s*(?:(\d*\.?\d+(?:e-?\d+)?)\s*\*\s*)?([^*]+:\w+)")


def entry_of(section: str, name: str | Path, **settings: Any) -> dict[str, Any]:
    """What a study would hold for this model under `policies` or `prms`."""
    name, known = str(name), presets(section)
    folder = Path(name).expanduser()
    if folder.is_dir():
        saved = saved_scoring(Checkpoint(name=name)) if section == "prms" else {}
        has_config = section == "prms" and (folder / "config.json").is_file()
        if has_config and is_sequence_classifier(Checkpoint(name=name)):
            saved.setdefault("layout", "sequence")
        return {"model": name, **saved, **settings}
    terms = [_TERM.fullmatch(each) for each in re.split(r"\s+(?=[+-]\s)", name)]
    if section == "prms" and all(terms) and re.search(r"\s[+-]\s|\*", name):
        weights: dict[str, float] = {}
        for sign, weight, function in (term.groups("") for term in terms if term):
            weights[function] = weights.get(function, 0) + float(sign + (weight or "1"))
        return {"sum": weights, **settings}
    if section == "prms" and name.endswith(".py"):
        raise InputError(f"{name}: name the function too, as in {name}:score")
    if section == "prms" and ":" in name and "://" not in name:
        return {"function": name, **settings}
    for preset, values in known.items():
        if name in (preset, values["model"]):
            return {"preset": preset, **settings}
    if "/" not in name:
        raise InputError(
            f"{name!r} is no folder, hub name (OWNER/NAME) or preset; {suggest(name, known)}"
        )
    if section == "prms" and "layout" not in settings:
        # A name that the hub does not know is reported when the study is checked.
        with suppress(InputError):
            if is_sequence_classifier(Checkpoint(name=name, revision=settings.get("revision"))):
                settings["layout"] = "sequence"
    return {"model": name, **settings}


def study_around(section: str, entry: dict[str, Any], runtime: dict[str, Any] | None) -> Study:
    """A study with `entry` as its `ENTRY`, so that it is completed and checked like any other."""
    values = {
        "study": ENTRY,
        "runtime": runtime or {},
        "datasets": {ENTRY: {"synthetic": {}}},
        "policies": {ENTRY: {"kind": "standard", "model": ENTRY}},
    }
    try:
        study = load_study([], values | {section: {ENTRY: entry}}, origin=ENTRY)
        return with_recorded_scoring(study)
    except InputError as error:
        place = rf"(?m)^({ENTRY}: )?({section}\.{ENTRY}(\.|: ))?"
        raise InputError(re.sub(place, "", str(error))) from None
