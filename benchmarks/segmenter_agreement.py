"""How well the rule-based segmenter agrees with the GPT-4o sentence labels of Thought Anchors.

Usage: python benchmarks/segmenter_agreement.py DATA_DIR/segments/thought_anchors
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from sklearn.metrics import cohen_kappa_score, precision_recall_fscore_support

from steplens.core.steps import opens_reflection, spans, step_ends

_REFLECTION_TAGS = {"self_checking", "uncertainty_management"}
# A sentence that is only found further on than this is a later repetition of a lost one.
_LARGEST_GAP = 200


def sentences(folder: Path) -> Iterator[tuple[bool, bool, bool]]:
    """For each sentence: it opens a paragraph, GPT-4o tags it as reflection, the rules do."""
    text = json.loads((folder / "base_solution.json").read_text("utf-8"))["solution"]
    openings = {
        end - len(text[start:end].lstrip()): text[start:end]
        for start, end in spans(step_ends(text))[1:]
    }
    at = lost = 0
    for chunk in json.loads((folder / "chunks_labeled.json").read_text("utf-8")):
        sentence = chunk["chunk"].strip()
        start = text.find(sentence, at, at + lost + _LARGEST_GAP + len(sentence))
        if start < 0:
            lost += len(sentence)
            continue
        at, lost = start + len(sentence), 0
        tagged = bool(_REFLECTION_TAGS & set(chunk["function_tags"]))
        yield start in openings, tagged, opens_reflection(openings.get(start, ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folders = sorted(parser.parse_args().folder.glob("*/*/problem_*"))
    if not folders:
        parser.error("the folder holds no MODEL/SOLUTION/problem_N")
    problems = sorted({folder.name for folder in folders}, key=lambda n: int(n.split("_")[1]))
    print("| problems | unit | n | tagged | precision | recall | F1 | kappa |")
    print("| --- " * 8 + "|")
    for half, names in (("tuning", problems[::2]), ("held out", problems[1::2])):
        rows = [row for folder in folders if folder.name in names for row in sentences(folder)]
        for unit, own in (("paragraph openings", [r for r in rows if r[0]]), ("sentences", rows)):
            _, tagged, found = zip(*own, strict=True)
            scores = precision_recall_fscore_support(tagged, found, average="binary")[:3]
            cells = " | ".join(f"{x:.2f}" for x in (*scores, cohen_kappa_score(tagged, found)))
            print(f"| {half} | {unit} | {len(own)} | {sum(tagged)} | {cells} |")


if __name__ == "__main__":
    main()
