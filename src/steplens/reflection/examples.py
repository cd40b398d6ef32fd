"""What the report's viewers show of reflection: segments, projections and steered traces."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import polars as pl

from steplens.core.records import Trace
from steplens.core.storage import read_table
from steplens.reflection.direction import Directions
from steplens.reflection.findings import ADVICE, STEERING, arm_name, capitalised, trade_off
from steplens.reflection.segments import count_reflections, reflection_starts, segment
from steplens.report.contents import Annotator, Boundaries, Examples, Json, Results, Run
from steplens.report.examples import trace_views, traces_within

_KEY = ["problem_id", "sample"]
_TRACE = ["problem", "sample", "text", "finish", "step_ends", "thinking_end", "answer_start"]


def segments_of(run: Run, traces: pl.DataFrame) -> dict[str, Json]:
    """Each trace's `segments`, with their projections, and its number of `reflections`."""
    stored = (
        read_table(run.segments).join(traces.select(_KEY), on=_KEY, maintain_order="left")
        if run.segments
        else None
    )
    layers = projections(run.boundaries) if run.boundaries else {}
    annotations = {}
    for row in traces.iter_rows(named=True):
        key = {name: row[name] for name in _KEY}
        if stored is not None:
            segments = stored.filter(**key).to_dicts()
            reflections = sum(each["label"] == "checkpoint" for each in segments)
        elif run.reflects:
            # Guided and steered traces have no stored segments. `steering` counts them this way.
            trace = Trace(**{name: row[name] for name in _TRACE})
            segments = [asdict(each) for each in segment(trace, reflection_starts(trace))]
            reflections = count_reflections(trace)
        else:
            continue
        for layer, rows in layers.items():
            for number, value in rows.filter(**key).select("segment", "projection").rows():
                segments[number].setdefault("projections", {})[layer] = value
        annotations[row["problem_id"]] = {"segments": segments, "reflections": reflections}
    return annotations


def projections(files: Boundaries) -> dict[str, pl.DataFrame]:
    """The dump's rows with a `projection`, by the name of the layer.

    A dot product alone means nothing to a reader, so it is rescaled: on the problems that gave the
    direction, terminations average 0 and check-points 1.
    """
    from steplens.core.activations import read_rows, stream_layer

    vectors = Directions.load(files.direction).vectors
    if vectors is None:
        return {}
    layers = {read_table(files.points)["layer"][0]: ""}
    if files.steering_layers:
        chosen = read_table(files.steering_layers).filter("chosen")["layer"].item()
        layers[chosen] = " (for steering)"
    rows, found = read_rows(files.dump), {}
    origin = pl.col("projection").filter(~pl.col("checkpoint"), split="train").mean()
    for layer, remark in layers.items():
        vector = vectors[layer].astype(np.float64)
        if vector.any():
            along = np.concatenate([part @ vector for part in stream_layer(files.dump, layer)])
            scaled = rows.with_columns(projection=along / (vector @ vector))
            found[f"layer {layer}{remark}"] = scaled.with_columns(pl.col("projection") - origin)
    return found


def sweep_views(results: Results, room: int) -> list[Json]:
    """A sweep's runs show the same problems, chosen by their outcome at the setting shown first."""
    share, views = room // max(1, sum(map(len, results.sweeps))), []
    for unsteered, *others in (sweep for sweep in results.sweeps if sweep[1:]):
        names = {"policy": unsteered.policy, "dataset": unsteered.dataset}
        measured = results.by(STEERING, "method", "beta", "setting", **names)
        advice = results.by(ADVICE, "method", "beta", "setting", policy=names["policy"], best=True)
        advised = next((run for run in others if _arm(run) in advice), None)
        opening = advised or _mildest(others)
        limit = max(3, 2 * traces_within(share))
        first = by_outcome(read_table(unsteered.grades), read_table(opening.grades), limit)
        if first.is_empty():
            continue
        settings = []
        for run in sorted(others, key=_order):
            grades = read_table(run.grades).join(first, on=_KEY, how="semi")
            name = capitalised(arm_name(*_arm(run))) + (" (recommended)" if run is advised else "")
            cost = "".join(f"It {trade_off(row)}." for row in measured.get(_arm(run), []))
            shown = {"name": name, "cost": cost, "first": run is opening}
            settings.append(shown | {"traces": trace_views(run, grades, share)})
        views.append(
            {
                **names,
                "problems": first["problem_id"].to_list(),
                "outcomes": {str(k): v for k, v in first.select("outcome", "outcomes").rows()},
                "unsteered": trace_views(unsteered, first, share),
                "settings": settings,
            }
        )
    return views


def by_outcome(unsteered: pl.DataFrame, steered: pl.DataFrame, limit: int) -> pl.DataFrame:
    """First samples of problems that steering won, lost or left alone, in their true proportion.

    An outcome that occurs gets at least one. The column `outcomes` counts its problems.
    """
    other = steered.filter(sample=0).select("problem_id", steered="correct")
    change = pl.col("steered").cast(pl.Int8) - pl.col("correct").cast(pl.Int8)
    rows = unsteered.filter(sample=0, split="test").join(other, on="problem_id").sort("problem_id")
    rows = rows.with_columns(outcome=change).drop_nulls("outcome")
    rows = rows.with_columns(outcomes=pl.len().over("outcome"))
    # Divisor apportionment: an outcome's next seat is due when its share has earned it.
    due = pl.int_range(pl.len()).over("outcome") / pl.col("outcomes")
    return rows.sort(due, "outcome").head(max(limit, rows["outcome"].n_unique()))


def _arm(run: Run) -> tuple[str, float | None, float | None]:
    return run.method, run.beta, run.setting


def _order(run: Run) -> tuple[bool, str, float, float]:
    return run.method != "direction", run.method, run.beta or 0, run.setting or 0


def _mildest(runs: Sequence[Run]) -> Run:
    """The direction's smallest positive beta, if it has one."""
    return min(
        runs, key=lambda run: (run.method != "direction", (run.beta or 0) < 0, run.beta or 0)
    )


SEGMENTS = Annotator(segments_of)
STEERED = Examples("steered", 4_000_000, sweep_views)
