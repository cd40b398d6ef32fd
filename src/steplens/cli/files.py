"""`steplens import`, `grade` and `score`: a file in, one JSON line per response out."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import chain, islice
from typing import Annotated, Any

import typer

from steplens.api.entries import ENTRY, entry_of, study_around
from steplens.cli import options
from steplens.core.records import Solution
from steplens.core.steps import response_of
from steplens.errors import InputError


@options.with_option_groups
def import_file(
    file: options.File, scores: options.Scores = None, *, reading: options.Reading
) -> None:
    """Show how a file of responses is read: one JSON line for each, and notes on stderr."""
    # Imported here, so that `--help` and the other commands do not wait for Arrow.
    from steplens.importing.labels import holds_labels, solution_rows
    from steplens.importing.samples import Samples, given_scores
    from steplens.importing.table import open_table

    style = reading.style()
    table = open_table(reading.source(file), None)
    if holds_labels(table):
        for solution, _ in solution_rows(table):
            text = style.separator.join(solution.steps)
            _print(solution.problem, text, None, steps=len(solution.steps), labels=solution.labels)
    else:
        samples = Samples(table, style, need_gold=True)
        samples.check()
        recorded = given_scores(table, style, scores or [])
        for number, (_, problem, trace) in enumerate(samples):
            more: dict[str, Any] = {"tokens": trace.spent_tokens} if table.column("tokens") else {}
            if recorded:
                more["scores"] = {name: own.get(number) for name, own in recorded.items()}
            _print(
                problem.text,
                trace.text,
                problem.gold,
                steps=len(trace.step_ends),
                finish=trace.finish,
                **more,
            )
    print(table.report.summary(listed=None), file=sys.stderr)


@options.with_option_groups
def grade_file(
    file: options.File, function: options.Checker = None, *, reading: options.Reading
) -> None:
    """Grade each response against its gold: one JSON line for each, and the accuracy on stderr."""
    from steplens.grading.grader import Grade, Grader
    from steplens.importing.problems import OR_OWN_GRADES, SUPPLY_PROBLEMS
    from steplens.importing.samples import read_samples

    style = reading.style()
    source = reading.source(file)
    samples = read_samples(source, style, need_gold=True, need_question=False)
    table = samples.table
    if not (table.column("gold") or table.column("correct") or reading.problems or function):
        raise table.missing("gold", f", or supply the golds with {SUPPLY_PROBLEMS}{OR_OWN_GRADES}")
    samples.check(grades=not function)
    verdicts: Counter[bool | None] = Counter()
    with Grader(function=function) as grader:
        for place, problem, trace in samples:
            maths = replace(problem, tests=None)
            grade = grader.grade(maths, trace.answer_text, finished=not trace.truncated)
            if (own := None if function else samples.own_grade(trace, problem)) is not None:
                grade = Grade(grade.answer, own)
                table.report.counts["responses that keep the file's own grade"] += 1
            if grade.failure:
                table.report.notes.append(f"not graded: {place}: {grade.failure}")
            verdicts[grade.correct] += 1
            _print(
                problem.text, trace.text, problem.gold, answer=grade.answer, correct=grade.correct
            )
    print(table.report.summary(listed=None), file=sys.stderr)
    right, graded = verdicts[True], verdicts[True] + verdicts[False]
    if not graded:
        raise InputError(f"{table.name}: no response could be graded; the reasons are above")
    counts = {"not graded": verdicts[None], "not used": len(table.report.unusable)}
    beside = "".join(f"; {count} {what}" for what, count in counts.items() if count)
    print(f"{right} of {graded} correct ({right / graded:.1%}){beside}", file=sys.stderr)


def _print(problem: str, response: str, gold: str | None, **more: Any) -> None:
    print(json.dumps({"problem": problem or None, "response": response, "gold": gold, **more}))


@options.with_option_groups
def score(
    file: options.File,
    prm: Annotated[str, typer.Option(metavar="NAME", help=options.PRM_HELP)],
    signature: options.Signature = None,
    tokenizer: options.Tokenizer = None,
    overflow: Annotated[
        str | None, typer.Option(help="Past the PRM's context: window, extend or error.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")] = None,
    *,
    weights: options.Weights,
    reading: options.Reading,
) -> None:
    """Score the steps of each response with a PRM: one JSON line for each, in the file's order."""
    # Imported here, so that `--help` and the other commands do not wait for Arrow.
    from steplens.config.models import RewardSpec
    from steplens.config.specs import scorer_spec
    from steplens.core.storage import chunked
    from steplens.importing.labels import holds_labels, solution_rows
    from steplens.importing.reward_columns import cells_of_file
    from steplens.importing.samples import Samples
    from steplens.importing.table import open_table
    from steplens.models.scorers.base import ScoringError
    from steplens.models.scorers.factory import open_reward, open_scorer
    from steplens.models.scorers.rewards import STAND_IN_IDS

    settings = weights.settings() | options.given(
        overflow=overflow, signature=signature, tokenizer=tokenizer
    )
    study = study_around("prms", entry_of("prms", prm, **settings), options.given(device=device))
    spec = scorer_spec(study, ENTRY)
    style = reading.style()
    table = open_table(reading.source(file), None)
    rows: Iterator[tuple[Solution, dict[str, Any]]]
    if holds_labels(table):
        rows = (
            (s, {"response": style.separator.join(s.steps), "gold": None, "labels": s.labels})
            for s, _ in solution_rows(table)
        )
    else:
        samples = Samples(table, style, need_gold=True)
        samples.check(grades=False)
        rows = (
            (response_of(trace), {"response": trace.text, "gold": problem.gold})
            for _, problem, trace in samples
        )
    # A file that cannot be used is refused before gigabytes of weights are fetched.
    first = list(islice(rows, 1))
    # What a user's function prints must not mix with the JSON lines.
    with redirect_stdout(sys.stderr):
        reward = None
        if isinstance(spec, RewardSpec):
            if holds_labels(table):
                raise InputError(f"{file}: holds labelled steps, but {prm} rates whole responses")
            reward = open_reward(spec, cells_of_file(table.source, style))
        model = reward or open_scorer(spec, study.runtime)
    for done, chunk in enumerate(chunked(chain(first, rows), study.runtime.batch_size)):
        solutions = [solution for solution, _ in chunk]
        try:
            with redirect_stdout(sys.stderr):
                scored = model.score(solutions)
        except ScoringError as error:
            number = done * study.runtime.batch_size + solutions.index(error.solution) + 1
            raise InputError(f"{file}, response {number}: {error}") from error
        for (solution, known), scores in zip(chunk, scored, strict=True):
            line = {
                "problem": solution.problem,
                **known,
                "steps": solution.steps,
                # A training reward has no log-odds, and may give None.
                "rewards": [each.reward if each.parsed or not reward else None for each in scores],
                "logits": [None if reward else each.logit for each in scores],
                "overflow": [each.overflow for each in scores],
            }
            print(json.dumps(line), flush=True)
            if overflowing := sum(each.overflow for each in scores):
                table.report.counts["steps past the PRM's context"] += overflowing
    if reward and any(part.has_stand_in_ids for part in reward.parts):
        table.report.notes.append(STAND_IN_IDS)
    print(table.report.summary(listed=None), file=sys.stderr)
