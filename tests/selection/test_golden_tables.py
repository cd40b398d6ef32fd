"""The tables of a small study with recorded scores, pinned so that no number moves unnoticed.

After a change that is meant to move some, run this file as a script and read the diff.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from steplens.config.guidance import Statistics, Voting
from steplens.core.records import Trace
from steplens.core.storage import read_table, write_table, write_traces
from steplens.repairs.gains import repair_table
from steplens.repairs.stages.compare import choose_repair, pick_samples
from steplens.runner.job import Job
from steplens.selection.stages import select
from steplens.selection.stages.compare import compare_methods, measure_scaling

GOLDEN = Path(__file__).parent / "golden"
TABLES = ("accuracy", "verdicts", "rewards", "scaling", "selection", "ranking", "repairs", "best")
PROBLEMS = 60


def sampled(rng, samples, skill, tokens):
    """Traces and their grades. Answer 0 is right; some have none, and a few failed the grader."""
    traces, rows = [], []
    for problem, sample in np.ndindex(PROBLEMS, samples):
        right = rng.random() < skill * (problem + 1) / PROBLEMS
        answer = 0 if right else int(rng.integers(1, 5))
        text = "x" * int(rng.integers(20, 60))
        traces.append(Trace(f"Problem {problem}", sample, text, "eos", [len(text)]))
        rows.append(
            {
                "problem_id": traces[-1].problem_id,
                "sample": sample,
                "split": "test" if problem % 3 else "train",
                "answer": None if answer == 4 else str(answer),
                "answer_class": None if answer == 4 else answer,
                "correct": None if rng.random() < 0.01 else right,
                "truncated": False,
                "spent_tokens": tokens + len(text),
                "steps": 3,
                "overflow_steps": 0,
            }
        )
    grades = pl.DataFrame(rows, schema_overrides={"sample": pl.Int32}, infer_schema_length=None)
    return traces, grades.sort("problem_id", "sample")


def scored(rng, grades, strength, steps):
    rows = grades.join(pl.DataFrame({"step": range(steps)}), how="cross", maintain_order="left")
    logits = rng.normal(size=rows.height) + strength * rows["correct"].fill_null(False).to_numpy()
    return rows.select("problem_id", "sample", "step").with_columns(
        logit=logits, reward=1 / (1 + np.exp(-logits)), overflow=False
    )


def study_tables(folder):
    def stored(name, table):
        write_table(folder / name, table, {})
        return folder / name

    def run(stage, *outputs, **arguments):
        stage(Job([folder / name for name in outputs], folder), **arguments)
        return folder / outputs[0]

    rng, statistics = np.random.default_rng(0), Statistics(resamples=1000)
    traces, table = sampled(rng, 6, 0.9, 100)
    write_traces(folder / "traces", traces, {})
    grades = stored("grades", table)
    scores = {
        "steps": stored("steps", scored(rng, table, 0.8, 3)),
        "whole": stored("whole", scored(rng, table, 0.3, 1)),
    }
    guided = stored("guided", sampled(rng, 1, 1.3, 400)[1])
    control = stored("control", sampled(rng, 1, 0.9, 100)[1])
    shared = {"grades": grades, "statistics": statistics}
    voting = {"scores": scores["steps"], "voting": Voting(), **shared}
    searches = {"guided": guided, "random_step": control}
    run(compare_methods, "accuracy", "verdicts", "rewards", stepwise_grades=searches, **voting)
    run(measure_scaling, "scaling", guided_grades={4: guided}, **voting)
    selecting = {"traces": [folder / "traces"], "scores": scores, "aggregate": "min"}
    run(select.run, "selection", "ranking", **selecting, **shared)
    picks = {
        repair: run(pick_samples, repair, grades=grades, scores=scores[prm], aggregate="min")
        for repair, prm in (("none", "whole"), ("finetune", "steps"))
    }
    picked = {repair: read_table(path) for repair, path in picks.items()}
    notes = {"finetune": None, "ablate": "No feature."}
    repairs = stored("repairs", repair_table(table, picked, notes, statistics))
    files = {"comparisons": [repairs], "unguided": [grades]}
    by_repair = {repair: [path] for repair, path in picks.items()}
    run(choose_repair, "best", guided=by_repair, statistics=statistics, seed=0, **files)
    tables = {name: read_table(folder / name) for name in TABLES}
    tables["ranking"] = tables["ranking"].with_columns(pl.col("tied_with").list.join(" and "))
    return tables


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return study_tables(tmp_path_factory.mktemp("study"))


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_as_it_was_pinned(tables, name):
    pinned = pl.read_csv(GOLDEN / f"{name}.csv", schema_overrides=tables[name].schema)
    assert_frame_equal(tables[name], pinned, abs_tol=1e-6)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, table in study_tables(Path(folder)).items():
            table.write_csv(GOLDEN / f"{name}.csv", float_precision=6)
