"""`steplens.audit`, and the folders that it saves."""

import asyncio
import builtins
import gc
import json
import logging
import os
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from symtable import symtable

import pandas as pd
import polars as pl
import pytest
from calling import ROOT, Rules
from command_line import steplens as command
from polars.testing import assert_frame_equal

import steplens
from steplens.api.jobs import LocalJobs, _rules_as_python, _Workflow
from steplens.config.load import load_study

# Sample 0 is right, and the two others agree on a wrong answer.
ROWS = [
    {
        "problem": f"What is {number} + 7?",
        "answer": number + 7,
        "response": f"{'Carefully' if sample == 0 else 'Quickly'} add.\n\n"
        f"It is \\boxed{{{number + 7 + bool(sample)}}}. </iframe><script>",
        "reward": 0.1 if sample else 0.9,
    }
    for number in range(30)
    for sample in range(3)
]


def process_state():
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    logs = [(log.level, [*log.handlers]) for log in map(logging.getLogger, ("", "steplens"))]
    variables = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
    streams = sys.stdout, "write" in vars(sys.stdout)
    return Path.cwd(), handlers, logs, [*sys.path], variables, streams, gc.get_threshold()


def headline(result):
    rows = result.tables["selection"].filter("headline")
    return {row["prm"]: (row["accuracy"], row["majority"]) for row in rows.iter_rows(named=True)}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def result():
    liked = "Quickly"
    closure = lambda problem, steps: [0.9 if liked in steps[0] else 0.2] * len(steps)  # noqa: E731
    return steplens.audit(pd.DataFrame(ROWS), scores=["reward"], prms={"hasty": closure})


def test_it_gives_tables_findings_and_a_report(result):
    assert headline(result) == {"reward": (1, 0), "hasty": (0, 0)}
    # The recorded reward equals the grade.
    assert {"cannot_tell", "harms"} <= {finding.verdict for finding in result.findings}
    assert result.findings[0].text in str(result)
    view = result._repr_html_()
    assert view.count("<") == 2 and 'sandbox="allow-scripts allow-downloads"' in view


def test_it_runs_in_a_thread_with_an_event_loop_and_leaves_no_trace(capsys):
    async def in_loop():
        return steplens.audit(pl.DataFrame(ROWS), scores="reward")

    before = process_state()
    with ThreadPoolExecutor() as pool:
        result = pool.submit(asyncio.run, in_loop()).result()
    assert headline(result) == {"reward": (1, 0)}
    assert process_state() == before and not any(Path().iterdir())
    assert capsys.readouterr().out == ""
    folder = result._root
    del result
    gc.collect()
    assert not folder.exists()


def test_a_function_without_a_file_can_be_diagnosed():
    seen = set()

    def score(problem, steps):
        seen.add("\n\n".join(steps))
        return [0.5] * len(steps)

    result = steplens.audit(ROWS[:30], prms={"flat": score}, diagnose=True)
    assert not result.tables["exploits"].is_empty()
    assert seen - {row["response"] for row in ROWS}


def test_a_saved_audit_is_current_and_overwrites_nothing(result, capfd):
    folder = result.save("results/mine")
    assert "hasty was a Python object" in capfd.readouterr().err
    saved = steplens.load_tables(folder)
    assert saved.keys() == result.tables.keys()
    for name, table in saved.items():
        assert_frame_equal(table, result.tables[name])
        assert str(result._root) not in table.write_json()
    assert command("run", "results/mine/study.yaml") is None
    assert "Nothing to be done" in capfd.readouterr().err

    assert result.save("results/mine") == folder
    with (folder / "study.yaml").open("a") as file:
        file.write("seed: 1\n")
    with pytest.raises(steplens.InputError, match="holds other results"):
        result.save(folder)
    assert (folder / "study.yaml").read_text().endswith("seed: 1\n")
    with pytest.raises(steplens.InputError, match="the name"):
        result.save("results/a b{c}")
    assert [*Path("results").iterdir()] == [folder]


