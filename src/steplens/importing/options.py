"""The options of multiple-choice rows, and the letter that each gold stands for."""

import ast
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from steplens.core.records import LETTERS, Problem, split_options, with_options, without_labels
from steplens.importing.cells import QUOTED, Column, as_list, as_text, get
from steplens.importing.file import Row
from steplens.importing.names import names_a_problem, normal
from steplens.importing.report import RowError
from steplens.importing.table import Table

_OWN_COLUMN = re.compile(r"(?:options?|choices?|op)\.?([a-j]|\d)|answer([a-j])")
_LETTER = re.compile(r"(?:[Oo]ption |[Cc]hoice )?\(?([A-Za-z])[.):]?|\(?([A-Z])[.):]\s.*", re.S)
_POSITIONS = ("answer_index", "answer_idx", "gold_index", "correct_index")
# pandas writes 2.0 as soon as one cell of the column is empty.
_WHOLE = re.compile(r"\d{1,2}(?:\.0+)?")
_PADDING = ("N/A", None)


def _by_letter(gold: str, _: list[str]) -> int | None:
    letter = _LETTER.fullmatch(gold)
    return LETTERS.index((letter[1] or letter[2]).upper()) if letter else None


def _by_text(gold: str, options: list[str]) -> int | None:
    for fold in (str.strip, str.casefold):
        if fold(gold) in (texts := [fold(option) for option in options]):
            return texts.index(fold(gold))
    return None


def _by_number(start: int) -> Callable[[str, list[str]], int | None]:
    return lambda gold, _: int(float(gold)) - start if _WHOLE.fullmatch(gold) else None


_READINGS = {
    "letters": _by_letter,
    "the text of an option": _by_text,
    "positions counted from 0": _by_number(0),
    "positions counted from 1": _by_number(1),
}


def option_columns(table: Table) -> list[Column]:
    """A list or an object of options, or a column for each."""
    home = (table.column("problem") or ())[:-1]
    if listed := table.choose("options", lambda column: column[:-1] in (home, ())):
        return [listed]
    if "options" in table.source.columns:
        return []
    # A list of objects such as {"label": "A", "text": "tin"}.
    texts = (f"{name}.{key}" for name in ("options", "choices") for key in ("text", "value"))
    described = next(filter(None, map(table.find, texts)), None)
    if described and any(table.find(f"{described[0]}.{key}") for key in ("label", "key", "letter")):
        return list(filter(None, [table.assign("options", described)]))
    own = {
        found[1] or found[2]: column
        for column in table.text_size
        if (found := _OWN_COLUMN.fullmatch(normal(".".join(column))))
    }
    if not own and (letters := _option_letters(table)):
        own = {letter: (letter,) for letter in letters if (letter,) in table.text_size}
    columns = [own[key] for key in sorted(own)] if len(own) > 1 else []
    if not columns and _counts_the_questions_options(table):
        columns = list(filter(None, [table.column("problem")]))
    if columns:
        table.report.columns["options"] = ", ".join(map(".".join, columns))
    return columns


def _option_letters(table: Table) -> str:
    """Columns a, b and c of nothing but numbers are more likely a problem's parameters."""
    if all((letter,) in table.text_size for letter in "ABC"):
        return LETTERS[:10]
    if not all((letter,) in table.text_size for letter in "abc"):
        return ""
    cells = ((row.values.get("a"), table.cell(row, "gold")) for row in table.rows())
    has_words = any(re.match("[A-Za-z]", str(cell or "")) for pair in cells for cell in pair)
    return LETTERS[:10].lower() if has_words else ""


def _counts_the_questions_options(table: Table) -> bool:
    """Whether the golds are positions among the options that each question lists."""
    if not table.column("gold"):
        return any(map(table.find, _POSITIONS)) and not table.candidates("gold")
    are_values = True
    for row in table.rows():
        gold = str(table.cell(row, "gold"))
        options = split_options(str(table.cell(row, "problem")))[1]
        if not (options and gold in map(str, range(len(options) + 1))):
            return False
        are_values &= any(re.search(rf"(?<!\d){gold}(?!\d)", option) for option in options)
    return not are_values


def wrong_answer_columns(table: Table) -> list[Column]:
    """As in GPQA and SciQ, which keep the right answer apart and give no order."""
    pattern = r"(?:incorrectanswer|wronganswer|distractor)(?:\d|s)"
    return [key for key in table.text_size if re.fullmatch(pattern, normal(".".join(key)))]


