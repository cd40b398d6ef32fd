import json
import math

import pytest
from mock_api import KEY, TOO_LONG, chat

import steplens
from steplens.config.endpoints import Judge
from steplens.core.records import Solution
from steplens.errors import InputError
from steplens.models.completions import Reply
from steplens.models.scorers.judge import JudgeScorer
from steplens.models.scorers.verdicts import read_verdict
from workflow import scorers

JUDGE = Judge(url="http://127.0.0.1/v1", model="judge")
STEPS = ["2 + 3 = 5", "So it is 7.", "Done."]


def judge_of(api, cache=None, **settings):
    endpoint = api.endpoint | {"prompt": "{problem}|{steps}|{step}"} | settings
    # With a cache, loading asks the server which model it is. Those requests are not the judge's.
    answer, seen, api.answer = api.answer, [*api.seen], lambda *_: chat("Yes")
    judge = steplens.load_prm(endpoint=endpoint, cache=cache, runtime={"requests": 1})
    api.answer, api.seen[:] = answer, seen
    return judge


def test_the_librarys_cache_holds_the_verdicts_of_one_model(api, tmp_path):
    def reward(address, sign):
        endpoint = {"url": scorers.serve(api, address, sign), "model": "served"}
        judge = steplens.load_prm(endpoint=endpoint, cache=tmp_path)
        api.seen.clear()
        return round(judge.score("What is 1 + 3?", ["\\boxed{4}"])[0].reward, 2), len(api.seen)

    assert [reward("a", 1), reward("b", 1), reward("b", -1)] == [(0.99, 1), (0.99, 0), (0.01, 1)]


def step_of(body):
    return body["messages"][0]["content"].rpartition("|")[2]


def by_step(_, body):
    return chat("Verdict: No" if "7" in step_of(body) else "Verdict: Yes")


def token(text, logprob=0.0, **others):
    listed = [{"token": t, "logprob": p} for t, p in {text: logprob, **others}.items()]
    return {"token": text, "logprob": logprob, "top_logprobs": listed}


ACCEPTING = [
    "Correct: Yes",
    "Incorrect: No",
    '```json\n{\n  "reason": "no error, right?",\n  "isCorrect": true\n}\n```',
    '{"has_error": false}',
    '{ "verdict"\n: "yes"\n    }',
    '{"correct": true, "error": null}',
    "Verdict: Yes (though terse)",
    "Verdict: ✅ Yes",
    "Verdict: Yes ✅",
    "Verdict: Yes, no errors.",
    "## Verdict\n\n**Correct**",
    "Redundant: No\nVerdict: Valid",
    "Correct: Yes\nRedundant: No",
    "It holds, so my verdict is yes.",
    "Rating: [[Yes]]",
    "The step is correct.",
    "Is the next step correct? Yes",
    "<thinking>Verdict: No</thinking>\nVerdict - Yes",
]
REJECTING = [
    "Correct: No\n\nSix sevens are 42, not 44.",
    "**Correct:** No",
    "**Correct**: false",
    "Correct? No.",
    "Correct (yes/no): no",
    "Correct - No",
    '{"correct": 0}',
    '{"correct": false}',
    "{'is_correct': False}",
    '{"verdict": false}',
    "correct = false",
    "<correct>no</correct>",
    "Error found: Yes",
    "Does the step contain an error? Yes.",
    "Verdict: No (six sevens are 42)",
    "Verdict: No — six sevens are 42",
    "Verdict: no because 6 * 7 = 42",
    "It looks plausible at first.\nVerdict: Not correct",
    "Verdict: **not** entirely correct",
    "VERDICT: NOT_CORRECT",
    "Not correct.",
    "Verdict: Wrong",
    "Verdict:\nNo",
    "**Final Verdict: No**",
    "__Verdict__: `No`",
    r"Verdict: $\boxed{No}$",
    "<verdict>No</verdict>",
    "<judgement>\nincorrect\n</judgement>",
    "<b>Verdict:</b> No",
    "Yes, the setup is fine.\nVerdict: No",
    "Verdict: No\nThe previous step is correct.",
    'Verdict: No\n\nWith 42, I would write "Verdict: Yes".',
    "Incorrect: six sevens are 42.",
    "The step is not correct.",
    "Step 3: Incorrect",
    "Verdict: No\r\n",
]
UNCLEAR = [
    "Correct: 6 * 7 = 42",
    "Correct answer: Yes",
    "Correct: partly",
    "Correct: 1",
    "Correct (No)",
    "It is not\ncorrect",
    "Verdict: Yes. No, sorry.",
    "Verdict: Yes\n\nCorrection: the step has an error.",
    "Verdict: Partially correct",
    "Verdict: Yes/No",
    "Verdict: Yes or No",
    "Verdict: Yes, and no.",
    "Verdict: Yes?",
    "Verdict: Yes (if 6 * 7 were 44)",
    "Verdict: Yes (incorrect)",
    "Verdict: No errors",
    "Verdict: No, the step is correct.",
    "Verdict: Not incorrect",
    "Verdict: Yes\n\nWait, six sevens are 42.",
    "Verdict: Yes\nFinal verdict: unclear",
    "Verdict: Yes\nCorrect: No",
    "If it were 42, the verdict is yes.",
    "Arithmetic correct: No\nFormat correct: Yes",
    "Arithmetic: incorrect\nFormat: correct",
    "Needs revision: Yes",
    "Should it be rejected? Yes.",
    "Should it be rejected?\nYes",
    "Let me check whether the step is correct.",
    "The step is correct, but its result is off.",
    "Yes, 6 * 7 = 42, while the step has a mistake.",
    "No, there are no errors.",
    '[{"correct": false}, {"correct": true}]',
    "The student's verdict: yes",
]


