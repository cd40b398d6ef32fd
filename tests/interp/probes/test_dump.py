import numpy as np
import pytest
import torch

from steplens.config.models import Checkpoint, PrmSpec
from steplens.config.runtime import Runtime
from steplens.core.activations import layer_count, read_layer, read_rows
from steplens.core.records import Trace
from steplens.core.steps import solution_of, step_ends
from steplens.core.storage import write_traces
from steplens.interp.probe_steps import sample_steps
from steplens.interp.stages import dump
from steplens.models.scorers.prm import RewardModel
from steplens.runner.job import Job


def trace(number, steps):
    text = "\n\n".join(f"So x is {number * step}." for step in range(steps))
    return Trace(f"What is {number} + 3?", 0, text, "eos", step_ends(text))


def test_rows_are_the_scored_steps_and_their_states(prm_folder, tmp_path):
    spec = PrmSpec(checkpoint=Checkpoint(name=str(prm_folder)), context=80, system="")
    traces = {each.problem_id: each for each in (trace(n, 3 * n) for n in range(6))}
    write_traces(tmp_path / "traces.parquet", traces.values(), {})
    job = Job([tmp_path / "dump.h5"], tmp_path, Runtime(save_every=2))
    dump.run(job, prm=spec, traces={"d": [tmp_path / "traces.parquet"]}, steps=20, seed=0)

    rows, prm = read_rows(job.output), RewardModel.load(spec, Runtime())
    assert (len(rows), layer_count(job.output)) == (20, 3)
    assert 0 < rows["overflow"].sum() < 20
    for row, state in zip(rows.to_dicts(), read_layer(job.output, 1), strict=True):
        solution = solution_of(traces[row["problem_id"]])
        score = prm.score([solution])[0][row["step"]]
        assert (row["logit"], row["reward"]) == pytest.approx((score.logit, score.reward), abs=1e-4)
        assert prm.layout.tokenizer.decode(row["token_ids"]) == solution.steps[row["step"]]
        window = next(w for w in prm.windows(solution) if w.steps[-1].index >= row["step"])
        states = prm.backbone(torch.tensor([window.ids]), output_hidden_states=True).hidden_states
        np.testing.assert_allclose(state, states[2][0, row["position"]], atol=1e-3)


def test_traces_without_text_give_an_empty_dump(prm_folder, tmp_path):
    write_traces(tmp_path / "traces.parquet", [trace(1, 0)], {})
    job = Job([tmp_path / "dump.h5"], tmp_path)
    spec = PrmSpec(checkpoint=Checkpoint(name=str(prm_folder)))
    dump.run(job, prm=spec, traces={"d": [tmp_path / "traces.parquet"]}, steps=20, seed=0)
    assert read_rows(job.output)["reward"].is_empty()
    assert read_layer(job.output, 2).shape == (0, 64)


def test_the_sample_is_uniform_over_steps_nested_and_free_of_order():
    traces = [("long", trace(n, 30)) for n in range(50)] + [
        ("short", trace(n, 10)) for n in range(50)
    ]

    def draw(traces, count):
        drawn = sample_steps(lambda: traces, count, 0)
        return {
            (each.dataset, each.solution.problem, step) for each in drawn for step in each.steps
        }

    sample = draw(traces, 400)
    assert len(sample) == 400 and len(draw(traces, 5000)) == 2000
    assert draw(traces, 100) < sample == draw(traces[::-1], 400)
    assert sum(dataset == "long" for dataset, *_ in sample) == pytest.approx(300, abs=30)
