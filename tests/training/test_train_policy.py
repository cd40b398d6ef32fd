import subprocess
import time
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from calling import call_file, command_of

from steplens.config.models import Sampling
from steplens.config.runtime import Runtime
from steplens.config.specs import policy_spec
from steplens.config.training import Training
from steplens.core.formats import check_stamp
from steplens.core.records import Problem, Trace
from steplens.errors import InputError
from steplens.models.codec import Codec
from steplens.models.engines.factory import open_engine
from steplens.models.engines.generation import Sampler
from steplens.models.training.examples import IGNORED
from steplens.models.training.start import from_scratch
from steplens.models.training.trainer import Muon, Trainer

SCRATCH = {"scratch": {"layers": 2, "width": 32}, "learning_rate": 0.01}


def thought(problem, text):
    close = text.index("</think>")
    return Trace(problem, 0, text, "recorded", [len(text)], close, close + len("</think>"))


TRACES = [
    thought("2 + 3?", "<think>\nIt is\u00a05.\n\nWait, yes.\n\n</think>\n\n\\boxed{5}"),
    thought("What is 4 * 2?", "<think>\n4 * 2 = 8\n\n</think>\n\n\\boxed{8}"),
    thought("And 7 - 1?", "Six.</think>\n\n\\boxed{6}"),
]
# The last was recorded after a prompt that opened the thinking.
WRITTEN = [TRACES[0].text, TRACES[1].text, "<think>\n" + TRACES[2].text]


def losses(folder):
    return pl.read_csv(folder / "loss.csv")["token_loss"].to_list()


def test_a_policy_from_scratch_writes_what_it_was_trained_on(training_job):
    job = training_job(TRACES, SCRATCH | {"steps": 80}, prompt={"system": "Be brief."})
    job.run()
    spec = policy_spec(job.study, "m")
    codec = Codec.load(spec)
    engine = open_engine(spec, codec, Runtime(engine="transformers"), max_length=100)
    sampler = Sampler(engine, codec, Sampling(temperature=0), 40, 0)
    written = sampler.sample([(Problem(trace.problem), 0) for trace in TRACES])
    assert [(trace.text, trace.finish) for trace in written] == [(t, "eos") for t in WRITTEN]


def test_the_new_tokenizer_reloads_as_it_was_trained(training_job, tmp_path):
    shape = training_job(TRACES, SCRATCH).study.policies["m"].train.scratch
    model, tokenizer = from_scratch(shape, WRITTEN, 0)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    reloaded = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert reloaded.get_vocab() == tokenizer.get_vocab()
    for text in [*WRITTEN, "<|user|>Unseen: é ≤ 12  π\t\n<extra_0>"]:
        assert reloaded.encode(text) == tokenizer.encode(text)
        assert reloaded.decode(reloaded.encode(text)) == text


def test_the_loss_is_that_of_transformers_on_the_response_alone(training_job, policy_folder):
    train = {"base": str(policy_folder), "steps": 1}
    folder = training_job(TRACES[:1], train, prompt={"user": "Q: {problem}"}).run()
    tokenizer = transformers.AutoTokenizer.from_pretrained(policy_folder)
    prompt = tokenizer.encode("<|im_start|>user\nQ: 2 + 3?<|im_end|>\n<|im_start|>assistant\n")
    response = tokenizer.encode(TRACES[0].text + "<|im_end|>")
    expected = transformers.AutoModelForCausalLM.from_pretrained(policy_folder)(
        torch.tensor([prompt + response]), labels=torch.tensor([[-100] * len(prompt) + response])
    )
    assert losses(folder) == pytest.approx([expected.loss.item()], rel=1e-5)


def test_accumulating_gradients_changes_nothing(training_job):
    job = training_job(TRACES, SCRATCH | {"steps": 6})
    assert losses(job.run("rows", batch_tokens=1)) == pytest.approx(losses(job.run()), rel=1e-4)


def test_running_out_of_memory_in_a_backward_pass_changes_nothing(policy_folder):
    ids = np.arange(5, 25)
    examples = [np.stack([ids + n, ids + n, np.full(20, IGNORED)]) for n in range(4)]
    settings = Training(corpora=["c"], base="-", steps=2, batch_size=4)

    def train(most_rows):
        model = transformers.AutoModelForCausalLM.from_pretrained(policy_folder)

        def fail(_module, gradients):
            if len(gradients[0]) > most_rows:
                raise torch.OutOfMemoryError

        model.model.layers[0].register_full_backward_pre_hook(fail)
        trainer = Trainer(model, examples, settings, Runtime(), 0)
        list(trainer.steps())
        return [token_loss for token_loss, _ in trainer.losses]

    assert train(most_rows=2) == pytest.approx(train(most_rows=4), abs=1e-4)


def test_the_seed_decides_the_model(training_job):
    def weights(seed):
        folder = training_job(TRACES, SCRATCH | {"steps": 2}, seed).run()
        return (folder / "model.safetensors").read_bytes()

    assert weights(0) == weights(0) != weights(1)


def test_skipped_traces_are_counted(training_job, capsys):
    long = thought("Long?", "<think>\n" + "1 " * 100 + "</think>")
    cut = [replace(TRACES[0], finish="max_tokens"), replace(TRACES[0], answer_start=None)]
    folder = training_job([*TRACES, long, *cut], SCRATCH | {"steps": 1, "max_tokens": 90}).run()
    record = folder / "provenance.json"
    assert check_stamp(record, "checkpoint", record.read_text())["examples"] == {
        "used": 3,
        "left_out": {"traces of more than 90 tokens": 1, "truncated traces": 2},
    }
    assert "left out 2 truncated traces" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"raise `train\.max_tokens`"):
        training_job([long], SCRATCH | {"max_tokens": 90}).run()


def test_a_killed_run_resumes_to_the_same_weights(training_job, tmp_path, capsys):
    job = training_job(TRACES, SCRATCH | {"steps": 100, "batch_size": 2})
    file = call_file(job.call, job.folder, runtime=Runtime(checkpoint_seconds=0.05))
    with subprocess.Popen(command_of(file, tmp_path)) as process:
        while process.poll() is None and not any(job.folder.parent.glob(".resume-m/*/state.*")):
            time.sleep(0.01)
        process.kill()
    assert not job.folder.exists()
    resumed = job.run()
    assert "Resuming after step" in capsys.readouterr().out
    unbroken = job.run("unbroken")
    for name in ("model.safetensors", "loss.csv", "tokenizer.json"):
        assert (resumed / name).read_bytes() == (unbroken / name).read_bytes()


def test_muon_moves_matrices_as_torchs_does():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in ((8, 24), (8, 24), (24, 8))]
    ours, theirs = ([matrix.clone().requires_grad_() for matrix in start] for _ in range(2))
    optimizers = [
        Muon(ours, 0.1, 0.1),
        torch.optim.Muon(theirs, 0.1, 0.1, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for before, one, other in zip(start, ours, theirs, strict=True):
        # torch's rounds to bfloat16.
        assert (one - other).norm() < 0.03 * (other - before).norm()
