"""Plans that rest on measurements, and studies that spend only what they need."""

from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from calling import ROOT, Rules, call_file
from runner.small_study import write_study

from steplens.cli.estimates import problem_counts, sweep_warnings
from steplens.cli.forecast import Forecast, measure
from steplens.config.assumptions import Assumptions
from steplens.config.load import load_study
from steplens.core.records import Problem, Trace
from steplens.core.storage import read_traces, write_problems, write_traces
from steplens.errors import InputError
from steplens.models.hub import layers_of
from steplens.runner.launch import run_job
from steplens.runner.sampling import within_budget
from steplens.runner.usage import Lengths, PlannedJob, Seconds, Usage

STUDY = {
    "datasets": {"math500": {"preset": "math500"}},
    "policies": {"a": "r1-distill-llama-8b", "b": "qwen3-8b"},
    "generation": {"samples": 5, "max_tokens": 32_768},
}
MIX = {"mix": {"a": 3, "b": 1}, "datasets": ["corpus"], "tokens": 8_000_000, "layers": [1]}
WITH_CORPUS = STUDY | {
    "datasets": STUDY["datasets"] | {"corpus": {"preset": "gsm8k", "evaluate": False, "shards": 2}},
    "prms": {"judge": "qwen2.5-math-prm-7b"},
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    return Rules(tmp_path_factory.mktemp("rules"), **STUDY)


def _generating(rules, policy="a"):
    return rules.job("generate", policy=policy, dataset="math500", shard=0).planned


def _forecast(rules, **stated):
    return Forecast(rules.study, rules.names["jobs"].maker, Assumptions(**stated))


def _pilot(rules, lengths, work, *, gpu="A card", is_whole=True, **changes):
    """Leave what a pilot's `generate` job of policy `a` would. Its setup takes two minutes."""
    job, root = _generating(rules), "results/s-pilot"
    output = Path(job.outputs[0].replace("results/s", root))
    job = replace(job, outputs=[str(output)], arguments=job.arguments | changes)
    output.parent.mkdir(parents=True, exist_ok=True)
    traces = []
    for sample, length in enumerate(lengths):
        finish = "max_tokens" if length == job.arguments["max_tokens"] else "eos"
        traces.append(Trace("?", sample, "x", finish, [1], 0, 0, [0] * 100, [0] * length))
    write_traces(output, traces, {"arguments": job.arguments, "root": root})
    times = Seconds(120 + work, 1), Seconds(work, 1)
    usage = Usage(job, root, *times, True, is_whole, lengths=Lengths.read([output]), gpu=gpu)
    Path(root, "benchmarks").mkdir(exist_ok=True)
    Path(root, "benchmarks", "generate.json").write_text(usage.as_json())


def test_a_pilots_lengths_and_rate_replace_the_assumed_ones(rules):
    # Ten traces take a pass of 11 ms for each of 4,000 tokens, and read their caches for 7 s.
    by_hand = 4000 * (0.010 + 0.001) + 40_000 * 2100 * 131_072 / 1.6e12
    _pilot(rules, [4000] * 10, 2 * by_hand)
    forecast, job = _forecast(rules), _generating(rules)
    cost = forecast.cost(job)
    assert (cost.written, cost.measured) == (500 * 5 * 4000, 1)
    assert forecast.measured == {"prompt_tokens": 100, "step_tokens": 4000}
    # Full batches of 211 traces compute for 0.114 ms a token. The card is half as fast.
    seconds = 1e7 * (8 / 7 / 1e4 + 2100 * 131_072 / 1.6e12) + 1e7 / 211 * 0.001
    assert cost.gpu_hours * 3600 == pytest.approx(120 + 2 * seconds, rel=0.02)
    assert forecast.minutes(job, 480) == pytest.approx(30 + 2 * 60 * cost.gpu_hours, abs=1)

    other = _generating(rules, "b")
    assert (forecast.cost(other).written, forecast.cost(other).measured) == (2500 * 8000, 0.5)
    assert forecast.minutes(other, 100_000) == 100_000
    stated = _forecast(rules, reasoning_tokens=100, bandwidth=3000).cost(job)
    assert (stated.written, stated.measured) == (2500 * 100, 0)


def test_what_says_nothing_of_this_study_is_not_used(rules):
    job = _generating(rules)
    assumed = _forecast(rules).cost(job)
    _pilot(rules, [10] * 10, 5, policy=job.arguments["policy"] | {"checkpoint": {"name": "tiny"}})
    assert _forecast(rules).cost(job) == assumed
    for unfit in ({"gpu": None}, {"is_whole": False}):
        _pilot(rules, [10] * 10, 5, **unfit)
        cost = _forecast(rules).cost(job)
        assert (cost.written, cost.measured) == (25_000, 0)


def test_traces_that_a_lower_cap_cut_off_count_as_longer(rules):
    _pilot(rules, [500, 500, 1000, 1000], 5, max_tokens=1000)
    assert _forecast(rules).cost(_generating(rules)).written == 2500 * 1500
    _pilot(rules, [1000] * 4, 5, max_tokens=1000)
    assert _forecast(rules).cost(_generating(rules)).written == 2500 * 8000


def test_damaged_files_are_passed_over(rules):
    _pilot(rules, [10] * 10, 5)
    for file in Path("results").rglob("*.*"):
        file.write_bytes(file.read_bytes()[:100])
    found = measure(Path("results/s-pilot"))
    assert (found.lengths, found.jobs) == ({}, [])
    assert "nothing yet" in found.lines()[-1]


def test_shards_are_advised_until_a_job_has_finished(rules):
    jobs = [_generating(rules)]
    (advice,) = _forecast(rules, reasoning_tokens=16_000).advice(jobs)
    assert "datasets.math500.shards: 3" in advice
    assert not list(_forecast(rules).advice(jobs))
    Path(jobs[0].outputs[0]).parent.mkdir(parents=True)
    Path(jobs[0].outputs[0]).touch()
    assert not list(_forecast(rules, reasoning_tokens=16_000).advice(jobs))


def test_each_writer_of_a_mix_owes_its_share(folder):
    rules = Rules(folder, **WITH_CORPUS, sae=MIX)
    forecast = _forecast(rules)
    for policy, tokens in (("a", 3_000_000), ("b", 1_000_000)):
        job = rules.job("generate", policy=policy, dataset="corpus", shard=1).planned
        assert job.arguments["selection"]["tokens"] == tokens
        assert forecast.cost(job).written == pytest.approx(tokens)
    assert "tokens" not in _generating(rules).arguments["selection"]


@pytest.mark.parametrize("lengths", [[100], [1, 1, 1, 900], [700, 3, 40, 1000, 12]])
def test_sampling_stops_at_the_budget(lengths):
    sampled = []

    def sample(requests):
        traces = [
            Trace("?", n, "", "eos", [], spent_tokens=lengths[n % len(lengths)])
            for _, n in requests
        ]
        sampled.extend(traces)
        return traces

    requests = ((None, number) for number in count())
    kept = [each.spent_tokens for each in within_budget(requests, sample, 100_000, 1000)]
    assert sum(kept[:-1]) < 100_000 <= sum(kept)
    assert len(sampled) <= 1.02 * len(kept)


def test_a_real_job_keeps_its_budget_and_records_itself(folder, policy_folder, prm_folder):
    datasets = {
        name: {"source": "sums.jsonl", "evaluate": name == "sums"} for name in ("sums", "c")
    }
    sae = {"mix": {"writer": 1}, "datasets": ["c"], "tokens": 100}
    rules = Rules(
        folder, write_study(folder, policy_folder, prm_folder, datasets=datasets, sae=sae)
    )
    node = rules.job("generate", policy="writer", dataset="c", shard=0)
    Path(node.call.inputs[0]).parent.mkdir(parents=True)
    write_problems(Path(node.call.inputs[0]), [Problem(f"{n} + 3?") for n in range(6)], {})
    file = call_file(node.call, *node.outputs).model_copy(update={"benchmark": node.benchmark})
    Path(node.benchmark).parent.mkdir(parents=True)
    run_job(file)
    traces = list(read_traces([Path(node.outputs[0])]))
    tokens = [len(trace.token_ids) for trace in traces]
    assert sum(tokens[:-1]) < 100 <= sum(tokens)
    assert [trace.sample for trace in traces] == [at // 6 for at in range(len(traces))]
    found = measure(Path("results/small"))
    (usage,) = found.jobs
    assert usage.written == found.lengths["writer", "c"].tokens == sum(tokens)
    assert 0 < usage.work.cpu < usage.seconds.cpu
    assert usage.is_whole and usage.runs_model and not usage.gpu
    run_job(file)
    assert not measure(Path("results/small")).jobs[0].is_whole, "its traces were saved"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sae": MIX | {"policies": ["a"]}}, "remove sae.policies"),
        ({"sae": MIX | {"datasets": ["math500"]}}, "evaluate: false"),
        ({"sae": MIX | {"mix": {"c": 1}}}, "sae.mix: unknown policy"),
        ({"reflection": {}, "steering": {"layers": [1.5]}}, "steering.layers"),
        ({"reflection": {}, "steering": {"policies": ["c"]}}, "unknown policy"),
        (
            {
                "policies": {"a": "mathstral-7b"},
                "reflection": {},
                "steering": {"policies": ["a"]},
            },
            "has no direction",
        ),
    ],
)
def test_faulty_settings_are_explained(changes, message):
    with pytest.raises(InputError, match=message):
        load_study([], {"study": "s"} | WITH_CORPUS | changes)


@pytest.mark.parametrize("layers", [[0.5, 1.0, 2, 14], ["0.5", "1.0", "2", "14"]])
def test_layers_may_be_shares_of_depth(layers):
    policies = {"small": "r1-distill-qwen-7b", "large": "qwq-32b"}
    stated = {"policies": policies, "reflection": {}, "steering": {"layers": layers}}
    study = load_study([], {"study": "s"} | STUDY | stated)
    found = [layers_of(policy, study.steering.layers) for policy in study.policies.values()]
    assert found == [[2, 14, 27], [2, 14, 32, 63]]


@pytest.mark.parametrize("name", ["reflection", "reflection-advice", "workstation"])
def test_a_shipped_sweep_can_conclude_or_does_not_ask(name):
    study = load_study([ROOT / "studies" / f"{name}.yaml"])
    jobs = [
        PlannedJob("", {}, [], [], "steer_summary", {"policy": policy, "dataset": dataset})
        for policy in study.steered_policies
        for dataset in study.steering.datasets or study.datasets_of(policy)
    ]
    assert jobs
    assert not list(sweep_warnings(study, jobs, problem_counts(study), Assumptions()))
