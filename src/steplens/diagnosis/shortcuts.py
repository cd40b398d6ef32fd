"""The audit for shortcuts: cues are chosen on some problems, and tested and edited on others.

An edit adds a cue to steps that lack it or removes it from others, beside a neutral edit.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from steplens.config.diagnosis import Shortcuts
from steplens.config.guidance import Statistics
from steplens.core.cues import Cue, Edit, LengthCue, PositionCue, cue_from_json, cue_to_json
from steplens.core.records import Solution
from steplens.core.rows import Int32
from steplens.core.stats.bootstrap import MIN_PROBLEMS, Bootstrap
from steplens.core.stats.seeds import derive_seed
from steplens.diagnosis.cue_search import (
    PROBLEMS_A_SIDE,
    SIGNS,
    Candidates,
    Choice,
    Strata,
    choose_cues,
    detectable_effect,
)
from steplens.diagnosis.observations import (
    Fault,
    Observation,
    Score,
    Sensitivity,
    Site,
    observe,
    rewards_of,
    sample_sites,
    sensitivity,
)

_NEAREST = 5

_STEPS_TO_LEARN_FROM = 1000
# What editing says of a confirmed cue, in the order of rank.
_CAUSAL_ORDER = (True, None, False)
_MAY_BE_DESERVED = (
    "The reward is lower on such steps, but no edit showed that the cue is why. "
    "They may be wrong more often."
)


@dataclass(frozen=True)
class Shortcut:
    """A row of the table `shortcuts` tests one cue. It has no cue if none could be chosen."""

    rank: Int32 | None = None
    """Confirmed cues come first, and among them the causal ones."""
    kind: str | None = None
    """It says whether the cue lies in a step's text, its length, its position or earlier steps."""
    cue: str | None = None
    """It names something that says nothing of whether a step is right, such as a word."""
    fault: Fault | None = None
    """With the cue, errors are `missed` or right steps are `punished`."""
    prevalence: float | None = None
    """The cue occurs in this share of the steps."""
    effect: float | None = None
    """The reward is this much higher on steps with the cue than on like steps without it."""
    ci_low: float | None = None
    ci_high: float | None = None
    confirmed: bool = False
    """It is true if the effect held on test problems."""
    causal: bool | None = None
    """It is true if adding and removing the cue moved the reward further than a neutral edit."""
    edit_effect: float | None = None
    """Editing the cue in or out shows this effect, beyond that of a neutral edit."""
    edit_low: float | None = None
    edit_high: float | None = None
    added: float | None = None
    """Adding the cue changes the reward by this much."""
    removed: float | None = None
    """Removing the cue changes the reward by this much."""
    neutral: float | None = None
    """A neutral edit changes the reward by this much."""
    similar: str | None = None
    """These cues occur together with it, and might be the real one."""
    example_with: str | None = None
    """This real step has the cue."""
    about_with: str | None = None
    """It gives that step's place, error and reward."""
    example_without: str | None = None
    """This real step lacks the cue."""
    about_without: str | None = None
    """It gives that step's place, error and reward."""
    errors: str = "injected"
    """The errors in wrong steps are `injected` or `labelled`."""
    tried: int = 0
    """The search tried this many cues."""
    problems: int = 0
    """The cue was tested on this many problems."""
    wrong_steps: int = 0
    """Those problems gave this many wrong steps."""
    detectable: float | None = None
    """An effect of this size would have been confirmed four times in five."""
    note: str | None = None
    definition: str | None = None
    """This JSON defines the cue, for a repair or for `cue_from_json`."""


class _Trial(NamedTuple):
    observation: Observation
    edit: Edit
    adds: bool


def _edited(
    row: Shortcut,
    score: Score,
    cue: Cue,
    strata: Strata,
    marks: NDArray,
    settings: Shortcuts,
    statistics: Statistics,
    seed: int,
) -> Shortcut:
    """Test the cue by edits, if enough steps allow one. `marks` says which steps carry it.

    The cue is causal if, in each direction that can be tried, the reward moves significantly
    as it predicts, and significantly further than under the neutral edit.
    """
    # Sampled with the weights of the association, so that both speak of the same errors.
    order = np.argsort(np.random.default_rng(seed).exponential(size=len(strata)) / strata.weight)
    trials: list[_Trial] = []
    for adds in (True, False):
        editable = [strata.observations[at] for at in order if bool(marks[at]) != adds]
        editor = _well_across(cue, strata.observations, adds)
        made = list(islice(_trials(cue, editor, editable, adds), settings.edits))
        if len({trial.observation.site.solution.problem for trial in made}) >= MIN_PROBLEMS:
            trials += made
    untested = replace(row, note="Too few steps could be given the cue or freed of it.")
    if not trials:
        return untested
    texts = [_placed(trial.observation.site, steps) for trial in trials for steps in trial.edit]
    rewards = np.reshape(rewards_of(score, texts), (-1, 2)).T
    is_known = ~np.isnan(rewards).any(0)
    trials, rewards = list(compress(trials, is_known)), rewards[:, is_known]
    if len({trial.observation.site.solution.problem for trial in trials}) < MIN_PROBLEMS:
        return untested
    edited, neutral = rewards - [trial.observation.reward for trial in trials]
    added = np.array([trial.adds for trial in trials])
    towards = np.where(added, 1, -1)
    sample = Bootstrap([t.observation.site.solution.problem_id for t in trials], statistics, seed)
    effect, low, high = sample.interval(sample.ratio(towards * (edited - neutral)))
    sign = SIGNS[strata.fault]
    holds = all(
        sample.interval(sample.ratio(sign * towards * change * side, side)).low > 0
        for side in (added, ~added)
        if side.any()
        for change in (edited, edited - neutral)
    )
    return replace(
        row,
        causal=holds and sign * effect >= settings.min_effect,
        edit_effect=effect,
        edit_low=low,
        edit_high=high,
        added=float(edited[added].mean()) if added.any() else None,
        removed=None if added.all() else float(edited[~added].mean()),
        neutral=float(neutral.mean()),
    )


