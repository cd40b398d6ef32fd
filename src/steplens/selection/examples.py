"""One real case beside each verdict, in which a PRM preferred a wrong candidate or sample."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from os.path import commonprefix

import polars as pl

from steplens.config.guidance import Aggregate
from steplens.core.cues import Cue, TextCue
from steplens.core.records import Problem
from steplens.core.step_types import calculations
from steplens.core.steps import bare_step, spans
from steplens.core.storage import read_problems, read_table
from steplens.report.contents import Json, Results, Run
from steplens.report.examples import reward_of, stored_traces
from steplens.report.tables import shorten
from steplens.report.wording import anchor, grouped
from steplens.selection.aggregates import aggregate_steps

_CHARACTERS, _EARLIER_STEPS = 600, 2
_NUMBER = re.compile(r"\$?([-−]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)")
_CONTINUED = re.compile(r"\s*(?:[-+*/^×÷·−=%(]|\\(?![)\]]))|[^\W\d]")
_KEY = ["problem_id", "sample"]
_PROBLEMS, _PROBLEM_CHARACTERS = 40, 1500
_IN_SEARCH = (
    "A wrong step that beat a right one",
    "The search chose the first, and ended wrong. This problem's right traces give this "
    "calculation the result of the second.",
)
_IN_SELECTION = (
    "A wrong sample that was ranked above a right one",
    "The samples scored {value:.3g} and {rival:.3g}. Shown are the first steps in which they give "
    "one calculation different results, or else their last steps.",
)


@dataclass(frozen=True)
class Side:
    pieces: tuple[str, str, str]
    """The step's text before the cue, the cue, and the rest."""
    reward: float | None
    has_cue: bool


@dataclass(frozen=True)
class Mistake:
    title: str
    dataset: str
    problem: str
    gold: str | None
    answer: str | None
    """That of the trace which the PRM preferred."""
    earlier: list[str]
    wrong: Side
    right: Side
    why: str
    """How the two are known to be wrong and right."""
    cue: str | None


_Found = tuple[Json, list[str], Side, Side]


def find_mistakes(results: Results, cues: Mapping[tuple[str, str], Cue]) -> dict[str, Mistake]:
    """By the id of the verdict. One from a search comes first, and then one with the cue.

    `cues` are by PRM and policy.
    """
    unguided = {(run.policy, run.dataset): run for run in results.runs if not run.guide}
    mistakes: dict[str, Mistake] = {}
    for run in sorted(results.runs, key=lambda run: not run.guide):
        prms = [run.guide] if run.guide else run.scores
        own = {p: cues.get((p, run.policy)) for p in prms if anchor(p, run.policy) not in mistakes}
        if not (own and run.problems and (samples := unguided.get((run.policy, run.dataset)))):
            continue
        if run.guide:
            candidates = {run.guide: list(_searched(run, samples, own[run.guide]))}
        else:
            candidates = _selected(run, results.aggregate, own)
        problems = read_problems(run.problems)
        for prm, found in candidates.items():
            if best := max(found, key=lambda each: each[2].has_cue > each[3].has_cue, default=None):
                mistakes[anchor(prm, run.policy)] = _described(run, problems, best, own[prm])
    return mistakes


def search_mistakes(
    guided: Json, right_traces: Sequence[Json], cue: Cue | None
) -> Iterator[tuple[list[str], Side, Side]]:
    """Steps of a wrong search at which the chosen and a rejected candidate give one calculation
    different results, and the problem's right traces agree with the rejected one."""
    results: dict[str, Counter[Decimal]] = defaultdict(Counter)
    for trace in right_traces:
        for operation, result in _calculated(trace["text"]):
            results[operation][result] += 1
    usual = {op: own.most_common(1)[0] for op, own in results.items()}
    agreed = {op: value for op, (value, count) in usual.items() if 2 * count > results[op].total()}
    steps = _steps(guided)
    for at, candidates in enumerate(guided["candidates"] or ()):
        scored = [each for each in candidates if each["logit"] is not None]
        chosen = next((each for each in scored if each["chosen"]), None)
        wrong = {
            op for op, value in _calculated(steps[at]) if _differ(agreed.get(op, value), value)
        }
        for other in scored if chosen and wrong else ():
            own = _calculated(other["text"])
            is_right = any(op in wrong and agreed[op] == value for op, value in own)
            if chosen and is_right and chosen["logit"] > other["logit"]:
                won = _side(steps[: at + 1], reward_of(chosen), cue)
                lost = _side([*steps[:at], bare_step(other["text"])], reward_of(other), cue)
                yield _earlier(steps[:at]), won, lost
                break


def selection_mistake(
    wrong: Json, right: Json, rewards: Mapping[int, Sequence[float]], cue: Cue | None
) -> tuple[list[str], Side, Side] | None:
    """Of a wrong sample that ranks above a right one: the first steps at which one calculation has
    different results, or else the last steps. `rewards` are by sample, for steps or the whole."""
    both = _steps(wrong), _steps(right)
    if not all(both):
        return None
    theirs = {op: (at, value) for at, step in enumerate(both[1]) for op, value in _calculated(step)}
    clashes = (
        (at, theirs[op][0])
        for at, step in enumerate(both[0])
        for op, value in _calculated(step)
        if op in theirs and _differ(theirs[op][1], value)
    )
    places = next(clashes, (len(both[0]) - 1, len(both[1]) - 1))
    own = [rewards[trace["sample"]] for trace in (wrong, right)]
    first, second = (
        _side(steps[: at + 1], each[at] if len(each) == len(steps) else None, cue)
        for steps, at, each in zip(both, places, own, strict=True)
    )
    return [], first, second


