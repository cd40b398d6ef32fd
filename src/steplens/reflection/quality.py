"""How well a direction separates its two classes on problems that did not fit it.

It is judged by layer, on other datasets, against controls that need no model, and in the plane of
the first principal components (paper 2, Figure 1). `rows` are those of a dump, and `states`
[rows, width] is one of its layers.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.config.guidance import Statistics
from steplens.core.rows import table_of
from steplens.core.stats.auroc import Auroc, matched_auroc, pooled_auroc
from steplens.core.stats.bootstrap import MIN_PROBLEMS
from steplens.errors import NotEstimable
from steplens.reflection.direction import Directions, States

POINTS_PER_CLASS = 300


@dataclass
class LayerQuality:
    """A row of the table `directions` judges the direction of one layer."""

    layer: int
    auroc: float | None = None
    """This is the chance that a test check-point lies further along the direction than a
    termination."""
    ci_low: float | None = None
    ci_high: float | None = None
    position_auroc: float | None = None
    """The position in the trace alone has this AUROC."""
    matched_auroc: float | None = None
    """This is the AUROC over pairs at like positions."""
    validation_auroc: float | None = None
    """This is the AUROC on the validation problems."""
    norm: float | None = None
    """The direction has this length."""
    matched_pairs: int | None = None
    """This many pairs lie at like positions."""
    train_checkpoints: int = 0
    """The direction was fitted on this many check-points."""
    train_terminations: int = 0
    """The direction was fitted on this many terminations."""
    test_checkpoints: int = 0
    """It was tested on this many check-points."""
    test_terminations: int = 0
    """It was tested on this many terminations."""
    left_out: int = 0
    """This many boundaries lay too far into their traces to be read."""
    note: str | None = None


@dataclass
class Transfer:
    """A row of the table `direction_transfer` tries one dataset's direction on another."""

    dataset: str
    """The direction was fitted on this dataset."""
    other_dataset: str
    """It is tried on the test problems of this dataset."""
    layer: int
    cosine: float | None = None
    """This is the cosine between the directions of the two datasets."""
    auroc: float | None = None
    """This is the chance that a check-point lies further along the direction than a termination."""
    ci_low: float | None = None
    ci_high: float | None = None
    note: str | None = None


@dataclass
class ControlRow:
    """A row of the table `contrasts` sets a direction against one control."""

    control: str
    """The direction is compared with `bag_of_words`, `position` or `ordinary_break`."""
    layer: int | None = None
    """This layer separates the classes best on the validation problems."""
    auroc: float | None = None
    """This is the chance that a positive test example lies further along the direction than a
    negative one."""
    ci_low: float | None = None
    ci_high: float | None = None
    control_auroc: float | None = None
    """The control has this AUROC."""
    advantage: float | None = None
    """This is the direction's AUROC minus the control's."""
    advantage_low: float | None = None
    advantage_high: float | None = None
    beaten: bool | None = None
    """It is true if the direction is significantly better than the control."""
    matched_auroc: float | None = None
    """This is the direction's AUROC over pairs at like positions."""
    control_matched_auroc: float | None = None
    """This is the control's AUROC over pairs at like positions."""
    reflection_auroc: float | None = None
    """The paper's direction has this AUROC on reflections against ordinary breaks."""
    test_positives: int = 0
    """The test problems hold this many positive examples."""
    test_negatives: int = 0
    """The test problems hold this many negative examples."""
    note: str | None = None


@dataclass
class Point:
    """A row of the table `reflection_pca` is one boundary, beside what all points share."""

    layer: int
    """This layer separates the classes best on the validation problems."""
    label: str | None = None
    """The boundary is a `checkpoint` or a `termination`. The column is named `class`."""
    x: float | None = None
    """This is its place along the first principal component."""
    y: float | None = None
    """This is its place along the second principal component."""
    w_x: float | None = None
    """The separating line gives `x` this weight."""
    w_y: float | None = None
    """The separating line gives `y` this weight."""
    intercept: float | None = None
    """`w_x * x + w_y * y + intercept` is positive on the side of the check-points."""
    arrow_x: float | None = None
    """The direction reaches this far along the first component."""
    arrow_y: float | None = None
    """The direction reaches this far along the second component."""
    explained_x: float | None = None
    """The first component explains this share of the variance."""
    explained_y: float | None = None
    """The second component explains this share of the variance."""
    note: str | None = None


