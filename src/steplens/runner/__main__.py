"""Runs one job: `python -m steplens.runner CALL_FILE`, as every rule does."""

import errno
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path

from steplens.errors import InputError
from steplens.runner.call_files import CallFile
from steplens.runner.launch import run_job
from steplens.terminal import escape_output

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main() -> None:
    escape_output()
    path = Path(sys.argv[-1])
    file = CallFile.read(path)
    # It may have been dated after outputs that came from a faster clock.
    path.touch()
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("steplens").setLevel(logging.INFO)
    try:
        run_job(file)
    except Exception as error:
        if reason := lack_of_room(error):
            _exit_for_room(reason, file.outputs[0])
        if isinstance(error, InputError):
            sys.exit(f"steplens: {error}")
        raise


def lack_of_room(error: BaseException | None) -> str | None:
    """Arrow, polars, HDF5 and safetensors each wrap the system's message in their own error."""
    while error is not None:
        for reason in map(os.strerror, _NO_ROOM):
            if reason in str(error):
                return reason
        error = error.__cause__ or error.__context__
    return None


def _exit_for_room(reason: str, output: str) -> None:
    message = (
        f"steplens: no room to make {output} ({reason}); free some space or raise the quota, "
        "then run again. Saved progress is kept."
    )
    # The log is probably on the same disk.
    with suppress(OSError, KeyError):
        os.write(int(os.environ["STEPLENS_CONSOLE_FD"]), f"{message}\n".encode())
    sys.exit(message)


if __name__ == "__main__":
    main()
