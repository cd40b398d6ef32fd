"""Readings that a file's own evidence settles, stops or puts in doubt."""

import json
import random

import pytest

import steplens
from steplens.cli.files import import_file
from steplens.config.data import Source
from steplens.config.models import Style
from steplens.errors import InputError
from steplens.importing.samples import read_samples


def sound(count=40, samples=1):
    """Problems with words of their own. Every fourth response is wrong."""
    draw, rows = random.Random(0), []
    for number in range(count):
        who, what = ("".join(draw.choices("bcdfgaeiou", k=7)) for _ in range(2))
        boxes, each = draw.randrange(11, 99), draw.randrange(11, 99)
        for sample in range(samples):
            given = boxes * each + (draw.randrange(1, 500) if (number + sample) % 4 == 0 else 0)
            working = f"{who} has {boxes} boxes with {each} {what} each, so we multiply the two."
            row = {"problem": f"{who} buys {boxes} boxes of {each} {what}. How many is that?"}
            row["response"] = f"{working}\n\nThat makes \\boxed{{{given}}}."
            rows.append(row | {"answer": str(boxes * each), "_given": str(given), "_work": working})
    return rows


def changed(rows, change):
    rows = [row | change(row, rows[(at + 1) % len(rows)]) for at, row in enumerate(rows)]
    return [{k: v for k, v in row.items() if k[0] != "_" and v is not ...} for row in rows]


def is_right(row):
    return row["answer"] == row["_given"]


@pytest.fixture
def check(write):
    def run(rows, **source):
        origin = Source(path=str(write(rows)), **source)
        samples = read_samples(origin, Style(thinking="tags"), need_gold=True)
        samples.check()
        return [each.trace for each in samples], samples.report

    return run


MISREAD = {
    "answer another row's problem": lambda _, other: {"response": other["response"]},
    "gold of the problem 1 before": lambda _, other: {"answer": other["answer"]},
    "give the gold after 'RESULT:'": lambda row, _: {
        "response": f"{row['_work']}\nRESULT: {row['_given']}\nIt took 2 steps.\nI am 95% sure."
    },
    "--column gold=label": lambda row, _: {"answer": row["_given"], "label": row["answer"]},
    "'answer', read as the gold, is the model's": lambda row, _: {
        "answer": row["_given"],
        "correct": is_right(row),
    },
    "--column response=text": lambda row, _: {
        "response": "The summary is withheld.",
        "text": row["response"],
    },
    "only the answers of the unused column 'solution'": lambda row, _: {
        "response": row["_given"],
        "solution": row["response"],
    },
    "right by 'acc'": lambda row, other: {
        "answer": row["answer"] + "0" * (not is_right(other) or row["answer"] < "3"),
        "acc": float(is_right(row)),
    },
    "lists or objects that were saved as text": lambda row, _: {
        "response": str([row["response"]] * 2)
    },
    "no answer that could be found": lambda *_: {"response": "Let me see.\n\nIt is hard to say."},
}


@pytest.mark.parametrize("cause", MISREAD)
def test_a_misreading_stops_with_two_rows_unless_it_is_trusted(check, cause):
    rows = changed(sound(), MISREAD[cause])
    with pytest.raises(InputError, match="--trust") as stop:
        check(rows)
    assert cause in str(stop.value) and str(stop.value).count("response: ") >= 2
    traces, report = check(rows, trust=True)
    assert len(traces) == 40 and any(cause in each for each in report.caveats)
    assert not any(report.shifts.values())


SOUND = {
    "plain": lambda *_: {},
    "its grades and answers": lambda row, _: {"correct": is_right(row), "pred": row["_given"]},
    "a reference solution": lambda row, _: {
        "solution": f"{row['_work']} \\boxed{{{row['answer']}}}"
    },
    "a reward that is noise": lambda row, _: {"reward": int(row["answer"]) % 2},
    "a task that was not solved": lambda row, _: {"completed": is_right(row)},
    "bare answers under a flag": lambda row, _: (
        {"cot": is_right(row)} | ({} if is_right(row) else {"response": row["_given"]})
    ),
    "responses that name nothing": lambda row, _: {"response": f"So \\boxed{{{row['_given']}}}."},
    "a judge's remark": lambda row, _: {"judge_output": f"{row['_work']} It is {row['answer']}."},
}


@pytest.mark.parametrize("kind", SOUND)
@pytest.mark.parametrize("samples", [1, 4])
def test_a_sound_file_has_no_caveat(check, kind, samples):
    traces, report = check(changed(sound(samples=samples), SOUND[kind]))
    assert report.all_caveats() == [] and not any(trace.truncated for trace in traces)


def test_a_model_that_solves_nothing_is_not_stopped(check):
    def fails(row, _):
        wrong = str(int(row["answer"]) * 3 + 1)
        text = f"{row['_work']} \\boxed{{{wrong}}}"
        return {"gold": row["answer"], "answer": wrong, "response": text}

    (caveat,) = check(changed(sound(), fails))[1].caveats
    assert "no more often than by chance" in caveat


def test_a_gold_that_changes_within_a_problem_is_the_models_answer(check):
    with pytest.raises(InputError, match="several golds, so 'answer' is the model's"):
        check(changed(sound(samples=4), lambda row, _: {"answer": row["_given"]}))


