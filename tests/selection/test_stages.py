"""From files and scorers to the tables `selection`, `ranking` and `step_quality`."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from report import made_up

from steplens.config.guidance import Statistics
from steplens.config.load import load_study
from steplens.config.models import Checkpoint, FunctionSpec, PrmSpec, RecordedSpec
from steplens.config.packaged import packaged_studies
from steplens.core.records import Trace
from steplens.core.steps import step_ends
from steplens.core.storage import read_table, write_table, write_traces
from steplens.diagnosis.stages import score_labels
from steplens.diagnosis.stages.diagnose import judge_steps
from steplens.importing.stages import corpus
from steplens.runner.job import Job
from steplens.selection.figures import draw_ranking, draw_selection
from steplens.selection.stages import score, select

WRAPPER = """
from steplens import load_prm

prm = load_prm({folder!r})

def rewards(problem, steps):
    return [each.reward for each in prm.score(problem, steps)]
"""


@pytest.fixture
def run(tmp_path):
    def stage(stage, *names, data_dir=None, **arguments):
        (scratch := tmp_path / f"scratch-{names[0]}").mkdir()
        stage(Job([tmp_path / n for n in names], scratch, data_dir=data_dir), **arguments)
        return tmp_path / names[0]

    return stage


def test_a_prm_wrapped_as_a_function_gives_the_tables_of_its_weights(run, prm_folder, tmp_path):
    rng, traces, rows = np.random.default_rng(0), [], []
    for problem, sample in np.ndindex(12, 4):
        answer = int(rng.integers(3))
        steps = [f"So x is {n}." for n in rng.integers(999, size=rng.integers(1, 4))]
        text = "\n\n".join([*steps, f"The answer is \\boxed{{{answer}}}."])
        traces.append(Trace(f"What is {problem} * 0?", sample, text, "eos", step_ends(text)))
        split = "train" if problem < 5 else "test"
        rows.append((traces[-1].problem_id, sample, split, str(answer), answer, answer == 0))
    schema = {"problem_id": str, "sample": pl.Int32, "split": str, "answer": str}
    grades = pl.DataFrame(rows, schema | {"answer_class": int, "correct": bool}, orient="row")
    write_table(tmp_path / "grades", grades, {})
    write_traces(tmp_path / "traces", traces, {})
    (tmp_path / "wrapper.py").write_text(WRAPPER.format(folder=str(prm_folder)))
    scorers = {
        "weights": PrmSpec(checkpoint=Checkpoint(name=str(prm_folder))),
        "function": FunctionSpec(function=f"{tmp_path}/wrapper.py:rewards"),
    }
    files = {"traces": [tmp_path / "traces"]}
    scores = {name: run(score.run, name, prm=spec, **files) for name, spec in scorers.items()}
    settings = {"aggregate": "min", "statistics": Statistics()}
    run(
        select.run,
        "selection",
        "ranking",
        grades=tmp_path / "grades",
        scores=scores,
        **files,
        **settings,
    )

    labels = {"policy": pl.lit("p"), "dataset": pl.lit("d")}
    table, ranking = (
        read_table(tmp_path / n).with_columns(**labels) for n in ("selection", "ranking")
    )
    weights, function = table.partition_by("prm", include_key=False)
    assert weights.height == 5 * 4 and weights["accuracy"].n_unique() > 5
    assert_frame_equal(weights, function)
    assert ranking.select("rank", "behind_best").rows() == [(1, 0), (1, 0)]
    (answer,) = made_up.findings("ranking", ranking=ranking)
    assert answer.text.startswith("p on d: function and weights cannot be told apart")
    accuracy = [made_up.accuracy("pass@1", 0.5, prm="weights")]
    (answer,) = made_up.findings("trust", selection=table, accuracy=accuracy)
    said = [each.label for each in answer.evidence][:4]
    assert said == ["Accuracy", "Weighted vote", "Right against wrong", "Best aggregate"]
    assert len(draw_selection.draw(table).axes) == 1
    assert len(draw_ranking.draw(ranking).axes) == 1


def test_the_published_rewards_give_the_f1_that_their_source_gives(run, shared_data):
    study = load_study([packaged_studies()["published"]])
    source = study.corpora["gsm8k"].source
    read = {"holds": "steps", "source": source, "exclude": [], "limit": None}
    solutions = run(corpus.run, "corpus", data_dir=shared_data, **read)
    recorded = RecordedSpec(source=source, column=study.prms["qwen"].scores)
    scored = {"prm": None, "corpus": solutions, "trained_on": [], "limit": None, "seed": 0}
    scores = run(score_labels.run, "scores", data_dir=shared_data, recorded=recorded, **scored)
    settings = {"statistics": Statistics(resamples=100), "seed": 0, "published_f1": 0.824}
    quality = read_table(run(judge_steps, "quality", "bins", scores=scores, **settings))
    assert (quality["solutions"][0], quality["steps"][0]) == (400, 1568)
    assert "per step" in quality["assumed"][0]
    labelled = quality.with_columns(prm=pl.lit("qwen"), corpus=pl.lit("gsm8k"))
    text = made_up.findings("quality", step_quality=labelled)[0].evidence[0].text
    assert text.startswith("F1 0.818 (") and "published 0.824" in text
