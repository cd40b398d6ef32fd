"""The tables of search and selection, and what they say of each scorer."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import attrgetter

from steplens.core.amounts import tokens
from steplens.core.findings import Caveat, Evidence, Finding, conclude, decisive
from steplens.core.stats.comparison import Comparison
from steplens.core.stats.intervals import Interval, t_quantile
from steplens.importing.findings import CAVEATS, import_caveats
from steplens.report.contents import Results, Table, section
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
from steplens.selection.accuracy import AccuracyRow, RewardRow, ScalingRow, VerdictRow
from steplens.selection.ranking import RankingRow
from steplens.selection.selection import SelectionRow, comparisons_in, strategy_columns
from steplens.selection.strategies import STRATEGIES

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


# How a use of a scorer fared against one sample, a vote and a random choice: verdict and clause.
_OUTCOMES = {
    "harms": ("harms", "harms {policy}"),
    "harms_and_loses": ("harms", "harms {policy} and loses to a majority vote"),
    "loses": ("loses_to_vote", "loses to a majority vote for {policy}"),
    "beats_vote": ("helps", "helps {policy} and beats a majority vote"),
    "helps": ("helps", "helps {policy}"),
    "beats_cheaper_vote": ("helps", "helps {policy} and beats a vote that spent fewer tokens"),
    "like_vote": ("helps", "helps {policy} but is not shown to beat a majority vote"),
    "lacks_vote": ("helps", "helps {policy} but has too few samples to be set against a vote"),
    "like_random": ("inconclusive", "is not shown to beat {random} for {policy}"),
    "inconclusive": ("inconclusive", "is inconclusive for {policy}"),
    "no_effect": ("no_effect", "has no effect on {policy}"),
    "unmeasured": ("cannot_tell", "could not be measured for {policy}"),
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
    """As measured: a key of `_OUTCOMES`."""
    open_because: Sequence[Caveat] = ()
    """The caveats that could change the verdict."""
    corrected: Sequence[Caveat] = ()
    """It says so if allowing for the number of scorers changed the outcome."""
    vote_cost: float | None = None
    """The tokens of the vote as a share of a search's."""

    @property
    def comparisons(self) -> list[Comparison | None]:
        return [self.over_one, self.over_vote, self.over_random]

    @property
    def verdict(self) -> str:
        return "cannot_tell" if self.open_because else _OUTCOMES[self.outcome][0]


def caveats_of(results: Results, prm: str, policy: str, dataset: str) -> list[Caveat]:
    """What limits every verdict on a scorer, policy and dataset. One with a `shift` may turn it."""
    rewards = results.rows(REWARDS, prm=prm, policy=policy, dataset=dataset)
    return import_caveats(results, policy, dataset) + noted(*rewards)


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
    found = []
    for (prm, policy, dataset), (row,) in results.by(VERDICTS, "prm", "policy", "dataset").items():
        made = row.over_one, row.over_vote, row.over_random_step
        own = Gains(prm, policy, dataset, SEARCH, *made, vote_cost=row.vote_cost)
        found.append((own, bool(row.vote_samples_needed)))
    for values in results.frame(SELECTION, headline=True).iter_rows(named=True):
        names, pairs = (values["prm"], values["policy"], values["dataset"]), comparisons_in(values)
        doubts = [_needs_gold(values["prm"])] if values.get("is_the_grade") else []
        for name, strategy in STRATEGIES.items():
            if (over_one := pairs.get((name, "pass@1"))) and over_one.verdict:
                rivals = pairs.get((name, "majority")), pairs.get((name, "random"))
                own = Gains(*names, strategy.label, over_one, *rivals, open_because=doubts)
                found.append((own, False))
    tried = Counter((each.use, each.policy, each.dataset) for each, _ in found)
    gains = [_judged(results, e, tried[e.use, e.policy, e.dataset], cheap) for e, cheap in found]
    return sorted(gains, key=lambda each: (each.use != SEARCH, each.use != _BEST_OF_N))


