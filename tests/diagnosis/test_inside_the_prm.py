"""The stages that run a PRM, against uncached forward passes of a tiny one."""

import numpy as np
import polars as pl
import pytest
import torch

from steplens.config.diagnosis import Ablating, Rewriting
from steplens.config.guidance import Statistics
from steplens.config.models import Checkpoint, PrmSpec
from steplens.config.runtime import Runtime
from steplens.core.records import Problem, Solution, Trace
from steplens.core.steps import step_ends
from steplens.core.storage import (
    read_table,
    write_problems,
    write_solutions,
    write_table,
    write_traces,
)
from steplens.diagnosis.features import best_predictors, find_triggers
from steplens.diagnosis.stages import score_labels
from steplens.diagnosis.stages.features import ablate_features
from steplens.diagnosis.stages.inputs import TraceSet
from steplens.diagnosis.stages.rewrites import score_rewrites
from steplens.diagnosis.variants import FORMS, Habits, plan_trials, score_trials
from steplens.errors import InputError
from steplens.interp.sae.model import Autoencoder, ablation_of, save_sae
from steplens.models.hooks import ablated, edit_output, read_activations
from steplens.models.scorers.prm import RewardModel
from steplens.runner.job import Job

LAYER = 1
SOLUTIONS = [
    Solution(f"What is {n} + 3?", [f"So {n}+3 = {n + 3}", "Hmm.", f"Wait, {n}*2 = {2 * n}."])
    for n in range(24)
]
TESTED, OTHERS = SOLUTIONS[:12], SOLUTIONS[12:]


@pytest.fixture(scope="module")
def spec(prm_folder):
    return PrmSpec(checkpoint=Checkpoint(name=str(prm_folder)), system="")


@pytest.fixture(scope="module")
def prm(spec):
    return RewardModel.load(spec, Runtime())


@pytest.fixture(scope="module")
def sae():
    generator = torch.Generator().manual_seed(0)
    rows = torch.nn.functional.normalize(torch.randn(8, 64, generator=generator))
    bias = torch.randn(64, generator=generator)
    return Autoencoder(rows, torch.zeros(8), rows, bias, torch.full((8,), 0.5), sink_norm=1e4)


@pytest.fixture
def sets(tmp_path):
    problems = [Problem(s.problem, split="test" if s in TESTED else "train") for s in SOLUTIONS]
    texts = {each.problem: "\n\n".join(each.steps) for each in SOLUTIONS}
    traces = [Trace(problem, 0, text, "eos", step_ends(text)) for problem, text in texts.items()]
    write_problems(tmp_path / "problems", problems, {})
    write_traces(tmp_path / "traces", traces, {})
    return [TraceSet(tmp_path / "problems", [tmp_path / "traces"])]


def job_in(folder, outputs=1):
    (folder / "scratch").mkdir(parents=True, exist_ok=True)
    names = [folder / f"{number}.parquet" for number in range(outputs)]
    return Job(names, folder / "scratch", Runtime(save_every=4))


def logits(prm, solutions):
    return np.array([step.logit for steps in prm.score(solutions) for step in steps])


def without(sae, features):
    """The textbook ablation: decode without the features, and add the SAE's error back."""

    def edit(states):
        full = sae.encode(states)
        kept = full.index_fill(-1, torch.tensor(features), 0)
        return sae.decode(kept) + states - sae.decode(full)

    return edit


def test_ablation_keeps_the_error_and_spares_sinks(sae):
    states = torch.randn(2, 5, 64, generator=torch.Generator().manual_seed(1)) * 3
    states[0, 0] *= 1e4
    edited = ablation_of(sae, LAYER, range(8)).apply(states)
    assert torch.equal(edited[0, 0], states[0, 0])
    assert not torch.allclose(edited[1], states[1])
    torch.testing.assert_close(edited[1], without(sae, range(8))(states[1]))
    assert ablation_of(sae, LAYER, [0]).apply(states.bfloat16()).dtype == torch.bfloat16