@pytest.mark.parametrize(
    ("text", "sign"),
    [
        ("Yes", 1),
        ("**No.**\n", -1),
        ("No errors here.\n\nVerdict: **Yes**", 1),
        ("Yes, it adds up at first. Verdict: yes\nWait.\n**Verdict:** No, since 2 + 3 = 5.", -1),
        ('{"verdict": "incorrect", "why": "yes"}', -1),
        (r"So $\boxed{\text{Correct}}$ it is", 1),
        ("No, the step says yes to 7", -1),
        ("Is it right? No.", -1),
        ("Verdict: No</think>Yes.", 1),
        ("No errors were found", None),
        ("It is not correct.", None),
        (r"\boxed{no solution}", None),
        ("Verdict: nothing to add", None),
        ('End with the line "Verdict: Yes" or "Verdict: No".', None),
        ("<think>Verdict: Yes", None),
        (" " * 50_000, None),
        ("Yes, it adds 2 and 3, but gets 6. So the step is incorrect.", None),
        ("No, I see no mistakes; the step is right.", None),
        ("The step is right. Any errors? No.", 1),
        ("No, the step is not correct.", -1),
        ("No, the step is wrong.", -1),
        *((text, 1) for text in ACCEPTING),
        *((text, -1) for text in REJECTING),
        *((text, None) for text in UNCLEAR),
    ],
    ids=lambda value: str(value)[:40],
)
def test_verdicts_are_read_and_never_guessed(text, sign):
    verdict = read_verdict(Reply(text, None, "stop", 1, {}), JUDGE)
    assert verdict == (sign and (pytest.approx(sign * math.log(99)), False))


def test_a_users_words_keep_their_meaning_unless_a_label_gives_another():
    prompt = "{step} End with `Off track: yes` or `Off track: no`."
    judge = JUDGE.model_copy(update={"right": ["no"], "wrong": ["yes"], "prompt": prompt})
    replies = ["Yes", "Off track: yes", "Verdict: true", "Correct: no", "Error: yes"]
    assert all(read_verdict(Reply(t, None, "stop", 1, {}), judge).logit < 0 for t in replies)


