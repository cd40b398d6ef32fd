"""Choose the layer to steer from trials on validation problems: one row per candidate."""

from pathlib import Path
from statistics import fmean

from steplens.config.guidance import Grading
from steplens.config.reflection import Cues
from steplens.core.records import Problem
from steplens.core.storage import read_problems, read_provenance, read_traces
from steplens.grading.grader import Grader
from steplens.reflection.layer_choice import Trial, candidate_table
from steplens.reflection.segments import count_cued, reflection_starts
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@Stage(id="steering.layer", version=1)
def run(
    job: Job,
    *,
    unsteered: Path,
    trials: dict[int, Path],
    problems: Path,
    grading: Grading,
    cues: Cues | None = None,
) -> None:
    """With `cues`, the steps that have one stand in for reflections."""
    by_id = {problem.id: problem for problem in read_problems(problems)}
    # One grader serves all trials; a job for each would mostly wait for its own to start.
    with Grader(**dict(grading), allow_network=job.runtime.allow_network) as grader:
        base = _measure(unsteered, by_id, grader, cues)
        layers = job.progress(sorted(trials), None, "layers")
        measured = {layer: _measure(trials[layer], by_id, grader, cues) for layer in layers}
    notes = {layer: read_provenance(path, "traces").get("note") for layer, path in trials.items()}
    job.write_table(candidate_table(measured, base, notes))


def _measure(
    file: Path, problems: dict[str, Problem], grader: Grader, cues: Cues | None
) -> Trial | None:
    """A trace on which the grader fails is left out, as in every table."""
    rows = []
    for trace in read_traces([file]):
        answer = None if trace.truncated else trace.answer_text
        grade = grader.grade(problems[trace.problem_id], answer)
        steps = count_cued(trace, cues) if cues else len(reflection_starts(trace))
        counts = steps, len(trace.token_ids or [])
        if grade.correct is not None:
            rows.append((*counts, grade.correct, grade.answer is not None))
    return Trial(*map(fmean, zip(*rows, strict=True))) if rows else None
