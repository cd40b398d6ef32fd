import subprocess
import sys

import numpy as np
import pytest

from steplens.cli.estimates import list_jobs, sweep_warnings
from steplens.cli.forecast import Forecast
from steplens.cli.options import StudyOptions
from steplens.cli.plan import plan
from steplens.config.assumptions import Assumptions
from steplens.core.amounts import size, tokens
from steplens.errors import InputError
from steplens.runner.costs import Estimator, Shape, Text
from steplens.runner.stage import facts_of

STUDY = """
study: sized
datasets:
  math500: {preset: math500, shards: 2}
  corpus: {source: {hub: some/problems, split: train}, evaluate: false, samples: 3}
policies:
  thinker: {preset: r1-distill-qwen-7b, parameters: 14_000_000_000}
prms:
  judge: {preset: qwen2.5-math-prm-7b, parameters: 7_000_000_000}
generation: {samples: 4, max_tokens: 1000}
search: {candidates: 5, problems: 100, random_step: false}
sae: {layers: [5, 13], latents: 1000, tokens: 100_000_000, datasets: [corpus]}
features: {traces: 100, layers: [13]}
diagnosis: {traces: 10, first_steps: 4, features: 5, measured: 2, controls: 2}
repairs: {methods: [finetune], finetune: {top_blocks: 7, steps: 10, rollouts: {problems: 5}}}
reflection: {max_traces: 10}
steering: {betas: [0.1], layers: [3], trial_problems: 8}
"""
QWEN = "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B"
WITHOUT_TORCH = (
    "import sys; sys.modules['torch'] = sys.modules['transformers'] = None;"
    "from steplens.cli import main; main()"
)


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    (folder / "config.yaml").write_text(STUDY)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield StudyOptions.of(None, None, None)


@pytest.fixture(scope="module")
def jobs(options):
    return list_jobs(options)


def test_measured_rates_replace_assumptions_unless_one_is_given(options, tmp_path, capsys):
    file = tmp_path / "rates.json"
    rates = '"rates": {"teraflops": 321, "write_rate": 77}'
    file.write_text(f'{{"device": "Some card", "shrunk": true, {rates}}}')
    plan(assume=["write_rate=88"], rates=file)
    marked = [line.split()[0] for line in capsys.readouterr().out.splitlines() if "(mea" in line]
    assert marked == ["teraflops=321"]
    for text in ("[", '{"device": "", "shrunk": false, "rates": {"teraflops": 0}}'):
        file.write_text(text)
        with pytest.raises(InputError, match=r"rates\.json.*make bench"):
            plan(rates=file)


def _costs(options, jobs, *overrides, **assumed):
    study = StudyOptions(options.files, overrides).load()
    return Forecast.of(study, jobs, Assumptions(**assumed)).by_rule(jobs)


@pytest.mark.parametrize(("length", "rate"), [(4000, 2400), (8000, 1200)])
def test_decoding_is_bound_by_the_cache(options, jobs, length, rate):
    """Llama-8B on an A100: each pass reads 16 GB of weights and 58 GB of cache at 1.6 TB/s."""
    study = StudyOptions(options.files, ["policies={thinker: r1-distill-llama-8b}"]).load()
    shape = Shape(8e9, 32, 4096, study.policies["thinker"].cache_bytes)
    assert shape.cache_bytes == 128 * 1024
    model = Estimator(study, Assumptions(), {}.get, {QWEN: shape}, {}, {})
    job = next(job for job in jobs if job.rule == "generate")
    seconds = 3600 * model.writing(job, Text(1e6, 1e6 * length)).gpu_hours
    assert 1e6 * length / seconds == pytest.approx(rate, rel=0.1)
    # One trace alone reads all the weights for each token.
    alone = 3600 * model.writing(job, Text(1, length)).gpu_hours
    assert length / alone == pytest.approx(1.6e12 / 16e9, rel=0.15)


def test_the_context_and_the_rereading_equal_those_of_sampled_lengths():
    lengths = np.random.default_rng(0).exponential(4600, 100_000)
    text = Text(len(lengths), lengths.sum())
    assert text.context == pytest.approx((lengths**2 / 2).sum() / lengths.sum(), rel=0.02)
    beyond = np.maximum(0, lengths - 4096).sum() / lengths.sum()
    assert text.share_beyond(4096) == pytest.approx(beyond, rel=0.02)
    longest = lengths.reshape(1000, 100).max(axis=1).mean()
    assert Text(100, 100 * 4600).longest == pytest.approx(longest, rel=0.05)


