"""Layouts of recorded responses, the choice of columns, thinking and echoed prompts."""

import json

import pytest

from steplens.config.models import DIRECTIVE, Style
from steplens.errors import InputError

Q = "What is 2 + 2?"
JOINED = "<think>\nHm.\n</think>\n\nFour."


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


LAYOUTS = {
    "messages after an example": {
        "messages": [
            turn("system", "Be brief."),
            turn("user", "1 + 1?"),
            turn("assistant", "Two."),
            turn("user", [{"type": "text", "text": Q}]),
            turn("assistant", "Four.", reasoning_content="Hm."),
        ]
    },
    "bare messages": [turn("user", Q), turn("assistant", JOINED)],
    "ShareGPT": {
        "conversations": [{"from": "human", "value": Q}, {"from": "gpt", "value": JOINED}]
    },
    "prompt and completion": {
        "prompt": [turn("user", Q)],
        "completion": [turn("assistant", JOINED)],
    },
    "thinking and answer": {"question": Q, "thinking": "Hm.", "answer": "Four."},
    "thinking given twice": {"problem": Q, "full_response": JOINED, "reasoning_trace": "Hm."},
    "vLLM": {
        "prompt": f"<|im_start|>user\n{Q}\n{DIRECTIVE}<|im_end|>\n",
        "outputs": [{"text": JOINED}],
    },
    "harmony": {
        "question": Q,
        "output": "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
        "<|channel|>final<|message|>Four.<|return|>",
    },
    "harmony without its tokens": {"question": Q, "output": "analysisHm.assistantfinalFour."},
    "counts under a response's name": {"question": Q, "generation": 3, "response": JOINED},
    "equal rivals": {"question": Q, "problem": Q, "response": JOINED, "output": JOINED},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [1, 2])
def test_layouts(read, layout, rows):
    traces, _ = read(
        [LAYOUTS[layout]] * rows
        if layout != "bare messages"
        else json.dumps([LAYOUTS[layout]] * rows)
    )
    assert [(t.problem, t.sample, t.text) for t in traces] == [(Q, n, JOINED) for n in range(rows)]
    assert traces[0].text[: traces[0].thinking_end] == "<think>\nHm.\n"
    assert traces[0].answer_text == "\n\nFour."


def test_parallel_lists_stay_aligned_around_unusable_samples(read):
    row = {
        "prompt": Q,
        "output": ["a", None, "Error code: 429 - slow down", None, "e"],
        "thinking": ["A", None, None, "D", "E"],
        "finish_reason": ["stop", None, None, "length", None],
    }
    traces, report = read([row, {**row, "thinking": ["A"]}])
    assert [(t.sample, t.text[8], t.answer_text, t.finish) for t in traces] == [
        (0, "A", "\n\na", "eos"),
        (1, "D", None, "max_tokens"),
        (2, "E", "\n\ne", "recorded"),
    ]
    places = ["line 1, sample 2", "line 1, sample 3", "line 2"]
    assert [place for place, _ in report.unusable] == places


def test_openai_batch_output_is_joined_to_its_requests_by_id(read, write):
    requests = [{"custom_id": c, "body": {"messages": [turn("user", f"Is {c}?")]}} for c in "abc"]

    def result(key, content, finish):
        choice = {"message": turn("assistant", content), "finish_reason": finish}
        body = {"choices": [choice], "usage": {"completion_tokens": 3}}
        return {"id": "r", "custom_id": key, "response": {"body": body}, "error": None}

    failed = {"id": "r", "custom_id": "b", "response": None, "error": {"message": "expired"}}
    results = [failed, result("c", "Yes", "stop"), result("a", "", "length")]
    with pytest.raises(InputError, match=r"--problems FILE.*custom_id"):
        read(results)
    traces, report = read(results, problems=str(write(requests, "requests")))
    assert [(t.problem, t.text, t.finish) for t in traces] == [
        ("Is c?", "Yes", "eos"),
        ("Is a?", "", "max_tokens"),
    ]
    assert report.unusable == [("line 1", "the request failed: 'expired'")]


def test_lm_eval_samples_count_once_for_all_filters(read):
    row = {"doc": {"question": Q}, "target": "4", "resps": [["a", "b"]], "filtered_resps": ["x"]}
    traces, report = read([{**row, "filter": "strict"}, {**row, "filter": "flexible"}])
    assert [trace.text for trace in traces] == ["a", "b"]
    assert len(report.unusable) == 1


