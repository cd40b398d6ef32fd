"""The tables of search and selection, and what they say of each scorer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from steplens.core.findings import Caveat, Evidence, Finding, conclude, decisive
from steplens.core.stats.comparison import Comparison
from steplens.importing.findings import CAVEATS, import_caveats
from steplens.importing.scores import ALL_EQUAL
from steplens.report.contents import Json, Results, Table, section
from steplens.report.published import Exhibit, Line, Ours, Pair
from steplens.report.wording import (
    JUDGE_FIX,
    anchor,
    as_decision,
    bounded,
    counted,
    few_problems,
    grouped,
    listed,
    noted,
    number,
    percent,
    percent_range,
    point_range,
    points,
    trace_caveats,
    with_caveats,
)
from steplens.selection.accuracy import AccuracyRow, RewardRow, ScalingRow
from steplens.selection.ranking import RankingRow
from steplens.selection.selection import SelectionRow, comparisons_in, strategy_columns
from steplens.selection.strategies import STRATEGIES
from steplens.selection.verdicts import VerdictRow

VERDICTS = Table(
    "verdicts",
    VerdictRow,
    "What a guided search gains",
    needs=("accuracy",),
    method="Guidance is set against one unguided sample, against a majority vote of as many "
    "samples as its tokens would buy, and against steps chosen at random, on the same problems.",
)
SELECTION = Table(
    "selection",
    SelectionRow,
    "What choosing among samples gains",
    keys=("aggregate", "n"),
    needs=("accuracy",),
    method="Best-of-N takes the sample that the PRM rates highest, and is set against one sample "
    "and against a majority vote of the same N, on the same problems. Accuracies are means over "
    "the subsets of N samples.",
    further=lambda: {k: v for each in strategy_columns() for k, v in each.meanings.items()},
)
ACCURACY = Table(
    "accuracy",
    AccuracyRow,
    "The accuracy of each method",
    keys=("method",),
    needs=("verdicts", "selection"),
)
REWARDS = Table("rewards", RewardRow, "The level and spread of the rewards")
SCALING = Table("scaling", ScalingRow, "Accuracy against tokens", keys=("method", "n"))
RANKING = Table(
    "ranking",
    RankingRow,
    "The scorers in order",
    keys=("rank",),
    method="Differences are paired by problem, and the intervals of all pairs hold together. Two "
    "PRMs cannot be told apart if the interval of their difference includes 0.",
)

SEARCH = "guided search"
_BEST_OF_N = STRATEGIES["best_of_n"].label
_VERDICT = attrgetter("verdict")
_MEASURES = {
    "best_of_n": "best-of-{n} accuracy",
    "auroc": "AUROC over whole traces",
    "tuned_f1": "F1 at a threshold chosen on other problems",
}


class Outcome(NamedTuple):
    """How a use of a scorer fared against one sample, a vote and a random choice."""

    verdict: str
    clause: str
    """For the headline of a verdict."""
    summary: str
    """For the decision. Where datasets differ, the first in `OUTCOMES` speaks for them."""


_HARM, _HELP = "does harm {where} ({change})", "helps {where} ({change})"
OUTCOMES = {
    "harms": Outcome("harms", "harms {policy}", _HARM),
    "harms_and_loses": Outcome("harms", "harms {policy} and loses to {vote}", _HARM),
    "loses": Outcome(
        "loses_to_vote",
        "loses to {vote} for {policy}",
        "loses to the vote by {deficit} points {where} ({change})",
    ),
    "open": Outcome("cannot_tell", "cannot be judged for {policy}", "cannot be judged {where}"),
    "beats_vote": Outcome("helps", "helps {policy} and beats {vote}", _HELP),
    "helps": Outcome("helps", "helps {policy}", _HELP),
    "beats_cheaper_vote": Outcome(
        "helps", "helps {policy} and beats a vote that spent fewer tokens", _HELP
    ),
    "like_vote": Outcome("helps", "helps {policy} but is not shown to beat {vote}", _HELP),
    "lacks_vote": Outcome(
        "helps", "helps {policy} but has too few samples to be set against {vote}", _HELP
    ),
    "like_random": Outcome(
        "inconclusive",
        "is not shown to beat {random} for {policy}",
        "is not shown to beat a random choice {where} ({change})",
    ),
    "inconclusive": Outcome(
        "inconclusive",
        "is inconclusive for {policy}",
        "is not shown to help {where} ({change}, which may be chance)",
    ),
    "no_effect": Outcome("no_effect", "has no effect on {policy}", "has no effect {where}"),
    "unmeasured": Outcome(
        "cannot_tell", "could not be measured for {policy}", "could not be measured {where}"
    ),
}
# The first verdict that any dataset has is that of them all.
_PRECEDENCE = ("harms", "loses_to_vote", "cannot_tell", "inconclusive", "no_effect", "helps")


@dataclass(frozen=True)
class Gains:
    """The comparisons of one use of a scorer on one dataset, and their outcome."""

    prm: str
    policy: str
    dataset: str
    use: str
    """`SEARCH`, or the label of a strategy."""
    over_one: Comparison | None
    over_vote: Comparison | None
    over_random: Comparison | None
    outcome: str = "unmeasured"
    """As measured: a key of `OUTCOMES`."""
    open_because: Sequence[Caveat] = ()
    """The caveats that could change the verdict."""

    @property
    def comparisons(self) -> list[Comparison | None]:
        return [self.over_one, self.over_vote, self.over_random]

    @property
    def settled(self) -> str:
        return "open" if self.open_because else self.outcome


def caveats_of(results: Results, prm: str, policy: str, dataset: str) -> list[Caveat]:
    """What limits every verdict on a scorer, policy and dataset. One with a `shift` may turn it."""
    rewards = results.rows(REWARDS, prm=prm, policy=policy, dataset=dataset)
    caveats = import_caveats(results, policy, dataset) + noted(*rewards)
    rows = results.rows(SELECTION, headline=True, prm=prm, policy=policy, dataset=dataset)
    if any(ALL_EQUAL in (row.assumed or "") for row in rows):
        caveats.append(Caveat(f"{prm}: {ALL_EQUAL}", "Check that it is the column of rewards."))
    return caveats


def unknown_rows(results: Results, gains: Gains) -> list[Caveat]:
    """One caveat for all the unknown grades and scores that could move these gains."""
    shifts = [each.shift for each in gains.comparisons if each and each.shift and any(each.shift)]
    if not shifts:
        return []
    where = {"prm": gains.prm, "policy": gains.policy, "dataset": gains.dataset}
    if gains.use == SEARCH:
        methods = {"pass@1", "guided", "random_step"}
        unscored = sum(row.unparsed or 0 for row in results.rows(VERDICTS, **where))
    else:
        methods = {"pass@1"}
        unscored = sum(row.unscored or 0 for row in results.rows(SELECTION, headline=True, **where))
    runs = [row for row in results.rows(ACCURACY, **where) if row.method in methods]
    ungraded = sum(row.grader_failures or 0 for row in runs)
    causes, fixes, place = [], [], ranked_on(gains.policy, gains.dataset)
    if ungraded:
        causes.append(f"The grader failed on {counted(ungraded, 'sample')} of {place}.")
        fixes.append("See the grader's log, and grade them in the file or by `grading.function`.")
    if unscored:
        is_judge = gains.use == SEARCH or any(r.unparsed for r in results.rows(REWARDS, **where))
        lacking = "verdict on a step of" if is_judge else "score to"
        causes.append(f"{gains.prm} gave no {lacking} {counted(unscored, 'sample')} of {place}.")
        fixes.append(JUDGE_FIX if is_judge else "Score them.")
    shift = min(fall for fall, _ in shifts), max(rise for _, rise in shifts)
    return [Caveat(" ".join(causes), " ".join(fixes), ungraded + unscored, where, shift)]


@lru_cache(maxsize=1)
def all_gains(results: Results) -> list[Gains]:
    """Searches come first, then best-of-N, then the other strategies that need a scorer."""
    margin = results.statistics.margin

    def judged(gains: Gains, vote_is_cheaper: bool = False) -> Gains:
        def rule(*comparisons: Comparison | None) -> str:
            return OUTCOMES[_outcome(comparisons, vote_is_cheaper)].verdict

        caveats = caveats_of(results, gains.prm, gains.policy, gains.dataset)
        caveats += unknown_rows(results, gains)
        measured = [
            each.shifted(0, margin) if each and each.verdict == "cannot_tell" else each
            for each in gains.comparisons
        ]
        outcome = _outcome(measured, vote_is_cheaper)
        # A scorer may clearly help, while its lead over the vote depends on what is unknown.
        if outcome.startswith("beats") and decisive(measured[1:2], caveats, margin, _VERDICT):
            outcome = "like_vote"
        turning = decisive(measured, caveats, margin, rule)
        return replace(gains, outcome=outcome, open_because=[*gains.open_because, *turning])

    found = []
    for (prm, policy, dataset), (row,) in results.by(VERDICTS, "prm", "policy", "dataset").items():
        own = Gains(prm, policy, dataset, SEARCH, row.over_one, row.over_vote, row.over_random_step)
        found.append(judged(own, bool(row.vote_samples_needed)))
    for values in results.frame(SELECTION, headline=True).iter_rows(named=True):
        names, made = (values["prm"], values["policy"], values["dataset"]), comparisons_in(values)
        doubts = [_needs_gold(values["prm"])] if values.get("is_the_grade") else []
        for name, strategy in STRATEGIES.items():
            if (over_one := made.get((name, "pass@1"))) and over_one.verdict:
                rivals = made.get((name, "majority")), made.get((name, "random"))
                own = Gains(*names, strategy.label, over_one, *rivals, open_because=doubts)
                found.append(judged(own))
    return sorted(found, key=lambda each: (each.use != SEARCH, each.use != _BEST_OF_N))


def verdict_on(results: Results, topic: str, prm: str, policy: str) -> Finding:
    """Whether a scorer helps a policy: by a search where there is one, and else by best-of-N."""
    own = {"prm": prm, "policy": policy}
    gains = [each for each in all_gains(results) if (each.prm, each.policy) == (prm, policy)]
    searched = results.by(VERDICTS, "dataset", **own)
    selected = results.by(SELECTION, "dataset", headline=True, **own)
    accuracies = results.by(ACCURACY, "dataset", **own)
    evidence, details = [], []
    for dataset, rows in sorted(accuracies.items()):
        methods = {row.method: row for row in rows}
        choosing = []
        for row in selected.get(dataset, []):
            peers = results.rows(SELECTION, n=row.n, dataset=dataset, **own)
            others = [each for each in gains if each.dataset == dataset]
            choosing = [*_selection_evidence(results, row, peers, others)]
            choosing[0] = with_caveats(choosing[0], _sample_caveats(methods))
        if len(accuracies) > 1:
            choosing = [replace(each, label=f"{each.label}, {dataset}") for each in choosing]
        if dataset in searched:
            details += choosing
            choosing = [_search_evidence(results, dataset, searched[dataset][0], methods)]
        first, *rest = choosing or [_accuracy_evidence(results, dataset, methods)]
        evidence += [with_caveats(first, caveats_of(results, prm, policy, dataset)), *rest]
    unsearched = {name: rows[0] for name, rows in selected.items() if name not in searched}
    guiding = [each for each in gains if each.use == SEARCH]
    picking = [each for each in gains if each.dataset in unsearched]
    sentences = [_headline(f"Guidance by {prm}", guiding)] if guiding else []
    if unsearched or not guiding:
        sentences.append(_selection_headline(prm, policy, unsearched, picking))
    deciding = guiding + [each for each in picking if each.use == _BEST_OF_N]
    verdicts = {OUTCOMES[each.outcome].verdict for each in deciding if each.over_one}
    finding = Finding(
        topic,
        next((verdict for verdict in _PRECEDENCE if verdict in verdicts), "cannot_tell"),
        " ".join(sentences),
        [caveat for each in deciding for caveat in unknown_rows(results, each)],
        evidence=evidence,
        details=details,
        anchor=anchor(prm, policy),
        advised=bool(deciding) and all(e.outcome in ("beats_vote", "helps") for e in deciding),
    )
    doubts = [caveat for each in deciding for caveat in each.open_because]
    return conclude(finding, doubts, f"whether {prm} helps {policy}")


@section("accuracy", "How accurate is each policy?", order=15, tables=(ACCURACY, CAVEATS))
def accuracy_without_a_scorer(results: Results) -> Iterator[Finding]:
    by_run = results.by(ACCURACY, "policy", "dataset", prm="")
    for policy, runs in grouped(by_run, lambda run: run[0]).items():
        evidence, shares = [], []
        for _, dataset in runs:
            methods = {row.method: row for row in by_run[policy, dataset]}
            read = import_caveats(results, policy, dataset)
            evidence.append(with_caveats(_accuracy_evidence(results, dataset, methods), read))
            if (accuracy := methods["pass@1"].accuracy) is not None:
                shares.append(f"{percent(accuracy)} on {dataset}")
        text = f"{policy} was run without guidance."
        text += f" Its accuracy is {listed(shares)}." if shares else ""
        verdict, link = "measured" if shares else "cannot_tell", anchor(None, policy)
        yield Finding("accuracy", verdict, text, evidence=evidence, anchor=link)


@section("ranking", "Which PRM?", order=30, tables=(RANKING,))
def ranking(results: Results) -> Iterator[Finding]:
    groups = results.by(RANKING, "policy", "dataset")
    findings = [_ranked(ranked_on(*key), rows) for key, rows in groups.items() if len(rows) > 1]
    yield from findings
    judged = {each.prm for each in all_gains(results)}
    if any(row.prm not in judged for rows in groups.values() for row in rows):
        yield from as_decision(findings)


def ranked_on(policy: str, dataset: str) -> str:
    return " on ".join(dict.fromkeys(filter(None, (policy, dataset))))


def measure_of(row: RankingRow) -> str:
    return _MEASURES[row.measure or ""].format(n=row.n)


def in_measure(row: RankingRow) -> str:
    """An accuracy is written in percent, and AUROC and F1 as they are."""
    return percent(row.accuracy) if row.measure == "best_of_n" else number(row.accuracy, ".3f")


def _needs_gold(prm: str) -> Caveat:
    return Caveat(
        f"{prm} looks like the grade itself, which needs the gold and so cannot choose in use.",
        f"If it was computed without the gold, set `prms.{prm}.uses_gold: false` in the study.",
    )


def _outcome(comparisons: Sequence[Comparison | None], vote_is_cheaper: bool) -> str:
    one, vote, random = (each.verdict if each else None for each in comparisons)
    if one is None:
        return "unmeasured"
    if vote == "harms":
        return "harms_and_loses" if one == "harms" else "loses"
    if one != "helps":
        return one
    if random not in (None, "helps"):
        return "like_random"
    if vote == "helps":
        return "beats_cheaper_vote" if vote_is_cheaper else "beats_vote"
    if vote:
        return "like_vote"
    return "lacks_vote" if vote_is_cheaper else "helps"


def _headline(subject: str, gains: Sequence[Gains]) -> str:
    """Of one use of a scorer for one policy, with a clause for each outcome."""
    policy = gains[0].policy
    rivals = {"vote": "a majority vote", "random": "a random pick among the answered samples"}
    if gains[0].use == SEARCH:
        rivals = {"vote": "a majority vote at equal tokens", "random": "steps chosen at random"}

    def numbers(each: Gains) -> str:
        against = {"one sample": each.over_one, "the vote": each.over_vote}
        against |= {rivals["random"]: each.over_random} if each.outcome == "like_random" else {}
        parts = [f"{points(c.gain.estimate)} against {name}" for name, c in against.items() if c]
        text = ", ".join(parts).replace(" ", " points ", 1).removesuffix(" against one sample")
        return f" ({text})" if parts else ""

    if [each.dataset for each in gains] == [policy]:
        # A file that is audited alone gives its name to both the policy and the dataset.
        clause = re.sub(r"( for| on)? \{policy\}", "", OUTCOMES[gains[0].outcome].clause)
        return f"{policy}: {subject} {clause.format(**rivals)}{numbers(gains[0])}."
    clauses: list[str] = []
    for outcome, own in grouped(gains, lambda each: each.outcome).items():
        clause = OUTCOMES[outcome].clause.format(policy="it" if clauses else policy, **rivals)
        clauses.append(f"{clause} on {listed(each.dataset + numbers(each) for each in own)}")
    return f"{subject} {'; it '.join(clauses)}."


def _selection_headline(
    prm: str, policy: str, by_dataset: Mapping[str, SelectionRow], gains: Sequence[Gains]
) -> str:
    uses = grouped(gains, lambda each: each.use)
    if best := uses.pop(_BEST_OF_N, None):
        sizes = {by_dataset[each.dataset].n for each in best}
        text = _headline(f"Best-of-{min(sizes) if len(sizes) == 1 else 'N'} by {prm}", best)
        # A scorer can be worth its compute in another strategy, where best-of-N is not.
        behind = {e.dataset for e in best if not e.over_vote or e.over_vote.verdict != "helps"}
        for use, own in uses.items():
            wins = [
                (f"on {each.dataset} " if best[1:] else "")
                + f"({points(each.over_vote.gain.estimate)} points)"
                for each in own
                if each.dataset in behind and each.over_vote and each.over_vote.verdict == "helps"
            ]
            text += f" Its {use} beats the majority vote {listed(wins)}." if wins else ""
        return text
    aurocs = [
        f"{row.auroc:.2f}{'' if [*by_dataset] == [policy] else f' on {name}'} "
        f"({'' if (row.auroc_low or 0) > 0.5 else 'not shown to beat chance; '}"
        f"length alone: {row.length_auroc:.2f})"
        for name, row in by_dataset.items()
        if row.auroc is not None
    ]
    if not aurocs:
        return f"No verdict for {prm} on {policy}: it needs scored traces, right and wrong."
    return (
        f"{prm} tells right from wrong traces of {policy} with an AUROC of {listed(aurocs)}. "
        "A verdict on best-of-N needs several samples of a problem."
    )


def _level(results: Results) -> str:
    return f"{100 * results.statistics.confidence:g}% interval"


def _to_settle(needed: int | None, problems: int) -> str:
    # The estimate is too rough to ask for a handful more.
    if needed and needed > 1.25 * problems:
        return f" At this gain, about {needed:,} problems would settle it."
    return ""


def _against(over_one: Comparison | None, over_vote: Comparison | None) -> str:
    text = f"{point_range(over_one)} against one sample"
    return f"{text} and {point_range(over_vote)} against the majority vote" if over_vote else text


def _sample_caveats(methods: Mapping[str, AccuracyRow]) -> list[Caveat]:
    scored = AccuracyRow("", overflow=methods.get("best_of_n", AccuracyRow("")).overflow)
    return trace_caveats(methods["pass@1"], "the traces") + trace_caveats(scored, "the traces")


def _accuracy_evidence(
    results: Results, dataset: str, methods: Mapping[str, AccuracyRow]
) -> Evidence:
    """Without a verdict these numbers are the answer, so they have a label."""
    labels = {"pass@1": "one sample"} | {name: each.label for name, each in STRATEGIES.items()}
    parts = [
        f"{label} {percent_range(row.accuracy, row.ci_low, row.ci_high)}"
        for name, label in labels.items()
        if (row := methods.get(name)) and row.accuracy is not None
    ]
    text = "no accuracy was measured."
    if parts:
        text = f"accuracy with its {_level(results)}: {listed(parts)}."
    caveats = few_problems(methods["pass@1"].problems) + _sample_caveats(methods)
    return Evidence(text, caveats, dataset)


def _search_evidence(
    results: Results, dataset: str, row: VerdictRow, methods: Mapping[str, AccuracyRow]
) -> Evidence:
    if not (gain := row.over_one):
        return Evidence(f"{dataset}: no gain could be measured.", noted(row))
    text = (
        f"{dataset}: accuracy goes from {percent(gain.baseline_accuracy)} to "
        f"{percent(gain.accuracy)} on {counted(row.problems, 'problem')}. With its "
        f"{_level(results)}, that is {point_range(gain)}."
    )
    if row.over_vote:
        cost = f", which spent {row.vote_cost:.0%} of its tokens" if row.vote_cost else ""
        text += f" Against a majority vote of {row.vote_samples}{cost}: "
        text += f"{point_range(row.over_vote)}."
    if row.over_random_step:
        text += f" Against steps chosen at random: {point_range(row.over_random_step)}."
    caveats = few_problems(row.problems) + noted(row)
    if needed := row.vote_samples_needed:
        lack = "There are too few samples for a vote at equal tokens."
        caveats.append(Caveat(lack, f"Set `generation.samples: {needed}`."))
    caveats += trace_caveats(methods["guided"], "the guided traces")
    caveats += trace_caveats(methods["pass@1"], "the unguided traces")
    return Evidence(text + _to_settle(row.problems_needed, row.problems), caveats)


def _selection_evidence(
    results: Results, row: SelectionRow, peers: Sequence[SelectionRow], gains: Sequence[Gains]
) -> Iterator[Evidence]:
    """`row` is the headline's, and `peers` are those of every aggregate at its n."""
    caveats = few_problems(row.problems) + noted(row)
    if not row.problems:
        yield Evidence("nothing could be measured.", caveats, "Accuracy")
        return
    # With one score per response, all aggregates are the same.
    differ = len({(each.accuracy, each.auroc) for each in peers}) > 1
    text, problems = f"one sample {percent(row.baseline)}", counted(row.problems, "problem")
    if row.n == 1:
        text += f" on {problems}."
    else:
        if row.over_majority:
            text += f", majority vote {percent(row.over_majority.baseline_accuracy)}"
        text += (
            f", best-of-{row.n}{f' by `{row.aggregate}`' if differ else ''} "
            f"{percent(row.accuracy)} on {problems}; a perfect choice would give "
            f"{percent(row.pass_at_n)}. With its {_level(results)}, best-of-{row.n} is "
            f"{_against(row.over_one, row.over_majority)}."
        ) + _to_settle(row.problems_needed, row.problems)
    yield Evidence(text, caveats, "Accuracy")
    for each in gains:
        if each.use not in (SEARCH, _BEST_OF_N) and each.over_one:
            against = _against(each.over_one, each.over_vote)
            text = f"{percent(each.over_one.accuracy)}, which is {against}."
            yield Evidence(text, label=each.use.capitalize())
    if row.auroc is not None:
        yield Evidence(_separation(row, differ), label="Right against wrong")
    for best in peers if differ else ():
        if best.best and (gain := best.held_out_over_one):
            choosing = counted(best.problems - (gain.problems or 0), "problem")
            text = (
                f"`{best.aggregate}`, chosen on {choosing}. On the other {gain.problems:,} it is "
                f"{_against(gain, best.held_out_over_majority)}."
            )
            yield Evidence(text, label="Best aggregate")
    if row.assumed:
        yield Evidence(row.assumed, label="Scores")


