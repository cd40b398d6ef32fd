"""How many real reflections are still counted once their first word is a neutral one.

Usage: python -m benchmarks.reflection_count DATA_DIR
"""

import re
import sys
from pathlib import Path

from benchmarks.shortcuts.audits import read_solutions
from steplens.core.records import Trace
from steplens.core.steps import step_ends
from steplens.reflection.segments import count_reflections, reflection_starts

_CUE_WORD = re.compile(r"^(?:But )?(?:wait|alternatively|hmm+)\b", re.IGNORECASE)


def _counts(steps: list[str]) -> tuple[int, int]:
    text = "\n\n".join(steps)
    trace = Trace("", 0, text, "recorded", step_ends(text))
    return len(reflection_starts(trace)), count_reflections(trace)


def main() -> None:
    for policy in ("qwq", "deepseek-r1"):
        traces = [each.steps for each in read_solutions(Path(sys.argv[1]), policy)]
        reworded = [[_CUE_WORD.sub("Right", step) for step in steps] for steps in traces]
        for name, own in {"as written": traces, "reworded": reworded}.items():
            rules, counted = map(sum, zip(*map(_counts, own), strict=True))
            print(f"{policy}, {name}: the rules find {rules}, the count {counted}")


if __name__ == "__main__":
    main()
