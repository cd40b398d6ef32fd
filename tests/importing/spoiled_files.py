"""Every public file of responses, read as it is and with its reading spoiled in several ways.

Run by `make test-spoiling`. A spoiling counts if it moves accuracy by over 5 points, and is caught
if the reading stops or gets a caveat that can turn a verdict.
"""

import copy
import json
import random
import re
from collections import Counter

import pytest

from steplens.config.data import Source
from steplens.config.models import Style
from steplens.core.thinking import after_thinking
from steplens.errors import InputError
from steplens.grading.extraction import extract_answer
from steplens.importing.evidence import Excerpt, check_reading
from steplens.importing.report import ImportReport
from steplens.importing.samples import read_samples
from steplens.importing.table import open_table
from steplens.importing.traces import ResponseReader

STYLE = Style(thinking="tags")
FOLDERS = ("traces/*/*", "pools/*.*", "pools/boinf/*", "training/*/*", "segments/*.jsonl")
OTHERS = ("steps/prm_scored_*.jsonl", "grading/cases.jsonl")
NO_RESPONSES = re.compile(r"\.txt$|_judged")
MISALIGNED = "sal_misaligned"
COLUMNS = {
    "deepseek-r1.json": {"response": "deepseek-reasoner (question)"},
    "example_model_solutions": {"response": "175b_verification.solution"},
}
WRAPPERS = (
    "<outcome>{}</outcome>\n\nI checked 2 ways, and am 95% sure.",
    "⟦⟦{}⟧⟧\nConfidence: 9 of 10",
    "SUBMIT({})\nDone in 3 steps.",
    "<verdict>{}</verdict>",
)
ROWS, SAMPLES = 90, 2


def sources(data):
    paths = sorted(path for pattern in (*FOLDERS, *OTHERS) for path in data.glob(pattern))
    for path in paths:
        if not NO_RESPONSES.search(path.name) and MISALIGNED not in path.name:
            named = next((own for part, own in COLUMNS.items() if part in path.name), {})
            yield Source(path=str(path), columns=named)


def checked(source):
    """The accuracy as read, what the check did, and the table."""
    table, report = open_table(source, None), ImportReport()
    excerpt = Excerpt(ResponseReader(table, STYLE, need_question=False), lambda problem: problem)
    try:
        check_reading(excerpt, report, grades=True, golds=True)
    except InputError as error:
        return excerpt.accuracy, "stopped", str(error), excerpt
    outcome = "caveat" if any(report.shifts.values()) else "missed"
    return excerpt.accuracy, outcome, "; ".join(report.caveats), excerpt


def first_rows(table):
    """With few samples each, so that the sample that is checked is all of them."""
    rows = [copy.deepcopy(row.values) for row, _ in zip(table.rows(), range(ROWS), strict=False)]
    key = table.column("response")[0]
    for row in rows:
        if key != "steps" and isinstance(row.get(key), list):
            size = len(row[key])
            row |= {
                k: v[:SAMPLES] for k, v in row.items() if isinstance(v, list) and len(v) == size
            }
    return rows


def moved(rows, keys, order):
    return [row | {k: rows[at].get(k) for k in keys} for row, at in zip(rows, order, strict=True)]


def rewritten(rows, column, change):
    def inside(value, path):
        if isinstance(value, list):
            return [inside(item, path) for item in value]
        if path:
            return value | {path[0]: inside(value.get(path[0]), path[1:])}
        return change(value) if isinstance(value, str) else value

    return [inside(row, column) for row in rows]


def wrapped(text, wrapper):
    final = after_thinking(text)
    if not (answer := extract_answer(final)):
        return text
    body = re.split(r"\\boxed|(?i:answer)|####|\nA:", final)[0].rpartition("\n")[0]
    return f"{text[: len(text) - len(final)]}{body}\n\n{wrapper.format(answer)}"


