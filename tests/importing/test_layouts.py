"""What APIs and harnesses write. The importing page's examples are read as it says."""

import csv
import io
import json
import re
import shlex
import struct
import zipfile
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from steplens.config.data import Source
from steplens.errors import InputError
from steplens.importing.labels import load_solutions
from steplens.importing.report import ImportReport

Q = "What is 2 + 2?"
JOINED = "<think>\nHm.\n</think>\n\nFour."
EXAMPLES = json.loads(Path(__file__).with_name("examples.json").read_bytes())


def examples(kind):
    return [pytest.param(example, id=name) for name, example in EXAMPLES[kind].items()]


def parquet(rows):
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), sink)
    return sink.getvalue()


@pytest.mark.parametrize("form", ["lines", "parquet", "csv", "text", "named"])
@pytest.mark.parametrize("reply", examples("Replies of APIs"))
def test_typed_parts_keep_their_thinking(responses, reply, form):
    rows = [{"question": Q, "gold": "4", "said": reply}] * 2
    sink = io.StringIO()
    csv.writer(sink).writerows([rows[0], *[[Q, "4", json.dumps(reply)]] * 2])
    serialised = [{**row, "said": json.dumps(reply)} for row in rows]
    forms = {"parquet": parquet(rows), "csv": sink.getvalue(), "text": serialised}
    columns = {"response": "said"} if form == "named" else {}
    found, report = responses(forms.get(form, rows), columns=columns)
    assert [(each.trace.text, each.problem.gold) for each in found] == [(JOINED, "4")] * 2
    assert report.all_caveats() == []


@pytest.mark.parametrize("document", examples("Harnesses"))
def test_harness_outputs(responses, document):
    [(_, problem, trace)], report = responses(json.dumps(document))
    assert (problem.text, problem.gold, trace.answer_text.strip()) == ("Q?", "4", "Four.")
    assert ("Hm." in json.dumps(document)) == ("Hm." in trace.text[: trace.thinking_end])
    assert report.all_caveats() == []


@pytest.mark.parametrize("row", examples("Multiple choice"))
def test_options_join_the_question_and_golds_become_letters(responses, row):
    [(_, problem, _)], _ = responses([{"question": "Q?", "response": "B", **row}])
    assert (problem.text, problem.gold) == ("Q?\n\nA. tin\nB. gold\nC. lead", "B")


@pytest.mark.parametrize("row", examples("Step labels"))
def test_step_labels(write, row):
    [solution] = load_solutions(Source(path=str(write([row]))), None, ImportReport())
    assert solution.labels == [True] * (len(solution.steps) - 1) + [False] and solution.steps[1:]


@pytest.mark.parametrize(
    ("steps", "first", "values", "labels"),
    [
        ("steps", "mistake_index", [None, 0], [[True, True], [False, None]]),
        ("steps", "mistake_index", [None], [[True, True]]),
        (
            "model_output_steps",
            "model_output_solution_first_error_step",
            ["N/A", 1],
            [[True, True], [False, None]],
        ),
        ("steps", "first_error", [1, 2, None], [[False, None], [True, False], [True, True]]),
    ],
)
def test_where_steps_count_from_and_what_means_no_error(write, steps, first, values, labels):
    rows = [{"question": Q, steps: ["a", "b"], first: value} for value in values]
    solutions = load_solutions(Source(path=str(write(rows))), None, ImportReport())
    assert [solution.labels for solution in solutions] == labels


def sample(number):
    parts = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Four."}]
    choice = {"message": {"role": "assistant", "content": parts}, "stop_reason": "stop"}
    output = {"choices": [choice], "completion": "Four."}
    row = {"id": number, "epoch": 1, "input": f"Q{number}?", "target": ["4"], "output": output}
    return f"samples/{number}_epoch_1.json", json.dumps(row).encode()


def test_an_inspect_log_is_read_in_the_order_of_its_samples(responses):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in [("header.json", b"{}"), sample(10), sample(2)]:
            archive.writestr(name, content)
    found, _ = responses(sink.getvalue())
    assert [(t.problem, t.text, t.finish) for _, _, t in found] == [
        ("Q2?", JOINED, "eos"),
        ("Q10?", JOINED, "eos"),
    ]


