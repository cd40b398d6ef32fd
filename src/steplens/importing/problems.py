"""Problems with their golds or tests, from a benchmark, a file of traces, or two joined files."""

import random
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from steplens.config.data import Dataset, Source, Splits
from steplens.core.problems import select_problems
from steplens.core.records import LETTERS, Lookalike, Problem, split_options, with_options
from steplens.core.sources import local_file
from steplens.core.stats.seeds import derive_seed
from steplens.errors import InputError
from steplens.grading.extraction import extract_answer, find_boxes, is_bare_answer
from steplens.importing.cache import cached
from steplens.importing.cells import as_list, as_number, as_text, as_truth, leaves
from steplens.importing.file import Row
from steplens.importing.names import normal
from steplens.importing.options import Options, option_columns, wrong_answer_columns
from steplens.importing.questions import ProblemIndex, bare_question, last_question, squeezed
from steplens.importing.report import ImportReport, RowError
from steplens.importing.table import (
    GRADING_ROLES,
    Table,
    choose_choice_gold,
    choose_gold,
    choose_grades,
    choose_question,
    holds_responses,
    open_table,
    prefer_letters,
)

_ALWAYS_FIRST_FROM = 3
_PROBLEM_ROLES = ("problem", "gold", *GRADING_ROLES)


_NEEDS = {
    "math": ("gold answer", "code"),
    "choice": ("options", "math"),
    "code": ("tests", "math"),
}


SUPPLY_PROBLEMS = "--problems FILE (in a study: `problems: FILE` beside `path`)"
OR_OWN_GRADES = ". Your own grades go in a column `correct`, or come from `grading.function`"
_Lookup = Callable[[Row, Problem], Problem | None]


_MARKED = re.compile(r"(?:####|\nA:)[ \t]*(\S[^\n]{0,200})\Z")
_THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")
# What a spreadsheet that separates cells by semicolons may mean otherwise.
_CONTINENTAL = {
    re.compile(r"-?[\d.]+,\d+"): "golds like 1,5 are not read as decimals (write 1.5)",
    re.compile(r"-?[1-9]\d{0,2}\.\d{3}"): "golds like 1.500 are not read as thousands (write 1500)",
}
_BRACKETED = re.compile(r"^\(\$?(\d[\d,]*(?:\.\d+)?)\)$")
_WHOLE_FLOAT = re.compile(r"-?\d+\.0")
_SOLUTION_FROM = 300
# What spreadsheets, pandas and people put in an empty cell. "Na" is sodium.
_NO_GOLD = re.compile(
    r"(?i:#?n/a|n\.a\.?|<na>|nan|null|tbd|todo|missing|not (?:available|provided)|\(blank\)"
    r"|#[\w/]+[!?])|NA|None|[-–—?]+"
)
# Real answers too, so they stand for no gold only among numbers.
_MAYBE_NO_GOLD = re.compile(r"(?i:none|unknown|nil|no answer|not applicable|tbc)|na|\[\]")


class ReadDataset(NamedTuple):
    problems: list[Problem]
    report: ImportReport


def read_dataset(
    dataset: Dataset, data_dir: Path | None, seed: int, need_gold: bool
) -> ReadDataset:
    """A dataset's problems as its job selects them, to count and to warn."""
    report = ImportReport()
    problems = dataset_problems(dataset, data_dir, report, seed, need_gold)
    return ReadDataset(select_problems(problems, dataset.limit, Splits(), seed), report)


def load_problems(
    source: Source, data_dir: Path | None, report: ImportReport, *, need_gold: bool = True
) -> list[Problem]:
    """Each distinct problem that can be graded, in the order of the source.

    A file's own grades stand in for golds, and so does a checker if `need_gold` is false.
    """
    read = partial(_distinct_problems, source, data_dir, need_gold)
    problems, own = cached(("problems", need_gold), source, data_dir, read)
    report.extend(own)
    return list(problems)