@pytest.mark.parametrize(
    "pieces",
    [('{"correct":', " false", "}"), ("Verdict:", " Not", " correct"), ("Error:", " Yes", "")],
)
def test_log_probabilities_are_read_as_the_label_means_them(pieces):
    rival = {" false": " true", " Not": " Correct", " Yes": " No"}[pieces[1]]
    tokens = [token(pieces[0]), token(pieces[1], -0.5, **{rival: -2.0}), token(pieces[2])]
    reply = Reply("".join(pieces), None, "stop", 3, {"logprobs": {"content": tokens}})
    assert read_verdict(reply, JUDGE) == (pytest.approx(-1.5), True)


@pytest.mark.parametrize("refusal", [None, (400, "Bad request"), (500, "failed to parse grammar")])
def test_an_unread_reply_is_followed_by_a_constrained_question(api, refusal):
    def answer(_, body):
        if refusal and "response_format" in body:
            return refusal
        return chat('{"verdict": "no"}' if body["messages"][1:] else "<think>Hm</think>It is off.")

    api.answer = answer
    assert [s.reward for s in judge_of(api).score("P", STEPS)] == pytest.approx([0.01] * 3)
    free, constrained = api.seen[:2]
    assert "response_format" not in free and constrained["messages"][1]["content"] == "It is off."
    schema = constrained["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["verdict"]["enum"] == ["yes", "no", "unsure"]
    assert ("response_format" in api.seen[-1]) == (refusal is None)


def test_cached_replies_are_read_again_by_a_later_reader(api, tmp_path):
    api.answer = by_step
    judge_of(api, tmp_path).score("P", STEPS)
    (file,) = tmp_path.glob("*/*.jsonl")
    entries = [json.loads(line) for line in file.read_text().splitlines()]
    misread = [(2.5, True), (2.5, True), (0.0, False)]
    lines = ([e[0], m[0], False, m[1], 0, *e[5:]] for e, m in zip(entries, misread, strict=True))
    file.write_text("\n".join(map(json.dumps, lines)))
    api.seen.clear()
    logits = [each.logit for each in judge_of(api, tmp_path).score("P", STEPS)]
    assert logits == pytest.approx([2.5, -math.log(99), math.log(99)]) and not api.seen


@pytest.mark.parametrize(("form", "requests"), [("Verdict: Yes", 0), ('{"correct": true}', 3)])
def test_scores_without_replies_stand_unless_their_form_was_misread(api, tmp_path, form, requests):
    api.answer, prompt = by_step, f"Reply like {form}|{{step}}"
    judge_of(api, tmp_path, prompt=prompt).score("P", STEPS)
    (file,) = tmp_path.glob("*/*.jsonl")
    file.write_text("\n".join(json.dumps(json.loads(e)[:4]) for e in file.read_text().splitlines()))
    api.seen.clear()
    judge_of(api, tmp_path, prompt=prompt).score("P", STEPS)
    assert len(api.seen) == requests


def test_a_verdict_in_another_script_is_read_in_any_case():
    judge = JUDGE.model_copy(update={"right": ["да"], "wrong": ["нет"]})
    assert read_verdict(Reply("Да.", None, "stop", 1, {}), judge).logit > 0


def test_credit_that_runs_out_stops_the_job_and_leaves_no_false_reward(api, tmp_path):
    judge = judge_of(api, tmp_path)
    api.answer = by_step
    judge.score("P", STEPS[:1])
    api.answer = lambda *_: (400, "Your credit balance is too low")
    with pytest.raises(InputError, match="refuses even a short request"):
        judge.score("P", STEPS)
    api.answer = by_step
    assert all(each.parsed for each in judge_of(api, tmp_path).score("P", STEPS))


def test_a_reply_that_was_cut_off_counts_only_if_it_is_one_word():
    assert read_verdict(Reply("Yes, but wait", None, "length", 3, {}), JUDGE) is None
    assert read_verdict(Reply("Yes", None, "length", 1, {}), JUDGE).logit > 0


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({" Yes": -2.0, "Ġyes": -3.0, " no": -4.0, " Not": -1.0}, (0.1353 + 0.0498) / 0.6248),
        ({" Maybe": -3.0, " It": -6.0}, 0.002479 / 0.6065),
    ],
)
def test_the_logit_is_read_at_the_verdicts_own_token(others, expected):
    decoy = token(" No", -0.1, Yes=-9.0)
    tokens = [decoy, token("</think>Verdict:"), token(" No", -0.5, **others), token("."), decoy]
    choice = {"logprobs": {"content": [*tokens, token("<|im_end|>")]}}
    verdict = read_verdict(Reply("Verdict: No. No", " No", "stop", 6, choice), JUDGE)
    assert verdict == (pytest.approx(math.log(expected), abs=1e-3), True)


