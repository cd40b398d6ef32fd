from dataclasses import replace

import pytest
from scipy.stats import fisher_exact

from steplens.config.guidance import Grading
from steplens.config.models import Checkpoint, PolicySpec, Sampling
from steplens.config.repairs import Rollouts
from steplens.config.runtime import Runtime
from steplens.core.records import Problem
from steplens.core.storage import read_solutions, write_problems, write_traces
from steplens.models.codec import Codec
from steplens.models.engines.base import Completion
from steplens.models.engines.generation import Sampler
from steplens.repairs.rollouts import label_steps, step_label
from steplens.repairs.stages import labels as repair_labels
from steplens.runner.job import Job

PROBLEM = Problem("What is 2 + 3?", "5")
STEPS = ["So x is 5.", "So x is 7.", "Then 7 it is.", "Wait, x is 5.", "The answer is 5."]


class Echo:
    """Answers with the latest number. Unless `Wait` is banned, it reflects and is right anyway."""

    def __init__(self, codec):
        self.tokenizer = codec.tokenizer
        self.wait = self.tokenizer.encode("Wait")[0]

    def generate(self, requests, sampling, banned=()):
        results = []
        for request in requests:
            digits = [c for c in self.tokenizer.decode(request.generated) if c.isdigit()]
            answer = digits[-1] if digits and self.wait in banned else "5"
            ids = [*self.tokenizer.encode(f" \\boxed{{{answer}}}"), self.tokenizer.eos_token_id]
            results.append([Completion(ids, "eos")] * len(request.seeds))
        return results


@pytest.fixture(scope="module")
def sampler(policy_folder):
    codec = Codec.load(PolicySpec(checkpoint=Checkpoint(name=str(policy_folder))))
    return Sampler(Echo(codec), codec, Sampling(), 50, 0)


def trace_of(codec, problem, sample):
    ids = [*codec.tokenizer.encode("\n\n".join(STEPS)), codec.tokenizer.eos_token_id]
    return codec.trace(problem, sample, codec.prompt_ids(problem), ids, "eos")


def label(sampler, *, ban=True, sample=0, judge=lambda p, text: p.gold in text[-2:], **settings):
    trace = trace_of(sampler.codec, PROBLEM, sample)
    banned = [sampler.engine.wait] if ban else []
    return label_steps(sampler, [(PROBLEM, trace)], Rollouts(**settings), judge, banned)[0]


def test_a_slip_is_wrong_what_follows_it_unknown_and_its_mending_right(sampler):
    solution = label(sampler)
    assert solution.steps == STEPS
    assert solution.labels == [True, False, None, True, True]


def test_a_policy_that_may_reflect_hides_its_slip(sampler):
    assert label(sampler, ban=False).labels == [True] * 5


def test_a_run_of_steps_gets_the_labels_that_the_whole_would(sampler):
    whole, ends = label(sampler).labels, set()
    for sample in range(30):
        solution = label(sampler, sample=sample, steps=2)
        end = len(solution.steps)
        assert solution.labels == [None] * (end - 2) + whole[end - 2 : end]
        ends.add(end)
    assert ends == {2, 3, 4, 5}


def test_a_full_context_or_a_failing_grader_gives_no_label(sampler):
    codec = sampler.codec
    context = len(codec.prompt_ids(PROBLEM)) + len(codec.tokenizer.encode(STEPS[0] + "\n\n")) + 1
    cramped = replace(sampler, codec=replace(codec, context=context))
    assert label(cramped).labels == [True, None, None, None, None]
    assert label(sampler, judge=lambda problem, text: None).labels == [None] * 5


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [(0.75, 0.125, False), (0.5, 0.375, True), (1, 0.5, None), (0, 0.125, None), (0, 0.5, True)],
)
def test_labels_follow_the_change_not_the_level(before, after, expected):
    assert step_label(before, after, 8) is expected


@pytest.mark.parametrize("before", range(2, 9))
def test_a_fall_that_chance_explains_gives_no_label(before):
    is_sure = fisher_exact([[before, 8 - before], [0, 8]], alternative="greater").pvalue < 0.05
    assert step_label(before / 8, 0, 8) is (False if is_sure else None)


def test_the_stage_labels_train_problems_and_resumes(sampler, policy_folder, tmp_path, monkeypatch):
    splits = ["train", "test", "train", "validation", "train"]
    problems = [Problem(f"{split} {n}?", "5", split=split) for n, split in enumerate(splits)]
    write_problems(tmp_path / "problems", problems, {})
    traces = [trace_of(sampler.codec, problem, n) for problem in problems for n in range(2)]
    write_traces(tmp_path / "traces", traces, {})
    batches = []

    class Interrupted(Echo):
        def generate(self, *arguments):
            batches.append(arguments)
            if len(batches) == 2:
                raise KeyboardInterrupt
            return super().generate(*arguments)

    monkeypatch.setattr(
        "steplens.models.engines.factory.open_engine", lambda _, codec, *a, **k: Interrupted(codec)
    )

    def run():
        repair_labels.run(
            Job([tmp_path / "labels"], tmp_path, Runtime(save_every=1)),
            traces=[tmp_path / "traces"],
            problems=tmp_path / "problems",
            settings=Rollouts(),
            ban=["wait"],
            grading=Grading(),
            policy=PolicySpec(checkpoint=Checkpoint(name=str(policy_folder))),
            sampling=Sampling(),
            seed=0,
        )

    with pytest.raises(KeyboardInterrupt):
        run()
    run()
    assert len(batches) == 4
    assert [(each.problem, each.labels) for each in read_solutions([tmp_path / "labels"])] == [
        (f"train {n}?", [True, False, None, True, True]) for n in (0, 2, 4)
    ]