def _distinct_problems(source: Source, data_dir: Path | None, need_gold: bool) -> ReadDataset:
    table = open_table(source, data_dir, report := ImportReport())
    recorded = holds_responses(table)
    read = problem_reader(table, recorded=recorded)
    need_gold = need_gold and not (recorded and choose_grades(table))
    if need_gold and not (table.column("gold") or table.column("tests") or source.problems):
        raise table.missing("gold", f", or supply the golds with {SUPPLY_PROBLEMS}{OR_OWN_GRADES}")
    seen: dict[str, list[tuple[str, Problem]]] = {}

    def distinct(row: Row) -> Iterator[Problem]:
        problem = read(row)
        if need_gold and problem.gold is None and problem.tests is None:
            raise RowError("has neither a gold answer nor tests")
        alike = seen.setdefault(problem.id, [])
        for number, (place, earlier) in enumerate(alike):
            references = {(each.gold, *(each.tests or ())) for each in (earlier, problem)}
            if len(references - {(None,)}) < 2 and squeezed(earlier.text) == squeezed(problem.text):
                if not (earlier.gold or earlier.tests):
                    alike[number] = place, replace(problem, text=earlier.text)
                report.counts["repeats of an earlier problem"] += 1
                return
            if earlier.text.split() == problem.text.split():
                raise RowError(f"has the question of {place}, but another gold or other tests")
        alike.append((row.place, problem))
        yield problem

    firsts = list(table.convert(distinct))
    latest = {problem.text: problem for alike in seen.values() for _, problem in alike}
    problems = [latest[problem.text] for problem in firsts]
    if apart := [place for alike in seen.values() if alike[1:] for place, _ in alike]:
        report.notes.append(f"kept apart, though they look alike: {', '.join(apart[:20])}")
    golds = {problem.gold for problem in problems}
    is_listed = "options" in report.columns and not recorded
    if is_listed and golds == {"A"} and len(problems) >= _ALWAYS_FIRST_FROM:
        report.origin["options"] = "right one first"
    marked = [
        replace(problem, text=Lookalike(problem.text)) if seen[problem.id][1:] else problem
        for problem in problems
    ]
    return ReadDataset(marked, report)


def load_questions(source: Source, data_dir: Path | None, report: ImportReport) -> Iterator[str]:
    """The question of every row, whatever else the source holds or lacks."""
    table = open_table(source, data_dir, report)
    read = problem_reader(table, need_gold=False, recorded=True)
    yield from table.convert(lambda row: iter([read(row).text]))


def dataset_problems(
    dataset: Dataset, data_dir: Path | None, report: ImportReport, seed: int, need_gold: bool = True
) -> list[Problem]:
    """Before `limit`, and each with only the reference that its task is graded by."""
    assert dataset.source is not None, "a synthetic dataset is not read"
    task = dataset.task
    needed, other = _NEEDS[task]
    fit = []
    for problem in load_problems(dataset.source, data_dir, report, need_gold=need_gold):
        has_options = task != "choice" or split_options(problem.text)[1]
        if task == "code" and problem.tests:
            fit.append(replace(problem, gold=None))
        elif task != "code" and has_options and (problem.gold or not problem.tests):
            fit.append(replace(problem, tests=None, test_setup=None))
        else:
            report.reject(f"problem {problem.text[:40]!r}", f"has no {needed}")
    report.used = len(fit)
    if not fit:
        raise InputError(
            f"{report.origin['source']}: no problem has the {needed} that `task: {task}` needs; "
            f"set `task: {other}`, or name the column in `columns`"
        )
    if dataset.only_in is not None:
        fit = _only_in(fit, dataset.only_in, data_dir, report)
    if dataset.shuffle_options and report.origin.get("options") == "right one first":
        report.origin["options"] = "shuffled"
        report.notes.append("the right option always comes first, so the options are shuffled")
        return [_shuffled(problem, seed) for problem in fit]
    return fit


def lacks_golds(source: Source, data_dir: Path | None) -> bool:
    """Whether a local file has problems that only a checker can grade."""
    if not all(local_file(each, data_dir) for each in (source, source.problems) if each):
        return False
    problems = load_problems(source, data_dir, ImportReport(), need_gold=False)
    return any(not (problem.gold or problem.tests) for problem in problems)


