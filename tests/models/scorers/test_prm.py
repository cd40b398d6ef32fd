from threading import get_ident

import pytest
import reference

from steplens.config.models import Checkpoint, PrmSpec
from steplens.config.runtime import Runtime
from steplens.core.records import Solution
from steplens.errors import InputError
from steplens.models.scorers.prm import RewardModel

PROBLEM = "What is 2 + 3?"
STEPS = [f"So x is {n}." + " Wait" * (n % 4) for n in range(14)]


def load(folder, **settings):
    spec = PrmSpec(checkpoint=Checkpoint(name=str(folder)), **settings)
    return RewardModel.load(spec, Runtime(batch_tokens=50))


@pytest.fixture(scope="module")
def direct(prm_folder):
    return reference.QwenPrm(prm_folder)


@pytest.fixture(scope="module")
def header(prm_folder):
    return load(prm_folder).windows(Solution(PROBLEM, STEPS))[0].steps[0].text.start


def test_scores_equal_the_direct_computation(prm_folder, direct):
    solutions = [Solution(PROBLEM, STEPS), Solution("Other?", []), Solution("x", STEPS[:2])]
    for solution, scores in zip(solutions, load(prm_folder).score(solutions), strict=True):
        expected = direct.logits(solution.problem, solution.steps)
        assert [score.logit for score in scores] == pytest.approx(expected, abs=1e-4)
        assert not any(score.overflow for score in scores)


def test_a_window_keeps_the_problem_and_the_latest_steps(prm_folder, direct, header):
    prm, solution = load(prm_folder, context=header + 50), Solution(PROBLEM, STEPS)
    windows, (scores,) = prm.windows(solution), prm.score([solution])
    marker = direct.tokenizer.convert_tokens_to_ids("<extra_0>")
    assert 2 < len(windows) < len(STEPS) - 4
    assert [step.index for window in windows for step in window.steps] == list(range(len(STEPS)))
    for number, window in enumerate(windows):
        assert len(window.ids) <= header + 50
        end = window.steps[-1].index + 1
        expected = direct.logits(PROBLEM, STEPS[end - window.ids.count(marker) : end])
        own = [scores[step.index] for step in window.steps]
        assert [score.logit for score in own] == pytest.approx(expected[-len(own) :], abs=1e-4)
        assert {score.overflow for score in own} == {number > 0}
    assert windows[1].ids.count(marker) > len(windows[1].steps)


def test_extend_reads_on_and_flags_the_steps_past_the_context(prm_folder, direct, header):
    prm, solution = (
        load(prm_folder, context=header + 50, overflow="extend"),
        Solution(PROBLEM, STEPS),
    )
    (scores,), (window,) = prm.score([solution]), prm.windows(solution)
    assert [s.logit for s in scores] == pytest.approx(direct.logits(PROBLEM, STEPS), abs=1e-4)
    assert [s.overflow for s in scores] == [s.reward_at >= header + 50 for s in window.steps]
    assert scores[-1].overflow


def test_overflow_can_be_an_error(prm_folder, header):
    with pytest.raises(InputError, match="ends past the PRM's"):
        load(prm_folder, context=header + 50, overflow="error").score([Solution(PROBLEM, STEPS)])


def test_a_step_longer_than_the_context_keeps_its_end(prm_folder, direct, header):
    ((score,),) = load(prm_folder, context=header + 6).score([Solution(PROBLEM, ["1234567890"])])
    assert score.overflow
    assert score.logit == pytest.approx(direct.logits(PROBLEM, ["67890"])[0], abs=1e-4)


def test_a_problem_that_fills_the_context_is_named(prm_folder, header):
    with pytest.raises(InputError, match=r"What is 2 \+ 3.* alone fills"):
        load(prm_folder, context=header).score([Solution(PROBLEM, STEPS)])


@pytest.mark.parametrize("room", [400, 50])
def test_cached_ranking_equals_uncached_passes(prm_folder, direct, header, room):
    prm = load(prm_folder, context=header + room)
    marker = direct.tokenizer.convert_tokens_to_ids("<extra_0>")
    cursors = {problem: prm.cursor(problem) for problem in (PROBLEM, "x")}
    accepted = {problem: [] for problem in cursors}
    for number in range(10):
        options = STEPS[number : number + 3]
        blocks = {problem: cursor.propose(options) for problem, cursor in cursors.items()}
        ranked = prm.rank([(cursors[problem], blocks[problem]) for problem in cursors])
        for (problem, cursor), logits in zip(cursors.items(), ranked, strict=True):
            kept = accepted[problem][number - cursor.ids.count(marker) :]
            expected = [direct.logits(problem, [*kept, option])[-1] for option in options]
            assert logits == pytest.approx(expected, abs=1e-4)
            cursor.accept(options[number % 3], blocks[problem][number % 3])
            accepted[problem].append(options[number % 3])
    assert (cursors[PROBLEM].ids.count(marker) < 10) == (room == 50)


def test_chunks_are_tokenised_in_another_thread_and_score_the_same(prm_folder, monkeypatch):
    prm = RewardModel.load(PrmSpec(checkpoint=Checkpoint(name=str(prm_folder))), Runtime())
    chunks = [
        [Solution(f"What is {n} + 3?", ["Add.", f"It is {n + m}."])] for n in (1, 2) for m in (3, 4)
    ]
    expected, threads, block = [*map(prm.score, chunks)], set(), prm.layout.block
    monkeypatch.setattr(prm.layout, "block", lambda *a: threads.add(get_ident()) or block(*a))
    assert [prm.score(chunk) for chunk in prm.tokenised_ahead(chunks, list)] == expected
    assert threads and get_ident() not in threads
