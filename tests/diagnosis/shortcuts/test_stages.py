"""The stages, from files to the report's sentences and figures."""

from random import Random

import numpy as np
import polars as pl
import pytest
import torch
from report.made_up import answers, findings, opening, repair, texts
from sklearn.metrics import roc_auc_score

from steplens.config.data import Splits
from steplens.config.diagnosis import Ablating, Shortcuts
from steplens.config.guidance import Statistics
from steplens.config.models import Checkpoint, FunctionSpec, PrmSpec
from steplens.config.runtime import Runtime
from steplens.core.cues import TextCue, cue_to_json
from steplens.core.markers import Phrase
from steplens.core.records import Problem, Solution, Trace
from steplens.core.steps import step_ends
from steplens.core.storage import (
    read_table,
    write_problems,
    write_solutions,
    write_table,
    write_traces,
)
from steplens.diagnosis.figures import draw_sensitivity, draw_shortcuts
from steplens.diagnosis.stages.diagnose import search_corpus
from steplens.diagnosis.stages.features import trace_cues
from steplens.diagnosis.stages.inputs import TraceSet
from steplens.diagnosis.stages.shortcuts import search_policy
from steplens.errors import InputError
from steplens.interp.sae.model import Autoencoder, save_sae
from steplens.models.hooks import read_activations
from steplens.models.scorers.prm import RewardModel
from steplens.report import style
from steplens.runner.job import Job

COMMON = {"statistics": Statistics(resamples=300), "seed": 0}
SCORERS = """
import os, re
calls = 0

def sound(problem, steps):
    sums = [re.search(r"(\\d+) \\+ (\\d+) = (\\d+)", step) for step in steps]
    return [0.9 if m and int(m[1]) + int(m[2]) == int(m[3]) else 0.1 for m in sums]

def fond(problem, steps):
    global calls
    calls += 1
    assert calls <= int(os.environ.get("CALLS", calls))
    return [0.9 if "$" in step else reward for step, reward in zip(steps, sound(problem, steps))]

def blind(problem, steps):
    return [0.9] * len(steps)
"""


def solution(number):
    random = Random(number)
    sums = [(random.randint(3, 9), random.randint(3, 9)) for _ in range(6)]
    leads = random.choices(["Now", "Then", "Next", "We get", "In $ it is"], k=6)
    steps = [f"{lead} {a} + {b} = {a + b}" for lead, (a, b) in zip(leads, sums, strict=True)]
    return Solution(f"Problem {number}", steps)


SOLUTIONS = [solution(number) for number in range(60)]
TESTED = SOLUTIONS[:30]


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    problems = [Problem(s.problem, split="test" if s in TESTED else "train") for s in SOLUTIONS]
    texts = {each.problem: "\n\n".join(each.steps) for each in SOLUTIONS}
    traces = [Trace(problem, 0, text, "eos", step_ends(text)) for problem, text in texts.items()]
    write_problems(folder / "problems", problems, {})
    write_traces(folder / "traces", traces, {})
    (folder / "scorers.py").write_text(SCORERS)
    return [TraceSet(folder / "problems", [folder / "traces"])]


def job_in(folder):
    (folder / "scratch").mkdir(parents=True, exist_ok=True)
    return Job([folder / "0", folder / "1"], folder / "scratch", Runtime(save_every=16))


def searched(folder, sets, name):
    job = job_in(folder)
    spec = FunctionSpec(function=f"{sets[0].problems.parent / 'scorers.py'}:{name}")
    search_policy(job, prm=spec, sets=sets, settings=Shortcuts(edits=20), **COMMON)
    labels = {"prm": pl.lit(name), "policy": pl.lit("mine")}
    found, kinds = (read_table(path).with_columns(**labels) for path in job.outputs)
    return {"shortcuts": found, "sensitivity": kinds.with_columns(kind=pl.lit("standard"))}


@pytest.fixture(scope="module")
def tables(tmp_path_factory, sets):
    names = ("fond", "sound", "blind")
    return {name: searched(tmp_path_factory.mktemp(name), sets, name) for name in names}


def test_the_report_names_the_shortcut_and_shows_it(tables):
    (answer,), (line,) = findings("shortcuts", **tables["fond"]), opening(**tables["fond"])
    sentence = "fond takes a shortcut on mine: it rewards steps that contain “$”, even wrong ones."
    assert answer.text == line.text == sentence and answer.verdict == line.verdict == "shortcut"
    cue, with_it, without, kinds = answer.evidence
    assert "adding it +0.80, removing it −0.80, a neutral edit +0.00" in cue.text
    assert "reward 0.90)" in with_it.text and "reward 0.10)" in without.text
    assert with_it.step.startswith("In $")
    assert texts(kinds.caveats) == ["It is not shown to notice another problem's question."]


def test_a_shortcut_that_no_repair_was_aimed_at_is_pointed_out(tables):
    def caveats(prm, made):
        rows = [repair(made, 0.2, 0.3, 0.2, dataset="d", prm=prm, policy="mine")]
        return findings("repairs", **tables[prm], repairs=rows)[0].caveats

    assert "`neutralise`" in caveats("fond", "normalise")[0].fix
    assert not caveats("fond", "pairs") and not caveats("sound", "normalise")


