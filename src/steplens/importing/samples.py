"""`read_samples`: the responses of a file with their problems, scores and caveats."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import multimode
from typing import Any

from steplens.config.data import Source
from steplens.config.models import Style
from steplens.core.records import Problem, Trace, split_options
from steplens.core.storage import read_problems, read_provenance
from steplens.errors import InputError
from steplens.importing.cache import cached, is_shared, reserve
from steplens.importing.evidence import Excerpt, check_reading
from steplens.importing.names import suggests, tier
from steplens.importing.problems import ReadDataset, problem_of
from steplens.importing.questions import ProblemIndex, squeezed
from steplens.importing.report import ImportReport, RowError, Unusable
from steplens.importing.scores import ScoreColumns
from steplens.importing.table import Table, choose_gold, open_table
from steplens.importing.traces import Response, ResponseReader


def read_samples(
    source: Source,
    style: Style,
    data_dir: Path | None = None,
    *,
    scores: Sequence[str] = (),
    need_gold: bool = False,
    need_question: bool = True,
) -> "Samples":
    """Read a file of responses, with the score columns that `scores` names.

    `need_gold` says that no dataset supplies the golds, so that the file's own must be clear.
    Within `shared_reading`, a later call for the same content returns the same value.
    """
    last: list[Samples] = cached(("samples", need_gold, need_question), source, data_dir, list)
    if last and last[0].serves(style, scores):
        return last[0]
    last.clear()
    table = open_table(source, data_dir)
    samples = Samples(table, style, scores, need_gold=need_gold, need_question=need_question)
    if reserve("traces", table.characters):
        samples.keep()
        last.append(samples)
    return samples


def given_scores(table: Table, style: Style, names: Sequence[str]) -> dict[str, dict[int, Any]]:
    """The scores of each response by its number, in the named columns or else in the likely ones.

    This takes a pass of its own, and notes in the table's report how each column was read.
    """
    likely = (key for key in table.free_columns() if suggests("score", key))
    wanted, found = names or [".".join(column) for column in likely], {}
    if not wanted:
        return {}
    columns = Samples(table.fork(ImportReport()), style, wanted).scores()
    for name in wanted:
        try:
            scores = columns.column(name)
        except InputError:
            if names:
                raise
            continue
        table.report.notes.append(str(scores))
        lists = defaultdict(list)
        for record, value in zip(scores.records.tolist(), scores.given.tolist(), strict=True):
            lists[record].append(value)
        is_single = len(lists) == len(scores.records)
        found[name] = {record: own[0] if is_single else own for record, own in lists.items()}
    return found


class Samples:
    """Iterating gives each usable `Response` in the order of the file.

    Responses that are not kept in memory are streamed, and so can be iterated only once.
    """

    def __init__(
        self,
        table: Table,
        style: Style,
        scores: Sequence[str] = (),
        *,
        need_gold: bool = False,
        need_question: bool = True,
    ) -> None:
        self.table = table
        self.report = table.report
        """What the reading chose, dropped and doubted. It is complete after the last response."""
        self._style = style
        self._reader = ResponseReader(
            table, style, need_question=need_question, need_gold=need_gold
        )
        self.steps = self._reader.steps
        """The training step of each response that has been read, by its place."""
        self._gold = None
        with suppress(InputError):  # The dataset has the golds, so these need not be clear.
            self._gold = table.column("gold") if need_gold else choose_gold(table)
        self._scores = ScoreColumns(table, scores, with_others=bool(scores) or is_shared())
        self._dropped_before = array("q")
        """For each response, the number of unusable records before it."""
        self._stream = self._read()
        self._kept: list[Response] | None = None
        self._excerpt: tuple[set[tuple[str, str | None]], Excerpt] | None = None

    def __iter__(self) -> Iterator[Response]:
        if self._kept is not None:
            return iter(self._kept)
        if self._dropped_before:
            raise RuntimeError("these responses were streamed already; call read_samples again")
        return self._stream

    def check(self, *, grades: bool = True) -> None:
        """Stop if the file's own evidence shows a misreading, and report what it leaves in doubt.

        `grades` is false where our grader is not used. `matched` checks against its dataset.
        """
        excerpt = Excerpt(self._reader, lambda problem: problem)
        check_reading(excerpt, self.report, grades=grades, golds=True)

    def keep(self) -> None:
        self._kept = list(self._stream)

    def serves(self, style: Style, scores: Sequence[str]) -> bool:
        """Whether reading the file again in this style, for these scores, would give the same."""
        styles = [self._style]
        if self._style.thinking == "tags" and not self._reader.saw_thinking:
            styles.append(self._style.model_copy(update={"thinking": "none"}))
        return style in styles and all(map(self._scores.holds, scores))

    def scores(self) -> ScoreColumns:
        """The recorded scores of all responses. This reads a stream to its end."""
        for _ in self._stream:
            pass
        return self._scores

    def refuse_pooled_steps(self) -> None:
        """Stop if the responses read so far are of several checkpoints."""
        if len(steps := set(self.steps.values())) > 1:
            name = self.report.columns.get("step", "step")
            raise InputError(
                f"{self.table.name}: holds {len(steps)} training steps, which are not one model. "
                "Give the policy `rollouts: true` to follow the run, keep one step with "
                f"`where: {{{name}: {max(steps)}}}`, or pool them with `columns: {{step: ''}}`"
            )

    def own_grade(self, trace: Trace, problem: Problem) -> bool | None:
        """A file's grade counts where nothing else can grade, or where the user named it."""
        is_named = "correct" in self.table.source.columns
        return trace.correct if is_named or not (problem.gold or problem.tests) else None

    def matched(
        self,
        problems: list[Problem],
        origin: Mapping[str, str],
        report: ImportReport,
        *,
        grades: bool = True,
    ) -> Iterator[Response]:
        """The responses to a dataset's problems, whose `origin` is from their `ImportReport`.

        After the last, `report` holds the file's own report and the responses that did not match.
        """
        index = ProblemIndex(problems)
        is_own = "sha256" in origin and origin["sha256"] == self.report.origin.get("sha256")
        if not (self._excerpt and self._excerpt[0] == _keys(problems)):
            excerpt = Excerpt(self._reader, lambda own: index.find(own.text))
            self._excerpt = _keys(problems), excerpt
        check_reading(self._excerpt[1], report, grades=grades, golds=is_own)
        disputed = self._disputed if self._states_golds(is_own) else set()
        counts: Counter[str] = Counter()
        unmatched: list[tuple[int, Unusable]] = []
        example, places = "", dict[str, str]()
        for number, (place, own, trace) in enumerate(self):
            problem = index.find(trace.problem)
            if problem is None and index.with_any_options(trace.problem):
                reason = "its options are not the dataset's, or stand in another order"
            elif problem is None:
                reason = "its problem is not among those of the dataset"
                if is_own and not own.gold and self.table.column("gold"):
                    reason += ", having no gold"
            elif origin.get("options") == "shuffled" and not split_options(trace.problem)[1]:
                reason = "does not show its options, and the dataset's are shuffled"
            elif own.gold not in (None, problem.gold) and squeezed(own.text) in disputed:
                reason = "has the question of another row, but another gold"
            else:
                # Numbered anew, since two wordings of a prompt may be one problem.
                key = problem.id
                sample, correct = counts[key], self.own_grade(trace, problem)
                counts[key] += 1
                places.setdefault(key, place)
                is_same = trace.problem_id == key and trace.problem == problem.text
                if not (is_same and trace.sample == sample and trace.correct is correct):
                    trace = replace(trace, problem=problem.text, sample=sample, correct=correct)
                yield Response(place, problem, trace)
                continue
            unmatched.append((self._dropped_before[number], Unusable(place, reason)))
            example = example or f"{place} asks {trace.problem[:100]!r}: {reason}"
        if not counts:
            raise InputError(
                f"{self.table.name}: none of its questions is among the dataset's {len(problems)} "
                f"problems ({example}); list it under the dataset that it answers, name the right "
                "column with `columns: {problem: NAME}`, give the dataset `only_in` with this "
                "file, or make this file a dataset's `source`"
            )
        report.extend(self.report)
        in_order = sorted([*unmatched, *enumerate(self.report.unusable)], key=lambda pair: pair[0])
        report.unusable = [unusable for _, unusable in in_order]
        report.used = counts.total()
        report.notes.append(f"{len(counts)} of the dataset's {len(problems)} problems have traces")
        usual = max(multimode(counts.values()))
        if fewer := [places[key] for key, count in counts.items() if count < usual]:
            report.notes.append(
                f"problems with fewer than the usual {usual} responses, which a comparison of "
                f"{usual} samples leaves out: {len(fewer)} (at {'; '.join(fewer[:3])}"
                f"{'; …' if fewer[3:] else ''}). Any change to a question makes another problem"
            )

    def matched_to(self, problems: Path, report: ImportReport) -> Iterator[Response]:
        """The responses to a study's stored `problems`.

        Whether a checker grades them is no part of the calls that ask, so `data.caveats` checks
        the grades.
        """
        origin = read_provenance(problems, "problems").get("import", {}).get("origin", {})
        return self.matched(read_problems(problems), origin, report, grades=False)

    def report_on(self, dataset: ReadDataset, *, grades: bool = True) -> ImportReport:
        """What importing the responses as traces of a dataset would report."""
        report = ImportReport()
        responses = self.matched(dataset.problems, dataset.report.origin, report, grades=grades)
        if own := sum(response.trace.correct is not None for response in responses):
            report.notes.append(f"{own} responses keep the file's own grade")
        return report

    def _read(self) -> Iterator[Response]:
        for response, slot in self._reader:
            self._dropped_before.append(len(self.report.unusable))
            self._scores.add_response(response, slot, self._style.separator)
            yield response

    def _states_golds(self, is_own_dataset: bool) -> bool:
        """In another file than the dataset's, `answer` may be what each response answered."""
        if not self._gold:
            return False
        is_named = "gold" in self.table.source.columns
        return is_own_dataset or is_named or tier("gold", self._gold) == 0

    @cached_property
    def _disputed(self) -> set[str]:
        """The questions that the file gives with several golds."""
        golds = defaultdict(set)
        with self.report.muted():
            for row in self.table.rows():
                with suppress(RowError):
                    problem = problem_of(self.table, row)
                    golds[squeezed(problem.text)].add(problem.gold)
        return {question for question, found in golds.items() if len(found - {None}) > 1}


def _keys(problems: list[Problem]) -> set[tuple[str, str | None]]:
    return {(problem.text, problem.gold) for problem in problems}