@dataclass(frozen=True)
class _Classes:
    """The two classes that a direction should tell apart, as masks over the rows of a dump."""

    rows: pl.DataFrame
    positive: NDArray
    negative: NDArray

    @classmethod
    def of_boundaries(cls, rows: pl.DataFrame) -> Self:
        checkpoint = rows["checkpoint"].to_numpy()
        return cls(rows, checkpoint, ~checkpoint)

    @classmethod
    def of_labels(cls, rows: pl.DataFrame, positive: str, negative: str) -> Self:
        return cls(rows, *((rows["label"] == label).to_numpy() for label in (positive, negative)))

    def members(self, split: str) -> NDArray:
        return np.asarray(
            (self.rows["split"] == split).to_numpy() & (self.positive | self.negative)
        )

    def counts(self, split: str) -> tuple[int, int]:
        members = self.members(split)
        return int(self.positive[members].sum()), int(self.negative[members].sum())

    def auroc(self, scores: NDArray, split: str = "test") -> Auroc:
        if not all(self.counts(split)):
            raise NotEstimable(f"The {split} problems lack one of the two classes.")
        members, problems = self.members(split), self.rows["problem_id"].to_numpy().astype(str)
        return pooled_auroc(scores[members], self.positive[members], problems[members])

    def estimate(self, scores: NDArray, split: str) -> float | None:
        """Return the AUROC alone, or None if the split lacks a class."""
        return self.auroc(scores, split).estimate if all(self.counts(split)) else None

    def matched_auroc(self, scores: NDArray) -> tuple[float, int]:
        """Return the AUROC over test pairs at like positions, and their number."""
        test, positions = self.members("test"), self.rows["position"].to_numpy()
        return matched_auroc(scores[test], self.positive[test], positions[test])

    def position_scores(self) -> NDArray:
        """Score by position alone. Like the direction, it learns its sign on `train` problems."""
        positions = self.rows["position"].to_numpy()
        return positions if self.auroc(positions, "train").estimate > 0.5 else -positions

    def word_scores(self) -> NDArray:
        """Score by a logistic regression on which words the paragraph holds."""
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.linear_model import LogisticRegression

        words, train = self.rows["words"].to_list(), self.members("train")
        if not all(self.counts("train")) or not any(words):
            raise NotEstimable("The training problems lack one of the two classes.")
        features = CountVectorizer(analyzer=list).fit_transform(words)
        model = LogisticRegression(max_iter=1000).fit(features[train], self.positive[train])
        return np.asarray(model.decision_function(features))


def judge_layer(
    layer: int, rows: pl.DataFrame, states: NDArray, directions: Directions, statistics: Statistics
) -> LayerQuality:
    """Judge the paper's direction of one layer."""
    row, classes = LayerQuality(layer), _Classes.of_boundaries(rows)
    row.train_checkpoints, row.train_terminations = classes.counts("train")
    row.test_checkpoints, row.test_terminations = classes.counts("test")
    with _noting(row):
        vector = directions.at(layer)
        scores, row.norm = states @ vector, float(np.linalg.norm(vector))
        row.validation_auroc = classes.estimate(scores, "validation")
        if not (row.test_checkpoints and row.test_terminations):
            raise NotEstimable("The test problems lack check-points or terminations.")
        auroc = classes.auroc(scores)
        row.auroc = auroc.estimate
        row.position_auroc = classes.estimate(classes.position_scores(), "test")
        with _noting(row):
            _, row.ci_low, row.ci_high = auroc.interval(statistics.confidence)
        row.matched_auroc, row.matched_pairs = classes.matched_auroc(scores)
    return row


def judge_transfers(
    other: str,
    layer: int,
    rows: pl.DataFrame,
    states: NDArray,
    fitted: dict[str, Directions],
    statistics: Statistics,
) -> Iterator[Transfer]:
    """Try the directions of all datasets on `other`, whose `rows` and `states` these are."""
    classes = _Classes.of_boundaries(rows)
    for dataset in fitted.keys() - {other}:
        row = Transfer(dataset, other, layer, note=fitted[other].note)
        try:
            vector = fitted[dataset].at(layer)
            if fitted[other].vectors is not None:
                other_vector = fitted[other].at(layer)
                norms = np.linalg.norm(vector) * np.linalg.norm(other_vector)
                row.cosine = float(vector @ other_vector / norms) if norms else None
            auroc = classes.auroc(states @ vector)
            row.auroc = auroc.estimate
            _, row.ci_low, row.ci_high = auroc.interval(statistics.confidence)
        except NotEstimable as reason:
            row.note = str(reason)
        yield row


