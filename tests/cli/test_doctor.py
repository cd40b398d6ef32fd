import json
import shutil
from types import SimpleNamespace

import pytest
import tiny
import torch
import typer
from mock_api import chat
from runner.small_study import write_study
from safetensors.torch import load_file

from steplens.cli.doctor import prms
from steplens.cli.doctor import study as access
from steplens.cli.doctor.command import doctor, guarded
from steplens.cli.doctor.policies import check_served
from steplens.cli.doctor.study import check_policy
from steplens.cli.options import StudyOptions
from steplens.config.load import load_study
from steplens.config.models import Checkpoint
from steplens.config.specs import callable_policy_spec
from steplens.core.records import Problem, Solution
from steplens.core.storage import write_solutions
from steplens.models.scorers.base import StepScore
from steplens.models.scorers.prm import RewardModel


@pytest.fixture
def make_study(tmp_path, monkeypatch, policy_folder, prm_folder):
    monkeypatch.chdir(tmp_path)
    file = write_study(tmp_path, policy_folder, prm_folder)
    return lambda **changes: load_study([file], changes)


def _texts(findings, status):
    return "\n".join(each.text for each in guarded(findings) if each.status == status)


def _judge_with(monkeypatch, logit):
    """Puts `logit(step)` in place of the PRM."""

    def score(solutions):
        return [[StepScore(logit(step), False, 1) for step in each.steps] for each in solutions]

    monkeypatch.setattr(RewardModel, "load", lambda *_, **__: SimpleNamespace(score=score))


def test_a_sound_study_passes_and_shows_its_prompt(make_study, capsys):
    doctor(quick=True)
    shown = capsys.readouterr().out
    assert r"prompt: '<|im_start|>user\nWhat is 2 + 3?" in shown
    assert "6 problems" in shown
    assert "1 skipped, 0 failed" in shown


def test_one_fault_gives_status_1_and_hides_no_other_check(make_study, capsys):
    with pytest.raises(typer.Exit) as stop:
        doctor(config=["datasets={sums: {source: lost.jsonl}}"], quick=True)
    assert stop.value.exit_code == 1
    shown = capsys.readouterr().out
    assert "datasets.sums\n  FAIL  lost.jsonl: no such file" in shown
    assert "fits the qwen layout" in shown


@pytest.mark.parametrize(
    ("policy", "status", "message"),
    [
        ({"prompt": {"template": "Hello"}}, "FAIL", "lacks the problem"),
        ({"prompt": {"template": tiny.CHATML + "<think>\n"}}, "FAIL", "kind: reasoning"),
        (
            {"kind": "reasoning", "prompt": {"template": tiny.CHATML + "<think>\n"}},
            "ok",
            "opens thinking",
        ),
        (
            {"kind": "reasoning", "prompt": {"template": tiny.CHATML + "<think></think>\n"}},
            "FAIL",
            "thinking is off",
        ),
        ({"kind": "reasoning", "style": {"close": "[/T]"}}, "warn", "knows [/T]"),
        ({"prompt": {"bos": True}}, "FAIL", "has no BOS token"),
        ({"context": 600}, "FAIL", "but it has 512"),
        ({"context": 20}, "FAIL", "cannot be answered"),
        ({"context": 45}, "warn", "cut at 9 tokens, not 12"),
    ],
)
def test_faults_of_a_policy_are_named(make_study, policy, status, message):
    study = make_study(policies={"writer": policy})
    assert message in _texts(check_policy(study, "writer", [Problem("What is 2 + 3?")]), status)


def test_a_double_bos_fails_until_the_study_asks_for_one(make_study, tmp_path):
    template = "{{ bos_token }}{{ bos_token }}" + tiny.CHATML
    tokenizer = tiny.qwen_tokenizer(template=template, bos_token="<|endoftext|>")
    model = {"model": str(tiny.save_policy(tmp_path / "double", tokenizer=tokenizer))}
    study = make_study(policies={"writer": model})
    assert "2 BOS tokens" in _texts(check_policy(study, "writer", []), "FAIL")
    study = make_study(policies={"writer": model | {"prompt": {"bos": True}}})
    assert "one BOS token" in _texts(check_policy(study, "writer", []), "ok")


@pytest.mark.parametrize(("overflow", "status"), [("window", "warn"), ("error", "FAIL")])
def test_traces_longer_than_the_prm_are_noticed(make_study, overflow, status):
    study = make_study(prms={"judge": {"overflow": overflow}}, generation={"max_tokens": 600})
    assert "pass its 512 positions" in _texts(prms.check_prm(study, "judge", True), status)


@pytest.mark.parametrize(("sign", "status", "won"), [(1, "ok", 3), (-1, "FAIL", 0), (0, "FAIL", 0)])
def test_a_prm_must_prefer_the_right_step(make_study, monkeypatch, sign, status, won):
    _judge_with(monkeypatch, lambda step: sign * any(x in step for x in ("= 10", "= 4.", "= 40")))
    assert f"in {won} of 3" in _texts(prms.check_prm(make_study(), "judge", False), status)


