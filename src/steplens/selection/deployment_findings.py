"""The tables of recipes, and the sentences that open the answer: what to deploy, at what cost."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from steplens.core.findings import Caveat, Evidence, Finding, conclude, decisive
from steplens.importing.findings import import_caveats
from steplens.report.contents import DECISION, Results, Table, section
from steplens.report.wording import (
    TRACE_LIMITS,
    counted,
    few_problems,
    grouped,
    in_backticks,
    noted,
    percent,
    percent_range,
    place_of,
    point_range,
    span,
    trace_caveats,
)
from steplens.selection.accuracy import AccuracyRow
from steplens.selection.deployment import GUIDED, ONE_SAMPLE, DeploymentRow, StrategyRow
from steplens.selection.findings import ACCURACY, SEARCH, ranked_on
from steplens.selection.replay import CHARACTERS_PER_TOKEN
from steplens.selection.stages.deploy import RecipeRow
from steplens.selection.strategies import all_strategies

DEPLOYMENT = Table(
    "deployment",
    DeploymentRow,
    "The recipe for each goal",
    keys=("goal",),
    method="A recipe is chosen on four fifths of the problems and measured on the others, each "
    "fifth in turn. The one that is named was chosen in that way on all problems. It has a scorer "
    "only if that significantly beats the best recipe without one at the same cost, corrected for "
    "the number of scorers.",
)
STRATEGY_TABLE = Table("strategies", StrategyRow, "Every recipe on all problems", listed=False)
RECIPES = Table("recipes", RecipeRow, "What the library needs to run a recipe", listed=False)

# A smaller share of traces or steps does not stand beside the decision.
_NOTABLE = 0.05
_MANY = 0.25
_MOST_NAMES = 2
_MOST_KINDS = 2
# A cheaper recipe is worth a clause of the opening if it takes at most this share of the tokens.
_CHEAPER = 0.8
_Run = tuple[str, str]


@section("deployment", "What should I deploy?", order=5, tables=(DEPLOYMENT, STRATEGY_TABLE))
def deployment(results: Results) -> Iterator[Finding]:
    goals, advised = results.by(DEPLOYMENT, "policy", "dataset"), {}
    misread: dict[_Run, list[Caveat]] = {}
    for run, rows in goals.items():
        best, place, link = rows[0], f"For {ranked_on(*run)}", "recipe:{}:{}".format(*run)
        if best.strategy is None:
            yield Finding("deployment", "cannot_tell", f"{place}, no recipe. {best.note}")
            continue
        alike = grouped(rows, lambda row: (row.strategy and recipe_name(row), *row.prms))
        finding = Finding(
            "deployment",
            "helps" if best.prms else "measured",
            f"{place}, the best recipe is {recipe_name(best)}.",
            [*_limits(results, run, best), *_unknown(best)],
            [_evidence(results, run, own) for own in alike.values()],
            anchor=link,
            advised=bool(best.prms),
        )
        misread[run] = _misread(results, run, best)
        doubts = misread[run] + ([*_unknown(best)] if best.undecided else [])
        yield conclude(finding, doubts, f"which recipe to use for {ranked_on(*run)}")
        if not (best.undecided or doubts):
            advised[run] = rows[-1] if rows[-1].budget and rows[-1].strategy else best
    if advised:
        yield from _advice(results, advised, goals)
    if left := {run: rows[0] for run, rows in goals.items() if run not in advised}:
        caveats = [c for row in left.values() for c in (*_unknown(row), *noted(row))]
        cause = "missing grades or scores could change it"
        if read := [caveat for own in misread.values() for caveat in own]:
            cause, caveats = "the file may be misread", read + caveats
        elif not any(row.undecided for row in left.values()):
            cause = "there are too few problems"
        text = f"Cannot tell which recipe to use{place_of(left, goals)}, since {cause}."
        question = "fault" if advised else "use"
        yield Finding(
            DECISION, "cannot_tell", text, caveats, anchor="deployment", question=question
        )


def recipe_name(row: StrategyRow) -> str:
    """Such as "a weighted vote of up to 16 samples by `reward`, stopping once …"."""
    name = _kind(row, f" of {'up to ' * bool(row.lead)}{row.n} samples")
    name += f", stopping once an answer leads by {row.lead:g}" if row.lead else ""
    return name + (f", cut off at {row.cap:,} tokens a trace" if row.cap else "")


def _kind(row: StrategyRow, size: str = "") -> str:
    """A recipe without its settings."""
    prms = f" by {in_backticks(row.prms)}" if row.prms else ""
    prms = f" by {len(row.prms)} scorers" if len(row.prms) > _MOST_NAMES else prms
    if row.strategy == GUIDED:
        return SEARCH + prms
    if row.n == 1:
        return "one sample"
    strategy = all_strategies()[row.strategy or ""]
    if not strategy.votes:
        return f"the {strategy.label.removesuffix('-of-N')}{size or ' sample'}{prms}"
    return f"{'an' if strategy.label[0] in 'aeiou' else 'a'} {strategy.label}{size}{prms}"


def _advice(
    results: Results,
    advised: Mapping[_Run, DeploymentRow],
    goals: Mapping[_Run, list[DeploymentRow]],
) -> Iterator[Finding]:
    """What to use, and what it costs. With a budget, that is the best recipe within it."""
    rows = list(advised.values())
    singles = results.by(STRATEGY_TABLE, "policy", "dataset", strategy=ONE_SAMPLE)
    ones = [row for run in advised for row in singles.get(run, [])]
    kinds = sorted(
        grouped(advised, lambda run: _kind(advised[run])).items(), key=lambda k: -len(k[1])
    )
    if len(kinds) > _MOST_KINDS:
        kind, runs = kinds[0]
        use = f"{kind}{place_of(runs, goals)}, and for the others the recipes listed below"
    elif len({recipe_name(row) for row in rows}) == 1:
        use = recipe_name(rows[0]) + place_of(advised, goals)
    else:
        use = ", and ".join(kind + place_of(runs, goals) for kind, runs in kinds)
        use += ", with the settings listed for each"
    fits = all(row.budget for row in rows)
    text = f"Within {rows[0].budget:,.0f} tokens a problem, use" if fits else "Use"
    text += f" {use}: {span((row.accuracy for row in rows), '.1%')} of the answers are right"
    is_single = all(row.strategy == ONE_SAMPLE for row in rows)
    if ones and not is_single:
        text += f", against {span((row.accuracy for row in ones), '.1%')} with one sample"
    has_scorer = any(row.prms for row in rows)
    if not has_scorer and any(results.by(ACCURACY, "prm")):
        text += "; no scorer is shown to improve on that"
    caveats = [c for run, row in advised.items() for c in _limits(results, run, row, goals)]
    link = "deployment"
    verdict = "helps" if has_scorer else "measured"
    yield Finding(DECISION, verdict, f"{text}.", caveats, anchor=link, advised=has_scorer)
    text = f"That costs {_cost(rows)} a problem"
    if ones and not is_single:
        text += f", where one sample takes {span((row.tokens for row in ones), ',.0f')} tokens"
    if over := [run for run, row in advised.items() if goals[run][-1].budget and not row.budget]:
        text += f"; no recipe fits {goals[over[0]][-1].budget:,.0f} tokens{place_of(over, goals)}"
    elif not fits and len(rows) == 1:
        text += _cheaper(*goals[next(iter(advised))])
    yield Finding(DECISION, "measured", f"{text}.", anchor=link, question="cost")


def _cost(rows: Sequence[DeploymentRow]) -> str:
    estimated = "an estimated " * any(row.tokens_estimated for row in rows)
    text = f"{estimated}{span((row.tokens for row in rows), ',.0f')} tokens"
    calls = [round(row.scorer_calls or 0, 1) for row in rows]
    return f"{text} and {span(calls, ',g')} scorer calls" if any(calls) else text


def _cheaper(best: DeploymentRow, *others: DeploymentRow) -> str:
    for row in others:
        if (row.tokens or 0) <= _CHEAPER * (best.tokens or 0):
            return f"; {recipe_name(row)} gets {percent(row.accuracy)} for {_cost([row])}"
    return ""


def _goal(row: DeploymentRow) -> str:
    if row.margin is not None:
        margin = round(100 * row.margin, 6)
        return f"cheapest within {margin:g} point{'' if margin == 1 else 's'}"
    return f"best within {row.budget:,.0f} tokens" if row.budget else row.goal


def _evidence(results: Results, run: _Run, alike: Sequence[DeploymentRow]) -> Evidence:
    """Of one recipe, with all the goals that it meets."""
    row, label = alike[0], ", and ".join(map(_goal, alike)).capitalize()
    fixed = results.rows(STRATEGY_TABLE, policy=run[0], dataset=run[1], lead=None, cap=None)
    votes = [each for each in fixed if each.strategy in (ONE_SAMPLE, "majority")]
    if row.strategy is None:
        one = f"; one sample takes {votes[0].tokens:,.0f} tokens" if votes else ""
        return Evidence(f"no recipe fits{one}.", noted(row), label)
    text = (
        f"{recipe_name(row)}: {percent_range(row.accuracy, row.ci_low, row.ci_high)} on "
        f"{counted(row.problems, 'problem')}, for {_cost([row])} each"
    )
    text += f", in {row.samples:.1f} samples" if row.n != 1 else ""
    text += (
        f" (a token is taken as {CHARACTERS_PER_TOKEN} characters)."
        if row.tokens_estimated
        else "."
    )
    if row.over_vote and row.strategy != ONE_SAMPLE:
        share = (votes[-1].tokens or 0) / row.tokens if votes and row.tokens else 1
        cost = (
            f"of all samples, with {share:.0%} of its tokens" if share < 0.99 else "at equal cost"
        )
        text += f" Against a majority vote {cost}: {point_range(row.over_vote)}."
    return Evidence(text, noted(row), label)


def _misread(results: Results, run: _Run, best: DeploymentRow) -> list[Caveat]:
    """The doubts about the reading that touch many grades, or that could undo a scorer's lead."""
    read, lead = import_caveats(results, *run), best.over_vote if best.prms else None
    turning = decisive([lead], read, results.statistics.margin, lambda each: each and each.verdict)
    return turning or [caveat for caveat in read if caveat.shift[1] >= _MANY]


