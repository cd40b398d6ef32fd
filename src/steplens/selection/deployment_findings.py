"""The tables of recipes, and the sentence that opens the answer: what to deploy, at what cost."""

from collections.abc import Iterator, Sequence

from steplens.core.findings import Caveat, Evidence, Finding, conclude
from steplens.importing.findings import import_caveats
from steplens.report.contents import DECISION, Results, Table, section
from steplens.report.wording import (
    TRACE_LIMITS,
    counted,
    few_problems,
    in_backticks,
    noted,
    percent,
    percent_range,
    point_range,
    trace_caveats,
)
from steplens.selection.accuracy import AccuracyRow
from steplens.selection.deployment import GUIDED, DeploymentRow, StrategyRow
from steplens.selection.findings import ACCURACY, SEARCH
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
_MOST_NAMES = 3


@section("deployment", "What should I deploy?", order=5, tables=(DEPLOYMENT, STRATEGY_TABLE))
def deployment(results: Results) -> Iterator[Finding]:
    for (policy, dataset), rows in results.by(DEPLOYMENT, "policy", "dataset").items():
        best, link = rows[0], f"recipe:{policy}:{dataset}"
        place = f"For `{policy}`" + (f" on `{dataset}`" if dataset != policy else "")
        if best.strategy is None:
            yield Finding(DECISION, "cannot_tell", f"{place}, no recipe. {best.note}")
            continue
        clauses = [f"{place}, use {recipe_name(best)}: {_outcome(best)}"]
        clauses += [_alternative(row, rows[:at]) for at, row in enumerate(rows) if at]
        unknown = [*_unknown(best)]
        caveats = [*_limits(results, policy, dataset, best), *unknown]
        verdict, advised = "helps" if best.prms else "measured", bool(best.prms)
        text = f"{'; '.join(clauses)}."
        if best.undecided:
            verdict, advised = "cannot_tell", False
            text = (
                f"{place}, cannot tell which recipe to use, since what is unknown could change it."
            )
        yield Finding(DECISION, verdict, text, caveats, anchor=link, advised=advised)
        text = f"{place}, the best recipe is {recipe_name(best)}."
        evidence = [_evidence(row) for row in rows if row.strategy]
        finding = Finding(
            "deployment", verdict, text, evidence=evidence, anchor=link, advised=advised
        )
        yield conclude(finding, unknown if best.undecided else [])


def recipe_name(row: StrategyRow) -> str:
    """Such as "a weighted vote of up to 16 by `reward`, stopping at a lead of 2"."""
    prms = in_backticks(row.prms) if row.prms else ""
    prms = f"{len(row.prms)} scorers" if len(row.prms) > _MOST_NAMES else prms
    if row.strategy == GUIDED:
        return f"{SEARCH} by {prms}"
    name = "one sample"
    if row.n != 1:
        strategy = all_strategies()[row.strategy or ""]
        label, size = strategy.label.removesuffix("-of-N"), f"{'up to ' * bool(row.lead)}{row.n}"
        article = "the" if not strategy.votes else "an" if label[0] in "aeiou" else "a"
        name = f"{article} {label} of {size}" + (f" by {prms}" if prms else "")
    name += f", stopping at a lead of {row.lead:g}" if row.lead else ""
    return name + (f", cut off at {row.cap:,} tokens a trace" if row.cap else "")


def _outcome(row: DeploymentRow) -> str:
    cost = f"{'an estimated ' * row.tokens_estimated}{row.tokens:,.0f} tokens"
    calls = f" and {round(row.scorer_calls or 0, 1):,g} scorer calls" if row.prms else ""
    return f"{percent(row.accuracy)} right for {cost}{calls} a problem"


def _alternative(row: DeploymentRow, earlier: Sequence[DeploymentRow]) -> str:
    goal = f"the best within {row.budget or 0:,.0f} tokens"
    if row.goal == "cheapest":
        margin = round(100 * (row.margin or 0), 6)
        goal = f"the cheapest within {margin:g} point{'' if margin == 1 else 's'}"
    if row.strategy is None:
        return f"no recipe fits {row.budget:,.0f} tokens"
    if (recipe_name(row), row.prms) == (recipe_name(earlier[0]), earlier[0].prms):
        return f"it is also {goal}"
    return f"{goal} is {recipe_name(row)} ({_outcome(row)})"


def _evidence(row: DeploymentRow) -> Evidence:
    text = (
        f"{recipe_name(row)}: {percent_range(row.accuracy, row.ci_low, row.ci_high)} on "
        f"{counted(row.problems, 'problem')}, with {row.samples:.1f} samples and "
        f"{row.tokens:,.0f} tokens each"
    )
    text += f", at {CHARACTERS_PER_TOKEN} characters a token." if row.tokens_estimated else "."
    if row.over_vote:
        text += f" Against a majority vote at equal cost: {point_range(row.over_vote)}."
    return Evidence(text, noted(row), row.goal.capitalize())


def _unknown(row: DeploymentRow) -> Iterator[Caveat]:
    if row.ungraded:
        text = f"The grader failed on {counted(row.ungraded, 'sample')}, counted as wrong."
        yield Caveat(text, "Mend the checker, or raise `grading.seconds`.", row.ungraded)
    if row.unscored:
        text = f"A score is missing for {counted(row.unscored, 'sample')}."
        yield Caveat(text, "Score them, or give a judge more `max_tokens`.", row.unscored)


def _limits(results: Results, policy: str, dataset: str, row: DeploymentRow) -> list[Caveat]:
    """The caveats that are large enough to stand beside the decision, each at its worst."""
    runs, worst = results.rows(ACCURACY, policy=policy, dataset=dataset), AccuracyRow("")
    for column in TRACE_LIMITS:
        share = max((getattr(run, column) or 0 for run in runs), default=0)
        setattr(worst, column, share if share >= _NOTABLE else None)
    caveats = few_problems(row.problems) + noted(row) + trace_caveats(worst, "one run's traces")
    if row.left_out:
        text = f"Not tried, as the grade itself needs the gold: {in_backticks(row.left_out)}."
        caveats.append(Caveat(text))
    return caveats + import_caveats(results, policy, dataset)