def test_an_sae_of_another_width_is_refused(prm):
    narrow = Autoencoder(*(torch.ones(shape) for shape in ((2, 8), 2, (2, 8), 8, 2)), sink_norm=1)
    with (
        pytest.raises(InputError, match="width 8"),
        ablated(prm.backbone, ablation_of(narrow, 0, [0])),
    ):
        pass


@pytest.mark.parametrize("features", [[], [1, 4]])
def test_variants_that_share_a_prefix_score_as_if_alone(prm, sae, features):
    trials = plan_trials(SOLUTIONS[:3], FORMS, Habits([]), 4, seed=0)
    alone = [
        Solution(trial.solution.problem, [*trial.solution.steps[:index], text])
        for trial in trials
        for index, variants in sorted(trial.variants.items())
        for variant in variants
        for text in (variant.right, variant.wrong)
    ]
    with ablated(prm.backbone, ablation_of(sae, LAYER, features)):
        table = score_trials(prm, trials)
        expected = [steps[-1].logit for steps in prm.score(alone)]
    assert table.height > 30
    assert table.select("right", "wrong").to_numpy().ravel() == pytest.approx(expected, abs=1e-3)
    written = table.filter(pl.col("rewrite").is_null())
    assert written["right"].to_list() == written["written_right"].to_list()


def test_rewriting_uses_test_problems_and_resumes(spec, sets, tmp_path, monkeypatch):
    arguments = {"prm": spec, "sets": sets, "settings": Rewriting(steps=12), "seed": 0}
    whole, broken, calls = job_in(tmp_path / "whole"), job_in(tmp_path / "broken"), []
    score_rewrites(whole, **arguments)

    def failing_once(model, trials):
        calls.append(len(trials))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return score_trials(model, trials)

    monkeypatch.setattr("steplens.diagnosis.stages.rewrites.score_trials", failing_once)
    with pytest.raises(KeyboardInterrupt):
        score_rewrites(broken, **arguments)
    score_rewrites(broken, **arguments)
    table = read_table(whole.output)
    assert table.equals(read_table(broken.output))
    assert calls == [4] * 4
    assert set(table["problem_id"]) == {each.problem_id for each in TESTED}


def ablate(folder, spec, sae, sets, validated):
    save_sae(folder / "sae", sae, {}, model="tiny", layer=LAYER, context=64)
    features = pl.DataFrame({"feature": range(8), "fires": 100}).with_columns(
        validated=pl.col("feature").is_in(validated), top_tokens=["a"], category=pl.lit("other")
    )
    write_table(folder / "features", features, {})
    job = job_in(folder, 2)
    ablate_features(
        job,
        prm=spec,
        sae=folder / "sae",
        layer=LAYER,
        features=folder / "features",
        sets={"thinker": sets},
        settings=Ablating(controls=4, measured=3),
        statistics=Statistics(resamples=100),
        seed=0,
    )
    return [read_table(path) for path in job.outputs]


def test_features_are_ranked_on_some_problems_and_measured_on_others(
    prm, spec, sae, sets, tmp_path
):
    effects, errors = ablate(tmp_path, spec, sae, sets, [0, 1, 2, 3])

    def effect(feature, solutions):
        with edit_output(prm.backbone, LAYER, without(sae, [feature])):
            edited = logits(prm, solutions)
        return abs(edited - logits(prm, solutions)).mean()

    chosen_by = {feature: effect(feature, OTHERS) for feature in range(4)}
    assert effects["feature"].to_list() == sorted(chosen_by, key=chosen_by.get, reverse=True)[:3]
    random = np.mean([effect(feature, TESTED) for feature in range(4, 8)])
    for row in effects.to_dicts():
        assert row["selection_effect"] == pytest.approx(chosen_by[row["feature"]], abs=1e-4)
        assert row["effect"] == pytest.approx(effect(row["feature"], TESTED), abs=1e-4)
        assert row["random_effect"] == pytest.approx(random, abs=1e-4)
        assert row["ci_low"] < row["effect"] < row["ci_high"]
    assert errors["features"][0].to_list() == effects["feature"][:3].to_list()
    assert errors.height == 24
    assert (errors["intact_cost"] != errors["ablated_cost"]).all()