def _only_in(
    problems: list[Problem], source: Source, data_dir: Path | None, report: ImportReport
) -> list[Problem]:
    own, index = ImportReport(), ProblemIndex(problems)
    found = map(index.find, load_questions(source, data_dir, own))
    kept = {problem.id: problem for problem in found if problem}
    if not kept:
        raise InputError(
            f"{own.origin['source']}: none of its questions (column "
            f"{own.columns.get('problem')!r}) is a problem of this dataset; correct `only_in`"
        )
    report.notes.append(f"only those in {own.summary()}".replace("\n", "\n  "))
    return list(kept.values())


def _shuffled(problem: Problem, seed: int) -> Problem:
    question, options = split_options(problem.text)
    if not options or problem.gold != "A":
        return problem
    draw = random.Random(derive_seed(seed, "options", problem.id))
    # Of Python's generator, only `random` is the same in every release.
    order = sorted(range(len(options)), key=lambda n: ("the above" in options[n], draw.random()))
    text = with_options(question, [options[index] for index in order])
    return replace(problem, text=type(problem.text)(text), gold=LETTERS[order.index(0)])


def problem_reader(
    table: Table, *, need_question: bool = True, need_gold: bool = True, recorded: bool = True
) -> Callable[[Row], Problem]:
    """Choose a table's question and gold columns, and return what reads them from a row.

    `recorded` says that the questions were already put to a model.
    """
    choose_question(table)
    # Without questions, golds are what pairs the rows with those of a second file.
    if need_gold or not table.column("problem"):
        choose_gold(table)
    read = _with_options(table, recorded)
    if table.source.problems is not None:
        read = partial(_completed, read, _lookup(table, recorded))
    elif need_question and not table.column("problem"):
        raise table.missing(
            "problem",
            f". If the questions are in another file, supply it with {SUPPLY_PROBLEMS}: it needs "
            "the same ids (such as `custom_id`), or the same golds in the same order",
        )

    def checked(row: Row) -> Problem:
        problem = read(row)
        if need_question and not problem.text:
            raise RowError("has no question")
        return problem

    return checked


def _with_options(table: Table, recorded: bool) -> Callable[[Row], Problem]:
    columns = option_columns(table)
    if not columns:
        prefer_letters(table)
    if not (columns or wrong_answer_columns(table)):
        return partial(problem_of, table)
    choose_choice_gold(table)
    options = Options(table, columns, recorded=recorded)
    return lambda row: options.added(row, problem_of(table, row))


def _completed(read: Callable[[Row], Problem], lookup: _Lookup, row: Row) -> Problem:
    own = read(row)
    other = lookup(row, own)
    if other is None:
        if own.text:
            return own
        raise RowError("its problem is not in the problems file")
    return other if other.gold or other.tests else replace(own, text=other.text)


def _lookup(table: Table, recorded: bool) -> _Lookup:
    assert table.source.problems is not None
    other = open_table(table.source.problems, table.data_dir)
    if not choose_question(other):
        raise other.missing("problem")
    choose_gold(other)
    read = _with_options(other, recorded)
    shared_id = None if table.column("problem") else _choose_ids(table, other)

    def entry(row: Row) -> Iterator[tuple[str | None, Problem]]:
        yield other.text(row, "id"), read(row)

    entries = list(other.convert(entry))
    problems = [problem for _, problem in entries]
    table.report.notes.append(f"problems from {other.report.summary()}".replace("\n", "\n  "))
    table.report.caveats += [f"{other.name}: {each}" for each in other.report.all_caveats()]
    if table.column("problem"):
        index = ProblemIndex(problem for problem in problems if problem.text)
        return lambda _, own: index.find(own.text)
    if shared_id:
        by_id = _by_id(other, entries)
        return lambda row, _: by_id.get(table.text(row, "id") or "")
    by_place = _by_place(table, other.name, problems)
    table.report.notes.append("rows were paired with problems in order; all their golds agree")
    return lambda row, _: by_place[row.place]


