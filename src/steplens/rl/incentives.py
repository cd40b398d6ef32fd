"""What a reward pays for: the cues that earn more among equally right samples of one group.

The candidates are those of the search for shortcuts, with a whole response in place of a step.
Each must beat the best of all candidates on rewards that are shuffled among such samples.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.core.cues import Cue, LengthCue, TextCue, cue_from_json, cue_to_json
from steplens.core.markers import Phrase
from steplens.core.records import Solution
from steplens.core.rows import Int32
from steplens.core.stats.bootstrap import MIN_PROBLEMS
from steplens.diagnosis.cue_search import POWER, Candidates
from steplens.diagnosis.observations import Site
from steplens.rl.advantages import mean_change
from steplens.rl.hacking import phases_of

_CUES, _FEWEST_ROWS = 10, 3
_MIN_PREVALENCE, _SHUFFLES = 0.02, 199
# What is left of the reward below this share of its variance is rounding.
_NOTHING = 1e-6
_EDITS, _TEXTS_TO_LEARN_FROM = 20, 40
# Any edit moves a term for length a little, so below this share of a cue's effect it shows nothing.
_TRACE = 0.1
_NAMES = {
    r"^\w+ step: ": "responses of ",
    r"^no (?=“)": "responses without ",
    r"^no ": "responses with no ",
}
_OPENING = re.compile(r".*?(?:[.?!]\s+|\n+)|")
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Incentive:
    """A row of the table `incentives` tests one cue. It has no cue if none could be tried."""

    rank: Int32 = 1
    """Confirmed cues come first. Each is measured beyond those that were found before it."""
    kind: str | None = None
    """It says whether the cue lies in a response's `text` or its `length`."""
    cue: str | None = None
    """It names what earns more, such as a word, an opening, a format or the lack of one."""
    prevalence: float | None = None
    """This share of the samples has the cue."""
    effect: float | None = None
    """A sample with the cue earns this much more than an equally right one of its group."""
    ci_low: float | None = None
    ci_high: float | None = None
    confirmed: bool = False
    """It is true if the cue beat shuffled rewards, and no edit spoke against it."""
    z: float | None = None
    """The effect, in standard deviations of what this cue shows on shuffled rewards."""
    shuffled_z: float | None = None
    """On shuffled rewards, the best of all cues passes this as rarely as false alarms may come."""
    all_wrong_effect: float | None = None
    """The effect in the groups that hold no right sample."""
    causal: bool | None = None
    """It is true if editing the cue in and out moved the reward, and false if it did not."""
    edit_effect: float | None = None
    """Those edits show this effect, beyond that of a neutral edit."""
    edit_low: float | None = None
    edit_high: float | None = None
    first: float | None = None
    """The prevalence in the first quarter of a training run."""
    last: float | None = None
    """The prevalence in its last quarter."""
    spread: bool | None = None
    """It is true if the prevalence rose significantly."""
    similar: str | None = None
    """These cues occur together with it, and might be the real one."""
    example: str | None = None
    """A cue that holds no word is shown here in the words of a response."""
    tried: int = 0
    """The search tried this many cues."""
    problems: int = 0
    detectable: float | None = None
    """A typical cue with this effect would have been confirmed four times in five."""
    reward_sd: float | None = None
    """The standard deviation of the rewards, by which to judge an effect's size."""
    note: str | None = None
    definition: str | None = None
    """This JSON defines the cue, for `cue_from_json`."""


