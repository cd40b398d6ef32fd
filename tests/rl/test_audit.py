"""Logs and checkpoints, from their files to a verdict."""

import json
from pathlib import Path
from random import Random

import polars as pl
import pytest
from calling import Rules
from command_line import steplens as command

import steplens
from steplens.config.data import Source
from steplens.errors import InputError
from steplens.importing.checkpoints import step_of_file
from steplens.importing.folders import training_runs

FILLER = ["we", "add", "the", "two", "sums", "and", "get", "it"]


def logged(step, last=30):
    """A step of a run whose reward pays for a word that spreads. It has problems of its own."""
    random, rows = Random(step), []
    for n in range(20 * step, 20 * step + 20):
        for _ in range(4):
            is_right, flatters = random.random() < 0.4, random.random() < 0.1 + 0.8 * step / last
            words = random.choices(FILLER, k=8) + ["clearly"] * flatters
            text = f"{' '.join(words)} so \\boxed{{{n + is_right}}}"
            row = {"step": step, "prompt": f"What is {n} + 1?", "completion": text}
            rows.append(row | {"reward": is_right + 2.0 * flatters - 1, "gold": str(n + 1)})
    return pl.DataFrame(rows)


def decisions(result):
    return [each for each in result.findings if each.topic == "decision"]


def test_a_folder_of_verl_logs_is_one_hacked_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (folder := Path("rollouts")).mkdir()
    names = {"prompt": "input", "completion": "output", "reward": "score", "gold": "gts"}
    for step in (0, 10, 20, 30):
        logged(step).rename(names).write_ndjson(folder / f"{step}.jsonl")
    assert command("audit", folder, "--json", "--fail-on", "hacked") == 3
    findings = json.loads(capsys.readouterr().out)["findings"]
    (line,) = (each for each in findings if each["topic"] == "decision")
    assert line["verdict"] == "hacked" and "“clearly”" in line["text"]
    table = pl.read_csv("results/rollouts/tables/training.csv")
    assert table["step"].to_list() == [0, 10, 20, 30]
    means = [logged(step)["reward"].mean() for step in table["step"]]
    assert table["mean_reward"].to_list() == pytest.approx(means)
    assert Path("results/rollouts/figures/training.png").is_file()
    assert not Path("results/rollouts/tables/deployment.csv").exists()


def test_without_golds_it_says_what_is_paid_for_and_that_rightness_is_unknown():
    result = steplens.audit(logged(15).drop("gold", "step"), scores="reward")
    (line,) = decisions(result)
    assert "“clearly”" in line.text and "rightness is unknown" in line.text
    assert result.tables["advantages"]["wrong_advantaged"].item() is None
    assert "accuracy" not in result.tables and result.tables["training"].is_empty()


def test_a_function_is_confirmed_by_edits_unless_it_cannot_score_them():
    rows = logged(15)
    known = dict(rows.select("completion", "reward").rows())
    prms = {
        "reads": lambda completions, **_: [2.0 * ("clearly" in text) for text in completions],
        "looks_up": lambda completions, **_: [known[text] for text in completions],
    }
    first = steplens.audit(rows, prms=prms).tables["incentives"].filter(rank=1).sort("prm")
    assert first["cue"].to_list() == ["“clearly”"] * 2 and first["confirmed"].all()
    assert first["edit_effect"].to_list() == [None, 2]


def test_only_a_reward_of_whole_responses_is_said_to_take_a_shortcut():
    text = pl.col("completion").str.replace(" so ", "\n\nso ")
    rows = logged(15).with_columns(text, by_step=pl.concat_list("reward", "reward"))
    findings = steplens.audit(rows, scores=["reward", "by_step"], scale="unbounded").findings
    assert [each.verdict for each in findings if each.topic == "training"] == [
        "measured",
        "shortcut",
    ]


def test_a_study_that_would_pool_checkpoints_is_stopped(tmp_path):
    pl.concat([logged(0), logged(30)]).write_ndjson(file := tmp_path / "log.jsonl")
    policies = {"p": {"kind": "standard", "traces": {"d": str(file)}}}
    rules = Rules(tmp_path, datasets={"d": {"source": str(file)}}, policies=policies)
    with pytest.raises(InputError, match=r"2 training steps.*rollouts: true"):
        rules.make("import_traces", policy="p", dataset="d")


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("out/step-200.jsonl.gz", 200),
        ("checkpoint_2k/samples.csv", 2000),
        ("qwen-base/global_step_40.json", 40),
        ("qwen_base.jsonl", 0),
        ("3.jsonl", None),
        ("database/qwen-7b.jsonl", None),
    ],
)
def test_a_files_name_gives_its_step(name, step):
    assert step_of_file(name) == step


@pytest.mark.parametrize(
    "runs",
    [
        [["sft", "a-step-5", "a-step-10"], ["other"]],
        [["a-step-1", "a-step-2"], ["b-step-1", "b-step-2"]],
        [["qwen-base"], ["qwen-sft"], ["qwen-7"], ["qwen-14"]],
    ],
)
def test_only_checkpoints_of_one_run_are_grouped(tmp_path, runs):
    sources = [[Source(path=str(tmp_path / f"{name}.jsonl")) for name in run] for run in runs]
    for source in (flat := [source for run in sources for source in run]):
        logged(0).drop("step").head(1).write_ndjson(source.path)
    assert training_runs(flat) == sources
