"""Which responses were cut off, from a finish reason, a flag or a count that piles up at a cap."""

import re
from collections.abc import Iterator
from typing import NamedTuple, get_args

from steplens.core.records import Finish
from steplens.importing import names
from steplens.importing.cells import Column, replies_in
from steplens.importing.table import Table, cell_beside, text_of

_FINISHES: dict[str, Finish] = {
    **{name: name for name in get_args(Finish)},
    **dict.fromkeys(("stop", "end_turn", "stop_sequence", "eos_token", "completed"), "eos"),
}
_CUT = re.compile(
    r"(?:\w+\.|finish_)?(?:(?:model_|max_?)?length|max_?(?:\w+_)?tokens?|truncated|incomplete"
    r"|cut_?off|(?:(?:token|length)_)?limit)(?:_(?:reached|exceeded))?"
)
_FLAGS = {"true": "true", "yes": "true", "1": "true", "false": "false", "no": "false", "0": "false"}
_LAST_SIGN = re.compile(r"""[.!?。！？}\])>*$`"”%|✓✅□∎]\Z""")
_STATED = re.compile(r"(?i:answer|答案)\W{0,3}(?:is|:|：)|^\s*(?:####|A:)", re.M)
_SHORTEST_CAP = 32


class CutMark(NamedTuple):
    """The value that a column has for a response that was cut off."""

    column: Column
    value: str

    def holds(self, cell: object) -> bool:
        text = text_of(cell).lower()
        return self.value in (text, _FLAGS.get(text))


def finish_of(reason: str) -> Finish | None:
    return _FINISHES.get(reason) or ("max_tokens" if _CUT.fullmatch(reason) else None)


def ends_abruptly(text: str) -> bool:
    """Whether a text ends neither as a sentence or formula does, nor in a stated answer."""
    tail = text[-200:].rstrip()
    return not (_LAST_SIGN.search(tail[-1:]) or _STATED.search("\n".join(tail.split("\n")[-2:])))


def choose_cut_mark(table: Table) -> CutMark | None:
    """What marks the responses that were cut off, in a file whose finish reasons mark none."""
    response, finish = table.column("response") or (), table.column("finish")
    columns = [key for key in table.free_columns() if names.may_end(key, response)]
    columns = [*filter(None, [finish, table.column("tokens")]), *columns]
    if "finish" in table.source.columns:
        columns = [finish] if finish else []
    places = []
    for row in table.sample() if columns else ():
        texts = replies_in(table.cell(row, "response"))
        places += [(row, at, len(texts), text_of(text)) for at, text in enumerate(texts[:16])]
    abrupt = [ends_abruptly(text) for *_, text in places]
    marks = []
    for column in columns:
        cells = [text_of(cell_beside(row, column, at, n)).lower() for row, at, n, _ in places]
        if column == finish and any(finish_of(cell) not in ("eos", None) for cell in cells):
            return None
        marks += _marks(column, cells, abrupt, is_finish=column == finish)
    if not marks:
        return None
    mark = min(marks)[1]
    if not finish:
        table.assign("finish", mark.column if not mark.value.isdigit() else None)
    table.report.notes.append(
        f"responses whose {'.'.join(mark.column)!r} is {mark.value} are taken as cut off; "
        "--column finish= turns that off"
    )
    return mark


def _marks(
    column: Column, cells: list[str], abrupt: list[bool], *, is_finish: bool
) -> Iterator[tuple[int, CutMark]]:
    """Each with its rank: what a column says goes before what is inferred from the responses."""

    def fits(value: str, least: float) -> bool:
        """Whether the responses with this value end abruptly, and the others much less often."""
        marked = [ends for ends, cell in zip(abrupt, cells, strict=True) if cell == value]
        rate, rest = sum(marked) / max(len(marked), 1), max(len(cells) - len(marked), 1)
        return rate >= least and sum(abrupt) - sum(marked) <= rate * rest / 2

    values = set(cells) - {""}
    if values and values <= _FLAGS.keys():
        cells = [_FLAGS.get(cell, "") for cell in cells]
        if names.suggests("cut", column):
            yield 0, CutMark(column, "true")
        elif is_finish or names.suggests("finished", column):
            # `completed` may as well say that a task was solved.
            if found := next((value for value in ("false", "true") if fits(value, 0.5)), None):
                yield 1, CutMark(column, found)
            elif is_finish:
                yield 1, CutMark(column, "false")
        else:
            found_all = (v for v in ("true", "false") if cells.count(v) > 2 and fits(v, 0.7))
            yield from (
                (3, CutMark(column, v)) for v in found_all if sum(abrupt) < 2 * cells.count(v)
            )
    elif values and all(map(str.isdecimal, values)):
        cap = max(map(int, values))
        is_piled = cells.count(str(cap)) > 2 or cap % 128 == 0 or cap % 500 == 0
        is_count = is_finish or names.suggests("tokens", column)
        if (
            is_count
            and cap >= _SHORTEST_CAP
            and is_piled
            and values - {str(cap)}
            and fits(str(cap), 0.5)
        ):
            yield 2, CutMark(column, str(cap))
    elif len(values) < 6:
        words = (value for value in sorted(values) if finish_of(value) == "max_tokens")
        yield from ((0, CutMark(column, value)) for value in words if fits(value, 0.5))
