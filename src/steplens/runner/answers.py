"""The lines with which a run ends."""

import os

from steplens.config.specs import root
from steplens.config.study import Study

PRINTED_BY_CALLER = "STEPLENS_CALLER_PRINTS_ANSWERS"
"""`steplens run` sets this variable, since it prints them also when there was nothing to do."""


def print_answers(study: Study, *, whole: bool = False) -> None:
    """The lines up to the first empty one are those with which the report opens."""
    if PRINTED_BY_CALLER not in os.environ:
        answers = (root(study) / "answers.txt").read_text(encoding="utf-8")
        shown = answers.rstrip() if whole else answers.partition("\n\n")[0].rstrip()
        print(f"\n{shown}\n\nThe report: {root(study).absolute() / 'report.html'}")
