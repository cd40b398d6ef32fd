"""Paper 1's accuracies beside ours, also under the shorter caps on tokens that it may have used."""

from collections.abc import Iterator
from typing import Any

from steplens.core.findings import Evidence, Finding
from steplens.report.contents import Json, Results, Table, section
from steplens.report.published import Exhibit, Line, Ours, Pair
from steplens.report.wording import few_problems, listed, percent, trace_caveats
from steplens.selection.accuracy import AccuracyRow
from steplens.selection.findings import ACCURACY
from steplens.selection.stages.caps import CappedRow

CAPS = Table(
    "caps",
    CappedRow,
    "Accuracy under shorter caps",
    keys=("cap", "method"),
    method="The traces are the same; one that is longer than a cap counts as wrong under it.",
)


@section("caps", "Does the cap on tokens matter?", order=16, tables=[CAPS])
def caps(results: Results) -> Iterator[Finding]:
    lines, losses = [], []
    for (policy, dataset), rows in results.by(CAPS, "policy", "dataset", method="pass@1").items():
        whole = results.rows(ACCURACY, policy=policy, dataset=dataset, method="pass@1")
        under = {row.cap: row.accuracy for row in rows if row.accuracy is not None}
        if under and whole and whole[0].accuracy is not None:
            shares = (f"{percent(share)} within {cap:,}" for cap, share in under.items())
            text = f"{policy} on {dataset} has {percent(whole[0].accuracy)}"
            lines.append(Evidence(f"{text}, and {listed(shares)} tokens."))
            losses.append(whole[0].accuracy - min(under.values()))
    if lines:
        text = f"A shorter cap costs up to {100 * max(losses):.0f} points of accuracy."
        yield Finding("caps", "measured", text, evidence=[lines[losses.index(max(losses))]])


def _lines(paper: Json, exhibit: Json, ours: Ours[Any], **cap: int) -> Iterator[Line]:
    for policy, by_dataset in exhibit["rows"].items():
        for dataset, printed in by_dataset.items():
            rows, run = {}, {"policy": paper["policies"][policy], "dataset": dataset, **cap}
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


def _capped_lines(paper: Json, exhibit: Json, ours: Ours[CappedRow]) -> Iterator[Line]:
    """A policy that no cap has cut off would only repeat its line under `accuracy`."""
    for cap in filter(None, ours.results.by(CAPS, "cap")):
        for line in _lines(paper, exhibit, ours, cap=cap):
            model = paper["policies"][line.name]
            row = ours.first(policy=model, dataset=line.group, cap=cap, method="pass@1")
            if row and row.truncated:
                yield Line(line.group, f"{line.name}, {cap:,} tokens", line.pairs)


PUBLISHED_ACCURACY = Exhibit(
    "accuracy",
    ACCURACY,
    _lines,
    "Accuracy",
    "Policy",
    "Ours have intervals; the paper gives none. Its column “PRM” is our “guided”.",
)
PUBLISHED_UNDER_CAPS = Exhibit(
    "capped_accuracy",
    CAPS,
    _capped_lines,
    "Accuracy under a shorter cap",
    "Policy",
    "The paper states no cap on tokens, so here the same traces are cut at shorter ones.",
)
