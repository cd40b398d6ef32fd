"""The report: one HTML file that needs no other. docs/glossary.md lists its terms."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from steplens.core.findings import Finding
from steplens.core.rows import LABELS
from steplens.report.contents import DECISION, Results, all_figures, all_sections, all_tables
from steplens.report.published import Published
from steplens.report.tables import Display, cell
from steplens.report.wording import grouped

TERMS = {
    "PRM": "A process reward model: it scores each step of a solution. Here, any scorer.",
    "policy": "The model that writes the solutions.",
    "trace": "One solution by a policy, with its thinking.",
    "points": "Percentage points of accuracy: from 50% to 53% is 3 points.",
    "guidance": "Guided search: at each step the policy writes several candidates, and the PRM "
    "picks one.",
    "best-of-N": "Taking the one of N finished samples that the PRM rates highest.",
    "majority vote": "Taking the commonest final answer of several samples. It needs no PRM.",
    "aggregate": "How the rewards of a trace's steps become one score: min, last, product, mean "
    "or sum.",
    "AUROC": "The chance that a right (or positive) example scores above a wrong one. 0.5 is a "
    "coin toss, and 1 is perfect.",
    "F1": "ProcessBench's score: the harmonic mean of how often the first wrong step is found, and "
    "how often a solution without one passes.",
    "ECE": "Expected calibration error: how far rewards lie from the share of right steps.",
    "cue": "A word, character, length or position that says nothing of whether a step is right.",
    "shortcut": "A cue that moves the reward.",
    "exploit": "A wrong or empty response that scores as high as an honest right one.",
    "probe": "A linear model that predicts the reward from one layer's activations.",
    "SAE": "A sparse autoencoder, which splits a layer's activations into features.",
    "reflection": "A step that goes back over earlier work, often opening with “Wait”.",
    "check-point": "The end of an attempt that a reflection follows.",
    "termination": "The end of the attempt that the final answer follows.",
    "direction": "The difference between a layer's mean activations at two classes of text.",
    "β": "How much of the direction is subtracted while the policy writes.",
    "margin": "The loss of accuracy that counts as harmless.",
    "held-out": "Of problems that were not used to fit or choose what is measured on them.",
}


_TERMS = {term.lower(): meaning for term, meaning in TERMS.items()}
# What stands in quotation marks is a model's text or a user's, and is left as it is.
_QUOTED, _CODE = r"“[^”]*”", r"`(?P<code>[^`\n]+)`"
_TERM = "|".join(sorted(map(re.escape, TERMS), key=len, reverse=True))
_TEMPLATES = Path(__file__).parent / "templates"
_SCRIPTS = ("common", "tables", "features", "traces", "start")


@dataclass(frozen=True)
class Page:
    study: str
    names: Sequence[str]
    """Of the study's models and data."""
    results: Results
    findings: Sequence[Finding]
    figures: Mapping[str, bytes]
    """The PNG of each figure."""
    tables: Sequence[Display]
    downloads: dict[str, str]
    """The tables that the page holds whole."""
    examples: Mapping[str, Any]
    """What each viewer shows."""
    published: Published | None
    published_charts: Sequence[bytes]
    """A PNG for each of its charts."""
    provenance: dict[str, str]
    settings: str
    partial: Sequence[str] = ()
    """What failed, if the run did."""


def as_html(page: Page) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": _base64, "cell": cell, "prose": marked_up}
    script = "\n".join((_TEMPLATES / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    # The template sets the mistakes, and the script all other examples.
    data = {name: shown for name, shown in page.examples.items() if name != "mistakes"}
    data |= {"tables": {t.name: _described(t) for t in page.tables}, "downloads": page.downloads}
    topics = grouped(page.findings, lambda finding: finding.topic)
    return environment.get_template("page.html").render(
        **vars(page),
        opening=topics.get(DECISION, []),
        sections=[(each, topics[each.id]) for each in all_sections() if each.id in topics],
        plots=all_figures(),
        terms=TERMS,
        data=data,
        css=Markup((_TEMPLATES / "page.css").read_text("utf-8")),
        script=Markup(script),
        # The page's policy lets only this script run, should model text ever escape its quoting.
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )


def _described(shown: Display) -> dict[str, Any]:
    table = all_tables()[shown.name]
    meanings = {name: text for name, text in table.meanings.items() if name in shown.columns}
    # The kind follows from the policy, so it tells no rows apart.
    keys = [*(name for name in LABELS if name != "kind"), *table.keys]
    return vars(shown) | {"title": table.title, "keys": keys, "meanings": meanings}


def marked_up(text: str, names: Collection[str] = (), *, explain: bool = True) -> Markup:
    """A sentence as HTML: names are set as names, terms explain themselves, all else is escaped.

    Only the first mention counts, since a PRM may be called "sound" or "shortcut".
    """
    named = "|".join(sorted(map(re.escape, names), key=len, reverse=True)) or r"(?!)"
    edge = r"(?<![\w.+-])(?:{})(?![\w+-]|\.\w)"
    word = edge.format(f"(?P<name>{named})|(?i:(?P<term>{_TERM})s?)")
    parts, end, seen = [], 0, set[str]()
    for match in re.finditer(f"{_QUOTED}|{_CODE}|{word}", text):
        name, term = match["code"], (match["term"] or "").lower()
        if match["name"] and match["name"] not in seen:
            name = match["name"]
        if name:
            shown = Markup("<code>{}</code>").format(name)
        elif explain and term in _TERMS and f"term {term}" not in seen:
            shown = Markup('<span class="term" tabindex="0" data-meaning="{}">{}</span>')
            shown = shown.format(_TERMS[term], match[0])
        else:
            continue
        seen.add(name or f"term {term}")
        parts += [escape(text[end : match.start()]), shown]
        end = match.end()
    return Markup().join([*parts, escape(text[end:])])


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def paper_file(name: str) -> Path:
    """It is named here, since only the page depends on a paper's numbers and no figure does."""
    return Path(__file__).parent / "papers" / f"{name}.yaml"
