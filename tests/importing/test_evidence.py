"""Readings that a file's own evidence settles, stops or puts in doubt."""

import json
import random
import zipfile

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


def test_a_gold_that_no_answer_matches_is_shown_as_it_was_read(check):
    rows = changed(sound(), lambda row, _: {"answer": f"tensor({row['answer']})"})
    assert f"its gold {rows[0]['answer']!r}" in check(rows)[1].caveats[0]


def test_golds_that_are_shifted_only_after_a_lost_row_are_seen(check):
    rows = sound(80)
    golds = [row["answer"] for row in rows[:64] + rows[65:] + rows[:1]]
    for at, row in enumerate(rows):
        # A weak model, so that the shift explains few of its wrong answers.
        text = row["response"].replace("boxed{", "boxed{9" if at < 64 and at % 2 else "boxed{")
        row |= {"answer": golds[at], "response": text}
    with pytest.raises(InputError, match="the golds are misaligned"):
        check(changed(rows, lambda *_: {}))


@pytest.mark.parametrize("mark", [",", ".", "'", "\xa0"])
def test_a_count_of_tokens_may_have_its_thousands_marked(check, mark):
    traces, _ = check(changed(sound(), lambda *_: {"tokens": f"2{mark}000"}))
    assert {trace.spent_tokens for trace in traces} == {2000}


@pytest.mark.parametrize(
    ("count", "doubt"),
    [
        (lambda _: 4096, "as if it were a limit"),
        (lambda row: 2 + is_right(row), "far more text"),
        (lambda row: 9000 + is_right(row), None),
    ],
)
def test_counts_that_cannot_be_those_of_the_texts_are_pointed_out(check, count, doubt):
    def change(row, _):
        return {"response": row["_work"] + row["response"], "tokens": count(row)}

    caveats = check(changed(sound(), change))[1].caveats
    assert [doubt in each for each in caveats] == [True] * bool(doubt)


def test_a_point_that_may_mark_a_golds_thousands_is_pointed_out(responses):
    report = responses("problem;response;answer\nWhat is 7 * 10000?;70000;70.000\n")[1]
    assert report.all_caveats() == ["1 golds like 1.500 are not read as thousands (write 1500)"]


def test_pooled_temperatures_are_pointed_out(check):
    rows = changed(sound(), lambda row, _: {"temperature": int(row["answer"]) % 2 * 0.7})
    assert "names 2 temperatures" in check(rows)[1].caveats[0]
    traces, report = check(rows, where={"temperature": "0"})
    assert 0 < len(traces) < 40 and report.caveats == []


def test_steps_are_not_taken_for_samples(check):
    def listed(row, _):
        return {"response": [row["_work"]] * (int(row["answer"]) % 3 + 1) + [row["response"]]}

    rows = changed(sound(), listed)
    with pytest.raises(InputError, match="call their column `steps`"):
        check(rows)
    traces, report = check([{"steps": row.pop("response")} | row for row in rows])
    assert len(traces) == 40 and report.caveats == []


def test_numbered_columns_are_the_samples_of_a_row(write):
    row = {"problem": "What is 2 + 3?", "answer": 5}
    for number in (10, 1, 2, 3):
        row |= {f"Response {number}": f"\\boxed{{{number}}}", f"reward_{number}": number / 10}
    samples = read_samples(Source(path=str(write([row]))), Style(), scores=["reward"])
    assert [each.trace.text for each in samples] == [f"\\boxed{{{n}}}" for n in (1, 2, 3, 10)]
    assert samples.scores().column("reward").given.tolist() == [0.1, 0.2, 0.3, 1]


@pytest.mark.parametrize(
    ("cells", "scores"),
    [
        (["(0.25)", "0.5", "(0.75,)"], [-0.25, 0.5, 0.75]),
        (["25%", "50.0 %", "100%"], [0.25, 0.5, 1]),
        (["Yes", "no", "YES"], [1, 0, 1]),
    ],
)
def test_scores_are_read_as_a_spreadsheet_writes_them(write, cells, scores):
    rows = [{"problem": "What is 2 + 3?", "response": "5", "reward": cell} for cell in cells]
    samples = read_samples(Source(path=str(write(rows))), Style(), scores=["reward"])
    assert samples.scores().column("reward").given.tolist() == scores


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
        lambda cut: {"stop_reason": "model_context_window_exceeded" if cut else "end_turn"},
        lambda cut: {"finish_reason": "timeout" if cut else "stop"},
        lambda cut: {"finish_reason": 2 if cut else 1},
        lambda cut: {"Truncated": "x" if cut else ""},
        lambda cut: {"truncated": "WAHR" if cut else "FALSCH"},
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


def test_an_audit_says_at_once_what_it_leaves_out_or_cannot_know(tmp_path, capsys):
    rows = changed(sound(6, 4), lambda row, _: {"response": f"\\boxed{{{row['_given']}}}"})
    rows[5]["problem"] = f"<b>{rows[5]['problem']}</b>"
    with zipfile.ZipFile(tmp_path / "pool.zip", "w") as archive:
        for at, row in enumerate(rows):
            archive.writestr(f"{at:02}.json", json.dumps(row))
    result = steplens.audit(tmp_path / "pool.zip")
    said = capsys.readouterr().err
    assert "a comparison of 4 samples leaves out: 2 (at 04.json; 05.json)" in said
    assert "kind: standard" not in said and "add --kind reasoning" in said
    assert set(result.tables["deployment"]["policy"]) == {"pool"}
