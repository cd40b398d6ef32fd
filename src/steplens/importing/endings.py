"""Which responses were cut off, from a finish reason, a flag or a count that piles up at a cap."""

import re
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import NamedTuple, get_args

from steplens.core.records import Finish
from steplens.core.replies import Reply
from steplens.importing import names
from steplens.importing.cells import Column, replies_in
from steplens.importing.table import Table, cell_beside, text_of

_FINISHES: dict[str, Finish] = {
    **{name: name for name in get_args(Finish)},
    **dict.fromkeys(("stop", "end_turn", "stop_sequence", "eos_token", "completed"), "eos"),
}
_CUT = re.compile(
    r"(?:\w+\.|finish_)?(?:(?:model_|max_?)?length|max_?(?:\w+_)?tokens?|truncated|incomplete"
    r"|cut_?off|(?:(?:token|length)_)?limit|(?:model_)?context_(?:window|length))"
    r"(?:_(?:reached|exceeded))?"
)
_FLAGS = {"true": "true", "yes": "true", "1": "true", "false": "false", "no": "false", "0": "false"}
_LAST_SIGN = re.compile(r"""[.!?。！？}\])>*$`"”%|✓✅□∎]\Z""")
_STATED = re.compile(r"(?i:answer|答案)\W{0,3}(?:is|:|：)|^\s*(?:####|A:)", re.M)
_SHORTEST_CAP = 32
_MOST_REASONS = 8


class _Ending(NamedTuple):
    abrupt: float
    length: float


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
        places += [(row, at, len(texts), _written(text)) for at, text in enumerate(texts[:16])]
    endings = [_Ending(ends_abruptly(text), len(text)) for *_, text in places]
    marks: list[tuple[int, CutMark]] = []
    for column in columns:
        cells = [text_of(cell_beside(row, column, at, n)).lower() for row, at, n, _ in places]
        if column == finish and any(finish_of(cell) not in ("eos", None) for cell in cells):
            return None
        marks += _marks(column, cells, endings, is_finish=column == finish)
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


def _written(cell: object) -> str:
    return cell.thinking + cell.text if isinstance(cell, Reply) else text_of(cell)


def _marks(
    column: Column, cells: list[str], endings: list[_Ending], *, is_finish: bool
) -> Iterator[tuple[int, CutMark]]:
    """Each with its rank: what a column says goes before what is inferred from the responses."""
    values = set(cells) - {""}
    is_flag = values and values <= _FLAGS.keys()
    cells = [_FLAGS.get(cell, "") for cell in cells] if is_flag else cells

    def fitting(rank: int, among: Iterable[str], least: float) -> Iterator[tuple[int, CutMark]]:
        """The values of responses that are longer than the others, and end abruptly far oftener."""
        for value in sorted(set(among) & set(cells)):
            marked = [each for each, cell in zip(endings, cells, strict=True) if cell == value]
            rest = [each for each, cell in zip(endings, cells, strict=True) if cell != value]
            abrupt, length = map(fmean, zip(*marked, strict=True))
            usual = _Ending(*map(fmean, zip(*rest, strict=True))) if rest else _Ending(1, 0)
            if abrupt >= max(least, 2 * usual.abrupt) and length > usual.length:
                yield rank, CutMark(column, value)

    if is_flag and names.suggests("cut", column):
        yield 0 if "true" in cells else 5, CutMark(column, "true")
    elif is_flag and (is_finish or names.suggests("finished", column)):
        # `completed` may as well say that a task was solved.
        yield from fitting(1, ("false", "true"), 0.5)
        yield from [(4, CutMark(column, "false"))] * is_finish
    elif is_flag:
        many = max(2, sum(each.abrupt for each in endings) / 2)
        yield from fitting(3, (flag for flag in ("false", "true") if cells.count(flag) > many), 0.7)
    elif (cap := _largest_count(values)) >= _SHORTEST_CAP:
        is_piled = cells.count(str(cap)) > 2 or cap % 128 == 0 or cap % 500 == 0
        if is_piled and (is_finish or names.suggests("tokens", column)):
            yield from fitting(2, [str(cap)], 0.5)
    elif len(values) < _MOST_REASONS:
        yield from fitting(0, (value for value in values if finish_of(value) == "max_tokens"), 0.5)
        if is_finish or names.suggests("cut", column) or names.tier("finish", column) is not None:
            # A code or a word of any language may stand for it.
            unknown = (value for value in values if not finish_of(value) and cells.count(value) > 2)
            yield from fitting(3, unknown, 0.7)


def _largest_count(values: set[str]) -> int:
    """Zero unless all are whole numbers."""
    are_counts = all(len(value) < 10 and value.isdecimal() for value in values)
    return max(map(int, values), default=0) if are_counts else 0