def test_rows_are_paired_in_order_only_if_every_gold_agrees(read, write):
    problems = [{"question": "One?", "answer": 1}, {"question": "Two?", "answer": 2}]
    rows = [{"response": "a", "answer": "1"}, {"response": "b", "answer": "2"}]
    other = str(write(problems, "problems"))
    assert [t.problem for t in read(rows, problems=other)[0]] == ["One?", "Two?"]
    with pytest.raises(InputError, match="another order: line 1 has the gold '2', not '1'"):
        read(rows[::-1], problems=other)
    with pytest.raises(InputError, match="no golds by which to check"):
        read([{"response": "a"}, {"response": "b"}], problems=other)


def test_two_candidates_are_never_ranked(read):
    rows = [{"question": Q, "response": "a", "output": text} for text in "ab"]
    with pytest.raises(InputError, match=r"'response' or 'output'.*--column response="):
        read(rows)
    traces, report = read(rows, columns={"response": "OUTPUT"})
    assert [trace.text for trace in traces] == ["a", "b"]
    assert report.columns == {"response": "output", "problem": "question"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"columns": {"response": "respons"}}, "did you mean 'response'"),
        ({"columns": {"reply": "response"}}, "'reply' is not a role"),
        ({"where": {"level": "5"}}, "has no column 'level'"),
        ({"where": {"question": "Why?"}}, "(?s)no row can be used.*left out by `where`: 1"),
    ],
)
def test_wrong_settings_are_explained(read, source, message):
    with pytest.raises(InputError, match=message):
        read([{"question": Q, "response": "a"}], **source)


def test_where_takes_text_and_ranges_and_several_models_are_pointed_out(read):
    rows = [{"question": Q, "response": f"r{n}", "n": n, "model": "ab"[n % 2]} for n in range(6)]
    assert "--where model=a" in read(rows)[1].summary()
    traces, _ = read(rows, where={"n": (1, 3), "model": "b"})
    assert [trace.text for trace in traces] == ["r1", "r3"]
    assert read(rows, where={"n": 4})[0][0].text == "r4"


def responses(*texts):
    return [{"question": Q, "response": text} for text in texts]


def test_a_closing_tag_anywhere_in_the_file_makes_open_responses_unfinished(read):
    cut, whole = read(responses("So \\boxed{4}, or", "Hm.</think>Four."))[0]
    assert (cut.answer_start, cut.thinking_end, cut.finish) == (None, len(cut.text), "max_tokens")
    assert (whole.answer_text, whole.finish) == ("Four.", "recorded")
    assert read(responses("Four.", JOINED))[0][0].answer_text == "Four."


def test_one_stray_tag_does_not_void_a_file_of_finished_answers(read):
    stray = "Hm.</think>Four."
    assert read(responses(stray, *["So \\boxed{4}"] * 20))[0][1].answer_start == 0
    assert read(responses(stray, *["and then we"] * 20))[0][1].answer_start is None


def test_delimiters_and_separator_are_settings(read):
    style = Style(thinking="tags", open="[T]", close="[/T]", separator="\n")
    [trace], _ = read([{"question": Q, "thinking": "a\nb", "response": "c"}], style)
    assert trace.text == "[T]\na\nb\n[/T]\n\nc"
    assert len(trace.step_ends) == 5


def test_channel_models_get_no_tags(read):
    [trace], _ = read([LAYOUTS["harmony"]], Style(thinking="channels"))
    assert (trace.text, trace.thinking_end, trace.answer_text) == ("Hm.\n\nFour.", 3, "Four.")


@pytest.mark.parametrize(
    "echo",
    [
        f"system\nBe an assistant\nuser\n{Q}\nassistant\n",
        f"<|im_start|>user\n{Q}<|im_end|>\n<|im_start|>assistant\n",
        f"<｜begin▁of▁sentence｜><｜User｜>{Q}<｜Assistant｜>",
        f"<s>[INST] {Q} [/INST] ",
        f"{Q}\n{DIRECTIVE}\n",
        f"Question: {Q}\nAnswer:",
    ],
)
def test_echoed_prompts_are_removed(read, echo):
    row = {"question": Q, "prompt": f"Question: {Q}\nAnswer:", "response": echo + "Four."}
    [trace], report = read([row])
    assert trace.text == "Four."
    assert report.counts["echoed prompts removed"] == 1


def test_a_model_may_restate_the_question_or_speak_of_errors(read):
    texts = [f"{Q} Four.", "Error bars aside: four."]
    assert [trace.text for trace in read(responses(*texts))[0]] == texts


def test_end_tokens_and_half_emoji_do_not_reach_storage(read):
    [trace], _ = read(responses("Four \ud83d<|im_end|>\n<|endoftext|>"))
    assert (trace.text, trace.finish) == ("Four ?", "eos")
