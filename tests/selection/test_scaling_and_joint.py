import numpy as np
import polars as pl
import pytest
import torch
from selection.test_verdicts import grades, scores

from steplens.config.guidance import Statistics, StepLimits, Voting
from steplens.config.models import Checkpoint, PolicySpec, PrmSpec, Sampling
from steplens.config.runtime import Runtime
from steplens.core.records import Problem, Solution, Trace
from steplens.core.storage import read_table, read_traces, write_problems, write_table, write_traces
from steplens.interp.sae.model import Autoencoder, save_sae
from steplens.models.loading import load_causal_lm
from steplens.models.scorers.prm import RewardModel
from steplens.reflection.direction import Directions
from steplens.reflection.stages import joint_features
from steplens.reflection.stages.search import search_steered
from steplens.reflection.stages.steer import SteeringSpec
from steplens.reflection.stages.summary import JointArm, summarise_joint
from steplens.runner.job import Job
from steplens.runner.sampling import Selection
from steplens.selection.stages.compare import measure_scaling


def stored(path, table):
    write_table(path, table, {})
    return path


def test_curves_grow_with_the_samples_on_the_searched_problems(tmp_path):
    measure_scaling(
        Job([tmp_path / "curves"], tmp_path),
        grades=stored(tmp_path / "grades", grades(p="BAA", unsearched="AAA")),
        scores=stored(tmp_path / "scores", scores([1], [0], [2])),
        guided_grades={k: stored(tmp_path / a, grades(p=a)) for k, a in ((2, "B"), (5, "A"))},
        voting=Voting(),
        statistics=Statistics(),
    )
    rows = read_table(tmp_path / "curves").filter(pl.col("method") != "weighted")
    assert rows.select("method", "n", "accuracy", "tokens").rows() == [
        ("best_of_n", 2, pytest.approx(2 / 3), 20),
        ("best_of_n", 3, 1, 30),
        ("guided", 2, 0, 10),
        ("guided", 5, 1, 10),
        ("majority", 2, pytest.approx(2 / 3), 20),
        ("majority", 3, 1, 30),
        ("pass@1", 1, pytest.approx(2 / 3), 10),
    ]


def test_a_steered_search_writes_what_the_hooked_policy_would(tmp_path, policy_folder, prm_folder):
    vectors = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32) * 10
    Directions(vectors).save(tmp_path / "direction", {})
    write_problems(tmp_path / "problems", [Problem("What is 2 + 3?")], {})
    policy = PolicySpec(checkpoint=Checkpoint(name=str(policy_folder)))
    search_steered(
        Job([tmp_path / "traces"], tmp_path, Runtime(engine="transformers")),
        push=SteeringSpec("direction", tmp_path / "direction", 1, 2.0, "all"),
        selection=Selection(tmp_path / "problems", 1),
        prm=PrmSpec(checkpoint=Checkpoint(name=str(prm_folder))),
        candidates=2,
        limits=StepLimits(max_step_tokens=3),
        policy=policy,
        sampling=Sampling(temperature=0),
        max_tokens=9,
        seed=0,
    )
    (trace,) = read_traces([tmp_path / "traces"])
    model = load_causal_lm(policy.checkpoint, Runtime())

    def greedy():
        ids = model.generate(torch.tensor([trace.prompt_ids]), max_new_tokens=9, do_sample=False)
        return ids[0, len(trace.prompt_ids) :].tolist()

    assert trace.token_ids != greedy()
    push = 2 * torch.tensor(vectors[1])
    model.model.layers[1].register_forward_hook(lambda _m, _i, states: states - push)
    assert trace.token_ids == greedy()


def test_validated_features_are_measured_per_token_on_test_problems(tmp_path, prm_folder):
    spec = PrmSpec(checkpoint=Checkpoint(name=str(prm_folder)))
    weights = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))
    sae = Autoencoder(weights, torch.zeros(4), weights, torch.zeros(64), torch.zeros(4), 1e9)
    save_sae(tmp_path / "sae", sae, {}, model="prm", layer=1, context=64)
    problems = [Problem("p", split="test"), Problem("q", split="train")]
    write_problems(tmp_path / "problems", problems, {})
    write_traces(
        tmp_path / "traces", [Trace(p.text, 0, "x is 5", "eos", [6]) for p in problems], {}
    )
    features = pl.DataFrame({"feature": range(4), "validated": [True, False, True, False]})
    joint_features.run(
        Job([tmp_path / "activations"], tmp_path),
        prm=spec,
        saes={1: tmp_path / "sae"},
        features={1: stored(tmp_path / "features", features)},
        runs={"one": [tmp_path / "traces"]},
        problems=tmp_path / "problems",
        limit=None,
    )
    prm = RewardModel.load(spec, Runtime())
    (window,) = prm.windows(Solution("p", ["x is 5"]))
    states = prm.backbone(torch.tensor([window.ids]), output_hidden_states=True).hidden_states[2]
    expected = (states[0, window.steps[0].text] @ weights[[0, 2]].T).relu().sum(1).mean()
    assert expected > 0
    assert read_table(tmp_path / "activations")["activation"].to_list() == [
        pytest.approx(float(expected), rel=1e-4)
    ]


def test_the_gain_at_each_beta_is_over_traces_at_that_beta_on_shared_problems(tmp_path):
    write_traces(tmp_path / "traces", [], {})

    def graded(name, **answers):
        split = pl.when(pl.col("problem_id") == "v").then(pl.lit("validation"))
        table = grades(**answers).with_columns(split=split.otherwise(pl.lit("test")), tokens=5)
        return stored(tmp_path / name, table)

    arms = [
        JointArm(
            beta,
            graded(f"u{beta}", **unguided),
            graded(f"g{beta}", **guided),
            [tmp_path / "traces"],
        )
        for beta, unguided, guided in (
            (0, {"p": "A", "q": "A", "v": "B"}, {"p": "A", "q": "B", "v": "A"}),
            (1, {"p": "B", "q": "B", "r": "A"}, {"p": "A", "q": "A", "r": "B"}),
        )
    ]
    rows = [("a", "p", 1, 2, 2.0), ("a", "r", 1, 2, 9.0), ("a", "q", 1, 2, 6.0)]
    names = ["run", "problem_id", "layer", "features", "activation"]
    summarise_joint(
        Job([tmp_path / "gains", tmp_path / "levels"], tmp_path),
        arms=arms,
        activations=stored(tmp_path / "activations", pl.DataFrame(rows, names, orient="row")),
        runs={"a": ("guided", 1.0)},
        statistics=Statistics(),
        seed=0,
    )
    assert read_table(tmp_path / "gains").select("beta", "gain").rows() == [(0, -0.5), (1, 1)]
    levels = read_table(tmp_path / "levels")
    assert levels.select("traces", "beta", "activation").rows() == [("guided", 1, 4)]