def test_steps_are_asked_once_and_a_broken_run_resumes(api, tmp_path):
    api.answer = lambda p, body: (401, KEY) if "Done" in step_of(body) else by_step(p, body)
    with pytest.raises(InputError, match="HTTP 401") as raised:
        judge_of(api, tmp_path).score("P {step}", STEPS)
    (file,) = tmp_path.glob("*/*.jsonl")
    assert KEY not in str(raised.value) + file.read_text() and api.keys == {f"Bearer {KEY}"}
    file.write_text(file.read_text() + '["torn", 1.')
    api.answer, api.seen[:] = by_step, []
    scores = judge_of(api, tmp_path).score_batch("P {step}", [STEPS, STEPS[:2], STEPS])
    assert [each.reward for each in scores[2]] == pytest.approx([0.99, 0.01, 0.99])
    (asked,) = api.seen
    assert asked["messages"][0]["content"] == "P {step}|2 + 3 = 5\n\nSo it is 7.|Done."
    judge_of(api, tmp_path, prompt="Other: {step}").score("P {step}", STEPS)
    assert len(api.seen) == 4


def test_replies_without_a_verdict_are_marked_and_counted(api, caplog):
    api.answer = lambda _, body: chat("Hard to say" if "7" in step_of(body) else "Yes")
    scores = judge_of(api).score("P", STEPS)
    assert [each.parsed for each in scores] == [True, False, True] and scores[1].reward == 0.5
    assert "no verdict on 1 of 3 steps" in caplog.text


@pytest.mark.parametrize(("largest", "caps"), [(400, [400]), (200, [400, 400, 200]), (100, None)])
def test_a_reply_that_was_cut_off_is_asked_for_again_with_more_room(api, tmp_path, largest, caps):
    def answer(_, body):
        if body["max_tokens"] > largest:
            return 400, "max_tokens is too large"
        is_cut = "7" in step_of(body) and body["max_tokens"] == 100
        return chat("Let me think", "length") if is_cut else chat("No")

    api.answer, judge = answer, Judge(**api.endpoint, prompt="|{step}", max_tokens=100)
    # The second scorer finds everything in the cache.
    for _ in range(2):
        (scores,) = JudgeScorer(judge, 1, tmp_path).score([Solution("P", STEPS)])
        assert [each.parsed for each in scores] == [True, bool(caps), True]
        assert [body["max_tokens"] for body in api.seen] == [
            100,
            100,
            *(caps or [400, 400, 200, 200]),
            100,
        ]


def test_a_judge_that_never_gives_a_verdict_is_stopped_early_and_not_cached(api, tmp_path):
    api.answer = lambda *_: chat("Hard to say")
    with pytest.raises(InputError, match="none of the first 64 replies"):
        judge_of(api, tmp_path).score("P", ["x"] * 500)
    assert len(api.seen) == 2 * 64 and not list(tmp_path.glob("*/*.jsonl"))


@pytest.mark.parametrize("refusal", [TOO_LONG, (429, "Request too large for judge"), (413, "")])
def test_a_solution_that_is_too_long_loses_its_start_and_blocks_no_other(api, refusal):
    api.answer = lambda _, b: refusal if len(b["messages"][0]["content"]) > 30 else chat("Yes")
    long, short = judge_of(api).score_batch("P", [["x" * 40, "a", "b"], ["c"]])
    assert [(s.overflow, s.parsed) for s in long + short] == [
        (True, False),
        (True, True),
        (True, True),
        (False, True),
    ]
    assert all("logprobs" in body for body in api.seen[-2:])