def _choose_ids(table: Table, other: Table) -> bool:
    """Ids are only comparable under one name, unless the user says otherwise."""
    if "id" in table.source.columns:
        named = table.source.columns["id"]
        return bool(
            table.choose("id") and (other.assign("id", other.find(named)) or other.choose("id"))
        )
    theirs = {normal(column[0]) for column in other.text_size if len(column) == 1}
    own = table.choose("id", lambda column: len(column) == 1 and normal(column[0]) in theirs)
    return bool(own and other.assign("id", other.find(own[0])))


def _by_id(other: Table, entries: list[tuple[str | None, Problem]]) -> dict[str, Problem]:
    by_id: dict[str, Problem] = {}
    for key, problem in entries:
        if key and squeezed(by_id.setdefault(key, problem).text) != squeezed(problem.text):
            raise InputError(f"{other.name}: two problems have the id {key!r}; make ids unique")
    return by_id


def _by_place(table: Table, other: str, problems: list[Problem]) -> dict[str, Problem]:
    """Order alone proves nothing, so it is trusted only where every gold confirms it."""
    refusal = f"{table.name}: has no questions and shares no id column with {other}, and"
    fix = "add a question or id column, or supply the file that it was made from"
    if not table.column("gold"):
        raise InputError(f"{refusal} has no golds by which to check their order; {fix}")
    golds = {row.place: _gold(table, row) for row in table.rows()}
    if len(golds) != len(problems):
        raise InputError(f"{refusal} has {len(golds)} rows against its {len(problems)}; {fix}")
    for (place, gold), problem in zip(golds.items(), problems, strict=True):
        if gold != problem.gold:
            raise InputError(
                f"{refusal} is in another order: {place} has the gold {gold!r}, "
                f"not {problem.gold!r}; {fix}"
            )
    return dict(zip(golds, problems, strict=True))


def _gold(table: Table, row: Row) -> str | None:
    try:
        return problem_of(table, row).gold
    except RowError:
        return None


def problem_of(table: Table, row: Row) -> Problem:
    """The text is empty if the row has no question."""
    return table.once_per_cells(_read_problem, row, table.once(_problem_cells))


def question_of(table: Table, row: Row) -> str:
    return table.once_per_cells(_read_question, row, table.once(_problem_cells))


def _problem_cells(table: Table) -> tuple[str, ...]:
    """The cells of a row from which its problem is read."""
    columns = filter(None, map(table.column, _PROBLEM_ROLES))
    return (*(column[0] for column in columns), "is_multiple_answer", "context")


def _read_problem(table: Table, row: Row) -> Problem:
    golds = dict.fromkeys(_texts(table, row, "gold"))
    for blank in [text for text in golds if _is_placeholder(text.strip(), table)]:
        table.report.warn(f"rows have {blank.strip()!r} for a gold, which is read as none")
        del golds[blank]
    is_solution = normal((table.column("gold") or ("",))[-1]).endswith("solution")
    answers = [gold for text in golds if (gold := _gold_in(text, is_solution=is_solution))]
    if any(map(_WHOLE_FLOAT.fullmatch, answers)) and table.once(_are_whole_floats):
        answers = [gold.removesuffix(".0") for gold in answers]
    if any(map(_BRACKETED.fullmatch, answers)) and table.once(_brackets_negate):
        table.report.warn("golds like (7) are read as -7, as a spreadsheet writes that")
        answers = [_BRACKETED.sub(r"-\1", gold) for gold in answers]
    if table.layout.any_gold and answers[1:]:
        table.report.warn("rows accept several golds, of which only the first is graded against")
        del answers[1:]
    for form, doubt in _CONTINENTAL.items() if table.report.origin.get("delimiter") == ";" else ():
        if any(map(form.fullmatch, answers)):
            table.report.warn(doubt)
    multiple = as_truth(table.cell(row, "multiple_answers"), "multiple_answers")
    return Problem(
        text=question_of(table, row),
        gold=", ".join(answers) or None,
        multiple_answers=len(answers) > 1 if multiple is None else multiple,
        unit=table.text(row, "unit"),
        abs_tol=_tolerance(table, row, "abs_tol"),
        rel_tol=_tolerance(table, row, "rel_tol"),
        tests=_texts(table, row, "tests") or None,
        test_setup="\n".join(_texts(table, row, "test_setup")) or None,
    )


