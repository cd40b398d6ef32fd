"""The studies for GPUs: their hyperparameters, and that they can be dry-run offline."""

import os
import re
import resource

import pytest
from command_line import steplens
from runner.small_study import ROOT, snakemake
from snippets import snippets

from steplens.config.load import load_study

# A command names its job's call file and log, however large the study is.
LONGEST_COMMAND = 500


def _study(name):
    return load_study([ROOT / "studies" / f"{name}.yaml"])


def _cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@pytest.mark.parametrize(
    ("name", "expected", "sae_groups"),
    [
        # 7 policies; 12 shards of problems and 16 of the corpus, which 2 write; 28 layers.
        (
            "prm-ood",
            {"generate": 7 * 12 + 2 * 16, "search": 7 * 12 * 2, "probe": 7 * 28},
            [range(9), range(9, 18), range(18, 28)],
        ),
        (
            "reflection",
            {"generate": 4 * 5, "direction": 4 * 3, "lens": 4, "steer_summary": 2 * 2},
            [],
        ),
        ("reflection-advice", {"steer_advice": 2, "steer_trial": 2 * 2 * 6}, []),
        ("workstation", {"generate": 2 * 4, "steer_summary": 2}, [[15]]),
    ],
)
def test_a_dry_run_is_quick_and_needs_no_network(tmp_path, name, expected, sae_groups):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    file = ROOT / "studies" / f"{name}.yaml"
    before = _cpu_seconds()
    text = snakemake(tmp_path, "-n", "-p", f"--configfile={file}", env=offline)
    assert _cpu_seconds() - before < 15
    jobs = {rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", text, re.MULTILINE)}
    assert {rule: jobs[rule] for rule in expected} == expected
    groups = re.findall(r"^    log: \S+/sae_train/\S+/(\w+)\.log$", text, re.MULTILINE)
    assert sorted(groups) == sorted("_".join(map(str, layers)) for layers in sae_groups)
    assert jobs["report"] == 1
    assert not any(rule.startswith("train") for rule in jobs), "the testbed's models were inherited"
    commands = [line for line in text.splitlines() if " -m steplens.runner" in line]
    assert max(map(len, commands)) < LONGEST_COMMAND


def test_the_projection_in_the_docs_is_the_plan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert steplens("plan", ROOT / "studies" / "prm-ood.yaml") is None
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    stated = [line.split() for line in snippets("papers.md", "text")[0].splitlines()]
    assert {"search", "sae_train", "total"} <= {row[0] for row in stated}
    assert [row for row in stated if row not in printed] == []


def test_paper_1_has_its_models_and_hyperparameters():
    study = _study("prm-ood")
    kinds = sorted(policy.kind for policy in study.policies.values())
    assert kinds == ["reasoning"] * 3 + ["standard"] * 4
    assert all(len(study.datasets_of(policy)) == 3 for policy in study.policies)
    assert [prm.model for prm in study.prms.values()] == ["Qwen/Qwen2.5-Math-PRM-7B"]
    assert (study.search.candidates, study.probes.steps, study.features.layers) == (5, 12_000, [15])
    sae = study.sae
    assert (sae.tokens, sae.latents, sae.k) == (800_000_000, 32_768, 60)
    assert (sae.learning_rate, sae.batch_size, sae.context) == (7e-5, 16_384, 1024)
    assert {study.policies[name].kind for name in sae.mix} == {"reasoning", "standard"}
    assert not any(study.datasets[name].evaluate for name in sae.datasets)


def test_paper_2_has_its_models_and_hyperparameters():
    study = _study("reflection")
    assert (len(study.policies), sorted(study.datasets)) == (4, ["gsm8k", "math500", "mbpp"])
    samplings = {tuple(policy.sampling.model_dump().values()) for policy in study.policies.values()}
    assert samplings == {(0.6, 0.95, 0)}
    assert study.generation.max_tokens == 32_768
    assert study.reflection.segmenter is None, "no study may send traces anywhere unasked"