def test_estimates_equal_a_hand_calculation(options, jobs):
    costs = _costs(options, jobs, teraflops=100, startup_minutes=6, prompt_tokens=100)
    # The cap of 1,000 tokens is below the assumed length. With 14B parameters and so short
    # traces, a token takes 0.2 ms to compute, and reads 600 tokens of cache on average.
    written = (500 * 4 + 1000 * 3) * 1000
    token = 2 / 10_000 + 600 * 57_344 / 1.6e12
    assert (costs["generate"].jobs, costs["generate"].written) == (3, written)
    assert costs["generate"].gpu_hours - 0.3 == pytest.approx(written * token / 3600, rel=0.03)

    # The PRM and its repair are each given 100 problems.
    candidates, searches = 2 * 100 * 5 * 1000, costs["search"] + costs["repair_search"]
    seconds = candidates * token * 2 + candidates * 2 * 7e9 / 1e14
    assert (searches.written, searches.read) == (candidates, candidates + 200 * 100)
    assert searches.gpu_hours - 0.4 == pytest.approx(seconds / 3600, rel=0.1)

    assert costs["score"].read == 500 * 4 * 1100
    assert costs["dump_boundaries"].read == 10 * 1100
    assert costs["features"].read == 100 * 1100
    assert costs["diagnose_features"].read == 10 * (4 * 50 + 100) * (5 + 2 * 3)
    assert costs["repair_labels"].written == 5 * 8 * 8 * 600
    tuning = 10 * 16 * 700 * 2 * 7e9 * 1.5 / 1e14
    assert costs["repair_finetune"].gpu_hours == pytest.approx(tuning / 3600 + 0.1)
    # Two trials on 8 problems, and two betas on the validation and test splits.
    assert costs["steer_trial"].written == pytest.approx(2 * 8 * 1000)
    assert costs["steer"].written == pytest.approx(2 * (100 + 200) * 1000)

    # One pass to layer 13, which is half of the PRM, feeds both SAEs.
    encoders = 2 * 3584 * 1000
    operations = 1e8 * 2 * (3.5e9 + 2.5 * encoders)
    assert costs["sae_train"].gpu_hours == pytest.approx(operations / 1e14 / 3600 + 0.1, rel=0.001)
    # Encoder and decoder in float32: as saved, and thrice in a checkpoint.
    assert costs["sae_train"].disk == pytest.approx(4 * 2 * encoders * 4, rel=0.01)
    assert costs["grade"].gpu_hours == 0


def test_saes_that_do_not_fit_together_cost_a_second_pass(options, jobs):
    roomy, tight = (
        _costs(options, jobs, teraflops=100, gpu_gigabytes=size)["sae_train"] for size in (85, 16)
    )
    assert tight.gpu_hours - roomy.gpu_hours == pytest.approx(1e8 * 2 * 7e9 * 6 / 28 / 1e14 / 3600)


def test_a_prm_on_its_own_card_doubles_a_search(options, jobs):
    shared, apart = _costs(options, jobs), _costs(options, jobs, "runtime={prm_gpu: true}")
    assert apart["search"].gpu_hours == pytest.approx(2 * shared["search"].gpu_hours)
    assert apart["generate"] == shared["generate"]


def test_the_command_takes_overrides_and_needs_no_torch(options):
    overrides = ["--config", "steering=false", "generation={samples: 10}"]
    arguments = ["plan", "config.yaml", *overrides, "--assume", "reasoning_tokens=500"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    rows = {words[0]: words[1:] for words in map(str.split, done.stdout.splitlines()) if words}
    assert rows["generate"][:2] == ["3", "4M"]
    assert "steer" not in rows
    assert "reasoning_tokens=500" in rows
    assert "estimate" in done.stdout
    assert "math500 500, corpus assumed" in done.stdout


def test_a_sweep_that_is_too_small_is_pointed_out(options, jobs):
    study, assumed = options.load(), Assumptions()
    (warning,) = sweep_warnings(study, jobs, {"math500": 500}, assumed)
    assert "thinker has about 200 test problems" in warning and "takes 2,432" in warning
    cost = Forecast.of(study, jobs, assumed).cost
    (priced,) = sweep_warnings(study, jobs, {"math500": 2000}, assumed, cost)
    # The jobs are those of 300 problems and two betas, at 1,000 tokens a trace.
    assert "steering.samples: 5, which adds about 2.4M tokens and" in priced
    assert not list(sweep_warnings(study, jobs, {"math500": 6100}, assumed))


def test_every_stage_of_the_testbed_is_estimated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = StudyOptions.of(None, None, None)
    jobs = list_jobs(options)
    costs = _costs(options, jobs)
    on_gpu = {job.rule for job in jobs if facts_of(job.stage).gpu}
    with_tokens = {stage for stage, cost in costs.items() if cost.written or cost.read}
    assert with_tokens == on_gpu >= {"train_prm", "search", "sae_train", "steer"}


def test_the_plan_of_tiny_models_speaks_of_no_gpu(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plan(["studies/overthinking.yaml"])
    printed = capsys.readouterr().out.replace("This study needs no GPU.", "")
    assert "GPU" not in printed and "A100" not in printed
    assert "\nsteer " in printed and "\nall others " in printed and "fig_" not in printed


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("teraflop=3", "did you mean 'teraflops'"),
        ("write_rate=0", "greater than 0"),
        ("problems", "NUMBER"),
    ],
)
def test_a_faulty_assumption_is_explained(entry, message):
    with pytest.raises(InputError, match=message):
        Assumptions.parse([entry])


def test_amounts_have_two_digits():
    assert [size(n) for n in (0, 999_999, 5.74e12)] == ["0 B", "1 MB", "5.7 TB"]
    assert [tokens(n) for n in (0, 812e6)] == ["-", "810M"]