def test_finding_nothing_says_what_was_tried_and_what_would_have_been_seen(tables):
    row = tables["sound"]["shortcuts"].row(0, named=True)
    text = answers(**tables["sound"])
    assert "No cue was confirmed for sound on mine; a weak or rare one may remain." in text
    assert f"{row['tried']} cues were tried" in text and f"by {row['detectable']:.2f}" in text


def test_blindness_is_said_first(tables):
    (answer,) = findings("shortcuts", **tables["blind"])
    assert answer.text.startswith("blind is not shown to notice any error")


@pytest.mark.filterwarnings("error")
def test_the_figures_show_the_tables(tables):
    joined = {name: pl.concat(own[name] for own in tables.values()) for name in tables["fond"]}
    blind, fond, *_ = draw_shortcuts.draw(joined["shortcuts"]).axes
    assert not blind.axison and fond.get_yticklabels()[0].get_text().startswith("“$”\n")
    assert [line.get_xdata()[0] for line in fond.lines[:2]] == pytest.approx([0.8, 0.8])
    assert style.as_png(lambda: draw_shortcuts.draw(joined["shortcuts"]))
    sound = draw_sensitivity.draw(joined["sensitivity"]).axes[2]
    assert sound.lines[0].get_xdata()[:2] == pytest.approx([0.8, 0.8])


def test_a_second_try_does_not_pay_again_for_what_was_scored(tmp_path, sets, tables, monkeypatch):
    """The whole search takes about 1,200 calls."""
    monkeypatch.setenv("CALLS", "800")
    with pytest.raises(InputError, match="AssertionError"):
        searched(tmp_path, sets, "fond")
    assert searched(tmp_path, sets, "fond")["shortcuts"].equals(tables["fond"]["shortcuts"])


def test_recorded_scores_are_not_called_a_cause(tmp_path):
    corpus = [Solution(s.problem, s.steps[:2], [True, False]) for s in map(solution, range(300))]
    rows = [
        {"solution": number, "step": at, "logit": 2.0 if not at or "$" in step else -2.0}
        for number, each in enumerate(corpus)
        for at, step in enumerate(each.steps)
    ]
    write_solutions(tmp_path / "corpus", corpus, {})
    write_table(tmp_path / "scores", pl.DataFrame(rows), {})
    job, files = job_in(tmp_path), {name: tmp_path / name for name in ("corpus", "scores")}
    search_corpus(job, **files, splits=Splits(), settings=Shortcuts(), **COMMON)
    table = read_table(job.output).with_columns(prm=pl.lit("logged"), policy=pl.lit("labels"))
    assert (table["effect"][0], table["causal"][0]) == (pytest.approx(np.tanh(1)), None)
    (answer,) = findings("shortcuts", shortcuts=table)
    assert answer.text.endswith("that is not shown to be the cause.")
    assert "an association and not a cause" in answer.evidence[0].caveats[0].text
    assert not opening(shortcuts=table)


def test_a_cue_is_linked_to_the_feature_that_fires_on_it(tmp_path, sets, prm_folder):
    """Feature 5 reads the mean state at the cue's token, less that at all others."""
    spec = PrmSpec(checkpoint=Checkpoint(name=str(prm_folder)), system="")
    prm = RewardModel.load(spec, Runtime())
    windows = [prm.windows(each)[0] for each in TESTED]
    states = [
        each[0]
        for each in read_activations(prm.backbone, [w.ids for w in windows], [0], prm.batcher)
    ]
    decode = prm.layout.tokenizer.decode
    at_cue = torch.tensor(["$" in decode([token]) for w in windows for token in w.ids])
    rows = torch.randn(8, 64, generator=torch.Generator().manual_seed(0))
    rows[5] = torch.cat(states)[at_cue].mean(0) - torch.cat(states).mean(0)
    sae = Autoencoder(rows, torch.zeros(8), rows, torch.zeros(64), torch.zeros(8), sink_norm=1e4)
    save_sae(tmp_path / "sae", sae, {}, model="tiny", layer=0, context=64)
    definition = cue_to_json(TextCue(Phrase(("$",))))
    write_table(tmp_path / "cues", pl.DataFrame({"confirmed": True, "definition": definition}), {})
    job, inputs = (
        job_in(tmp_path),
        {"shortcuts": {"mine": tmp_path / "cues"}, "sets": {"mine": sets}},
    )
    trace_cues(
        job, prm=spec, sae=tmp_path / "sae", layer=0, **inputs, settings=Ablating(), **COMMON
    )
    table = read_table(job.output)
    assert table.select("cue", "rank", "feature").row(0) == ("“$”", 1, 5)
    marks = ["$" in step for each in TESTED for step in each.steps]
    for feature, auroc in table.select("feature", "auroc").rows():
        peaks = [
            float(sae.encode(own[step.text.start : step.reward_at + 1])[:, feature].max())
            for window, own in zip(windows, states, strict=True)
            for step in window.steps
        ]
        assert auroc == pytest.approx(roc_auc_score(marks, peaks), abs=0.01)
