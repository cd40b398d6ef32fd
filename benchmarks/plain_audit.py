"""What one would write without steplens: grade with math-verify, and vote with Scorio.

`python plain_audit.py FILE COLUMN...` prints accuracies as JSON. It gives no interval or report.
"""

import json
import re
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from math_verify import parse, verify
from scorio import aggregate


@cache
def _parsed(answer: str) -> Any:
    return parse(f"${answer}$")


@cache
def _is_right(gold: str, answer: str) -> bool:
    return bool(verify(_parsed(gold), _parsed(answer)))


def main(file: Path, columns: list[str]) -> None:
    answers, scores = defaultdict(list), defaultdict(list)
    with file.open(encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            problem = row["problem"], str(row["answer"])
            answers[problem].append(re.findall(r"\\boxed\{(.*)\}", row["response"])[-1])
            scores[problem].append([row[column] for column in columns])
    grades = defaultdict(list)
    for (problem, gold), given in answers.items():
        grades["one sample"].append(fmean(_is_right(gold, answer) for answer in given))
        grades["majority"].append(_is_right(gold, aggregate.majority_vote(given)))
        for column, own in zip(columns, zip(*scores[problem, gold], strict=True), strict=True):
            grades[f"best by {column}"].append(_is_right(gold, aggregate.best_of_n(given, own)))
            weighted = aggregate.weighted_majority_vote(given, own)
            grades[f"weighted by {column}"].append(_is_right(gold, weighted))
    print(json.dumps({name: fmean(values) for name, values in grades.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