def _judged(results: Results, gains: Gains, scorers: int, vote_is_cheaper: bool) -> Gains:
    """With its outcome, which allows for the number of `scorers` and for what is unknown."""
    confidence, margin = results.statistics.confidence, results.statistics.margin

    def widened(each: Comparison | None, tried: int) -> Comparison | None:
        if not each or (tried == 1 and each.verdict != "cannot_tell"):
            return each
        problems, (gain, low, high) = max(2, each.problems or 1000), each.gain
        by = t_quantile(problems, 1 - (1 - confidence) / tried) / t_quantile(problems, confidence)
        wider = Interval(gain, gain - by * (gain - low), gain + by * (high - gain))
        return replace(each, gain=wider).shifted(0, margin)

    def rule(*comparisons: Comparison | None) -> str:
        return _OUTCOMES[_outcome(comparisons, vote_is_cheaper)][0]

    caveats = caveats_of(results, gains.prm, gains.policy, gains.dataset)
    caveats += unknown_rows(results, gains)
    alone, measured = ([widened(c, tried) for c in gains.comparisons] for tried in (1, scorers))
    outcome, corrected = _outcome(measured, vote_is_cheaper), []
    if (uncorrected := _outcome(alone, vote_is_cheaper)) != outcome:
        clause = _clause(uncorrected, gains.use, ranked_on(gains.policy, gains.dataset))
        text = f"By its own intervals it {clause}, but among {scorers} scorers that may be chance."
        corrected = [Caveat(text, where={"dataset": gains.dataset})]
    # A scorer may clearly help, while its lead over the vote depends on what is unknown.
    if outcome.startswith("beats") and decisive(measured[1:2], caveats, margin, _VERDICT):
        outcome = "like_vote"
    doubts = [*gains.open_because, *decisive(measured, caveats, margin, rule)]
    beats = measured[1].verdict if measured[1] else None
    over_vote = gains.over_vote and replace(gains.over_vote, verdict=beats)
    return replace(
        gains, outcome=outcome, open_because=doubts, corrected=corrected, over_vote=over_vote
    )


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
            details += [Evidence(row.assumed)] if row.assumed else []
        if len(accuracies) > 1:
            choosing = [replace(each, label=f"{each.label}, {dataset}") for each in choosing]
        if dataset in searched:
            details += choosing
            choosing = [_search_evidence(results, dataset, searched[dataset][0], methods)]
        first, *rest = choosing or [_accuracy_evidence(dataset, methods)]
        evidence += [with_caveats(first, caveats_of(results, prm, policy, dataset)), *rest]
    unsearched = {name: rows[0] for name, rows in selected.items() if name not in searched}
    guiding = [each for each in gains if each.use == SEARCH]
    picking = [each for each in gains if each.dataset in unsearched]
    sentences = [_headline(f"Guidance by {prm}", guiding)] if guiding else []
    if unsearched or not guiding:
        sentences.append(_selection_headline(prm, policy, unsearched, picking))
    deciding = guiding + [each for each in picking if each.use == _BEST_OF_N]
    verdicts = {_OUTCOMES[each.outcome][0] for each in deciding if each.over_one}
    # The correction for the number of scorers must not hide a possible harm.
    warnings = [c.text for e in deciding if e.verdict != "helps" for c in e.corrected]
    is_alone = results.frame(ACCURACY)["policy"].n_unique() == 1
    finding = Finding(
        topic,
        next((verdict for verdict in _PRECEDENCE if verdict in verdicts), "cannot_tell"),
        " ".join(sentences + warnings).removeprefix(f"{policy}: " * is_alone),
        [c for each in deciding for c in (*each.corrected, *unknown_rows(results, each))],
        evidence=evidence,
        details=details,
        anchor=anchor(prm, policy),
        advised=bool(deciding) and all(e.outcome in ("beats_vote", "helps") for e in deciding),
    )
    doubts = [caveat for each in deciding for caveat in each.open_because]
    question = f"whether {prm} helps {policy}"
    if _needs_gold(prm) in doubts:
        return conclude(finding, doubts, question, "no gold is known when samples are chosen")
    return conclude(finding, doubts, question)


@section("accuracy", "How accurate is each policy?", order=15, tables=(ACCURACY, CAVEATS))
def accuracy_without_a_scorer(results: Results) -> Iterator[Finding]:
    by_run = results.by(ACCURACY, "policy", "dataset", prm="")
    for policy, runs in grouped(by_run, lambda run: run[0]).items():
        evidence, shares = [], []
        for _, dataset in runs:
            methods = {row.method: row for row in by_run[policy, dataset]}
            read = import_caveats(results, policy, dataset)
            evidence.append(with_caveats(_accuracy_evidence(dataset, methods), read))
            if (accuracy := methods["pass@1"].accuracy) is not None:
                shares.append(percent(accuracy) + (f" on {dataset}" if dataset != policy else ""))
        text = f"The accuracy of {policy} is {listed(shares or ['unknown'])}."
        verdict, link = "measured" if shares else "cannot_tell", anchor(None, policy)
        yield Finding("accuracy", verdict, text, evidence=evidence, anchor=link)