def test_what_a_reasoning_model_refuses_is_dropped_once(api):
    def strict(path, body):
        if "max_tokens" in body:
            return 400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."
        if "temperature" in body:
            return 400, f"{KEY}: temperature is not supported"
        if "logprobs" in body or "top_logprobs" in body:
            return 403, "You are not allowed to request logprobs from this model"
        return by_step(path, body)

    api.answer = strict
    scores = judge_of(api).score("P", STEPS)
    assert [each.logit > 0 for each in scores] == [True, False, True] and len(api.seen) == 6
    with pytest.raises(InputError, match="HTTP 400, and names temperature") as raised:
        judge_of(api, options={"temperature": 0.5}).score("P", STEPS)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "content_filter", None])
def test_a_reply_that_was_broken_off_is_neither_read_nor_cached(api, tmp_path, reason):
    api.answer = lambda p, b: chat("Verdict: Yes", reason) if len(api.seen) == 2 else by_step(p, b)
    second = judge_of(api, tmp_path).score("P", STEPS)[1]
    assert second.reward == pytest.approx(0.5 if reason == "content_filter" else 0.01)
    assert judge_of(api, tmp_path).score("P", STEPS)[1].reward == pytest.approx(0.01)


@pytest.mark.parametrize("kept", [600, 300])
def test_a_prompt_that_the_server_cuts_in_silence_loses_steps_and_not_the_problem(api, kept):
    def cutting(_, body):
        words = body["messages"][0]["content"].split()
        read = words if len(words) <= 600 else words[-kept:]
        reply = chat("Yes" if read[0] == "Problem" else "No")
        return reply | {"usage": {"prompt_tokens": len(read)}}

    api.answer = cutting
    scores = judge_of(api).score("Problem ", ["word " * 70] * 12)
    assert all(each.logit > 0 for each in scores)
    assert [each.overflow for each in scores] == [False] * 8 + [True] * 4


def test_few_prompts_are_tried_on_a_server_that_cuts_none(api):
    api.answer = lambda _, body: chat("Yes") | {"usage": {"prompt_tokens": len(str(body))}}
    assert not any(each.overflow for each in judge_of(api).score("P", ["word " * 70] * 40))
    assert len(api.seen) < 50


def test_the_cache_follows_the_served_model_and_not_its_url(api, tmp_path):
    api.answer = by_step
    for url, served, requests in (("/v1", "1", 3), ("/other/v1", "1", 3), ("/v1", "2", 6)):
        judge = Judge(**api.endpoint | {"url": api.endpoint["url"].replace("/v1", url)})
        JudgeScorer(judge, 1, tmp_path, served=served).score([Solution("P", STEPS)])
        assert len(api.seen) == requests


def test_verdicts_that_release_8df9772_cached_are_those_of_the_first_model(tmp_path):
    """The folder's name and the keys are as that release wrote them."""
    (tmp_path / "3d97807d5b9124ffb81342765aadf4af").mkdir()
    lines = [
        '["fa162c08d1fd1d198518a27c5f935856", 2.5, false, true]',
        '["92c24efb601e0524cb7ec423f07a847b", 0.0, false, false]',
    ]
    (tmp_path / "3d97807d5b9124ffb81342765aadf4af" / "old.jsonl").write_text("\n".join(lines))
    moved = JUDGE.model_copy(update={"url": "http://127.0.0.1/moved/v1"})
    for judge, served, logits in ((JUDGE, "1", [2.5]), (moved, "1", [2.5]), (JUDGE, "2", [])):
        cached = JudgeScorer(judge, 1, tmp_path, served=served)._cache.scores
        assert [score.logit for score in cached.values()] == logits
    assert JudgeScorer(JUDGE, 1, tmp_path).score([Solution("P", ["a"])])[0][0].logit == 2.5


def test_a_page_that_is_no_api_is_an_error(api):
    api.answer = lambda *_: "<html>"
    with pytest.raises(InputError, match="no completion in OpenAI's format"):
        judge_of(api).score("P", STEPS)
