"""Scorers and policies without weights, from the rules to the stages' tables."""

import sys
from dataclasses import replace

import polars as pl
import pytest
import tiny
from mock_api import KEY, chat
from report import made_up
from runner.small_study import snakemake, write_study
from safetensors.torch import load_file, save_file

from steplens.api.checks import check_study
from steplens.cli.estimates import list_jobs
from steplens.cli.options import StudyOptions
from steplens.config.data import Source
from steplens.config.load import load_study
from steplens.config.models import Checkpoint, FunctionSpec, JudgeSpec, PrmSpec
from steplens.core.records import Trace
from steplens.core.steps import step_ends
from steplens.core.storage import read_table, write_traces
from steplens.errors import InputError
from steplens.models.scorers.function import FunctionScorer
from steplens.models.scorers.neutralise import Edited
from steplens.report.gaps import left_out
from steplens.runner.calls import contents_of
from steplens.runner.gpus import gpus_needed
from steplens.runner.job import Job
from steplens.runner.stage import facts_of
from steplens.selection.accuracy import reward_summary
from steplens.selection.stages import score

TEXTS = [f"So x is {n}.\n\nWait, {n} * 3 = 6\n\nThe answer is {n * n}." for n in range(12)]
WRAPPER = """
import steplens
prm = steplens.load_prm({!r})
def score(problem, steps):
    return [each.reward for each in prm.score(problem, steps)]
"""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def scored(folder, prm):
    (folder / "scratch").mkdir(parents=True)
    traces = [Trace("What is x?", n, text, "eos", step_ends(text)) for n, text in enumerate(TEXTS)]
    write_traces(folder / "traces.parquet", traces, {})
    job = Job([folder / "scores.parquet"], folder / "scratch")
    job = replace(job, runtime=job.runtime.model_copy(update={"batch_tokens": 1}))
    score.run(job, prm=prm, traces=[folder / "traces.parquet"])
    return read_table(job.output)


@pytest.mark.parametrize("bias", [0, 24])
def test_a_prm_wrapped_as_a_function_gives_the_scores_of_its_weights(tmp_path, bias):
    """With the bias, every reward rounds to 1 in float32."""
    folder = tiny.save_qwen_prm(tmp_path / "prm")
    weights = load_file(folder / "model.safetensors")
    weights["score.2.bias"][1] += bias
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (tmp_path / "wrapper.py").write_text(WRAPPER.format(str(folder)))
    own = scored(tmp_path / "a", PrmSpec(checkpoint=Checkpoint(name=str(folder))))
    wrapped = scored(tmp_path / "b", FunctionSpec(function="wrapper.py:score"))
    assert wrapped.columns == own.columns
    assert wrapped.drop("logit", "reward", "tokens").equals(own.drop("logit", "reward", "tokens"))
    assert wrapped["reward"].to_list() == pytest.approx(own["reward"].to_list(), abs=1e-15)
    assert wrapped["logit"].rank().equals(own["reward"].rank(), check_names=False)
    if bias:
        assert own["reward"].cast(pl.Float32).median() == 1 and wrapped["logit"].n_unique() > 30
    else:
        assert wrapped["logit"].equals(own["logit"])


def test_an_outcome_models_score_stands_at_the_last_step(tmp_path):
    checkpoint = Checkpoint(name=str(tiny.save_classifier(tmp_path / "orm")))
    table = scored(tmp_path, PrmSpec(checkpoint=checkpoint, layout="sequence"))
    assert table.select("sample", "step").rows() == [(n, 2) for n in range(12)]


def test_an_outcome_model_without_its_layout_is_refused_before_it_is_loaded(tmp_path):
    models = weightless("http://127.0.0.1/v1")
    models["prms"] = {"orm": {"model": str(tiny.save_classifier(tmp_path / "orm"))}}
    with pytest.raises(InputError, match=r"prms\.orm: .*add `layout: sequence`"):
        check_study(load_study([write_study(tmp_path, "-", "-", **models)]))


def test_a_function_that_fails_names_the_trace(tmp_path):
    (tmp_path / "own.py").write_text("def f(p, s): return [1 / ('49' not in x) for x in s]")
    with pytest.raises(InputError, match=r"ZeroDivisionError.*own.py:1.*'What is x\?'.*sample 7"):
        scored(tmp_path, FunctionSpec(function="own.py:f"))


def test_a_repaired_function_that_fails_names_the_problem(tmp_path, monkeypatch):
    def fails(problem, steps):
        raise KeyError(steps[0])

    repaired = Edited(FunctionScorer(fails), str.upper)
    monkeypatch.setattr(score, "open_any_scorer", lambda *_: repaired)
    with pytest.raises(InputError, match=r"KeyError.*SO X IS 0.*'What is x\?'"):
        scored(tmp_path, FunctionSpec(function="own.py:f"))


