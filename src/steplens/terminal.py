"""Keeping control characters off the terminal, whoever prints them.

A file, a model or a server could otherwise recolour or overwrite what steplens says, or set the
clipboard. They are shown as JSON writes them, such as `\u001b`, so printed JSON keeps its values.
"""

import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

# All but tab and line break, and the marks that reverse the order in which text is shown.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
# What the packages that draw on the terminal write themselves: bars, and a message's colour.
_DRAWING = {
    "tqdm": r"\A\r|\A(?:\x1b\[A)+\Z",
    "snakemake": r"\A\x1b\[3\dm(?=(?s:.*)\x1b\[0m\Z)|\x1b\[0m\Z",
    "rich": r"\r|\x1b\[[\d;?]*[A-Za-z]",
}


def escape_output() -> None:
    """Escape control characters in all that this process writes to stdout and stderr from now on.

    The streams are changed and not replaced, since logging handlers hold them already.
    """
    streams: tuple[Any, ...] = (sys.stdout, sys.stderr)
    for stream in streams:
        if stream is not None and "write" not in vars(stream):
            stream.write = partial(_write_escaped, stream.write)


def escaped(text: str) -> str:
    """For text that the library gives to a caller, whose streams are not ours to change."""
    return re.sub(_CONTROL, lambda found: f"\\u{ord(found[0]):04x}", text)


def tell(text: str) -> None:
    """Print a note on stderr, also for a caller of the library."""
    print(escaped(text), file=sys.stderr)


def _write_escaped(write: Callable[[str], int], text: str) -> int:
    # The interpreter itself writes the message of `sys.exit`, from no frame.
    names = getattr(sys._getframe().f_back, "f_globals", {})
    package = (names.get("__name__") or "").partition(".")[0]
    pattern = f"(?P<drawing>{_DRAWING.get(package, '(?!)')})|{_CONTROL}"
    write(re.sub(pattern, lambda found: found["drawing"] or f"\\u{ord(found[0]):04x}", text))
    return len(text)
