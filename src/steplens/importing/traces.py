"""Recorded responses as traces, or as plain texts."""

import copy
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from steplens.config.data import Source
from steplens.config.models import Style
from steplens.core.records import Finish, Problem, Trace
from steplens.core.replies import Reply
from steplens.core.steps import step_ends
from steplens.core.thinking import (
    Located,
    locate,
    prompt_opened,
    style_for,
    thinking_tags,
    unread_tag,
)
from steplens.core.turns import before_end_token, before_next_question
from steplens.errors import InputError
from steplens.importing import names
from steplens.importing.cells import (
    Column,
    as_count,
    as_list,
    as_text,
    as_truth,
    get,
    listed_numbers,
    replies_in,
)
from steplens.importing.checkpoints import choose_step, step_in
from steplens.importing.endings import choose_cut_mark, finish_of
from steplens.importing.file import Row
from steplens.importing.names import names_a_problem, normal, tier
from steplens.importing.problems import problem_reader, question_of
from steplens.importing.questions import after_question, after_rendered_prompt
from steplens.importing.report import ImportReport, RowError
from steplens.importing.table import Table, cell_beside, choose_grades, choose_response, open_table

_ECHO_FROM = 8
_SAMPLED = 200


_FAILED = ("error", "abort", "failed", "content_filter", "content-filter", "safety", "recitation")
_API_ERROR = re.compile(
    r"""\s*(?:\[(?:API )?ERROR\]|\{["']error["']:|(?:API )?(?:ERROR|[\w.]{0,60}Error)"""
    r"(?: after \d+ \w+| code)?:)"
)
_ERROR_COLUMNS = [("error", "message"), ("response", "body", "error", "message"), ("error",)]


class Sample(NamedTuple):
    place: str
    response: Any
    thinking: Any
    finish: Any
    correct: Any
    tokens: int | None = None


class Response(NamedTuple):
    """A trace with where it came from and what its file says about the problem."""

    place: str
    problem: Problem
    trace: Trace


class Slot(NamedTuple):
    """Where in its row a response lies."""

    row: Row
    position: int
    responses: int
    cells: dict[Column, list[Any]]
    """For readers of further columns, which need to split a row's cell only once."""


def load_traces(
    source: Source, data_dir: Path | None, style: Style, report: ImportReport
) -> Iterator[Trace]:
    """Every usable response as a training example, for which golds and grades play no part."""
    for response, _ in ResponseReader(open_table(source, data_dir, report), style, need_gold=False):
        yield replace(response.trace, correct=None, spent_tokens=None)


