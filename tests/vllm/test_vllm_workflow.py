"""The testbed's own rules, cut down to one job each, with `runtime: {engine: vllm}`.

The engines draw different random numbers. So the policy samples from its two likeliest tokens,
and each trace is checked to be one that the transformers model could have written.
"""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
import yaml

from steplens.core.storage import read_provenance, read_traces
from steplens.reflection.direction import Directions
from steplens.runner.paths import DIRECTION

ROOT = Path(__file__).parents[2]
LAYER, BETA, PROBLEMS = 1, 2.0, 40
NAMES = {"policy": "p", "dataset": "d", "prm": "r", "method": "direction", "beta": BETA, "shard": 0}
POLICY_MODEL = "models/policies/{policy}"
SAMPLED = "traces/{policy}/{dataset}/sampled/{shard}.parquet"
GUIDED = "traces/{policy}/{dataset}/guided/{prm}/{shard}.parquet"
STEERED = "traces/{policy}/{dataset}/steered/{method}/{beta}/{shard}.parquet"


def small_testbed():
    study = yaml.safe_load((ROOT / "config.yaml").read_text(encoding="utf-8"))
    policy = next(each for each in study["policies"].values() if each["kind"] == "reasoning")
    prm, dataset = (next(iter(study[section].values())) for section in ("prms", "datasets"))
    corpora = {n: study["corpora"][n] for each in (policy, prm) for n in each["train"]["corpora"]}
    for corpus in corpora.values():
        corpus["synthetic"]["examples"] = 400
    dataset["synthetic"]["problems"] = PROBLEMS
    policy["train"]["steps"], prm["train"]["steps"] = 150, 5
    return {
        "study": "small",
        "runtime": {"engine": "vllm"},
        "datasets": {"d": dataset},
        "corpora": corpora,
        "policies": {"p": policy | {"sampling": {"temperature": 1.0, "top_k": 2}}},
        "prms": {"r": prm},
        "generation": study["generation"] | {"samples": 2},
        "search": study["search"] | {"problems": 4},
        "reflection": {},
        "steering": {"betas": [BETA], "layers": [LAYER], "trial_problems": 2, "problems": 8},
    }


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workflow")
    (folder / "config.yaml").write_text(yaml.safe_dump(small_testbed()))

    def relative(pattern):
        return f"results/small/{pattern.format(**NAMES)}"

    targets = map(relative, (SAMPLED, GUIDED, STEERED))
    command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "-c1", *targets]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr[-6000:]
    return lambda pattern: folder / relative(pattern)


def traces_of(file):
    assert read_provenance(file, "traces")["engine"] == "VllmEngine"
    assert read_provenance(file, "traces")["arithmetic"] == "cpu float32"
    return list(read_traces([file]))


def impossible_tokens(folder, traces, vector=0):
    """How many tokens are not among the two likeliest of an uncached pass."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.model.layers[LAYER].register_forward_hook(lambda _m, _i, states: states + vector)
    count = 0
    for trace in traces:
        with torch.no_grad():
            logits = model(torch.tensor([trace.prompt_ids + trace.token_ids])).logits[0]
        logits = logits[len(trace.prompt_ids) - 1 : -1]
        own = logits.gather(1, torch.tensor(trace.token_ids)[:, None])[:, 0]
        count += int((own < logits.topk(2).values[:, 1] - 1e-4).sum())
    return count


def test_generate(result):
    traces = traces_of(result(SAMPLED))
    assert len({(trace.problem_id, trace.sample) for trace in traces}) == 2 * PROBLEMS
    assert any(trace.finish == "eos" for trace in traces)
    assert impossible_tokens(result(POLICY_MODEL), traces) == 0


def test_search(result):
    traces = traces_of(result(GUIDED))
    assert len(traces) == 4
    assert impossible_tokens(result(POLICY_MODEL), traces) == 0
    steps = [step for trace in traces for step in trace.candidates]
    assert any(len({candidate.text for candidate in step}) > 1 for step in steps)
    texts = [candidate.text for step in steps for candidate in step]
    assert any(text.endswith("\n\n") for text in texts)
    assert not any("\n\n" in text.rstrip("\n") for text in texts)


def test_steer(result):
    traces = traces_of(result(STEERED))
    vector = -BETA * torch.tensor(Directions.load(result(DIRECTION)).at(LAYER))
    assert impossible_tokens(result(POLICY_MODEL), traces, vector) == 0
    assert impossible_tokens(result(POLICY_MODEL), traces) > 0


def test_steering_jobs_share_a_running_vllm(result):
    logs = [log.read_text() for log in result("logs").glob("steer*/**/*.log")]
    assert any("is loaded already" in log for log in logs)
