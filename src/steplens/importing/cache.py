"""Sharing what was read from a file between the steps of one process."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from steplens.config.data import Source
from steplens.core.sources import fingerprint, local_file

_T = TypeVar("_T")
# Characters over all files. Parsed rows can take ten times their text; traces take little more.
_BUDGETS = {"rows": 128_000_000, "traces": 1_000_000_000}


@dataclass
class _Cache:
    values: dict[Hashable, Any] = field(default_factory=dict)
    reserved: Counter[str] = field(default_factory=Counter)


_CACHE: ContextVar[_Cache | None] = ContextVar("cache", default=None)


@contextmanager
def shared_reading() -> Iterator[None]:
    """Within this block a file is parsed once, and again only if its content changes.

    What was kept is released at the end. A file that exceeds the memory budget is streamed anew.
    """
    token = _CACHE.set(_CACHE.get() or _Cache())
    try:
        yield
    finally:
        _CACHE.reset(token)


def cached(key: Hashable, source: Source, data_dir: Path | None, read: Callable[[], _T]) -> _T:
    """Return `read()`, or what it gave for this key and content within `shared_reading`."""
    if (cache := _CACHE.get()) is None:
        return read()
    state = key, source.model_dump_json(), local_file(source, data_dir)
    content = fingerprint(source, data_dir)
    if state not in cache.values or cache.values[state][0] != content:
        cache.values[state] = content, read()
    value: _T = cache.values[state][1]
    return value


def is_shared() -> bool:
    return _CACHE.get() is not None


def reserve(kind: Literal["rows", "traces"], characters: int) -> bool:
    """Take room for so much text from the budget of `shared_reading`, if there is any."""
    cache = _CACHE.get()
    if cache is None or cache.reserved[kind] + characters > _BUDGETS[kind]:
        return False
    cache.reserved[kind] += characters
    return True
