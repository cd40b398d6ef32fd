"""Tables from typed rows. A dataclass or NamedTuple gives the columns, their order and types."""

import ast
import inspect
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import pairwise
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

import polars as pl

from steplens.core.stats.comparison import Columns

Int32 = Annotated[int, pl.Int32()]
Float32 = Annotated[float, pl.Float32()]

LABELS = {
    "prm": "The scorer.",
    "policy": "The model that wrote the solutions.",
    "kind": "The sort of policy: reasoning or standard.",
    "dataset": "The set of problems.",
    "run": "The training run.",
    "corpus": "The set of labelled solutions.",
    "layer": "The block of the model, counted from 0.",
    "beta": "How much of the direction is subtracted while the policy writes.",
    "repair": "Which repair was made; none is the original PRM.",
    "contrast": "The two classes of text that the direction is fitted on.",
}
"""The columns by which rules tell the parts of a table apart."""
SHARED_COLUMNS = LABELS | {
    "problems": "How many problems it was measured on.",
    "note": "Why a number is missing, or what limits it.",
}
"""A field of one of these names needs no docstring."""

_Row = TypeVar("_Row")


def schema_of(row_type: type) -> pl.Schema:
    columns: dict[str, Any] = {}
    for name, (hint, flattened) in _fields(row_type).items():
        columns |= flattened.schema if flattened else {name: _dtype(hint)}
    return pl.Schema(columns)


def table_of(row_type: type[_Row], rows: Iterable[_Row] = ()) -> pl.DataFrame:
    fields, table = _fields(cast(type, row_type)), []
    for row in rows:
        values: list[Any] = []
        for name, (_, flattened) in fields.items():
            value = getattr(row, name)
            values += flattened.write(value).values() if flattened else [value]
        table.append(values)
    return pl.DataFrame(table, schema_of(row_type), orient="row")


def row_of(row_type: type[_Row], values: Mapping[str, Any]) -> _Row:
    """The typed row that a row of its table holds. Other columns are ignored."""
    fields = {
        name: flattened.read(values) if flattened else values[name]
        for name, (_, flattened) in _fields(cast(type, row_type)).items()
        if flattened or name in values
    }
    return row_type(**fields)


def meanings_of(row_type: type) -> dict[str, str]:
    """What each column means: the docstring under its field.

    The ends of an interval, named `..._low` and `..._high`, need none after their estimate. A
    comparison describes its own columns, and its field's docstring is added to each.
    """
    stated: dict[str, str] = {}
    for each in reversed(row_type.__mro__):
        if vars(each).get("__annotations__"):
            stated |= _docstrings(each.__module__)[each.__name__]
    meanings, estimate = dict[str, str](), ""
    for name, (_, flattened) in _fields(row_type).items():
        docstring, end = stated.get(name, ""), name.rpartition("_")[2]
        if flattened:
            meanings |= {c: f"{m} {docstring}".strip() for c, m in flattened.meanings.items()}
        elif end in ("low", "high") and not docstring:
            side = "lower" if end == "low" else "upper"
            meanings[name] = f"The {side} end of the interval of {estimate}."
        elif meaning := docstring or SHARED_COLUMNS.get(name):
            meanings[name] = meaning
        estimate = estimate if end in ("low", "high") else name
    return meanings


@cache
def _docstrings(module: str) -> dict[str, dict[str, str]]:
    """The docstrings of the fields of each class in a module."""
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {
        each.name: {
            ast.unparse(field.target): " ".join(str(below.value.value).split())
            for field, below in pairwise(each.body)
            if isinstance(field, ast.AnnAssign)
            and isinstance(below, ast.Expr)
            and isinstance(below.value, ast.Constant)
        }
        for each in tree.body
        if isinstance(each, ast.ClassDef)
    }


@cache
def _fields(row_type: type) -> dict[str, tuple[Any, Columns | None]]:
    """Each field's type and, for a `Comparison`, the columns that it is flattened to."""
    hints = get_type_hints(row_type, include_extras=True)
    return {
        name: (hint, next((each for each in get_args(hint) if isinstance(each, Columns)), None))
        for name, hint in hints.items()
    }


def _dtype(hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return arguments[1]
    if origin is Literal:
        return type(arguments[0])
    if origin in (Union, UnionType):
        (stated,) = set(arguments) - {type(None)}
        return _dtype(stated)
    return pl.List(_dtype(arguments[0])) if origin is list else hint
