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
from steplens.core.steps import bare_step, calculations, spans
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
    "The samples scored {value:.3g} and {rival:.3g}, and these steps decided that. A sample counts "
    "as right by its final answer, so one of its steps may still be false.",
)


@dataclass(frozen=True)
class Side:
    label: str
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
                won = _side("The chosen step", steps[: at + 1], reward_of(chosen), cue)
                rejected = [*steps[:at], bare_step(other["text"])]
                lost = _side("The right alternative", rejected, reward_of(other), cue)
                yield _earlier(steps[:at]), won, lost
                break


def deciding_step(trace: Json, aggregate: Aggregate, cue: Cue | None) -> Side:
    """The step on which a sample's score rests most. `trace` has each step's `logit` and `reward`.

    A score of the whole response rests on no step, and the last one stands for it.
    """
    steps, logits = _steps(trace), trace["logit"]
    sample = f"the sample with the {'right' if trace['correct'] else 'wrong'} answer"
    if len(logits) != len(steps):
        return _side(f"The end of {sample}", steps, trace["reward"][-1], cue)
    # Of steps that tie, the one with the cue or a calculation says most.
    marks = cue.marks(steps) if cue else [False] * len(steps)
    lowest = min(
        range(len(steps)), key=lambda at: (logits[at], not marks[at], "=" not in steps[at])
    )
    at = len(steps) - 1 if aggregate == "last" else lowest
    label = f"Step {at + 1}, the {'last' if aggregate == 'last' else 'lowest'} of {sample}"
    return _side(label, steps[: at + 1], trace["reward"][at], cue)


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


def _side(label: str, steps: list[str], reward: float | None, cue: Cue | None) -> Side:
    text, has_cue = shorten(steps[-1], _CHARACTERS), bool(cue and cue.holds(steps))
    if not (has_cue and isinstance(cue, TextCue) and not cue.absent):
        return Side(label, (text, "", ""), reward, has_cue)
    # The cue lies where deleting it changes the text.
    without = cue.marker.delete(text)
    start = len(commonprefix([text, without]))
    end = len(text) - len(commonprefix([text[start:][::-1], without[start:][::-1]]))
    return Side(label, (text[:start], text[start:end], text[end:]), reward, has_cue)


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
        if _steps(wrong) and _steps(right):
            won, lost = (deciding_step(t, aggregate, cues[t["prm"]]) for t in (wrong, right))
            scored = wrong | {"rival": right["value"]}
            found.setdefault(wrong["prm"], []).append((scored, [], won, lost))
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
    steps = scores.join(shown, on=_KEY, how="semi").sort("step").group_by(_KEY)
    return shown.join(steps.agg("reward", "logit"), on=_KEY).sort("problem_id", "correct")
