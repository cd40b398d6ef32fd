"""The few traces that the report shows, read from files of any length and cut to fit the page."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

import polars as pl

from steplens.core.steps import bare_step, spans
from steplens.core.storage import count_rows, read_problems, read_table
from steplens.report.contents import Annotator, Examples, Json, Results, Run, declared
from steplens.report.tables import shorten

_KEY = ["problem_id", "sample"]
_COLUMNS = [
    *_KEY,
    "problem",
    "text",
    "finish",
    "step_ends",
    "thinking_end",
    "answer_start",
    "candidates",
]
MAX_TRACES = 6
_ROOM_FOR_A_TRACE = 30_000
_OVERHEAD = 50


def run_views(results: Results, room: int) -> list[Json]:
    """Right and wrong traces of each run. `room` bytes are shared evenly."""
    views = []
    for run in results.runs:
        grades, share = read_table(run.grades), room // len(results.runs)
        traces = trace_views(run, right_and_wrong(grades, traces_within(share)), share)
        names = {"policy": run.policy, "dataset": run.dataset, "guide": run.guide}
        facts = {"total": grades.height, "projected": run.boundaries is not None}
        views.append(names | facts | {"traces": list(traces.values())})
    return views


TRACES = Examples("traces", 6_000_000, run_views)


def trace_views(run: Run, grades: pl.DataFrame, room: int) -> dict[str, Json]:
    """The traces that `grades` names, by problem."""
    traces = stored_traces(run, grades)
    golds = {each.id: each.gold for each in read_problems(run.problems)} if run.problems else {}
    scores = {
        prm: read_table(path)
        .join(grades.select(_KEY), on=_KEY)
        .partition_by("problem_id", as_dict=True)
        for prm, path in run.scores.items()
    }
    annotations = [each.annotate(run, traces) for each in declared(Annotator)]
    views = {}
    for trace in traces.iter_rows(named=True):
        problem = trace["problem_id"]
        further = {k: v for each in annotations for k, v in each.get(problem, {}).items()}
        steps = {prm: own[problem,].to_dicts() for prm, own in scores.items() if (problem,) in own}
        trace["gold"], segments = golds.get(problem), further.pop("segments", [])
        views[problem] = trace_view(trace, steps, segments, room // traces.height) | further
    return views


def stored_traces(run: Run, grades: pl.DataFrame) -> pl.DataFrame:
    """The traces that `grades` names, joined with those rows."""
    # Refuses a damaged or foreign file by name.
    count_rows(run.traces, "traces")
    wanted = pl.col("problem_id").is_in(grades["problem_id"].to_list())
    stored = pl.scan_parquet(run.traces, glob=False).select(_COLUMNS).filter(wanted)
    collected = stored.collect(engine="streaming")
    return grades.drop("finish").join(collected, on=_KEY, maintain_order="left")


def size(value: Any) -> int:
    """Bytes in the page, where each of < > & ' takes an escape of six."""
    text = json.dumps(value)
    return len(text) + 5 * sum(map(text.count, "<>&'"))


def traces_within(room: int) -> int:
    return max(1, min(MAX_TRACES, room // _ROOM_FOR_A_TRACE))


def right_and_wrong(grades: pl.DataFrame, limit: int) -> pl.DataFrame:
    """Right and wrong traces in turn, one a problem. Ids are hashes, so their order is blind."""
    ordered = grades.sort(_KEY).unique("problem_id", keep="first", maintain_order=True)
    turn = pl.int_range(pl.len()).over(pl.col("correct").fill_null(False))
    return ordered.sort(turn, "problem_id").head(limit)


def trace_view(
    trace: Json, scores: Mapping[str, Sequence[Json]], segments: Sequence[Json], room: int
) -> Json:
    """`trace` is a stored trace joined with its grade; `scores` are each PRM's rows for it.

    A segment has an `end` and a `label`, and may have `projections` by layer.
    """
    text = trace["problem"] + trace["text"]
    # Characters of one step, so that a dozen steps fit even with their candidates.
    limit = max(40, room // 25 * len(text) // size(text))
    view = {name: trace[name] for name in ("sample", "finish", "correct", "tokens", "split")}
    view["problem"] = shorten(trace["problem"], 3 * limit)
    view["gold"] = trace.get("gold") and shorten(trace["gold"], 100)
    view["answer"] = trace["answer"] and shorten(trace["answer"], 100)
    room -= size(view) + _OVERHEAD
    steps = _steps(trace, scores, segments, room)
    if size(steps) > room:
        steps = _both_ends(_steps(trace, scores, segments, limit), room)
    return view | {"steps": steps}


def _steps(
    trace: Json, scores: Mapping[str, Sequence[Json]], segments: Sequence[Json], limit: int
) -> list[Json]:
    by_step = {prm: {row["step"]: row for row in rows} for prm, rows in scores.items()}
    ends = {each["end"]: each for each in segments if each["label"] != "rest"}
    steps, scored = [], count()
    for index, (start, end) in enumerate(spans(trace["step_ends"])):
        text = trace["text"][start:end]
        # A PRM numbers only the steps that hold any text.
        place = next(scored) if bare_step(text) else None
        rewards = {prm: _reward(rows[place]) for prm, rows in by_step.items() if place in rows}
        step: Json = {"number": index + 1, "text": shorten(text, limit), "rewards": rewards}
        if trace["candidates"]:
            step["candidates"] = [
                _reward(each)
                | {"text": "" if each["chosen"] else shorten(each["text"], limit // 3)}
                | {"chosen": each["chosen"]}
                for each in trace["candidates"][index]
            ]
        if end in ends:
            step["ends"] = ends[end]["label"]
            if along := ends[end].get("projections"):
                step["projections"] = {layer: rounded(value) for layer, value in along.items()}
        steps.append(step)
    return steps


def reward_of(scored: Json) -> float | None:
    """Of a step's scores, or of a candidate."""
    if scored.get("reward") is None and scored["logit"] is not None:
        return (1 + math.tanh(scored["logit"] / 2)) / 2
    return scored.get("reward")


def _reward(scored: Json) -> Json:
    reward, logit = rounded(reward_of(scored)), rounded(scored["logit"])
    return {"reward": reward, "logit": logit, "overflow": scored["overflow"]}


def rounded(value: float | None) -> float | None:
    """JSON has no infinity."""
    return float(f"{value:.4g}") if value is not None and math.isfinite(value) else None


def within(items: Iterable[Json], room: int) -> list[Json]:
    kept = []
    for item in items:
        room -= size(item) + 2
        if room < 0:
            break
        kept.append(item)
    return kept


def _both_ends(steps: list[Json], room: int) -> list[Json]:
    """A long trace loses its middle, and says so."""
    if size(steps) <= room:
        return steps
    head = within(steps, 2 * room // 3)
    tail = within(reversed(steps[len(head) :]), room // 3)[::-1]
    return [*head, {"left_out": len(steps) - len(head) - len(tail)}, *tail]