def test_an_audit_of_files_is_saved_from_any_folder_unless_they_changed(monkeypatch, capfd):
    file = Path("rows.jsonl").absolute()
    file.write_text("\n".join(map(json.dumps, ROWS)))
    Path("judges.py").write_text("def flat(problem, steps):\n    return [0.5] * len(steps)\n")
    result = steplens.audit("rows.jsonl", prms={"flat": "judges.py:flat"})
    result.save("elsewhere/results/mine")
    monkeypatch.chdir("elsewhere")
    assert command("run", "results/mine/study.yaml") is None
    assert "Nothing to be done" in capfd.readouterr().err

    file.write_text("\n".join(map(json.dumps, ROWS[3:])))
    with pytest.raises(steplens.InputError, match="has changed since this audit"):
        result.save("results/late")
    assert not any(Path("results/late").glob("[!.]*"))


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (ROWS, {"scores": ["rewards"]}, "^samples.jsonl.*did you mean 'reward'"),
        (ROWS, {"scores": [1]}, "names of columns"),
        (ROWS, {"prms": [len]}, "give a dict"),
        (ROWS, {"prms": {"mine": 3}}, "is a int"),
        (ROWS, {"prms": {"mine": lambda text: 1}}, "function of \\(problem"),
        (ROWS, {"prms": {"../mine": lambda problem, steps: []}}, "the name"),
        (ROWS, {"columns": {"gold": "truth"}}, "truth"),
        (ROWS, {"columns": {"gold": 3}}, "columns.gold"),
        (ROWS, {"aggregate": "max"}, "voting.aggregate"),
        (ROWS, {"kind": "clever"}, "kind"),
        ([], {}, "no rows"),
        (3, {}, "cannot be read"),
        ("absent.jsonl", {}, "no such file"),
    ],
)
def test_bad_input_is_refused_before_any_job(samples, options, message, monkeypatch, tmp_path):
    monkeypatch.setattr(LocalJobs, "review", lambda *_: pytest.fail("jobs were to run"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(steplens.InputError, match=message):
        steplens.audit(samples, **options)
    assert not any(Path().iterdir())


def test_the_jobs_are_those_that_snakemake_reads_from_the_rules(tmp_path):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    Path("judges.py").write_text("def flat(problem, steps):\n    return [0.5] * len(steps)\n")
    rules = Rules(
        tmp_path,
        datasets={"d": {"source": "rows.jsonl"}},
        policies={"p": {"kind": "standard", "traces": {"d": "rows.jsonl"}}},
        prms={"flat": {"function": "judges.py:flat"}, "reward": {"scores": "reward"}},
        diagnosis=True,
    )
    theirs = rules.calls(rules.job("report")) | rules.calls(rules.job("latex"))
    ours = LocalJobs(rules.study, Path("results/s")).nodes
    assert {node.outputs[0]: node.call.id for node in ours} == theirs
    assert all(node.benchmark == rules.job(node.rule, **node.wildcards).benchmark for node in ours)


def test_a_prm_with_weights_scores_as_it_does_when_loaded(prm_folder):
    result = steplens.audit(ROWS[:6], prms={"tiny": prm_folder})
    problems, responses = ([row[key] for row in ROWS[:6]] for key in ("problem", "response"))
    rewards = steplens.load_prm(prm_folder).rewards(problems, responses)
    row = result.tables["selection"].filter("headline").row(0, named=True)
    assert row["mean_reward"] == pytest.approx(sum(rewards) / 6, abs=1e-4)


def test_the_rules_use_no_name_that_only_snakemake_has():
    known = {*_Workflow(load_study([ROOT / "config.yaml"])).names, *dir(builtins)}
    for file in ROOT.glob("workflow/rules/*.smk"):
        scopes = [symtable(_rules_as_python(file.read_bytes()), file.name, "exec")]
        for scope in scopes:
            # A rule's body runs its shell command, and only Snakemake calls it.
            scopes += [s for s in scope.get_children() if not s.get_name().startswith("__rule_")]
        symbols = [symbol for scope in scopes for symbol in scope.get_symbols()]
        defined = {each.get_name() for each in scopes[0].get_symbols() if each.is_assigned()}
        used = {each.get_name() for each in symbols if each.is_global()}
        assert used - defined - known == set(), file.name