@section("ranking", "Which PRM?", order=19, tables=(RANKING,))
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
        f"{prm} reads the gold or looks like the grade, so it cannot choose in use.",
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


def _clause(outcome: str, use: str, policy: str) -> str:
    return _OUTCOMES[outcome][1].format(policy=policy, random=_random(use))


def _random(use: str) -> str:
    return "steps chosen at random" if use == SEARCH else "a random pick among the answered samples"


def _headline(subject: str, gains: Sequence[Gains]) -> str:
    """Of one use of a scorer for one policy, with a clause for each outcome."""
    policy, use = gains[0].policy, gains[0].use

    def numbers(each: Gains) -> str:
        vote = f"a vote with {each.vote_cost:.0%} of its tokens" if each.vote_cost else "the vote"
        against = {"one sample": each.over_one, vote: each.over_vote}
        against |= {_random(use): each.over_random} if each.outcome == "like_random" else {}
        parts = [f"{points(c.gain.estimate)} against {name}" for name, c in against.items() if c]
        text = ", ".join(parts).replace(" ", " points ", 1).removesuffix(" against one sample")
        return f" ({text})" if parts else ""

    if [each.dataset for each in gains] == [policy]:
        # A file that is audited alone gives its name to both the policy and the dataset.
        clause = re.sub(r"( for| on)? @", "", _clause(gains[0].outcome, use, "@"))
        return f"{policy}: {subject} {clause}{numbers(gains[0])}."
    clauses: list[str] = []
    for outcome, own in grouped(gains, lambda each: each.outcome).items():
        clause = _clause(outcome, use, "it" if clauses else policy)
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
        return (
            f" At this gain, about {needed:,} problems would show whether it changes accuracy, "
            f"at {needed / problems:,.1f} times the cost."
        )
    return ""


def _against(over_one: Comparison | None, over_vote: Comparison | None) -> str:
    text = f"{point_range(over_one)} against one sample"
    return f"{text} and {point_range(over_vote)} against the majority vote" if over_vote else text


def _sample_caveats(methods: Mapping[str, AccuracyRow]) -> list[Caveat]:
    scored = AccuracyRow("", overflow=methods.get("best_of_n", AccuracyRow("")).overflow)
    return trace_caveats(methods["pass@1"], "the traces") + trace_caveats(scored, "the traces")


def _accuracy_evidence(dataset: str, methods: Mapping[str, AccuracyRow]) -> Evidence:
    """Without a verdict these numbers are the answer, so they have a label."""
    labels = {"pass@1": "one sample"} | {name: each.label for name, each in STRATEGIES.items()}
    parts = [
        f"{label} {percent_range(row.accuracy, row.ci_low, row.ci_high)}"
        for name, label in labels.items()
        if (row := methods.get(name)) and row.accuracy is not None
    ]
    text = f"{listed(parts)}." if parts else "no accuracy was measured."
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
        written = needed * row.problems * (methods["pass@1"].tokens or 0)
        price = f", which takes {tokens(written)} tokens in all here" if written else ""
        caveats.append(Caveat(lack, f"Set `generation.samples: {needed}`{price}."))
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
        if row.held_out_accuracy is not None and percent(row.held_out_accuracy) != in_measure(row):
            said += f" ({percent(row.held_out_accuracy)} on problems that did not choose it)"
        if row is not best:
            scale, form, unit = (100, ".1f", " points") if row.n and row.n > 1 else (1, ".3f", "")
            gap = (row.behind_best, row.ci_low, row.ci_high)
            behind, low, high = (number(scale * (value or 0), form) for value in gap)
            said += f", {behind}{unit} behind ({low} to {high})"
        caveats = few_problems(row.problems) if row is best else []
        evidence.append(Evidence(f"{said}.", caveats, f"Rank {row.rank}"))
    basis = f"{measure_of(best)}, {counted(best.problems, 'problem')}"
    return Finding("ranking", "measured", f"{place}: {text} ({basis}).", evidence=evidence)