class Options:
    """Adds a row's options to its question, and turns its gold into their letter.

    `recorded` says that responses exist, so that the options must keep the order that they had.
    """

    def __init__(self, table: Table, columns: list[Column], *, recorded: bool) -> None:
        self._table = table
        self._columns = columns
        self._wrong = [] if columns else wrong_answer_columns(table)
        self._recorded = recorded
        self._readings = self._choose_readings() if columns and table.column("gold") else []

    def added(self, row: Row, problem: Problem) -> Problem:
        if self._wrong:
            return self._from_wrong_answers(row, problem)
        options = self._listed(row, self._columns)
        if not options or (self._table.column("problem") and not problem.text):
            return problem
        gold = problem.gold
        if self._readings and (written := self._gold(row)) is not None:
            found = (_position(name, written, options) for name in self._readings)
            position = next((each for each in found if each is not None), None)
            if position is None and gold is not None:
                raise RowError(f"the gold {written[:40]!r} is none of its {len(options)} options")
            if position is not None:
                gold = LETTERS[position]
        return replace(problem, text=_shown(problem.text, options), gold=gold)

    def _from_wrong_answers(self, row: Row, problem: Problem) -> Problem:
        right = self._gold(row)
        is_text = "correctanswer" in normal(self._table.report.columns.get("gold", ""))
        is_letter = not is_text and _LETTER.fullmatch(right or "")
        # A lettered list in the question may as well be of compounds or statements.
        answers = [right or "", *self._listed(row, self._wrong)]
        is_shown = _lists(problem.text, answers)
        if not (problem.text and right) or is_letter or is_shown:
            return problem
        if not self._recorded:
            self._table.report.origin["options"] = "right one first"
            return replace(problem, text=with_options(problem.text, answers), gold="A")
        prompts = (value for name, value in row.values.items() if names_a_problem(name))
        for prompt in prompts:
            if _lists(str(prompt), answers):
                shown = split_options(str(prompt))[1]
                return replace(problem, text=with_options(problem.text, shown))
        self._table.report.warn(
            "rows do not say in which order their options were shown, so that an answer given as "
            "a letter counts as wrong; name the column with the whole prompt as `problem`"
        )
        return problem

    def _gold(self, row: Row) -> str | None:
        golds = as_list(self._table.cell(row, "gold"))
        if len(golds) > 1:
            raise RowError(f"has {len(golds)} right options, and only one can be graded")
        return (as_text(golds, "gold") or "").strip() or None

    def _listed(self, row: Row, columns: list[Column]) -> list[str]:
        cells = [cell for column in columns for cell in as_list(get(row.values, column))]
        texts = [as_text(cell, "option") for cell in cells]
        while texts and texts[-1] in _PADDING and (len(texts) > 4 or texts[-1] is None):
            texts.pop()
        if None in texts or len(texts) > len(LETTERS):
            raise RowError(f"has an empty option, or more than {len(LETTERS)}")
        options = [text.strip() for text in texts if text]
        return without_labels(_in_one_cell(options[0]) if len(options) == 1 else options)

    def _choose_readings(self) -> list[str]:
        """The way of writing golds that fits most rows: "2" may be an option or a position."""
        table = self._table
        names = list(_READINGS)
        if table.counts_from is not None:
            names.remove(f"positions counted from {1 - table.counts_from}")
        fits: Counter[str] = Counter()
        rows, numbers = 0, False
        for row in table.rows():
            with suppress(RowError):
                options, gold = self._listed(row, self._columns), self._gold(row)
                if options and gold:
                    rows += 1
                    fits.update(
                        name for name in names if _position(name, gold, options) is not None
                    )
                    cells = table.cell(row, "gold"), as_list(get(row.values, self._columns[0]))[0]
                    numbers = isinstance(cells[0], int) and isinstance(cells[1], str)
        column = table.report.columns["gold"]
        said = table.counts_from is not None or re.search("index|idx", column, re.I)
        if numbers or said:
            names.sort(key=lambda name: name == "the text of an option")
        best = max(names, key=fits.__getitem__)
        if 2 * fits[best] < max(rows, 1) and "options" not in table.source.columns:
            name = table.report.columns.pop("options")
            if any(table.text_size[column] for column in self._columns):
                table.report.caveats.append(
                    f"{name!r} is not read as options: most golds name none"
                )
            self._columns = []
            return []
        table.report.notes.append(f"multiple choice: the golds are {best}")
        rival = next((name for name in names if name != best and fits[name] == fits[best]), None)
        if rival and rows and best != "letters" and table.counts_from is None:
            table.report.caveats.append(
                f"the golds in {column!r} are read as {best}, but could be {rival}; for positions "
                "give --counts-from 0 or 1 (in a study: `counts_from`)"
            )
        others = names if table.counts_from is not None else list(_READINGS)[:2]
        return [best, *others] if "positions" not in best else [best, "letters"]


def _in_one_cell(text: str) -> list[str]:
    """Lettered or delimited options, or a list or an object as numpy, Python or JSON prints it."""
    if text[0] + text[-1] not in ("[]", "{}"):
        parts = next((text.split(sign) for sign in "|;\n" if sign in text), [])
        return list(split_options(text)[1]) or [part.strip() for part in parts if part.strip()]
    try:
        if text[0] == "{":
            return [str(option) for option in ast.literal_eval(text).values()]
        quoted = [ast.literal_eval(item) for item in QUOTED.findall(text)]
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError):
        return []
    return quoted or text[1:-1].replace(",", " ").split()


def _position(reading: str, gold: str, options: list[str]) -> int | None:
    position = _READINGS[reading](gold, options)
    return position if position is not None and 0 <= position < len(options) else None


def _lists(question: str, options: list[str]) -> bool:
    listed = split_options(question)[1]
    return len(listed) == len(options) and all(option in question for option in options)


def _shown(question: str, options: list[str]) -> str:
    only_letters = [option.strip("().") for option in options] == list(LETTERS[: len(options)])
    is_there = _lists(question, options)
    return (
        question
        if len(options) < 2 or only_letters or is_there
        else with_options(question, options)
    )
