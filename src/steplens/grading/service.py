"""The worker process: one JSON request per line in, one reply per line out."""

import contextlib
import json
import logging
import resource
import signal
import sys
from typing import Any

from steplens.grading.equivalence import Comparison, UnusableGold
from steplens.grading.numerals import Tolerance
from steplens.grading.symbolic import forget_values

_SLOW_SECONDS = 1


def _reply(request: dict[str, Any]) -> dict[str, Any]:
    if pairs := request.pop("pairs", None):
        replies = (_reply({**request, "gold": gold, "answer": answer}) for gold, answer in pairs)
        return {"equal": [reply.get("equal") for reply in replies]}
    comparison = Comparison(Tolerance(**request["tolerance"]), request["unit"])
    try:
        return {"equal": comparison.equivalent(request["gold"], request["answer"])}
    except UnusableGold:
        return {"failure": f"the gold cannot be read as maths: {request['gold'][:80]}"}
    except (MemoryError, OverflowError):
        return {"failure": "memory limit reached"}
    except Exception as error:
        # sympy raises errors of every kind on odd input.
        return {"failure": f"comparison failed: {type(error).__name__}"}


def _serve(seconds: float, memory_mb: int) -> None:
    # math-verify warns that its own timeouts are off.
    logging.disable(logging.WARNING)
    replies, sys.stdout = sys.stdout, sys.stderr
    # Load the grammar before any answer's clock runs.
    Comparison(Tolerance(0)).equivalent(r"\sqrt{4} x", r"\frac{4x}{2}")
    # Some systems refuse this limit, and a lower one may be in force already.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (memory_mb << 20, memory_mb << 20))
    # With no handler the kernel ends the process, even inside one huge multiplication, and even
    # if the parent has died. Processor time keeps a busy machine from changing grades.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        reply = _reply(json.loads(line))
        left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
        if seconds - left > _SLOW_SECONDS:
            forget_values()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve(float(sys.argv[1]), int(sys.argv[2]))