def test_copies_of_long_responses_are_pointed_out(check):
    rows = changed(sound(), lambda row, _: {"response": row["_work"] * 4 + row["response"]})
    assert check(rows)[1].caveats == []
    assert "80 of 80 responses checked occur again" in check(rows * 2)[1].caveats[0]


def cut_off(mark):
    def change(row, _):
        ramble = f"{row['_work'] * 5} A first guess is {row['answer']}. To be sure I will add"
        return mark(not is_right(row)) | ({} if is_right(row) else {"response": ramble})

    return changed(sound(), change)


@pytest.mark.parametrize(
    "mark",
    [
        lambda cut: {"is_truncated": cut},
        lambda cut: {"meta": {"hitMaxTokens": int(cut)}},
        lambda cut: {"finished": str(not cut)},
        lambda cut: {"overflowed": cut},
        lambda cut: {"end": "max_new_tokens" if cut else "eos"},
        lambda cut: {"meta_info": {"finish_reason": {"type": "length" if cut else "stop"}}},
        lambda cut: {"finish_reason": "FinishReason.LENGTH" if cut else "FinishReason.STOP"},
        lambda cut: {"gen_len": 300 if cut else 41},
        lambda cut: {"completion_tokens": 512 if cut else 41, "finish_reason": "stop"},
    ],
)
def test_whatever_marks_the_responses_that_were_cut_off_is_read(check, mark):
    traces, report = check(cut_off(mark))
    assert [trace.truncated for trace in traces] == [at % 4 == 0 for at in range(40)]
    assert report.caveats == []


def test_responses_that_seem_cut_off_put_their_grades_in_doubt(check):
    report = check(cut_off(lambda _: {}))[1]
    assert "10 of 40 responses checked stop in mid-sentence" in report.caveats[0]
    assert report.shifts[report.caveats[0]] == 0.25


@pytest.mark.parametrize("short", ["model_answer", "prediction", "output"])
@pytest.mark.parametrize("whole", ["full_model_response", "raw_output", "rawCompletion"])
def test_the_whole_response_goes_before_its_extracted_answer(check, short, whole):
    rows = changed(
        sound(4), lambda r, _: {"response": ..., short: r["_given"], whole: r["response"]}
    )
    assert check(rows)[1].columns["response"] == whole


def test_a_judges_reply_is_never_the_response(check):
    def said(text):
        return [{"role": "assistant", "content": text}]

    row = {"problem": "Q?", "gold": "4", "turns": said(""), "judge": {"output": said("Blank.")}}
    with pytest.raises(InputError, match="has no response"):
        check([row, row])


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("<tool_call>calc</tool_call>", "<tool_response>\n4\n</tool_response>"),
        ("<search>sum</search>", "It is 4."),
        ("```python\nprint(2 + 2)\n```", "```output\n4\n```"),
        ("Action: calc", "Observation: 4"),
    ],
)
def test_a_tools_result_is_not_the_problem(check, call, result):
    turns = zip(["user", "assistant"] * 2, ["2 + 2?", call, result, "Four."], strict=True)
    (trace,), _ = check([{"messages": [{"role": r, "content": text} for r, text in turns]}])
    assert (trace.problem, trace.text) == ("2 + 2?", "Four.")


def test_batches_and_tables_with_a_header_are_read_as_their_rows(check):
    rows = changed(sound(6), lambda *_: {})
    batches = [{key: [row[key] for row in rows[at : at + 3]] for key in rows[0]} for at in (0, 3)]
    table = {"data": [list(row.values()) for row in rows], "columns": list(rows[0])}
    assert check(batches)[0] == check(json.dumps(table))[0] == check(rows)[0]


def test_checkpoints_are_found_by_their_values_and_suspected_by_a_name(check):
    rows = changed(sound(), lambda row, _: {"tag": "run/step-200" if is_right(row) else "base"})
    assert check(rows)[1].columns["step"] == "tag"
    rows = changed(sound(), lambda row, _: {"iteration": int(is_right(row))})
    assert "--column step=iteration" in check(rows)[1].caveats[0]


def test_import_shows_scores_and_token_counts(write, capsys):
    rows = changed(sound(2), lambda *_: {"reward": 7.5, "prm": [0.25, 0.5], "output_tokens": 41})
    import_file(write(rows))
    first = json.loads(capsys.readouterr().out.splitlines()[0])
    assert (first["scores"], first["tokens"]) == ({"reward": 7.5, "prm": [0.25, 0.5]}, 41)


def test_an_audit_stops_at_a_misreading_and_gives_no_advice_on_a_doubtful_one():
    with pytest.raises(InputError, match="misaligned"):
        steplens.audit(changed(sound(), MISREAD["gold of the problem 1 before"]))

    def disputed(row, _):
        reward = 0.1 + is_right(row) / 3 + int(row["_given"]) % 7 / 15
        return {"rm": reward, "correct": is_right(row) or row["_given"] > "2"}

    result = steplens.audit(changed(sound(60, 2), disputed), scores="rm")
    decision = next(each for each in result.findings if each.topic == "decision")
    assert (decision.verdict, decision.advised) == ("cannot_tell", False)
    assert "right by 'correct'" in str(result)
