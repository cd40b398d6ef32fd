"""Whether a PRM's traces fit its context, and whether it tells a right step from a wrong one."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean

from steplens.cli.doctor.command import Finding, Status, untrained
from steplens.cli.doctor.policies import unasked
from steplens.config.models import DIRECTIVE, FunctionSpec, JudgeSpec, PrmSpec, RewardSpec
from steplens.config.specs import scorer_spec
from steplens.config.study import Study
from steplens.core.records import Solution
from steplens.core.storage import read_solutions
from steplens.models.endpoint import FEW_RETRIES
from steplens.models.hub import read_config
from steplens.models.scorers.base import Scorer, StepScore
from steplens.models.scorers.factory import open_scorer
from steplens.models.scorers.function import FunctionScorer
from steplens.models.scorers.inspection import function_files
from steplens.models.scorers.judge import JudgeScorer
from steplens.models.scorers.layouts import make_layout
from steplens.models.scorers.recorded_scoring import with_recorded_scoring
from steplens.models.scorers.rewards import Reward
from steplens.models.scorers.sequence import SequenceLayout
from steplens.models.tokenizer import load_tokenizer
from steplens.runner import paths

# A problem, a first step, and a right and a wrong second step.
_PAIRS = (
    (
        "Tom has 3 bags with 4 apples in each. He eats 2 apples. How many are left?",
        "Tom starts with 3 * 4 = 12 apples.",
        "After he eats 2, there are 12 - 2 = 10 apples left.",
        "After he eats 2, there are 12 - 2 = 17 apples left.",
    ),
    (
        "Solve 2x + 6 = 14 for x.",
        "Subtracting 6 from both sides gives 2x = 8.",
        "Dividing both sides by 2 gives x = 4.",
        "Dividing both sides by 2 gives x = 16.",
    ),
    (
        "A rectangle is 5 cm wide and 8 cm long. What is its area?",
        "The area of a rectangle is its width times its length.",
        "So the area is 5 * 8 = 40 square centimetres.",
        "So the area is 5 + 8 = 13 square centimetres.",
    ),
)
_EASY = [Solution(problem, [first, step]) for problem, first, *steps in _PAIRS for step in steps]
_TRAINING_SOLUTIONS = 64
# The card's values were computed in bfloat16; another copy, in float16, is 0.009 away.
_CARD_TOLERANCE = 0.05


def check_prm(study: Study, name: str, quick: bool) -> Iterator[Finding]:
    study = with_recorded_scoring(study, name)
    spec = scorer_spec(study, name)
    if isinstance(spec, FunctionSpec):
        yield from _check_function(spec, quick)
    elif isinstance(spec, RewardSpec):
        for part in spec.parts:
            if not quick:
                Reward(part)
            yield Finding("ok", f"{part.function} is shown whole responses ({part.signature})")
    elif isinstance(spec, JudgeSpec):
        yield from _check_judge(spec, study.runtime.requests, quick)
    else:
        assert isinstance(spec, PrmSpec)
        yield from _check_weights(study, name, spec, quick)


def _check_function(spec: FunctionSpec, quick: bool) -> Iterator[Finding]:
    files = ", ".join(file.name for file in function_files(spec.function))
    yield Finding("ok", f"its results are made again when one of these changes: {files}")
    if quick:
        yield Finding("skip", "its rewards, since --quick does not run it")
        return
    scorer = FunctionScorer.load(spec.function)
    scores = scorer.score(_EASY)
    yield Finding("ok", "returns a reward in [0, 1] for each step")
    # It may know nothing but its own task.
    yield _ranks_pairs(scores, "warn", "that is fine if it is made for other problems")
    if scorer.score(_EASY) != scores:
        yield Finding("warn", "gives the same steps other rewards the second time; seed it")


def _check_judge(spec: JudgeSpec, requests: int, quick: bool) -> Iterator[Finding]:
    if quick:
        yield unasked(spec.endpoint)
        return
    judge = JudgeScorer(spec.endpoint, requests)
    judge.client.retries = FEW_RETRIES
    scores = judge.score(_EASY)
    parsed = sum(steps[-1].parsed for steps in scores)
    text = f"gives a verdict on {parsed} of {len(scores)} easy steps"
    if parsed == len(scores):
        yield Finding("ok", text)
    else:
        fix = "check its `prompt`, `right` and `wrong`, or raise its `max_tokens`"
        yield Finding("warn" if parsed else "FAIL", f"{text}; {fix}")
    if not parsed:
        return
    if judge.gave_logprobs:
        yield Finding("ok", "its rewards come from the verdict's log-probabilities")
    else:
        yield Finding("warn", "the server gives no log-probabilities, so rewards are 0.99 or 0.01")
    yield _ranks_pairs(scores, "warn", "try a stronger model or another `prompt`")


def _check_weights(study: Study, name: str, spec: PrmSpec, quick: bool) -> Iterator[Finding]:
    entry = study.prms[name]
    if skipped := untrained(entry, spec.checkpoint):
        yield skipped
        return
    if entry.per_response:
        context = SequenceLayout(spec).context
    else:
        make_layout(load_tokenizer(spec.checkpoint), spec).block("x", 1, "y")
        context = spec.context or read_config(spec.checkpoint).get("max_position_embeddings", 0)
    yield Finding("ok", f"the tokenizer fits the {spec.layout} layout")
    yield _context(spec, context, study.generation.max_tokens)
    if quick:
        yield Finding("skip", "its rewards, since --quick loads no weights")
        return
    model = open_scorer(spec, study.runtime)
    if entry.train:
        files = [paths.result(study, paths.CORPUS, corpus=each) for each in entry.train.corpora]
        yield _ranks_its_corpus(model, files)
    elif entry.per_response:
        yield _ranks_pairs(model.score(_EASY), "warn", "check that a higher output means better")
    else:
        yield _ranks_pairs(model.score(_EASY), "FAIL", "check its `layout`, `separator` and files")
    card = json.loads((Path(__file__).parent / "qwen_model_card.json").read_text(encoding="utf-8"))
    if Path(spec.checkpoint.name).name == card["model"] and spec.system == DIRECTIVE:
        yield _matches(model, Solution(card["problem"], card["steps"]), card["rewards"])


def _context(spec: PrmSpec, context: int, max_tokens: int) -> Finding:
    if not context or max_tokens < context:
        return Finding("ok", f"traces of {max_tokens} tokens are shorter than its context")
    text = f"traces of up to {max_tokens} tokens pass its {context} positions"
    if spec.overflow == "error":
        return Finding("FAIL", f"{text}, which would stop the run; set `overflow: window`")
    remedy = {"window": "it will see their latest steps", "extend": "it will read on regardless"}
    return Finding("warn", f"{text}; {remedy[spec.overflow]}, and such steps are flagged")


def _ranks_pairs(scores: Sequence[Sequence[StepScore]], otherwise: Status, fix: str) -> Finding:
    pairs = zip(scores[::2], scores[1::2], strict=True)
    won = sum(right[-1].logit > wrong[-1].logit for right, wrong in pairs)
    text = f"ranks the right step above the wrong one in {won} of {len(_PAIRS)} easy pairs"
    if won == len(_PAIRS):
        return Finding("ok", text)
    return Finding(otherwise, f"{text}; {fix}")


def _ranks_its_corpus(model: Scorer, files: list[Path]) -> Finding:
    """A PRM that is trained here may know nothing but its own task."""
    solutions = list(islice(read_solutions([f for f in files if f.exists()]), _TRAINING_SOLUTIONS))
    rewards: dict[bool, list[float]] = {True: [], False: []}
    for solution, scores in zip(solutions, model.score(solutions), strict=True):
        for label, score in zip(solution.labels or [], scores, strict=False):
            if label is not None:
                rewards[label].append(score.reward)
    if not all(rewards.values()):
        return Finding("skip", "its rewards: no right and wrong steps were found in its corpus")
    right, wrong = fmean(rewards[True]), fmean(rewards[False])
    text = f"gives right steps of its corpus {right:.2f} and wrong ones {wrong:.2f}, on average"
    return Finding("ok", text) if right > wrong else Finding("FAIL", f"{text}; train it longer")


def _matches(model: Scorer, solution: Solution, expected: list[float]) -> Finding:
    rewards = [score.reward for score in model.score([solution])[0]]
    shown = [round(reward, 4) for reward in rewards]
    text = f"scores its model card's example {shown}, and the card says {expected}"
    if all(abs(a - b) <= _CARD_TOLERANCE for a, b in zip(rewards, expected, strict=True)):
        return Finding("ok", text)
    return Finding("FAIL", f"{text}; check its `revision` and files, or `runtime.dtype`")
