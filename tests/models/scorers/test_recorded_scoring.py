"""A TRL checkpoint's separator is read from its files or asked for."""

import json
import os
from argparse import Namespace
from pathlib import Path

import pytest
import torch
from calling import Rules
from command_line import steplens
from makers import PROBLEM, STEPS, save_trl, trl_rewards

from steplens import InputError, load_prm
from steplens.config.models import Prm
from steplens.models.scorers.recorded_scoring import complete_prm

ROW = {"problem": PROBLEM, "answer": "5", "response": "\n\n".join(STEPS)}


@pytest.fixture(autouse=True)
def _a_checkpoint_and_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_trl(Path("prm"))
    Path("s.jsonl").write_text(json.dumps(ROW))


def record(protocol=2, **arguments):
    torch.save(Namespace(**arguments), "prm/training_args.bin", pickle_protocol=protocol)


def study(**settings):
    return {
        "datasets": {"d": {"source": "s.jsonl"}},
        "policies": {"p": {"kind": "standard", "traces": {"d": "s.jsonl"}}},
        "prms": {"m": {"model": "prm", **settings}},
    }


def call(**settings):
    return (
        Rules(Path.cwd(), **study(**settings)).job("score", prm="m", policy="p", dataset="d").call
    )


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("separator", ["\n\n", " ки\n"])
def test_it_is_read_and_nothing_is_unpickled(protocol, separator):
    # The second mention of a text is stored as a reference to the first.
    record(protocol, name=separator, hook=MakesAFolder(), step_separator=separator, last="x")
    rewards = [step.reward for step in load_prm("prm", layout="trl").score(PROBLEM, STEPS)]
    assert rewards == pytest.approx(trl_rewards("prm", STEPS, separator).tolist(), abs=1e-5)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("content", [None, b"version https://git-lfs", {"step_separator": None}])
def test_without_a_record_it_is_asked_for(content):
    if isinstance(content, bytes):
        Path("prm/training_args.bin").write_bytes(content)
    elif content:
        record(**content, output_dir="out")
    for settings in ({"layout": "trl"}, {"preset": "h4-qwen2.5-math-1.5b-prm"}):
        with pytest.raises(InputError, match=r"^prm does not record the step separator"):
            load_prm("prm", **settings)


def test_every_command_asks_and_can_be_told(capsys, monkeypatch):
    monkeypatch.setattr("steplens.cli.audit.run_snakemake", lambda *_: None)
    monkeypatch.setattr("steplens.cli.run.Output.give", lambda *_, **__: None)
    options = ["--prm", "prm", "--layout", "trl"]
    for command in (["audit", "s.jsonl"], ["init", "--traces", "s.jsonl"], ["score", "s.jsonl"]):
        assert "--prm-separator" in steplens(*command, *options)
        assert steplens(*command, *options, "--prm-separator", r"\n\n") is None
    rewards = json.loads(capsys.readouterr().out.splitlines()[-1])["rewards"]
    assert rewards == pytest.approx(trl_rewards("prm", STEPS, "\n\n").tolist(), abs=1e-5)
    for file in ("config.yaml", "results/s/study.yaml"):
        assert r'separator: "\n\n"' in Path(file).read_text()
    Path("bare.yaml").write_text(json.dumps({"study": "s", **study(layout="trl")}))
    assert steplens("doctor", "bare.yaml", "--quick") == 1
    assert "FAIL  prms.m: prm does not record" in capsys.readouterr().out


@pytest.mark.parametrize("separator", ["\n", "\n\n"])
def test_a_job_gets_it_as_if_it_were_stated(separator):
    record(step_separator=separator)
    found = call(layout="trl")
    assert found.arguments["prm"]["separator"] == separator
    assert found.id == call(layout="trl", separator=separator).id


def test_a_stated_one_is_used_and_a_contradiction_is_pointed_out(caplog):
    record(step_separator="\n\n")
    assert complete_prm(Prm(model="prm", layout="trl", separator="|")).separator == "|"
    assert r"trained with the step separator '\n\n', but is given '|'" in caplog.text


def test_a_study_takes_the_settings_of_an_export():
    Path("prm/scoring.yaml").write_text("{layout: trl, separator: '|', context: 99, stride: 0.5}")
    given = call(stride=0.1).arguments["prm"]
    expected = {"layout": "trl", "separator": "|", "context": 99, "stride": 0.1}
    assert expected.items() <= given.items()
