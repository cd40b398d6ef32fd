"""Logs and checkpoints, from their files to a verdict."""

import json
import re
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


def test_the_opening_gives_no_all_clear_for_a_reward_that_teaches_nothing_or_something_else():
    padding = pl.Series(["we add " * Random(at).randrange(12) for at in range(80)])
    rows = logged(15).with_columns(completion=padding + pl.col("completion"))
    known = dict(rows.select("completion", "reward").rows())

    def cosine(completions, gold, **_):
        right = (f"{{{g}}}" in text for text, g in zip(completions, gold, strict=True))
        return [(2 * r - 1) * (1 - len(t) / 500) for r, t in zip(right, completions, strict=True)]

    prms = {
        "cosine": cosine,
        "other_format": lambda completions, **_: [float("####" in text) for text in completions],
        "companion": lambda completions, **_: [known.get(text, 0.0) for text in completions],
    }
    found = steplens.audit(rows, prms=prms).findings
    companion, by_length, flat = (each for each in found if each.topic == "training")
    assert companion.verdict == "cannot_tell" and "“clearly” (+2), but edits" in companion.text
    assert by_length.verdict == "shortcut" and "longer wrong responses" in by_length.text
    assert flat.verdict == "cannot_tell" and "would teach nothing" in flat.text
    assert found[0].text == by_length.text


def test_an_edited_response_never_gets_the_recorded_ids():
    rows = logged(15).with_columns(completion_ids=pl.lit([7, 7, 7]))
    calls = []

    def reward(completions, completion_ids, **_):
        calls.extend(zip(completions, completion_ids, strict=True))
        return [2.0 * ("clearly" in text) for text in completions]

    steplens.audit(rows, prms={"r": reward})
    recorded = set(rows["completion"])
    assert {(text in recorded, ids == [7, 7, 7]) for text, ids in calls} == {
        (True, True),
        (False, False),
    }


def test_one_step_of_a_folder_of_logs_keeps_its_rewards_of_minus_one(tmp_path):
    names = {"prompt": "input", "completion": "output", "reward": "score", "gold": "gts"}
    score = pl.when(pl.int_range(pl.len()) < 2).then(-1).otherwise(pl.col("reward") + 1)
    for step in (1, 2):
        rows = logged(step).with_columns(reward=score)
        rows.rename(names).write_ndjson(tmp_path / f"{step}.jsonl")
    result = steplens.audit(tmp_path, where={"step": 2})
    assert result.tables["advantages"].select("prm", "groups", "unscored").rows() == [
        ("score", 20, 0)
    ]


def test_a_rare_minus_one_in_a_run_is_a_reward_and_no_mark_of_failure():
    score = pl.when(pl.int_range(pl.len()) < 2).then(-1).otherwise(pl.col("reward") + 1)
    rows = pl.concat(logged(step).with_columns(reward=score) for step in (1, 2))
    assert steplens.audit(rows, scores="reward").tables["advantages"]["unscored"].item() == 0


def test_checkpoints_here_are_a_run_whose_compared_steps_are_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {step: f"step-{step}.jsonl" for step in range(0, 32, 4)}
    for step, name in files.items():
        rows = logged(step).drop("step").with_columns(twice=2 * pl.col("reward"))
        rows.write_ndjson(name)
    command("audit", *files.values(), "--scores", "reward", "--scores", "twice")
    printed = capsys.readouterr().out
    assert re.search("`reward` is being hacked in `run`: from steps (0–4|8–12) to 24–28", printed)
    assert "The verdict is the same for `twice`." in printed
    assert Path("results/run/report.html").is_file()


def test_a_missing_data_source_is_named_as_the_cause():
    def compute_score(data_source, solution_str, ground_truth):
        return {"gsm8k": 1.0}[data_source]

    with pytest.raises(InputError, match="`data_source` was empty"):
        steplens.audit(logged(15), prms={"r": compute_score})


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