def spoilings(rows, table):
    """The kind, the rows and named columns as they should be, and those as they are spoiled."""
    response, gold, asked = (table.column(role) for role in ("response", "gold", "problem"))
    named, sound = table.source.columns, (rows, table.source.columns)
    for column in table.text_size:
        for role in ("response", "gold") if len(column) == 1 and table.text_size[column] else ():
            if column != table.column(role):
                yield f"wrong {role} column", sound, (rows, named | {role: column[0]})
    order = random.Random(0).sample(range(len(rows)), len(rows))
    yield "golds shifted", sound, (moved(rows, gold[:1], [*range(1, len(rows)), 0]), named)
    yield "golds shuffled", sound, (moved(rows, gold[:1], order), named)
    if asked:
        yield "problems shuffled", sound, (moved(rows, [asked[0], gold[0]], order), named)
    if response == ("steps",):
        return
    for wrapper in WRAPPERS:
        spoiled = rewritten(rows, response, lambda text, wrapper=wrapper: wrapped(text, wrapper))
        yield "unknown tag", sound, (spoiled, named)
    if any("</think>" in str(row) for row in rows):
        for change in (
            lambda text: re.sub("</?think>", "", text),
            lambda text: text.replace("</think>", "") if len(text) % 2 else text,
            lambda text: text.rpartition("</think>")[2],
        ):
            yield "thinking dropped", sound, (rewritten(rows, response, change), named)
    # No file with golds has finish reasons, so the longer half is cut off and given some.
    if len(response) == 1 and all(isinstance(row.get(response[0]), str) for row in rows):
        cap = sorted(len(row[response[0]]) for row in rows)[len(rows) // 2]
        cut = rewritten(rows, response, lambda text: text[:cap])
        reasons = ("length" if len(row[response[0]]) > cap else "stop" for row in rows)
        flagged = [row | {"finish_reason": why} for row, why in zip(cut, reasons, strict=True)]
        yield "finish flags dropped", (flagged, named), (cut, named)


def test_no_sound_file_is_stopped(shared_data):
    outcomes = Counter()
    for source in sources(shared_data):
        _, outcome, said, _ = checked(source)
        outcomes[outcome] += 1
        if said:
            print(f"{source.path.rpartition('/')[2]}: {outcome}: {said}")
    print(f"{outcomes.total()} sound: {outcomes['stopped']} stopped, {outcomes['caveat']} in doubt")
    assert outcomes.total() >= 30 and not outcomes["stopped"]


def test_nine_in_ten_spoilings_are_caught(shared_data, write):
    def read(rows, columns):
        text = "".join(json.dumps(row, default=str) + "\n" for row in rows)
        return checked(Source(path=str(write(text)), columns=columns))

    outcomes = Counter()
    for source in sources(shared_data):
        table = open_table(source, None)
        ResponseReader(table, STYLE, need_question=False)
        if not table.column("gold"):
            continue
        rows = first_rows(table)
        usual = read(rows, source.columns)
        for kind, sound, spoiled in spoilings(rows, table):
            before = usual if sound[0] is rows else read(*sound)
            try:
                accuracy, outcome, said, excerpt = read(*spoiled)
            except InputError:  # Unreadable, so there is no accuracy to move.
                continue
            if excerpt.graded and abs(accuracy - before[0]) > 0.05:
                # A caveat that the sound file has as well has caught nothing.
                outcome = "missed" if said == before[2] else outcome
                outcomes[kind, outcome] += 1
                if outcome == "missed":
                    name = source.path.rpartition("/")[2]
                    print(f"missed: {name}, {kind} {spoiled[1]}: {before[0]:.0%} to {accuracy:.0%}")
    for kind in dict.fromkeys(kind for kind, _ in outcomes):
        print(kind, {each: outcomes[kind, each] for each in ("stopped", "caveat", "missed")})
    caught = sum(count for (_, outcome), count in outcomes.items() if outcome != "missed")
    print(f"{caught} of {outcomes.total()} spoilings were caught")
    assert outcomes.total() > 200 and caught >= 0.9 * outcomes.total()


def test_the_misaligned_file_is_stopped(shared_data):
    (path,) = shared_data.glob(f"pools/{MISALIGNED}*")
    with pytest.raises(InputError, match=r"answer another row's problem.*misaligned"):
        read_samples(Source(path=str(path)), STYLE, need_gold=True).check()