def test_the_qwen_prm_is_held_to_its_model_card(make_study, monkeypatch, tmp_path, prm_folder):
    folder = shutil.copytree(prm_folder, tmp_path / "Qwen2.5-Math-PRM-7B")
    study = make_study(prms={"judge": {"model": str(folder)}})
    failures = _texts(prms.check_prm(study, "judge", False), "FAIL")
    assert "the card says [1.0, 0.1904, 0.9766, 1.0]" in failures

    # The logits of the rewards that vLLM's fixture has in float16.
    logits = {"On Saturday": -1.5076, "On Sunday": 3.6473}
    _judge_with(monkeypatch, lambda step: logits.get(step.split(",")[0], 7.6))
    assert "0.1813, 0.9746" in _texts(prms.check_prm(study, "judge", False), "ok")


def test_a_prm_trained_here_is_skipped_and_then_judged_on_its_corpus(
    make_study, monkeypatch, tmp_path, prm_folder
):
    study = make_study(
        corpora={"labels": {"holds": "steps", "source": "sums.jsonl"}},
        prms={"own": {"train": {"corpora": ["labels"], "scratch": {}}}},
    )
    assert "does not exist yet" in _texts(prms.check_prm(study, "own", False), "skip")

    shutil.copytree(prm_folder, tmp_path / "results/small/models/prms/own")
    corpus = tmp_path / "results/small/corpora/labels.parquet"
    corpus.parent.mkdir()
    write_solutions(corpus, [Solution("?", ["good", "bad"], [True, False])], {})
    for liked, status in (("good", "ok"), ("bad", "FAIL")):
        _judge_with(monkeypatch, lambda step, liked=liked: float(step == liked))
        assert "of its corpus" in _texts(prms.check_prm(study, "own", False), status)


def test_missing_and_pickled_weights_fail(tmp_path, policy_folder):
    folder = shutil.copytree(policy_folder, tmp_path / "model")
    (folder / "model.safetensors").unlink()
    torch.save({"lm_head.weight": torch.zeros(1)}, folder / "pytorch_model.bin")
    checkpoint = Checkpoint(name=str(folder))
    assert "allow_pickle" in _texts(access.check_weights(checkpoint, False), "FAIL")
    index = {"weight_map": {"lm_head.weight": "model-1.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "lacks model-1.safetensors" in _texts(access.check_weights(checkpoint, False), "FAIL")


def test_the_disk_must_hold_the_models_that_are_still_to_come(make_study, monkeypatch, tmp_path):
    monkeypatch.setattr(access, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=60e9))
    options = StudyOptions.of(None, None, ["policies={big: qwq-32b}"])
    failure = _texts(access.check_disk(options.load(), options), "FAIL")
    assert "66 GB" in failure and "60 GB are free" in failure


def test_a_missing_key_fails(make_study, monkeypatch):
    monkeypatch.delenv("MY_KEY", raising=False)
    segmenter = {"url": "http://segmenter.invalid", "model": "m", "key_variable": "MY_KEY"}
    study = make_study(reflection={"segmenter": segmenter})
    assert "MY_KEY" in _texts(access.check_machine(study), "FAIL")


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("[0.5] * len(steps)", "warn", "in 0 of 3 easy pairs"),
        ("[random.random() for _ in steps]", "warn", "other rewards the second time"),
        ("[0.5]", "FAIL", "returned 1 rewards"),
    ],
)
def test_a_function_is_tried(make_study, tmp_path, body, status, message):
    (tmp_path / "own.py").write_text(f"import random\ndef f(problem, steps): return {body}")
    study = make_study(prms={"own": {"function": "own.py:f"}})
    assert message in _texts(prms.check_prm(study, "own", quick=False), status)


@pytest.mark.parametrize(
    ("reply", "status", "message"),
    [
        (chat("Yes"), "warn", "no log-probabilities"),
        (chat("Hard to say"), "FAIL", "a verdict on 0 of 6"),
        ((401, ""), "FAIL", "HTTP 401"),
    ],
)
def test_a_judge_is_asked(make_study, api, reply, status, message):
    api.answer = lambda *_: reply
    study = make_study(prms={"own": {"endpoint": api.endpoint}})
    assert _texts(prms.check_prm(study, "own", quick=True), "skip") and not api.seen
    assert message in _texts(prms.check_prm(study, "own", quick=False), status)


def test_a_served_policy_is_asked_for_what_the_study_needs(make_study, api):
    api.answer = lambda path, _: chat("5", reasoning="Hm.") if "chat" in path else (404, "")
    study = make_study(policies={"own": {"kind": "standard", "endpoint": api.endpoint}})
    failures = _texts(check_served(study, "own", callable_policy_spec(study, "own"), False), "FAIL")
    assert "set `kind: reasoning`" in failures and "continues_text: false" in failures


@pytest.mark.parametrize("quick", [True, False])
@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_weights_that_are_cut_short_fail(tmp_path, policy_folder, name, quick):
    folder = shutil.copytree(policy_folder, tmp_path / "policy")
    if name.endswith(".bin"):
        torch.save(load_file(folder / "model.safetensors"), folder / name)
        (folder / "model.safetensors").unlink()
    checkpoint = Checkpoint(name=str(folder), allow_pickle=True)
    assert not _texts(access.check_weights(checkpoint, quick), "FAIL")
    whole = (folder / name).read_bytes()
    for size in (len(whole) - 1, len(whole) // 2, 0):
        (folder / name).write_bytes(whole[:size])
        assert f"{name} is cut short" in _texts(access.check_weights(checkpoint, quick), "FAIL")