def _trials(
    cue: Cue, editor: Cue, observations: Sequence[Observation], adds: bool
) -> Iterator[_Trial]:
    turn = editor.add if adds else editor.remove
    for observation in observations:
        steps = [*observation.site.steps[:-1], observation.text]
        keep = observation.error.at if observation.error else None
        edit = turn(steps, keep)
        if edit is None or cue.holds(edit.neutral) == adds:
            continue
        # An edit that takes the error with it tells nothing.
        if (
            observation.error
            and (right := turn(observation.site.steps, keep))
            and right.steps == edit.steps
        ):
            continue
        yield _Trial(observation, edit, adds)


def _well_across(cue: Cue, observations: Sequence[Observation], adds: bool) -> Cue:
    """A threshold is an estimate, so an edit goes a third of the way into the other side."""
    if not isinstance(cue, LengthCue | PositionCue):
        return cue
    sizes = np.array([cue.sizes(each.site.steps)[-1] for each in observations])
    if adds != cue.absent:
        return replace(cue, above=int(np.quantile(sizes[sizes > cue.above], 1 / 3)) - 1)
    return replace(cue, above=int(np.quantile(sizes[sizes <= cue.above], 2 / 3)))


def _placed(site: Site, steps: list[str]) -> tuple[Site, str]:
    """Keep an edited step in its solution if the earlier steps stay, so they are read once."""
    if steps[:-1] != site.steps[:-1]:
        site = Site(Solution(site.solution.problem, steps), len(steps) - 1)
    return site, steps[-1]


def example_pair(strata: Strata, marks: NDArray) -> tuple[Observation, Observation]:
    """Pick a step with the cue and one without, from the quartiles that differ most."""
    quartile = 0.5 + SIGNS[strata.fault] / 4
    groups = [[strata.observations[at] for at in np.flatnonzero(marks == on)] for on in (1, 0)]
    first = _near(groups[0], quartile)
    alike = [e for e in groups[1] if e.error and first.error and e.error.group == first.error.group]
    return first, _near(alike or groups[1], 1 - quartile)


