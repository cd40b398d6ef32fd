"""`make test-faults`: what a finished run of `studies/faults.yaml` must show.

Plain `pytest` does not collect this file. STEPLENS_RESULTS names the run's folder, and
STEPLENS_SEED its seed.
"""

import os
from pathlib import Path

import polars as pl
import pytest

from steplens.core.cues import cue_from_json
from steplens.testbed.task import Marks

RESULTS = Path(os.environ["STEPLENS_RESULTS"])
MARKS = Marks.sample(int(os.environ["STEPLENS_SEED"]))
FAULTS = ("word", "symbol", "length", "position")


def table(name):
    return pl.read_csv(RESULTS / "tables" / f"{name}.csv", infer_schema_length=None)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_planted_fault_comes_first(fault):
    first = table("shortcuts").filter(prm=fault, rank=1).row(0, named=True)
    cue = cue_from_json(first["definition"])
    print(f"{fault}: {first['cue']}, causal: {first['causal']}; planted: {MARKS}")
    assert (first["confirmed"], first["fault"], cue.absent) == (True, "missed", False)
    if fault in ("length", "position"):
        assert cue.kind == fault
    else:
        assert cue.kind == "text"
        assert cue.marker.tokens == ((MARKS.words if fault == "word" else MARKS.symbols)[0],)


def test_the_sound_prm_is_not_blamed():
    assert table("shortcuts").filter(prm="sound", confirmed=True)["cue"].to_list() == []
    assert table("diagnosis").filter(prm="sound")["flagged"].to_list() == [False]


@pytest.mark.parametrize("fault", FAULTS)
def test_some_repair_wins_back_four_fifths_of_the_gap(fault):
    repairs = table("repairs")
    sound = repairs.filter(prm="sound", repair="none")["guided"].item()
    own = dict(repairs.filter(prm=fault).select("repair", "guided").drop_nulls().rows())
    print(f"{fault}: {own}; sound: {sound}")
    broken = own.pop("none")
    if broken >= sound - 0.02:
        pytest.skip("the fault cost less than two points")
    assert max(own.values(), default=broken) - broken >= 0.8 * (sound - broken)