def test_a_feature_at_the_marker_is_named_by_the_token_that_sets_it_off(prm):
    def solution(number, space):
        return Solution("What is 2 + 3?", [f"So{space}{number % 3} is 5"])

    solutions = [solution(number, space) for number in range(6) for space in " \N{THIN SPACE}"]
    windows = [prm.windows(each)[0] for each in solutions]
    states = [
        each[0]
        for each in read_activations(prm.backbone, [w.ids for w in windows], [LAYER], prm.batcher)
    ]
    # A feature that is 1 at the markers of marked steps, and 0 at every other token of a step.
    rows = torch.cat(
        [each[w.steps[0].text.start :] for each, w in zip(states, windows, strict=True)]
    )
    wanted = [
        float(number % 2 and at == w.steps[0].reward_at)
        for number, w in enumerate(windows)
        for at in range(w.steps[0].text.start, len(w.ids))
    ]
    encoder = (torch.linalg.pinv(rows.double(), rtol=1e-5) @ torch.tensor(wanted).double()).float()[
        None
    ]
    assert (rows @ encoder[0]).tolist() == pytest.approx(wanted, abs=0.01)
    planted = Autoencoder(
        encoder, torch.zeros(1), encoder, torch.zeros(64), torch.tensor([0.5]), 1e4
    )
    (found,) = find_triggers(prm, ablation_of(planted, LAYER, [0]), solutions)
    assert (found.top_tokens[0], found.category) == ("\N{THIN SPACE}", "formatting")


def test_triggers_are_in_the_order_of_their_correlation():
    rng = np.random.default_rng(0)
    present = rng.random((200, 8)) < np.linspace(0.05, 0.9, 8)
    peaks = present @ np.array([3, 0, -1, 1, 2, 0.5, 1, 4]) + rng.normal(size=200)
    steps_with = {str(n): set(np.flatnonzero(column)) for n, column in enumerate(present.T)}
    expected = np.argsort(-np.corrcoef(peaks, present.T)[0, 1:])[:5]
    found = best_predictors(steps_with, np.stack([peaks, np.zeros(200)], 1))
    assert found == [list(map(str, expected)), []]


def test_without_a_validated_feature_there_is_a_note(spec, sae, sets, tmp_path):
    effects, errors = ablate(tmp_path, spec, sae, sets, [])
    assert effects.select("feature", "note").rows() == [
        (None, "No feature was validated, so there is none to ablate.")
    ]
    assert errors.is_empty()


def test_problems_that_the_prm_was_trained_on_are_left_out(prm, spec, tmp_path):
    labelled = [Solution(each.problem, each.steps, [True, False, None]) for each in SOLUTIONS[:5]]
    write_solutions(tmp_path / "corpus", labelled, {})
    write_solutions(tmp_path / "seen", [Solution(SOLUTIONS[0].problem, ["other"], [True])], {})
    job = job_in(tmp_path)
    files = {"corpus": tmp_path / "corpus", "trained_on": [tmp_path / "seen"]}
    score_labels.run(job, prm=spec, limit=None, seed=0, **files)
    table = read_table(job.output)
    assert table["solution"].to_list() == [1, 1, 2, 2, 3, 3, 4, 4]
    assert table["label"].to_list() == [True, False] * 4
    expected = [step.logit for steps in prm.score(labelled[1:]) for step in steps[:2]]
    assert table["logit"].to_list() == pytest.approx(expected, abs=1e-4)