def judge_contrast(
    rows: pl.DataFrame,
    states_of: States,
    directions: Directions,
    negative: str,
    statistics: Statistics,
) -> list[ControlRow]:
    """Return one row per control, at the layer that separates the validation problems best.

    `negative` is the label of the class that the positive one is set against.
    """
    controls = ["bag_of_words", "position", *["ordinary_break"] * (negative == "termination")]
    classes, shared = _Classes.of_labels(rows, "positive", negative), ControlRow("")
    shared.test_positives, shared.test_negatives = classes.counts("test")
    if directions.vectors is None or not all(classes.counts("test")):
        note = directions.note or "The test problems lack one of the two classes."
        return [replace(shared, control=control, note=note) for control in controls]
    by_layer = [states_of(layer) @ vector for layer, vector in enumerate(directions.vectors)]
    aurocs = [classes.estimate(scores, "validation") for scores in by_layer]
    shared.layer, shared.note = _best_layer(aurocs)
    scores = by_layer[shared.layer]
    auroc = classes.auroc(scores)
    shared.auroc = auroc.estimate
    with suppress(NotEstimable):
        shared.matched_auroc, _ = classes.matched_auroc(scores)
    is_enough = rows.filter(split="test")["problem_id"].n_unique() >= MIN_PROBLEMS
    if not is_enough:
        few = f"Intervals need at least {MIN_PROBLEMS} problems."
        shared.note = " ".join(filter(None, [shared.note, few]))
    elif auroc.rarer > 1:
        _, shared.ci_low, shared.ci_high = auroc.interval(statistics.confidence)
    if negative == "termination":
        steps = _Classes.of_labels(rows, "positive", "negative")
        shared.reflection_auroc = steps.estimate(scores, "test")
    judged = [replace(shared, control=control) for control in controls]
    for row in judged:
        try:
            control_classes, control_scores = _control(row.control, classes, scores)
            control = control_classes.auroc(control_scores)
        except NotEstimable as reason:
            row.note = row.note or str(reason)
            continue
        row.control_auroc = control.estimate
        with suppress(NotEstimable):
            row.control_matched_auroc, _ = control_classes.matched_auroc(control_scores)
        row.advantage, low, high = auroc.minus(control, statistics.confidence)
        if is_enough:
            row.advantage_low, row.advantage_high, row.beaten = low, high, low > 0
    return judged


def point_table(
    validation_aurocs: Sequence[float | None],
    states_of: States,
    checkpoint: NDArray,
    directions: Directions,
    seed: int,
) -> pl.DataFrame:
    """Project the layer that separates the validation problems' boundaries best."""
    layer, note = _best_layer(validation_aurocs)
    try:
        points = _project(Point(layer, note=note), states_of(layer), checkpoint, directions, seed)
    except NotEstimable as reason:
        points = [Point(layer, note=str(reason))]
    return table_of(Point, points).rename({"label": "class"})


def _project(
    shared: Point, states: NDArray, checkpoint: NDArray, directions: Directions, seed: int
) -> list[Point]:
    """Sample each class's points from `states`, and fit the plane and the line to those."""
    from sklearn.linear_model import LogisticRegression

    direction, rng = directions.at(shared.layer), np.random.default_rng(seed)
    classes = (np.flatnonzero(checkpoint), np.flatnonzero(~checkpoint))
    sampled = np.concatenate([rng.permutation(rows)[:POINTS_PER_CLASS] for rows in classes])
    centred = states[sampled] - states[sampled].mean(0, dtype=np.float64)
    _, singular, axes = np.linalg.svd(centred, full_matrices=False)
    if len(sampled) < 3 or singular[0] == 0:
        raise NotEstimable("The boundaries are too few or too alike to span a plane.")
    # An axis has no sign of its own; this one makes the arrow point right and up.
    axes = axes[:2] * np.where(axes[:2] @ direction < 0, -1, 1)[:, None]
    points = centred @ axes.T
    # The penalty must not depend on the size of the activations.
    scale = points.std()
    line = LogisticRegression(class_weight="balanced").fit(points / scale, checkpoint[sampled])
    (shared.w_x, shared.w_y), shared.intercept = line.coef_[0] / scale, line.intercept_[0]
    shared.arrow_x, shared.arrow_y = axes @ direction
    shared.explained_x, shared.explained_y = singular[:2] ** 2 / (singular**2).sum()
    return [
        replace(shared, label="checkpoint" if is_checkpoint else "termination", x=x, y=y)
        for (x, y), is_checkpoint in zip(points, checkpoint[sampled], strict=True)
    ]


def _control(name: str, classes: _Classes, scores: NDArray) -> tuple[_Classes, NDArray]:
    """Return the classes that a control separates, and the scores by which it does."""
    if name == "ordinary_break":
        return _Classes.of_labels(classes.rows, "negative", "termination"), scores
    return classes, classes.position_scores() if name == "position" else classes.word_scores()


def _best_layer(validation_aurocs: Sequence[float | None]) -> tuple[int, str | None]:
    if None in validation_aurocs:
        note = "The validation problems lack a class, so this is the middle layer."
        return len(validation_aurocs) // 2, note
    return int(np.argmax(np.array(validation_aurocs))), None


@contextmanager
def _noting(row: LayerQuality) -> Iterator[None]:
    """Add the reason why something cannot be estimated to the row's note."""
    try:
        yield
    except NotEstimable as reason:
        row.note = f"{row.note or ''} {reason}".strip()