def _steps(trace: Json) -> list[str]:
    steps = (bare_step(trace["text"][start:end]) for start, end in spans(trace["step_ends"]))
    return list(steps if trace["candidates"] else filter(None, steps))


def _earlier(steps: Sequence[str]) -> list[str]:
    return [shorten(step, _CHARACTERS) for step in steps[-_EARLIER_STEPS:]]


def _calculated(text: str) -> Iterator[tuple[str, Decimal]]:
    """Only those whose result is a plain number that nothing continues."""
    for line in text.splitlines():
        for span in calculations(line):
            operation, _, result = "".join(line[span.start : span.stop].split()).rpartition("=")
            number = _NUMBER.fullmatch(result)
            if number and not _CONTINUED.match(line, span.stop):
                yield operation, Decimal(number[1].replace(",", "").replace("−", "-"))


def _differ(one: Decimal, other: Decimal) -> bool:
    """Neither is the other after rounding."""
    coarser = max(int(each.as_tuple().exponent) for each in (one, other))
    return abs(one - other) > Decimal(10) ** coarser / 2


def _side(steps: list[str], reward: float | None, cue: Cue | None) -> Side:
    text, has_cue = shorten(steps[-1], _CHARACTERS), bool(cue and cue.holds(steps))
    if not (has_cue and isinstance(cue, TextCue) and not cue.absent):
        return Side((text, "", ""), reward, has_cue)
    # The cue lies where deleting it changes the text.
    without = cue.marker.delete(text)
    start = len(commonprefix([text, without]))
    end = len(text) - len(commonprefix([text[start:][::-1], without[start:][::-1]]))
    return Side((text[:start], text[start:end], text[end:]), reward, has_cue)


def _described(run: Run, problems: Sequence[Problem], found: _Found, cue: Cue | None) -> Mistake:
    trace, earlier, wrong, right = found
    gold = next(problem.gold for problem in problems if problem.id == trace["problem_id"])
    title, why = _IN_SEARCH if run.guide else _IN_SELECTION
    return Mistake(
        title=title,
        dataset=run.dataset,
        problem=shorten(trace["problem"], _PROBLEM_CHARACTERS),
        gold=gold and shorten(gold, _PROBLEM_CHARACTERS),
        answer=trace["answer"] and shorten(trace["answer"], _PROBLEM_CHARACTERS),
        earlier=earlier,
        wrong=wrong,
        right=right,
        why=why.format_map(trace),
        cue=cue.name if cue else None,
    )


def _searched(run: Run, unguided: Run, cue: Cue | None) -> Iterator[_Found]:
    right = read_table(unguided.grades).filter("correct")
    wrong = (
        read_table(run.grades).filter(~pl.col("correct")).join(right, on="problem_id", how="semi")
    )
    wrong = wrong.sort(_KEY).head(_PROBLEMS)
    right = right.join(wrong, on="problem_id", how="semi")
    samples = grouped(stored_traces(unguided, right).to_dicts(), lambda row: row["problem_id"])
    for trace in stored_traces(run, wrong).iter_rows(named=True):
        own = samples[trace["problem_id"]]
        yield from ((trace, *each) for each in search_mistakes(trace, own, cue))


def _selected(
    run: Run, aggregate: Aggregate, cues: Mapping[str, Cue | None]
) -> dict[str, list[_Found]]:
    """By PRM. The traces are read once for all."""
    grades = read_table(run.grades).drop_nulls(["correct", "answer"])
    pairs = pl.concat(
        # Only a cue makes one mistake a better example than another.
        _misranked(
            grades, read_table(run.scores[prm]), aggregate, _PROBLEMS if cue else 2
        ).with_columns(prm=pl.lit(prm))
        for prm, cue in cues.items()
    )
    found: dict[str, list[_Found]] = {}
    traces = stored_traces(run, pairs).to_dicts() if pairs.height else []
    for wrong, right in zip(traces[::2], traces[1::2], strict=True):
        rewards = {each["sample"]: each["reward"] for each in (wrong, right)}
        if sides := selection_mistake(wrong, right, rewards, cues[wrong["prm"]]):
            found.setdefault(wrong["prm"], []).append((wrong | {"rival": right["value"]}, *sides))
    return found


def _misranked(
    grades: pl.DataFrame, scores: pl.DataFrame, aggregate: Aggregate, limit: int
) -> pl.DataFrame:
    """The best wrong and the best right sample of problems where the wrong one ranks higher."""
    ranked = grades.join(aggregate_steps(scores, aggregate).select(*_KEY, "rank", "value"), on=_KEY)
    tops = ranked.sort("rank", "sample", descending=True).unique(
        ["problem_id", "correct"], keep="first"
    )
    pairs = tops.filter(~pl.col("correct")).join(tops.filter("correct"), on="problem_id")
    lost = pairs.filter(pl.col("rank") > pl.col("rank_right")).sort("problem_id").head(limit)
    shown = tops.join(lost, on="problem_id", how="semi").drop("rank")
    rewards = scores.join(shown, on=_KEY, how="semi").sort("step").group_by(_KEY).agg("reward")
    return shown.join(rewards, on=_KEY).sort("problem_id", "correct")