def _separation(row: SelectionRow, aggregates_differ: bool) -> str:
    scope = (row.auroc_scope or "").removesuffix(" problems")
    text = (
        f"AUROC {bounded(row.auroc, row.auroc_low, row.auroc_high)} {scope} "
        f"{counted(row.auroc_problems, 'problem')}; preferring the shorter trace gives "
        f"{row.length_auroc:.2f}."
    )
    if row.n == 1 and row.ece is not None:
        reward = f"`{row.aggregate}` of the rewards" if aggregates_differ else "reward"
        text += (
            f" The {reward} averages {row.mean_reward:.2f}, with a calibration error (ECE) of "
            f"{row.ece:.2f}."
        )
    return text


def _ranked(place: str, rows: Sequence[RankingRow]) -> Finding:
    best = rows[0]
    if best.rank is None:
        evidence = [Evidence("Nothing was measured.", noted(best))]
        return Finding("ranking", "cannot_tell", f"{place}: no ranking.", evidence=evidence)
    leaders = [row for row in rows if row.tied_with_best]
    tied = [row.prm for row in leaders]
    text = f"{best.prm} is best"
    if len(tied) > 1:
        text = f"{listed(tied)} cannot be told apart"
        if any(set(tied) - {row.prm, *row.tied_with} for row in leaders):
            text = f"{listed(tied[1:])} cannot be told apart from {tied[0]}"
        if len(tied) < len(rows) and all(set(row.tied_with) <= set(tied) for row in leaders):
            text += ", and lead the others"
    evidence = []
    for row in rows:
        said = f"{row.prm}, {in_measure(row)}"
        if row.held_out_accuracy is not None:
            said = (
                f"{row.prm}, {percent(row.held_out_accuracy)} on problems that did not choose the "
                f"leader ({in_measure(row)} on those that did)"
            )
        if row is not best:
            scale, form, unit = (100, ".1f", " points") if row.n and row.n > 1 else (1, ".3f", "")
            gap = (row.behind_best, row.ci_low, row.ci_high)
            behind, low, high = (number(scale * (value or 0), form) for value in gap)
            said += f", {behind}{unit} behind ({low} to {high})"
        if row.tied_with:
            said += f"; not told apart from {listed(row.tied_with)}"
        caveats = few_problems(row.problems) if row is best else []
        evidence.append(Evidence(f"{said}.", caveats, f"Rank {row.rank}"))
    basis = f"{measure_of(best)}, {counted(best.problems, 'problem')}"
    return Finding("ranking", "measured", f"{place}: {text} ({basis}).", evidence=evidence)


def _published_accuracy(paper: Json, exhibit: Json, ours: Ours[AccuracyRow]) -> Iterator[Line]:
    for policy, by_dataset in exhibit["rows"].items():
        for dataset, printed in by_dataset.items():
            rows, run = {}, {"policy": paper["policies"][policy], "dataset": dataset}
            for method in exhibit["columns"]:
                # Only the guided accuracy depends on the PRM.
                guide = {"prm": paper["prm"]} if method == "guided" else {}
                rows[method] = ours.first(method=method, **run, **guide) or AccuracyRow(method)
            pairs = {
                method: Pair(text, row.accuracy, row.ci_low, row.ci_high)
                for (method, row), text in zip(rows.items(), printed, strict=True)
            }
            caveats = few_problems(rows["pass@1"].problems)
            caveats += trace_caveats(rows["pass@1"], "the unguided traces")
            caveats += trace_caveats(rows["guided"], "the guided traces")
            yield Line(dataset, policy, pairs, caveats)


PUBLISHED_ACCURACY = Exhibit(
    "accuracy",
    ACCURACY,
    _published_accuracy,
    "Accuracy",
    "Policy",
    "Ours have intervals; the paper gives none. Its column “PRM” is our “guided”.",
)