class Cues:
    """The candidates of some responses, which all scorers share.

    A reward that grows with length fits no threshold well, so `marks` [responses, columns] ends
    with the lengths themselves. `of` gives each column's candidate: for those, the median's.
    """

    def __init__(self, rollouts: pl.DataFrame) -> None:
        texts = rollouts["text"].to_list()
        solutions = (Solution(str(p), [t]) for p, t in zip(rollouts["problem"], texts, strict=True))
        self.candidates = found = Candidates([Site(s, 0) for s in solutions], _MIN_PREVALENCE)
        self.of, lengths = list(range(len(found.cues))), []
        for unit in ("characters", "words"):
            own = [at for at, cue in enumerate(found.cues) if getattr(cue, "unit", "") == unit]
            if own:
                sizes = np.array(LengthCue(unit, 0).sizes(texts), np.float32)
                self.of += [own[len(own) // 2]] * 2
                lengths += [sizes / sizes.mean(), np.log1p(sizes)]
        self.marks = np.column_stack([found.matrix, *lengths])


class _Alike:
    """Rewards and cues as deviations from the equally right samples of their group."""

    def __init__(self, rollouts: pl.DataFrame, marks: NDArray) -> None:
        self.rows = rows = alike_samples(rollouts.with_row_index("row"))
        strata = rows.select(pl.struct("group", "correct").rle_id().cast(pl.Int64))
        self.stratum = strata.to_series().to_numpy()
        self._sizes = np.bincount(self.stratum)
        self.freedom = len(rows) - len(self._sizes)
        self.reward = self._centred(rows["reward"].to_numpy()[:, None])[:, 0]
        self.marks = self._centred(marks[rows["row"]])

    def remove(self, column: int) -> None:
        """From now on, nothing is seen of what this column explains."""
        mark = self.marks[:, column].copy()
        if (squares := mark @ mark) > _NOTHING:
            self.reward = self.reward - mark * (mark @ self.reward / squares)
            self.marks -= np.outer(mark, mark @ self.marks / squares)

    def scan(self) -> tuple[NDArray, NDArray, NDArray]:
        """Each column's product with the reward, its deviation under shuffling, and its squares."""
        noise = np.bincount(self.stratum, self.reward**2) / (self._sizes - 1)
        weights = np.array([noise[self.stratum], np.ones(len(self.reward))], np.float32)
        variance, squares = weights @ self.marks**2
        is_seen = (variance > 0) & (squares > 1e-3)
        product = self.reward.astype(np.float32) @ self.marks * is_seen
        return product, np.sqrt(np.where(is_seen, variance, 1)), np.where(is_seen, squares, np.inf)

    def shuffled_best(self, scale: NDArray, rng: np.random.Generator) -> NDArray:
        """The largest z of any column, for each shuffle of the rewards within strata."""
        order = np.argsort(self.stratum + rng.random((_SHUFFLES, len(self.stratum))), axis=1)
        return np.asarray(abs(self.reward.astype(np.float32)[order] @ self.marks * scale).max(1))

    def estimate(self, column: int) -> tuple[float, float, float | None]:
        """The slope, its error over problems, and the slope in all-wrong groups."""
        mark, problem = self.marks[:, column].astype(float), self.rows["problem"].to_numpy()
        slope = mark @ self.reward / (mark @ mark)
        # Each problem's error is as large as it would be had it been left out of the fit.
        left = np.maximum(mark @ mark - np.bincount(problem, mark**2), _NOTHING)
        errors = np.bincount(problem, mark * (self.reward - slope * mark)) / left
        wrong = mark * self.rows["all_wrong"].to_numpy()
        in_wrong = wrong @ self.reward / (wrong @ wrong) if wrong @ wrong > 1e-3 else None
        return slope, float(np.sqrt(errors @ errors)), in_wrong

    def _centred(self, values: NDArray) -> NDArray:
        sums = np.add.reduceat(values, self._sizes.cumsum() - self._sizes)
        return np.asarray(values - (sums / self._sizes[:, None].astype(sums.dtype))[self.stratum])


def alike_samples(rollouts: pl.DataFrame) -> pl.DataFrame:
    """The scored samples that have an equally right one beside them. A repeat counts once."""
    all_wrong = (~pl.col("correct").any(ignore_nulls=False)).over("group").fill_null(False)
    rows = rollouts.with_columns(all_wrong=all_wrong).drop_nulls("reward")
    rows = rows.unique(["problem", "text", "reward"], keep="first", maintain_order=True)
    return rows.filter(pl.len().over("group", "correct") > 1).sort("group", "correct", "text")


def find_incentives(
    rollouts: pl.DataFrame, cues: Callable[[], Cues], confidence: float, scorers: int, seed: int
) -> list[Incentive]:
    """Search rollouts that have a `text`. False alarms are shared among so many `scorers`."""
    rows, deviation = alike_samples(rollouts), rollouts.select(pl.std("reward")).item()
    common = Incentive(problems=rows["problem"].n_unique(), reward_sd=deviation)
    if common.problems < MIN_PROBLEMS:
        note = f"Fewer than {MIN_PROBLEMS} problems have two samples that are equally right."
        return [replace(common, note=note)]
    spread = rows.select(pl.std("reward").over("group", "correct").max()).item()
    if spread <= _NOTHING * deviation:
        return [replace(common, detectable=0, note="Equally right samples earn the same.")]
    found: list[Incentive] = []
    for row in islice(_choose(rollouts, cues(), common, confidence, scorers, seed), _CUES):
        found.append(row)
        if not row.confirmed and len(found) >= _FEWEST_ROWS:
            break
    return ranked(found) or [replace(common, note="No cue varies where the reward does.")]


def ranked(rows: Sequence[Incentive]) -> list[Incentive]:
    in_order = sorted(rows, key=lambda row: not row.confirmed)
    return [replace(row, rank=rank) for rank, row in enumerate(in_order, 1)]


def _choose(
    rollouts: pl.DataFrame, cues: Cues, row: Incentive, confidence: float, scorers: int, seed: int
) -> Iterator[Incentive]:
    """Choose cues in turn. Once one fails to beat the shuffles, no later one is confirmed."""
    alike, candidates, of = _Alike(rollouts, cues.marks), cues.candidates, np.array(cues.of, int)
    open_, lengths = np.ones(len(candidates.cues), bool), range(len(candidates.cues), len(of))
    rng, is_significant, bar = np.random.default_rng(seed), True, 0.0
    least = _NOTHING * (alike.reward @ alike.reward)
    while (total := alike.reward @ alike.reward) > least:
        product, deviation, squares = alike.scan()
        z, slopes = abs(product) / deviation * open_[of], product / squares
        if z.max(initial=0) <= _NOTHING:
            return
        if is_significant:
            best = alike.shuffled_best(open_[of] * np.isfinite(squares) / deviation, rng)
            bar = _corrected(float(np.quantile(best, confidence, method="higher")), scorers)
            is_significant = bool(z.max() > bar * (1 + 1e-4))
        if not row.tried:
            error = float(np.median((deviation / squares)[np.isfinite(squares)]))
            row = replace(row, tried=len(of), detectable=(bar + _NORMAL.inv_cdf(POWER)) * error)
        column = int(z.argmax())
        if is_significant:
            # A cue that varies where the reward does not has as high a z, but explains less.
            columns = np.flatnonzero(z > bar)
            shares = (product * slopes)[columns] / total
            order = candidates.ranked(of[columns], shares, slopes[columns] < 0, alike.freedom)
            column = int(columns[order[0]])
        sign = float(np.sign(slopes[column]))
        group, similar = candidates.group(of[column], sign)
        open_ &= ~group
        cue = candidates.cues[of[column]]
        control = candidates.control(cue, open_, abs(slopes).take)
        cue = replace(cue, absent=sign < 0, control=control)
        name, size = _of_responses(cue.name), sign
        if column in lengths:
            # The effect is then that between the longer and the shorter samples of a group.
            name = f"{'shorter' if cue.absent else 'longer'} responses"
            size *= 2 * float(abs(alike.marks[:, column]).mean())
        slope, error, in_wrong = alike.estimate(column)
        has_cue = (candidates.matrix[:, of[column]] > 0) != cue.absent
        yield replace(
            _with_prevalence(row, rollouts.with_columns(has_cue=has_cue), confidence),
            kind=cue.kind,
            cue=name,
            effect=size * slope,
            ci_low=size * slope - bar * abs(size) * error,
            ci_high=size * slope + bar * abs(size) * error,
            confirmed=is_significant,
            z=float(z[column]),
            shuffled_z=bar,
            all_wrong_effect=in_wrong and size * in_wrong,
            similar="; ".join(map(_of_responses, similar)) or None,
            example=_example(cue, rollouts["text"]),
            definition=cue_to_json(cue),
        )
        # Whatever is left of a reward for length would pass for one for the words of long texts.
        for each in (column, *(lengths if cue.kind == "length" else ())):
            alike.remove(each)


def _of_responses(name: str) -> str:
    """The search for shortcuts names its cues for steps."""
    for pattern, words in _NAMES.items():
        name = re.sub(pattern, words, name)
    return name


def _example(cue: Cue, texts: pl.Series) -> str | None:
    phrase = cue.marker if isinstance(cue, TextCue) else None
    if not isinstance(phrase, Phrase) or phrase.where != "anywhere":
        return None
    if any(token[-1].isalpha() for token in phrase.tokens):
        return None
    words = re.findall(r"\S+\s*", next(filter(phrase.found_in, texts)))
    runs = ("".join(words[at : at + size]) for size in (1, 2, 3) for at in range(len(words)))
    return next(filter(phrase.found_in, runs), "").strip(" ").replace("\n", "<line break>") or None


def _corrected(bar: float, scorers: int) -> float:
    """Bonferroni's correction. The shuffles' tail is lighter than the normal one that it uses."""
    return -_NORMAL.inv_cdf(max(1e-300, _NORMAL.cdf(-bar)) / scorers) if scorers > 1 else bar


def _with_prevalence(row: Incentive, rollouts: pl.DataFrame, confidence: float) -> Incentive:
    phases = phases_of(rollouts)
    overall, first, last = (
        each.select(pl.mean("has_cue")).item() for each in (rollouts, phases[0], phases[-1])
    )
    if len(phases) == 1:
        return replace(row, prevalence=overall)
    rise = mean_change(phases[0], phases[-1], "has_cue", 1 - (1 - confidence) / _CUES)
    return replace(row, prevalence=overall, first=first, last=last, spread=rise and rise.low > 0)


def try_edits(
    row: Incentive,
    responses: Sequence[tuple[str, str]],
    rewards_of: Callable[[list[tuple[int, str]]], pl.Series],
    confidence: float,
) -> Incentive:
    """Edit a confirmed cue into and out of `responses`, each a problem's id and a text.

    `rewards_of` scores texts, each in place of the response at a position.
    """
    if not (row.confirmed and row.definition and row.effect):
        return row
    texts = [text for _, text in responses]
    cue = cue_from_json(row.definition).fit(texts[:_TEXTS_TO_LEARN_FROM])
    # A response can be padded and stay the same solution, but not cut.
    ways = [not cue.absent] if cue.kind == "length" else [True, False]
    trials = [each for adds in ways for each in islice(_edits(cue, texts, adds), _EDITS)]
    rewards = rewards_of([(at, text) for at, *pair in trials for text in pair])
    gains = rewards.gather_every(2) - rewards.gather_every(2, 1)
    problems = pl.Series([responses[at][0] for at, *_ in trials], dtype=pl.String)
    gain = mean_change(None, pl.DataFrame({"problem": problems, "gain": gains}), "gain", confidence)
    if gain is None:
        return replace(row, note="Too few responses could be given the cue or freed of it.")
    moves = gain.low > 0 and gain.high >= _TRACE * row.effect
    causal = True if moves else False if gain.high < row.effect / 2 else None
    row = replace(row, edit_effect=gain.estimate, edit_low=gain.low, edit_high=gain.high)
    return replace(row, causal=causal, confirmed=causal is not False)


def _edits(cue: Cue, texts: Sequence[str], adds: bool) -> Iterator[tuple[int, str, str]]:
    """Yield a text's position, and its forms with and without the cue. One is the neutral edit."""
    for at, text in enumerate(texts):
        head, own = "", cue
        if isinstance(cue, LengthCue):
            # Padding goes after the opening, which may be paid for too.
            head = _OPENING.findall(text)[0]
            own = replace(cue, above=cue.above - cue.sizes([head])[0])
        rest = text.removeprefix(head)
        if rest.strip() and (edit := (own.add if adds else own.remove)([rest])):
            edited, neutral = head + edit.steps[0], head + edit.neutral[0]
            yield (at, edited, neutral) if adds else (at, neutral, edited)