def _read_question(table: Table, row: Row) -> str:
    questions = set(_texts(table, row, "problem"))
    if len(questions) > 1:
        raise RowError(f"has {len(questions)} different questions; give each its own row")
    question = bare_question(next(iter(questions), ""))
    question = last_question(question) if table.layout.few_shot else question
    # OlympiadBench keeps definitions that several questions share in `context`.
    if "is_multiple_answer" in row.values and isinstance(row.values.get("context"), str):
        return f"{row.values['context']}\n\n{question}".strip()
    return question


def _is_placeholder(gold: str, table: Table) -> bool:
    return bool(
        _NO_GOLD.fullmatch(gold) or (_MAYBE_NO_GOLD.fullmatch(gold) and table.once(_numeric))
    )


def _numeric(table: Table) -> bool:
    """Whether all the other golds hold a digit."""
    golds = (str(table.cell(row, "gold") or 0).strip() for row in table.rows())
    real = [g for g in golds if not (_NO_GOLD.fullmatch(g) or _MAYBE_NO_GOLD.fullmatch(g))]
    return bool(real) and all(re.search(r"\d", gold) for gold in real)


def _are_whole_floats(table: Table) -> bool:
    """As pandas saves integers with a gap. Read as decimals, they would get a tolerance."""
    golds = (str(table.cell(row, "gold") or "nan").strip() for row in table.rows())
    is_table = "delimiter" in table.report.origin
    return is_table and all(_WHOLE_FLOAT.fullmatch(g) or _NO_GOLD.fullmatch(g) for g in golds)


def _brackets_negate(table: Table) -> bool:
    """Whether the gold `(7)` is -7. The answers beside such golds tell, or else the other golds."""
    minus = plain = 0
    others = []
    for row in table.rows():
        gold = str(table.cell(row, "gold") or "").strip()
        if not (found := _BRACKETED.match(gold)):
            others.append(gold)
            continue
        texts = (text for _, text in leaves(row.values) if isinstance(text, str) and text != gold)
        answers = [extract_answer(text) for text in texts if text != table.cell(row, "problem")]
        answers = [re.sub(r"[\\$,()]", "", answer) for answer in answers if answer]
        minus += answers.count(f"-{found[1]}".replace(",", ""))
        plain += answers.count(found[1].replace(",", ""))
    if minus != plain:
        return minus > plain
    is_table = "delimiter" in table.report.origin
    return is_table and any(others) and not any(gold.startswith("-") for gold in others)


def _texts(table: Table, row: Row, role: str) -> list[str]:
    return [text for item in as_list(table.cell(row, role)) if (text := as_text(item, role))]


def _tolerance(table: Table, row: Row, role: str) -> float | None:
    numbers = [as_number(item, role) for item in as_list(table.cell(row, role))]
    tolerances = [number for number in numbers if number is not None]
    if not all(0 <= tolerance < float("inf") for tolerance in tolerances):
        raise RowError(f"the {role} is not a finite number of 0 or more")
    if len(set(tolerances)) > 1:
        table.report.counts["rows with a tolerance for each part, read as the strictest"] += 1
    return min(tolerances, default=None)


def _gold_in(text: str, *, is_solution: bool) -> str | None:
    """The answer in a cell that may hold a whole solution. Short cells are the grader's job."""
    text = text.strip()
    if marked := _MARKED.search(text):
        gold = marked[1]
        return gold.replace(",", "") if _THOUSANDS.fullmatch(gold) else gold
    boxes = find_boxes(text) if is_solution or len(text) > _SOLUTION_FROM else []
    if boxes and "\\boxed" not in text[boxes[-1].end :]:  # Or else the last was cut off.
        return boxes[-1].content
    return text if not is_solution or len(text.split()) <= 3 or is_bare_answer(text) else None
