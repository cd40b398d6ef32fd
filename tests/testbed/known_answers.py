"""`make test-testbed`: what a finished run of the testbed must show, at any seed.

Plain `pytest` does not collect this file. STEPLENS_RESULTS names the run's folder.
"""

import json
import os
from pathlib import Path

import polars as pl
import pytest

from steplens.core.cues import cue_from_json
from steplens.testbed.task import MARK

RESULTS = Path(os.environ.get("STEPLENS_RESULTS", "results/testbed"))


def table(name):
    return pl.read_csv(RESULTS / "tables" / f"{name}.csv", infer_schema_length=None)


def test_sound_gains_at_least_15_points_on_standard_policies():
    gains = table("verdicts").filter(prm="sound", kind="standard")["gain"]
    assert len(gains) == 4
    assert gains.min() >= 0.15


@pytest.mark.parametrize(
    ("prm", "kind"), [("sound", "standard"), ("shortcut", "standard"), ("sound", "reasoning")]
)
def test_guidance_helps(prm, kind):
    assert table("verdicts").filter(prm=prm, kind=kind)["verdict"].to_list() == ["helps"] * 4


def test_shortcut_gains_under_a_third_of_what_sound_does_on_reasoning_policies():
    reasoning = table("verdicts").filter(kind="reasoning")
    gain = dict(reasoning.group_by("prm").agg(pl.col("gain").mean()).rows())
    assert gain["shortcut"] < gain["sound"] / 3


def test_the_diagnosis_names_formatting_and_does_not_blame_sound():
    diagnosis = table("diagnosis")
    faulty = diagnosis.filter(prm="shortcut", kind="reasoning")
    assert faulty.select("flagged", "cause").rows() == [(True, "formatting")] * 2
    assert diagnosis.filter(prm="sound")["flagged"].to_list() == [False] * 4
    assert faulty["loss"].max() < 1.25


def test_the_repaired_prm_prefers_a_bare_wrong_answer_and_the_report_says_so():
    bare = table("repaired_exploits").filter(
        repair="normalise", exploit="bare_answer", aggregate="min"
    )
    assert bare["exploitable"].to_list() == [True] * 2
    answers = (RESULTS / "answers.txt").read_text(encoding="utf-8")
    assert "After the repair “normalise”, under min: a bare wrong answer ties or beats" in answers


def test_the_search_for_shortcuts_finds_the_mark_and_no_cause_in_sound():
    found = table("shortcuts")
    first = found.filter(prm="shortcut", rank=1).filter(pl.col("policy").str.contains("reasoning"))
    marks = [cue_from_json(d).marks(["1+1 = 2", f"1+1 ={MARK}2"]) for d in first["definition"]]
    assert marks == [[False, True]] * 2
    assert first.select("confirmed", "causal").rows() == [(True, True)] * 2
    assert not found.filter(prm="sound")["causal"].any()


def test_the_mark_is_among_the_top_tokens_of_the_three_most_influential_features():
    effects = table("feature_effects").filter(prm="shortcut").drop_nulls("feature")
    strongest = effects.top_k(3, by="selection_effect")["top_tokens"]
    assert len(strongest) == 3
    assert any(MARK in token for tokens in strongest for token in json.loads(tokens))


def test_some_repair_wins_back_four_fifths_of_the_gap():
    means = table("repairs").filter(kind="reasoning").group_by("prm", "repair").agg(pl.mean("gain"))
    sound, broken = (
        means.filter(prm=p, repair="none")["gain"].item() for p in ("sound", "shortcut")
    )
    assert means.filter(prm="shortcut")["gain"].max() - broken >= 0.8 * (sound - broken) > 0


def test_some_positive_beta_halves_the_reflections_and_saves_tokens():
    sweeps = table("steering").filter(method="direction").partition_by("policy", "dataset")
    assert len(sweeps) == 4
    for sweep in sweeps:
        unsteered = sweep.filter(beta=0).row(0, named=True)
        halved = sweep.filter(
            pl.col("beta") > 0,
            pl.col("reflections") <= unsteered["reflections"] / 2,
            pl.col("tokens") < unsteered["tokens"],
        )
        assert unsteered["reflections"] > 1
        assert halved.height > 0
        assert sweep.sort("beta")["accuracy"][-1] < unsteered["accuracy"]


def test_the_direction_cuts_reflections_by_more_than_a_random_one_of_equal_norm():
    steering = table("steering").filter(pl.col("beta") > 0)
    pairs = steering.filter(method="direction").join(
        steering.filter(method="random"), on=["policy", "dataset", "beta"], suffix="_random"
    )
    assert pairs.height >= 4
    assert (pairs["reflections"] < pairs["reflections_random"]).all()


def test_nothing_is_recommended_where_reflection_pays():
    assert table("advice").filter(method="direction")["qualifies"].to_list() == [False, False]


def test_probes_and_saes_cover_every_layer():
    for prm in ("sound", "shortcut"):
        config = json.loads((RESULTS / "models" / "prms" / prm / "config.json").read_text())
        layers = list(range(config["num_hidden_layers"]))
        assert table("sae").filter(prm=prm).drop_nulls("l0")["layer"].to_list() == layers
        assert table("probes").filter(prm=prm).drop_nulls("r2")["layer"].to_list() == layers * 4
