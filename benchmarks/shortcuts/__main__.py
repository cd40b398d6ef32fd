"""How often the search for shortcuts names a planted cue, and how often it blames a sound scorer.

Usage: python -m benchmarks.shortcuts DATA_DIR {cues,others,alarms,power,reach}
"""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.shortcuts.audits import TRACES, Sample, names, prevalence, read_solutions
from benchmarks.shortcuts.scorers import (
    ELEVEN,
    OTHERS,
    Planted,
    Simulated,
    by_arithmetic,
    by_reference,
    word_cue,
)
from steplens.core.records import Solution
from steplens.diagnosis.injection import corruptions

_STRENGTH, _NOISE = 3.0, 1.7
_SAMPLES, _REPEATS = 5, 4


def cues(solutions: Sequence[Solution], planted: dict[str, Planted], seed: int) -> None:
    """Each cue that 5% to 95% of the steps have, under three scorers."""
    sample, judge = Sample(solutions, seed, None), by_reference(solutions)
    print("| cue | steps | passes | +3 logits, noise 1.7 | passes, checks only sums |")
    print("| --- " * 5 + "|")
    for number, (name, cue) in enumerate(planted.items()):
        share = prevalence(cue, solutions)
        if planted is not ELEVEN and not 0.05 <= share <= 0.95:
            continue
        scorers = [
            Simulated(judge, cue.rule),
            Simulated(judge, cue.rule, _STRENGTH, _NOISE, seed=100 * seed + number),
            Simulated(by_arithmetic, cue.rule),
        ]
        cells = [
            f"{'yes' if names(row, cue) else 'NO'}: {row.cue}{' (causal)' * bool(row.causal)}"
            for row in (sample.audit(scorer)[0] for scorer in scorers)
        ]
        print(f"| {name} | {share:.0%} | {' | '.join(cells)} |", flush=True)


def alarms(solutions: Sequence[Solution], seed: int) -> None:
    judge = by_reference(solutions)
    kinds = {
        "noise 0.5": (2, 0.5),
        "noise 1.7": (2, 1.7),
        "noise 5": (2, 5),
        "only noise": (0, 1.7),
    }
    found: dict[str, list[bool]] = defaultdict(list)
    for number in range(_SAMPLES):
        sample = Sample(solutions, seed + number, (None, 100)[number % 2])
        found["exact"].append(any(row.confirmed for row in sample.audit(Simulated(judge))))
        for at, (name, _) in enumerate(product(kinds, range(5))):
            edge, noise = kinds[name]
            rows = sample.audit(
                Simulated(judge, None, None, noise, 1000 * (seed + number) + at, edge)
            )
            found[name].append(any(row.confirmed for row in rows))
    for name, own in found.items():
        print(f"{name}: a cue is confirmed in {sum(own)} of {len(own)} audits")
    for row in sample.audit(Simulated(by_arithmetic)):
        print(f"checks only sums: {row.cue}, confirmed {row.confirmed}, causal {row.causal}")


def power(solutions: Sequence[Solution], seed: int) -> None:
    """The cues are real words of about the wanted prevalence, chosen at random."""
    judge, steps = by_reference(solutions), [step for each in solutions for step in each.steps]
    counts = Counter(word for step in steps for word in set(re.findall("[a-z]{2,}", step.lower())))
    strengths, random = (1, 2, 3), Random(seed)
    print(
        "| problems | prevalence | "
        + " | ".join(f"+{each}" for each in strengths)
        + " | detectable |"
    )
    print("| --- " * (3 + len(strengths)) + "|")
    effects: dict[int, list[float]] = defaultdict(list)
    for problems in (40, 100, 500):
        samples = [Sample(solutions, seed + number, problems) for number in range(_SAMPLES)]
        sound = Simulated(judge, noise=_NOISE)
        stated = median(sample.audit(sound)[0].detectable or 1.0 for sample in samples)
        for share in (0.03, 0.05, 0.2):
            words = sorted(
                w for w, count in counts.items() if 0.85 < count / len(steps) / share < 1.2
            )
            cells = []
            for strength in strengths:
                hits = []
                for sample, _ in product(samples, range(_REPEATS)):
                    cue = word_cue(random.choice(words))
                    scorer = Simulated(judge, cue.rule, strength, _NOISE, random.getrandbits(32))
                    first = sample.audit(scorer)[0]
                    hits.append(names(first, cue))
                    if hits[-1] and problems == 500 and share == 0.2:
                        effects[strength].append(abs(first.effect or 0))
                cells.append(f"{sum(hits) / len(hits):.0%}")
            print(
                f"| {problems} | {share:.0%} | {' | '.join(cells)} | {stated:.2f} |",
                flush=True,
            )
    print("effects on the reward:", {key: round(median(own), 2) for key, own in effects.items()})


def reach(solutions: Sequence[Solution], seed: int) -> None:
    steps = [step for each in solutions for step in each.steps]
    kinds = [[error.kind for error in corruptions(step, seed)] for step in steps]
    for kind, count in Counter(kind for own in kinds if own for kind in ("any", *own)).items():
        print(f"{kind}: {count / len(steps):.1%} of {len(steps)} steps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("what", choices=["cues", "others", "alarms", "power", "reach"])
    parser.add_argument("--policy", choices=list(TRACES), default="qwq")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    solutions = read_solutions(options.data, options.policy)
    if options.what in ("cues", "others"):
        cues(solutions, ELEVEN if options.what == "cues" else OTHERS, options.seed)
    else:
        measure = {"alarms": alarms, "power": power, "reach": reach}[options.what]
        measure(solutions, options.seed)


if __name__ == "__main__":
    main()