@pytest.mark.parametrize("damage", [0, 1])
def test_an_inspect_log_may_be_packed_with_zstandard(responses, damage):
    name, content = sample(1)
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") as archive:
        archive.writestr(name, pa.compress(content, "zstd", asbytes=True))
    raw = bytearray(sink.getvalue())
    entry = raw.rindex(b"PK\x01\x02")
    for offset, form, value in [
        (10, "<H", 93),
        (16, "<I", zlib.crc32(content) ^ damage),
        (24, "<I", len(content)),
    ]:
        struct.pack_into(form, raw, entry + offset, value)
    if damage:
        with pytest.raises(InputError, match="is damaged"):
            responses(bytes(raw))
    else:
        assert responses(bytes(raw))[0][0].trace.text == JOINED


def test_a_reply_that_ran_out_of_tokens_while_thinking_has_no_answer(responses):
    item = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "\\boxed{4}?"}]}
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    [(_, _, trace)], _ = responses([{"input": Q, "output": [item], **cut}])
    assert (trace.answer_text, trace.finish) == (None, "max_tokens")


def test_the_whole_reply_goes_before_a_copy_of_its_text(responses):
    parts = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Four."}]
    [(_, _, trace)], _ = responses([{"question": Q, "output_text": "Four.", "raw": parts}])
    assert trace.text == JOINED


@pytest.mark.parametrize(
    "rest", [{"type": "message", "content": "Four."}, {"type": "text", "text": "Four."}]
)
@pytest.mark.parametrize("key", ["summary", "content"])
def test_a_reasoning_item_belongs_to_what_follows_it(responses, key, rest):
    item = {"type": "reasoning", key: [{"type": "reasoning_text", "text": "Hm."}]}
    [(_, _, trace)], _ = responses([{"question": Q, "output": [item, rest]}])
    assert trace.text == JOINED


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q?", "options": "[2, 4, 6]", "answer": "4"},
        {"question": "Q?", "options": "['2' '4'\n '6']", "answer": "B"},
        {"question": "Q?\n\nA. 2\nB. 4\nC. 6", "answer_index": 1},
        {"question": "Q?\n\nA. 2\nB. 4\nC. 6", "answer": 1},
        {"question": "Q?", "options": "2;4;6", "answer_index": "1.0"},
        {"question": "Q?", "a": 2, "b": 4, "c": 6, "answer": "b"},
        {"question": "Q?", "options": "2 | 4 | 6", "answer": "Option B"},
        {"question": "Q?", "options": '{"A": 2, "B": 4, "C": 6}', "answer": "B"},
        {"question": "Q?", "options": ["a) 2", "b) 4", "c) 6"], "correct": "B"},
    ],
)
def test_options_in_one_cell(responses, row):
    [(_, problem, _)], _ = responses([{**row, "response": "B"}])
    assert (problem.text, problem.gold) == ("Q?\n\nA. 2\nB. 4\nC. 6", "B")


def test_a_list_of_replies_is_a_list_of_samples(responses):
    replies = [{"role": "assistant", "content": text, "reasoning": "Hm."} for text in "ab"]
    found, _ = responses([{"question": Q, "responses": replies}])
    assert [each.trace.text for each in found] == [JOINED.replace("Four.", text) for text in "ab"]


@pytest.mark.parametrize("plain", [[], [JOINED]])
def test_one_column_may_hold_the_replies_of_several_apis(responses, plain):
    replies = [*(each.values[0] for each in examples("Replies of APIs")), *plain]
    found, report = responses([{"question": Q, "response": reply} for reply in replies])
    assert [each.trace.text for each in found] == [JOINED] * len(replies)
    assert report.all_caveats() == []


def test_inspect_inputs_targets_and_attachments(responses):
    rows = [json.loads(sample(number)[1]) for number in (1, 2)]
    rows[0] |= {"input": [{"role": "user", "content": "Q1?"}], "target": ["4", "four"]}
    rows[1] |= {"input": "attachment://x", "attachments": {"x": "Q2?"}}
    found, report = responses(json.dumps({"samples": rows}))
    assert [(problem.text, problem.gold) for _, problem, _ in found] == [("Q1?", "4"), ("Q2?", "4")]
    assert "1 rows accept several golds" in report.summary()