def _unknown(row: DeploymentRow) -> Iterator[Caveat]:
    if row.ungraded:
        text = f"The grader failed on {counted(row.ungraded, 'sample')}, counted as wrong."
        yield Caveat(text, "Mend the checker, or raise `grading.seconds`.", row.ungraded)
    if row.unscored:
        text = f"A score is missing for {counted(row.unscored, 'sample')}."
        yield Caveat(text, "Score them, or give a judge more `max_tokens`.", row.unscored)


def _limits(
    results: Results, run: _Run, row: DeploymentRow, among: Collection[_Run] = ()
) -> list[Caveat]:
    """What limits this recipe, on the traces that it uses. `among` are the runs beside it."""
    is_guided, worst = row.strategy == GUIDED, AccuracyRow("")
    runs = results.by(ACCURACY, "prm", "method", policy=run[0], dataset=run[1])
    used = [
        each
        for (prm, method), (each,) in runs.items()
        if (prm in row.prms and method == ("guided" if is_guided else "best_of_n"))
        or (method == "pass@1" and not is_guided)
    ]
    for column in TRACE_LIMITS:
        share = max((getattr(each, column) or 0 for each in used), default=0)
        setattr(worst, column, share if share >= _NOTABLE else None)
    traces = f"the {'guided ' * is_guided}traces{place_of([run], among or [run])}"
    caveats = few_problems(row.problems) + noted(row) + trace_caveats(worst, traces)
    if row.left_out:
        text = f"Not tried, as no gold is known when choosing: {in_backticks(row.left_out)}."
        caveats.append(Caveat(text))
    return caveats + import_caveats(results, *run)