class ResponseReader:
    """Chooses a table's columns when it is made, and streams its responses when iterated."""

    def __init__(
        self, table: Table, style: Style, *, need_question: bool = True, need_gold: bool = True
    ) -> None:
        self.table = table
        self._style = style
        if not (response := choose_response(table)):
            raise table.missing(
                "response",
                ". A file of problems alone is given with --problems, or as a dataset's `source`",
            )
        self.problem_of = problem_reader(table, need_question=need_question, need_gold=need_gold)
        choose_grades(table)
        # Counts are optional, so rival columns are no reason to stop.
        table.assign("tokens", next(iter(table.candidates("tokens")), None))
        step = choose_step(table)
        self._cut = choose_cut_mark(table)
        self.steps: dict[str, int] = {}
        """The training step of each response, by its place, if the file has any."""
        self._echoes = self._begins_with_questions()
        responses = (before_end_token(response)[0] for _, response in self._look_ahead())
        self._opened = style.thinking == "tags" and prompt_opened(responses, style)
        if self._opened:
            table.report.notes.append(
                f"the prompt opened the thinking, so responses without {style.close} are unfinished"
            )
        self._samples: Counter[str] = Counter()
        self._models: dict[Column, set[str]] = {
            key: set() for key in _model_columns(table, response) if key != step
        }
        self._filter: object = None
        self._single_steps = 0
        self.saw_thinking = False

    def __iter__(self) -> Iterator[tuple[Response, Slot]]:
        yield from self.table.convert(self._responses)
        caveats = self.table.report.caveats
        for column, models in self._models.items():
            if len(models) > 1:
                name, first = ".".join(column), min(models)
                kind = "temperatures" if _is_temperature(column) else "models"
                caveats.append(
                    f"{name!r} names {len(models)} {kind}, whose responses are pooled "
                    f"({', '.join(sorted(models)[:5])}); to keep one, use --where "
                    f"{shlex.quote(f'{name}={first}')} (in a study: `where: {{{name}: {first!r}}}`)"
                )
        if len(steps := set(self.steps.values())) > 1:
            self.table.report.notes.append(
                f"{len(steps)} checkpoints, from step {min(steps)} to step {max(steps)}: an audit "
                "follows them as one run, and never pools them"
            )
        if 2 * self._single_steps > self._samples.total():
            caveats.append(
                f"{self._single_steps} of {self._samples.total()} responses have several lines but "
                f"never the separator {self._style.separator!r}, so they are not divided into "
                "steps; if each line is a step, use --separator '\\n' (in a study: "
                '`style: {separator: "\\n"}`)'
            )

    def sample(self) -> Iterator[tuple[Response, Slot]]:
        """A bounded number of responses from all over the file. Mute the report meanwhile."""
        twin, rows = copy.copy(self), self.table.sample()
        twin._samples, twin.steps = Counter(), {}
        for row in rows:
            with suppress(RowError):
                yield from islice(twin._responses(row), -(-_SAMPLED // len(rows)))

    def _responses(self, row: Row) -> Iterator[tuple[Response, Slot]]:
        if "resps" in row.values:
            self._filter = self._filter or row.values.get("filter")
            if row.values.get("filter") != self._filter:
                raise RowError("lm-eval repeats a response for each filter; the first is used")
        problem = self.problem_of(row)
        for column, models in self._models.items():
            with suppress(RowError):
                models.update(
                    filter(None, (as_text(m, "model") for m in as_list(get(row.values, column))))
                )
        samples = list(samples_of(self.table, row, self._style.separator))
        question = question_of(self.table, row)
        step = self._step(row)
        cells: dict[Column, list[Any]] = {}
        for position, sample in enumerate(samples):
            if (cut := self._cut) and cut.holds(
                cell_beside(row, cut.column, position, len(samples))
            ):
                sample = sample._replace(finish="length")
            try:
                trace = self._trace(problem, question, sample, row)
            except RowError as error:
                self.table.report.reject(sample.place, error)
                continue
            if step is not None:
                self.steps[sample.place] = step
            yield Response(sample.place, problem, trace), Slot(row, position, len(samples), cells)

    def _step(self, row: Row) -> int | None:
        if not self.table.column("step"):
            return None
        if (step := step_in(cell := self.table.cell(row, "step"))) is None:
            raise RowError(f"the step {str(cell)[:40]!r} is no number, nor a name like step-200")
        return step

    def _trace(self, problem: Problem, question: str, sample: Sample, row: Row) -> Trace:
        report = self.table.report
        for kind in sample.response.left_out if isinstance(sample.response, Reply) else ():
            report.warn(f"parts of the type {kind[:40]!r} could not be read and are left out")
        # In a pool of bare answers, an empty one that cost tokens is a sample without an answer.
        is_sample = bool(sample.tokens) and "tokens" in self.table.source.columns
        recorded, thinking, finish = read_sample(sample, row, may_be_empty=is_sample)
        own = _without_prompt(recorded, question or problem.text, row)
        if self._echoes:
            own = after_question(own, question) or ""
        if own != recorded:
            report.counts["echoed prompts removed"] += 1
        response, ran_on = before_end_token(own)
        opened = self._opened or _opens_thinking(row, self._style)
        located = locate(response, thinking, self._style, opened=opened)
        if thinking or thinking_tags(response) or located[1:] != (0, 0):
            self.saw_thinking = True
        own_style = style_for(response, self._style)
        text, thinking_end, answer_start = _own_turn(located, own_style, problem.text)
        ran_on = ran_on or text != located.text
        if answer_start is None:
            report.counts["responses whose thinking never ends"] += 1
        if ran_on:
            report.warn("responses run on past the end of their turn; that text is removed")
        # A model that ran on until its token limit had still finished its own turn.
        if ran_on or (finish is None and response != own):
            finish = "eos"
        self._note_form(response, thinking, thinking_end)
        correct = self._own_grade(sample, problem)
        self._samples[problem.id] += 1
        return Trace(
            problem=problem.text,
            sample=self._samples[problem.id] - 1,
            text=text,
            finish=finish or ("max_tokens" if answer_start is None else "recorded"),
            step_ends=step_ends(text, self._style.separator),
            thinking_end=thinking_end,
            answer_start=answer_start,
            spent_tokens=sample.tokens,
            correct=correct,
        )

    def _own_grade(self, sample: Sample, problem: Problem) -> bool | None:
        try:
            return as_truth(sample.correct, "grade")
        except RowError:
            if "correct" in self.table.source.columns or not problem.gold:
                raise
            return None

    def _note_form(self, response: str, thinking: str | None, thinking_end: int) -> None:
        report, style = self.table.report, self._style
        tags = thinking_tags(response) or (style.open, style.close)
        parts = [part.strip() for part in (*response.split(tags[1]), thinking or "")]
        parts[0] = parts[0].removeprefix(tags[0]).lstrip()
        undivided = not any(style.separator in part for part in parts)
        self._single_steps += undivided and any("\n" in part for part in parts)
        if style.thinking == "none":
            if thinking or thinking_tags(response):
                report.warn(
                    "responses hold thinking, though the policy is not said to think; "
                    "give it `kind: reasoning`"
                )
                return
        elif (own := style_for(response, style)) != style:
            report.counts[f"responses that think between {own.open} and {own.close}"] += 1
        tag = None if thinking_end else unread_tag(response)
        if tag and tag not in style.open + style.close:
            report.warn(
                f"responses hold {tag}, and all their text is graded; if it marks thinking, give "
                "--think-open and --think-close (in a study: `kind: reasoning` and "
                "`style: {open: ..., close: ...}`)"
            )

    def _begins_with_questions(self) -> bool:
        """A model may restate a question, but if all responses do, the prompt was echoed."""
        count = 0
        for question, response in self._look_ahead():
            if len(question) < _ECHO_FROM or after_question(response, question) is None:
                return False
            count += 1
        return count > 0

    def _look_ahead(self) -> Iterator[tuple[str, str]]:
        for row in self.table.rows():
            with suppress(RowError):
                question = question_of(self.table, row)
                for sample in samples_of(self.table, row, self._style.separator):
                    with suppress(RowError):
                        if response := read_sample(sample, row)[0]:
                            yield question, _without_prompt(response, question, row)


def _own_turn(located: Located, style: Style, question: str) -> Located:
    """Without a next question that the model invented, which may have thinking of its own."""
    text, thinking_end, start = located
    if start is None:
        return located
    if thinking_end and text.startswith(style.close, thinking_end):
        start = thinking_end + len(style.close)
    text = text[:start] + before_next_question(text[start:], question)
    if len(text) >= (located.answer_start or 0):
        return located._replace(text=text)
    return Located(text, thinking_end, text.rfind(style.close) + len(style.close))


def _model_columns(table: Table, response: Column) -> list[Column]:
    """Those of the row or of the reply itself. A judge's `model` lies elsewhere."""
    if "model" in table.source.columns:
        return list(filter(None, [table.choose("model")]))
    beside = (key for key in table.text_size if response[: len(key) - 1] == key[:-1])
    return [key for key in beside if tier("model", key) is not None or _is_temperature(key)]


def _is_temperature(column: Column) -> bool:
    return normal(column[-1]) == "temperature"


def _opens_thinking(row: Row, style: Style) -> bool:
    """Whether the row's own prompt ends by opening the thinking."""
    prompts = (
        value
        for name, value in row.values.items()
        if isinstance(value, str) and names_a_problem(name)
    )
    return style.thinking == "tags" and any(text.rstrip().endswith(style.open) for text in prompts)


def _without_prompt(response: str, question: str, row: Row) -> str:
    """Remove a prompt that is more than the question: a column's own, or a chat template's."""
    for name, prompt in row.values.items():
        is_echo = isinstance(prompt, str) and response.startswith(prompt) and names_a_problem(name)
        if is_echo and question and question in prompt and question != prompt.strip():
            return response[len(prompt) :].lstrip()
    return after_rendered_prompt(response, question)


def lists_steps(table: Table) -> bool:
    """Whether a list in the column of responses is the steps of one response."""
    return normal((table.column("response") or ("",))[-1]) == "steps"


def samples_of(table: Table, row: Row, separator: str) -> Iterator[Sample]:
    """A list is one response per item, with its thinking and finish at the same index."""
    responses = replies_in(table.cell(row, "response")) or [None]
    if lists_steps(table):
        responses = [separator.join(as_text(step, "step") or "" for step in responses)]
    beside = [_parallel(table, row, role, len(responses)) for role in ("thinking", "finish")]
    beside += [_grades(table, row, len(responses)), _token_counts(table, row, len(responses))]
    for number, values in enumerate(zip(responses, *beside, strict=True), 1):
        sample = Sample(f"{row.place}, sample {number}" if responses[1:] else row.place, *values)
        is_off = table.source.columns.get("thinking") == ""
        if isinstance(sample.response, Reply) and not (sample.thinking or is_off):
            sample = sample._replace(thinking=sample.response.thinking)
        yield sample


def read_sample(
    sample: Sample, row: Row, *, may_be_empty: bool = False
) -> tuple[str, str | None, Finish | None]:
    """The response, the thinking if it is apart, and why it ended if the file says."""
    response = as_text(sample.response, "response") or ""
    thinking = as_text(sample.thinking, "thinking")
    reason = (as_text(sample.finish, "finish reason") or "").strip().lower()
    if reason in _FAILED:
        raise RowError(f"the request ended with {reason!r}")
    if not thinking and len(response) < 2000 and _API_ERROR.match(response):
        raise RowError(f"the response is an error message: {response[:80]!r}")
    finish = finish_of(reason)
    # A model that spent its tokens on hidden thinking has failed; dropping it would flatter it.
    if not response and not thinking and finish != "max_tokens" and not may_be_empty:
        errors = (get(row.values, column) for column in _ERROR_COLUMNS)
        error = next((error for error in errors if error and isinstance(error, str)), None)
        raise RowError(f"the request failed: {error[:80]!r}" if error else "has no response")
    return response, thinking, finish


def _grades(table: Table, row: Row, count: int) -> list[Any]:
    """One grade for several responses is no grade of any."""
    if not table.column("correct"):
        return [None] * count
    grades = as_list(listed_numbers(table.cell(row, "correct")))
    if len(grades) != count and grades != [None] and "correct" in table.source.columns:
        raise RowError(f"has {count} responses but {len(grades)} grades")
    return grades if len(grades) == count else [None] * count


def _token_counts(table: Table, row: Row, count: int) -> list[int | None]:
    """Unless the user named the column, what is no count for each response is ignored."""
    if not table.column("tokens"):
        return [None] * count
    try:
        cells = as_list(listed_numbers(table.cell(row, "tokens")))
        counts = [as_count(cell, "count of tokens") or None for cell in cells]
        if any(counts) and len(counts) != count:
            raise RowError(f"has {count} responses but {len(counts)} counts of tokens")
    except RowError:
        if "tokens" in table.source.columns:
            raise
        counts = []
    return counts if any(counts) else [None] * count


def _parallel(table: Table, row: Row, role: str, count: int) -> list[Any]:
    if not table.column(role) or not any(values := as_list(table.cell(row, role))):
        return [None] * count
    if len(values) != count:
        raise RowError(f"has {count} responses but {len(values)} values of {role}")
    return values


def load_texts(
    source: Source, data_dir: Path | None, report: ImportReport
) -> Iterator[tuple[str, str]]:
    """The problem, which may be empty, and the text."""
    table = open_table(source, data_dir, report)
    table.choose("problem")
    if not (table.choose("response") or table.assign("response", table.find("text"))):
        raise InputError(
            f"{table.name}: has no column `text` or `response`; "
            f"{names.how_to_name('response', 'COLUMN')}"
        )

    def read(row: Row) -> Iterator[tuple[str, str]]:
        text = table.text(row, "response")
        if not text or not text.strip():
            raise RowError("the text is empty")
        yield table.text(row, "problem") or "", text

    yield from table.convert(read)
