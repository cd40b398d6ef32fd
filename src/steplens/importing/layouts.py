"""The files of tools and benchmarks whose columns cannot be told from their names alone."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from steplens.importing.cells import as_list
from steplens.importing.formats import parsed_cell

_Values = dict[str, Any]
_ATTACHED = "attachment://"
_NUMBERED = re.compile(r"(.*[^\W\d_])[ _-]?(\d{1,4})\s*")


def inspect_sample(row: _Values) -> _Values:
    """Without the events, which repeat the conversation, and with long texts back in place."""
    attachments = row.get("attachments")

    def resolved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: resolved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [resolved(item) for item in value]
        if isinstance(value, str) and value.startswith(_ATTACHED) and isinstance(attachments, dict):
            return attachments.get(value.removeprefix(_ATTACHED), value)
        return value

    return {key: resolved(row[key]) for key in row if key not in ("events", "attachments")}


def lighteval_details(row: _Values) -> _Values:
    """An open question lists its golds as its only choices."""
    doc = row.get("doc") or row.get("__doc__")
    if not isinstance(doc, dict):
        return row
    golds, choices = doc.get("gold_index"), doc.get("choices")
    if isinstance(choices, list) and len(choices) <= len(as_list(golds)):
        golds, choices = choices, None
    rest = {key: value for key, value in row.items() if key != "__doc__"}
    return {**rest, "doc": {**doc, "choices": choices, "gold_index": golds}}


def printed_lists(row: _Values) -> _Values:
    """Each value was stored as Python prints it."""
    return {key: parsed_cell(cell) if isinstance(cell, str) else cell for key, cell in row.items()}


def answer_pool(row: _Values) -> _Values:
    """Only the problem's number is known, and of each sample its answer and its tokens."""
    listed = row.get("all_answers")
    if not (isinstance(listed, list) and all(isinstance(p, list) and p[1:] for p in listed)):
        return row
    return {
        "problem": f"Problem {row.get('problem_num')}",
        "gold": row.get("gold_answer"),
        "responses": [
            "(no answer)" if pair[0] in (None, "") else f"\\boxed{{{pair[0]}}}" for pair in listed
        ],
        "tokens": [pair[1] for pair in listed],
    }


def numbered_columns(row: _Values) -> _Values:
    """Columns such as `Response 1` and `Response 2` are the items of a list, `Response`."""
    lists: dict[str, dict[int, Any]] = {}
    for name, cell in row.items():
        if found := _NUMBERED.fullmatch(name):
            lists.setdefault(found[1], {})[int(found[2])] = cell
    return {name: [items[at] for at in sorted(items)] for name, items in lists.items()} | row


Prepare = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Layout:
    name: str
    has: tuple[str, ...]
    """The columns by which it is known."""
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each role, the columns to try in turn."""
    counts_from: int | None = None
    """Of the steps or options that the file refers to by number."""
    few_shot: bool = False
    """Whether its prompts may begin with worked examples in plain text."""
    any_gold: bool = False
    """Whether a list of golds holds alternatives, not the parts of one answer."""
    prepare: Prepare | None = None


def _roles(**columns: str) -> dict[str, tuple[str, ...]]:
    return {role: tuple(names.split()) for role, names in columns.items()}


_INSPECT = "output.choices.message.content"

# The first that fits is taken. A column that the user names goes before the layout's.
LAYOUTS = [
    Layout(
        "Inspect",
        ("epoch", "target", _INSPECT),
        _roles(
            problem="input input.user",
            response=_INSPECT,
            finish="output.choices.stop_reason",
            gold="target",
        ),
        any_gold=True,
        prepare=inspect_sample,
    ),
    Layout(
        "lighteval",
        ("doc.query", "doc.gold_index", "model_response.text"),
        _roles(
            problem="doc.query",
            response="model_response.text",
            thinking="model_response.reasonings",
            options="doc.choices",
            gold="doc.gold_index",
        ),
        counts_from=0,
        few_shot=True,
        any_gold=True,
        prepare=lighteval_details,
    ),
    Layout(
        "early lighteval",
        ("example", "full_prompt", "predictions"),
        _roles(problem="example", response="predictions", gold="gold gold_index"),
        counts_from=0,
        few_shot=True,
        any_gold=True,
        prepare=printed_lists,
    ),
    *(
        Layout(
            "OpenCompass",
            (prompt, response),
            _roles(problem=prompt, response=response, gold="gold references"),
            few_shot=True,
        )
        for stem, responses in [
            ("origin_prompt", ("prediction.content", "prediction")),
            ("prompt", ("origin_prediction",)),
        ]
        for prompt in (f"{stem}.user", stem)
        for response in responses
    ),
    Layout("BoInf", ("problem_num", "gold_answer", "all_answers"), prepare=answer_pool),
    Layout(
        "multi-agent verification",
        ("solutions", "solution_gt", "extracted_answers"),
        _roles(response="solutions", gold="correct_answer"),
    ),
    Layout("verl", ("input", "output", "score", "step")),
    Layout("TRL", ("step", "prompt", "completion", "advantage")),
    Layout(
        "evalchemy GPQA",
        ("incorrect_answer_1", "multiple_choice_string", "answer"),
        _roles(gold="answer", options="multiple_choice_string", response="model_outputs"),
    ),
    Layout(
        "ARC",
        ("choices.text", "choices.label"),
        _roles(options="choices.text", gold="answer_key"),
        counts_from=1,
    ),
    Layout("HellaSwag", ("ctx", "endings"), _roles(problem="ctx"), counts_from=0),
    Layout("MBPP", ("text", "test_list"), _roles(problem="text")),
    Layout("OlympiadBench", ("is_multiple_answer", "error"), _roles(abs_tol="error")),
    Layout(
        "PRMBench",
        ("modified_process", "error_steps"),
        _roles(
            problem="modified_question question", steps="modified_process", labels="error_steps"
        ),
        counts_from=1,
    ),
    *(
        Layout(name, (steps, first), _roles(steps=steps, first_error=first), counts_from=start)
        for name, steps, first, start in [
            ("MR-GSM8K", "model_output_steps", "model_output_solution_first_error_step", 1),
            ("MR-Ben", "model_solution_steps", "model_solution_first_error_step", 1),
            ("BIG-Bench Mistake", "steps", "mistake_index", 0),
        ]
    ),
    # Two numbered responses may as well be two models'.
    *(
        Layout("numbered columns", (f"{stem}1", f"{stem}2", f"{stem}3"), prepare=numbered_columns)
        for stem in ("response", "completion", "output", "generation")
    ),
]
UNKNOWN = Layout("", ())