def test_replies_without_a_verdict_are_counted_in_the_answers(tmp_path, api):
    api.answer = lambda _, body: chat("Hm" if "Wait, 3" in str(body["messages"]) else "Yes")
    scores = scored(tmp_path, JudgeSpec(endpoint=api.endpoint | {"prompt": "{step}"}))
    grades = scores.select("problem_id", "sample", correct=True).unique()
    rewards = reward_summary(scores, grades).with_columns(
        prm=pl.lit("judge"), policy=pl.lit("p"), dataset=pl.lit("d")
    )
    answers = made_up.answers(rewards=rewards)
    assert "judge gave no verdict on 1 of the steps of p on d (2.8%)" in answers


def test_a_functions_file_is_checked_and_is_part_of_its_call(tmp_path):
    study = load_study([write_study(tmp_path, "-", "-", **weightless("http://127.0.0.1/v1"))])
    for code, message in (("def score(", "not valid Python"), ("def f(): ...", "functions are: f")):
        (tmp_path / "own.py").write_text(code)
        with pytest.raises(InputError, match=rf"prms\.function: own\.py.*{message}"):
            check_study(study)
    digests = set()
    for name in "abb":
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "own.py").write_text("from values import score")
        (tmp_path / name / "values.py").write_text(f"score = {name!r}")
        spec = FunctionSpec(function=f"{name}/own.py:score")
        digests.add(tuple(contents_of({"prm": spec}, tmp_path, None)))
    assert len(digests) == 2


def test_two_files_that_swap_their_names_change_the_call(tmp_path):
    texts = {side: Source(path=str(tmp_path / side)) for side in ("positive", "negative")}
    digests = []
    for contents in ("ab", "ba"):
        for side, content in zip(texts, contents, strict=True):
            (tmp_path / side).write_text(content)
        digests.append(contents_of(texts, tmp_path, None))
    assert digests[0] == digests[1][::-1] != digests[1]


def weightless(url, **endpoint):
    return {
        "policies": {
            "served": {"kind": "reasoning", "endpoint": {"url": url, "model": "m"} | endpoint}
        },
        "prms": {"function": {"function": "own.py:score"}},
    }


def test_what_a_model_cannot_do_is_left_out_and_named(tmp_path, policy_folder, prm_folder):
    (tmp_path / "own.py").write_text("score = None")
    models = weightless("http://127.0.0.1/v1")
    models["policies"]["chat"] = models["policies"]["served"] | {"continues_text": False}
    models["policies"]["own"] = {"kind": "standard", "model": str(policy_folder)}
    models["prms"]["weights"] = {"model": str(prm_folder)}
    branches = dict.fromkeys(["features", "diagnosis", "repairs", "reflection", "steering"], True)
    layers = {"probes": {"layers": [1]}, "sae": {"layers": [1]}, "search": {"beam": 2}}
    study = load_study([write_study(tmp_path, "-", "-", **models, **branches, **layers)])
    jobs = list_jobs(StudyOptions.of(None, None, None))
    runtime = study.runtime.model_copy(update={"gpus": 2, "prm_gpu": True})
    gpus = {
        job.outputs[0].split("/", 2)[2]: gpus_needed(facts_of(job.stage), job.arguments, runtime)
        for job in jobs
    }
    expected = {
        "traces/served/sums/sampled/0.parquet": 0,
        "traces/served/sums/guided/function/0.parquet": 0,
        "traces/served/sums/guided/weights/0.parquet": 1,
        "traces/own/sums/guided/function/0.parquet": 2,
        "traces/own/sums/guided/weights/0.parquet": 3,
        "scores/function/chat/sums.parquet": 0,
        "diagnoses/function/policies/served/variants.parquet": 0,
        "dumps/prms/weights/chat.h5": 1,
    }
    assert {path: gpus.get(path) for path in expected} == expected
    impossible = ("traces/chat/sums/guided", "dumps/prms/function", "saes/function", "steering/")
    assert not [path for path in gpus if path.startswith((*impossible, "repairs/labels"))]
    searches = [job.arguments for job in jobs if job.stage == "guidance.search"]
    assert {(bool(each.get("prm")), each.get("beam")) for each in searches} == {(1, 2), (0, None)}
    function, chat_only, served = left_out(study)
    assert function.startswith("function: probes, SAEs") and function.endswith("its weights.")
    assert "search needs" in chat_only and "search" not in served and "steering needs" in served


def test_a_run_without_weights_imports_no_torch_and_stores_no_key(tmp_path, api):
    code = "import sys\ndef score(p, s): return [float('torch' not in sys.modules)] * len(s)"
    (tmp_path / "own.py").write_text(code)

    def answer(path, body):
        if "tokenize" in path:
            return {"tokens": [1], "prompt": "P"}
        reply = chat(f"5 {KEY}", reasoning="Hm.")
        reply["choices"][0]["stop_reason"] = None
        return reply

    api.answer = answer
    write_study(tmp_path, "-", "-", problems=2, **weightless(**api.endpoint))
    guided = "results/small/traces/served/sums/guided/function/0.parquet"
    snakemake(tmp_path, "--cores=1", guided)
    (step,) = pl.read_parquet(guided)["candidates"][0]
    assert [each["logit"] > 0 for each in step] == [True, True]
    assert KEY not in str(pl.read_parquet(guided).rows())
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not [file for file in files if KEY.encode() in file.read_bytes()]