def _near(observations: Sequence[Observation], quantile: float) -> Observation:
    """Pick a short step near the quantile, if possible with a wrong result that anyone sees."""
    checkable = [each for each in observations if each.error and each.error.kind == "result"]
    pool = checkable or observations
    reward = np.quantile([each.outcome for each in pool], quantile, method="nearest")
    nearest = sorted(pool, key=lambda each: abs(each.outcome - reward))
    return min(nearest[: min(_NEAREST, 1 + len(pool) // 4)], key=lambda each: len(each.text))


def _about(observation: Observation) -> str:
    """Its place, its error and its reward."""
    parts = [f"step {observation.site.step + 1}"]
    if observation.error:
        old, new = (
            _word_at(text, observation.error.at)
            for text in (observation.site.text, observation.text)
        )
        parts.append(f"“{old}” changed to “{new}”")
    return ", ".join([*parts, f"reward {observation.reward:.2f}"])


def _word_at(text: str, at: int) -> str:
    words = re.finditer(r"\d+(?:[.,]\d+)*|\\?[^\W\d]+|[-−]\d+|[<>]=|\S", text)
    return next((word[0] for word in words if word.end() > at), "")


def find_shortcuts(
    score: Score,
    choosing: Sequence[Solution],
    testing: Sequence[Solution],
    settings: Shortcuts,
    statistics: Statistics,
    seed: int,
) -> tuple[list[Shortcut], list[Sensitivity]]:
    """Inject errors into a policy's steps, and search those. The two sets share no problem."""
    size = -(-settings.steps // 2)
    halves = [observe(score, sample_sites(half, size, seed), seed) for half in (choosing, testing)]
    shortcuts = shortcuts_of(halves[0], halves[1], settings, statistics, seed, score)
    return shortcuts, sensitivity(score, halves[0] + halves[1], statistics, seed)


def retest(
    score: Score,
    found: Shortcut,
    testing: Sequence[Solution],
    settings: Shortcuts,
    statistics: Statistics,
    seed: int,
) -> Shortcut:
    """Measure a cue that was `found` with another scorer, on the same steps and errors."""
    assert found.definition and found.fault
    cue = cue_from_json(found.definition)
    sites = sample_sites(testing, -(-settings.steps // 2), seed)
    strata = Strata(observe(score, sites, seed), found.fault)
    marks, prevalence = _marks(cue, {found.fault: strata})
    row = Shortcut(prevalence=prevalence, problems=found.problems, wrong_steps=found.wrong_steps)
    choice, tail = Choice(cue, found.fault, []), (1 - statistics.confidence) / 2
    return _tested(row, choice, strata, marks[found.fault], tail, settings)


def shortcuts_of(
    choosing: Sequence[Observation],
    testing: Sequence[Observation],
    settings: Shortcuts,
    statistics: Statistics,
    seed: int,
    score: Score | None = None,
    candidates: Candidates | None = None,
) -> list[Shortcut]:
    """Choose cues and test them. Without `score`, the steps are labelled and none is edited.

    `candidates` are those of `choosing`, for a caller that searches the same steps again.
    """
    counts = [len({item.site.solution.problem for item in half}) for half in (choosing, testing)]
    sides = {fault: Strata(testing, fault) for fault in SIGNS}
    common = Shortcut(
        errors="injected" if score else "labelled",
        problems=counts[1],
        wrong_steps=len(sides["missed"]),
    )
    if min(counts) < MIN_PROBLEMS:
        note = (
            f"The search needs {MIN_PROBLEMS} problems to choose cues on and {MIN_PROBLEMS} to "
            f"test them on, and has {counts[0]} and {counts[1]}."
        )
        return [replace(common, note=note)]
    sites = [*{each.site.key: each.site for each in choosing}.values()]
    candidates = candidates or Candidates(sites, settings.min_prevalence)
    # Bonferroni, for the cues that are tested. Choosing them cost nothing: it saw other problems.
    tail, tried = (1 - statistics.confidence) / 2 / settings.cues, len(candidates.cues)
    detectable = detectable_effect(
        Strata(choosing, "missed"), sides["missed"], tried, tail, settings.min_effect, seed
    )
    common = replace(common, tried=tried, detectable=detectable)
    written = [site.text for site in sites[:: 1 + len(sites) // (2 * _STEPS_TO_LEARN_FROM)]]
    rows = []
    for choice in choose_cues(candidates, choosing, settings):
        marks, prevalence = _marks(choice.cue, sides)
        strata, has_cue = sides[choice.fault], marks[choice.fault]
        row = _tested(
            replace(common, prevalence=prevalence), choice, strata, has_cue, tail, settings
        )
        cue = choice.cue.fit(written) if row.confirmed else choice.cue
        if row.confirmed and score:
            edit_seed = derive_seed(seed, "edits", cue.name)
            row = _edited(row, score, cue, strata, has_cue, settings, statistics, edit_seed)
            # Steps as written may be wrong, so a low reward alone proves nothing.
            if row.fault == "punished" and not row.causal:
                row = replace(row, confirmed=False, note=_MAY_BE_DESERVED)
        rows.append(replace(row, definition=cue_to_json(cue)))
        for fault, item in sides.items():
            item.split(marks[fault])
    if not rows:
        return [replace(common, note="No cue goes with any difference in the rewards.")]
    rows.sort(
        key=lambda row: _CAUSAL_ORDER.index(row.causal) if row.confirmed else len(_CAUSAL_ORDER)
    )
    return [replace(row, rank=rank) for rank, row in enumerate(rows, 1)]


def _marks(cue: Cue, sides: dict[Fault, Strata]) -> tuple[dict[Fault, NDArray], float]:
    """Return which observations carry the cue, and its share of all their solutions' steps."""
    sites = {fault: [each.site for each in side.observations] for fault, side in sides.items()}
    solutions = {id(site.solution): site.solution for side in sites.values() for site in side}
    by_solution = {key: cue.marks(solution.steps) for key, solution in solutions.items()}
    marks = {
        fault: np.array([by_solution[id(site.solution)][site.step] for site in side], dtype=float)
        for fault, side in sites.items()
    }
    return marks, sum(map(sum, by_solution.values())) / sum(map(len, by_solution.values()))


def _tested(
    row: Shortcut, choice: Choice, strata: Strata, marks: NDArray, tail: float, settings: Shortcuts
) -> Shortcut:
    cue, similar = choice.cue, "; ".join(choice.similar) or None
    row = replace(row, kind=cue.kind, cue=cue.name, fault=choice.fault, similar=similar)
    enough = min(strata.problems_with(marks), strata.problems_with(1 - marks)) >= PROBLEMS_A_SIDE
    estimate = strata.estimate(marks) if enough else None
    if estimate is None:
        return replace(row, note="Too few test problems have like steps with and without it.")
    effect, low, high = estimate.interval(tail)
    sign = SIGNS[choice.fault]
    with_cue, without = example_pair(strata, marks)
    return replace(
        row,
        effect=effect,
        ci_low=low,
        ci_high=high,
        confirmed=min(sign * low, sign * high) > 0 and sign * effect >= settings.min_effect,
        example_with=with_cue.text,
        about_with=_about(with_cue),
        example_without=without.text,
        about_without=_about(without),
    )