@pytest.mark.parametrize(
    ("prompt", "question"),
    [
        ("Q: One? A: 1\nQ: Two? A:", "Two?"),
        ("Problem:\nOne?\nSolution:\n1\n\nProblem:\nTwo?\nSolution:\n", "Two?"),
        ("One?\nAnswer: 1\n\nTwo?\nAnswer:", "Two?"),
        ("Answer the following.\nQuestion: Two?\nAnswer:", "Two?"),
        ("Ann has 2.\nQuestion: How many?\nAnswer:", "Ann has 2.\nQuestion: How many?"),
        ("Passage: 1\nQ: One?\nA: 1\n\nPassage: 2\nQ: Two?\nA:", "Passage: 2\nQ: Two?"),
    ],
)
def test_worked_examples_come_off_but_not_the_context(responses, prompt, question):
    assert responses([{"origin_prompt": prompt, "prediction": "2"}])[0][0].problem.text == question


ROWS = [{"question": f"Q{n}?", "gold": n, "response": "x"} for n in (1, 2)]


@pytest.mark.parametrize(
    "document",
    [
        {"meta": {"seed": 1}, "data": dict(zip("ab", ROWS, strict=True))},
        {"prompt": "Solve {q}", "run": {"samples": ROWS}},
        {"runs": [{"name": "a", "examples": ROWS}]},
        [{"task": "a", "examples": ROWS[:1]}, {"task": "b", "examples": ROWS[1:]}],
    ],
)
def test_nested_rows_keep_their_own_golds(responses, document):
    found, _ = responses(json.dumps(document))
    assert [(each.problem.text, each.problem.gold) for each in found] == [
        ("Q1?", "1"),
        ("Q2?", "2"),
    ]


def test_an_invented_turn_may_think_too(responses):
    text = f"{JOINED}\n\nUser: And 3 + 3?\nAssistant: <think>So.</think>Six."
    [(_, _, trace)], _ = responses([{"question": Q, "response": text}])
    assert (trace.text, trace.answer_text) == (JOINED, "\n\nFour.")


@pytest.mark.parametrize("given", ["**Given:**\n- Bags: 3\n- Apples: 4", "Given: 3 bags of 4."])
@pytest.mark.parametrize("heading", ["**Question:** What is the total?", "### Problem\nThe total."])
def test_a_solution_may_set_out_its_question_before_it_answers(responses, given, heading):
    text = f"{given}\n\n{heading}\n\n**Solution:**\n3*4=\\boxed{{12}}"
    [(_, _, trace)], _ = responses([{"question": "Tom has 3 bags of 4 apples.", "response": text}])
    assert trace.text == text


@pytest.mark.parametrize("answer", ["3 * 4 = 12", "12", "Given that, he has 12 apples."])
def test_a_box_after_an_invented_question_does_not_keep_it(responses, answer):
    text = f"{answer}\n\nQuestion: What is 5 + 5?\nAnswer: \\boxed{{10}}"
    [(_, _, trace)], _ = responses([{"question": "Tom has 3 bags of 4 apples.", "response": text}])
    assert trace.text == answer


def test_a_line_of_a_question_may_end_in_user(responses):
    question = "Each user\nhas 2 files. How many?"
    row = {"input": f"user\n{question}\nassistant\n", "output": "4"}
    assert responses([row])[0][0].problem.text == question


def test_json_that_a_model_wrote_stays_its_text(responses):
    text = json.dumps({"type": "reasoning", "answer": "4"})
    assert responses([{"question": Q, "response": text}])[0][0].trace.text == text


def test_parts_that_cannot_be_read_are_reported(responses):
    parts = [{"type": "musing", "text": "5"}, {"type": "redacted_thinking", "data": "x"}]
    row = {"question": Q, "response": [*parts, {"type": "text", "text": "Four."}]}
    [(_, _, trace)], report = responses([row])
    assert trace.text == "Four."
    assert "'musing'" in report.summary() and "redacted_thinking" in report.summary()


@pytest.mark.parametrize(
    "content",
    [
        [{"question": Q, "echo": Q * 9, "run": {"input": Q * 9, "said": "Four, " * 9}}],
        [
            {
                "question": Q,
                "a": [{"role": "model", "parts": ["4"]}],
                "b": [{"role": "model", "parts": ["5"]}],
            }
        ],
        json.dumps(
            {"results": {task: {"examples": [{"problem": Q, "output": "4"}]} for task in "ab"}}
        ),
    ],
)
def test_a_hint_works_when_followed(responses, content):
    with pytest.raises(InputError, match="--column") as raised:
        responses(content)
    option = shlex.split(re.search(r"--column (.*?) \(in a study", str(raised.value))[1])[0]
    [(_, problem, trace)], _ = responses(content, columns=dict([option.split("=")]))
    assert problem.text == Q and Q not in trace.text
