"""The options that several commands share: how to read a file, and how to name a PRM or a study."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import typer

from steplens.config.data import Source
from steplens.config.load import load_study
from steplens.config.models import Style
from steplens.config.packaged import default_study, find_study
from steplens.config.study import Study
from steplens.errors import InputError

File = Annotated[
    Path,
    typer.Argument(
        help="JSON, JSON Lines, CSV, TSV, Parquet or an Inspect log; or a folder or pattern."
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=NAME",
        help="The column of a role such as problem, response, thinking or gold. Repeatable.",
    ),
]
Problems = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A file with the missing golds or questions.")
]
Where = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Keep only rows with this value.")
]
ThinkOpen = Annotated[str, typer.Option(help="The text that opens thinking.")]
ThinkClose = Annotated[str, typer.Option(help="The text that closes thinking.")]
Separator = Annotated[str, typer.Option(help=r"The text between steps; \n is a line break.")]
Encoding = Annotated[str | None, typer.Option(help="For a file that is not Unicode.")]
Checker = Annotated[
    str | None,
    typer.Option(metavar="FILE.py:NAME", help="Your checker of (problem, response, gold)."),
]
CountsFrom = Annotated[
    int | None,
    typer.Option(min=0, max=1, help="The number of the first step or option, if it is unclear."),
]
Trust = Annotated[
    bool, typer.Option("--trust", help="Go on although the file's evidence is against its reading.")
]
Join = Annotated[bool, typer.Option("--join", help="The files are seeds or parts of one model.")]
POLICY_HELP = "A preset, a hub name or a folder."
PRM_HELP = "A preset, a hub name, a folder, a function as file.py:name, or 'a.py:f + 0.5 * a.py:g'."
Prms = Annotated[list[str] | None, typer.Option(metavar="NAME", help=f"{PRM_HELP} Repeatable.")]
Scores = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN", help="A column of rewards, per step or per response. Repeatable."
    ),
]
Scale = Annotated[
    str | None,
    typer.Option(help="Of --scores: probability or unbounded. By default their range tells."),
]
Layout = Annotated[
    str | None,
    typer.Option(
        help="For weights without a preset: qwen, skywork, math_shepherd, rlhflow, trl or sequence."
    ),
]
PrmSeparator = Annotated[
    str | None,
    typer.Option(
        help=r"The step separator of a trl PRM that does not record it; \n is a line break.",
        callback=lambda text: text and text.replace(r"\n", "\n"),
    ),
]
Signature = Annotated[
    str | None,
    typer.Option(help="Of a function, if its parameters do not say: steps, trl or verl."),
]
Tokenizer = Annotated[
    str | None, typer.Option(metavar="NAME", help="The policy's, for a reward's completion_ids.")
]
AllowPickle = Annotated[
    bool, typer.Option("--allow-pickle", help="Read a PRM's .bin weights, if you trust them.")
]
Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[STUDY]...",
        help="Study files; later ones override earlier ones. By default ./config.yaml, or the "
        "testbed if there is none.",
    ),
]
ConfigFiles = Annotated[
    list[Path] | None, typer.Option("--configfile", metavar="STUDY", help="The same as STUDY.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--config",
        "-C",
        metavar="KEY=VALUE",
        help="Override a key, such as 'sae={layers: [15]}'. Several may follow each other.",
    ),
]


def source_of(
    file: Path,
    columns: list[str] | None,
    problems: Path | None,
    where: list[str] | None,
    encoding: str | None,
    counts_from: int | None = None,
    trust: bool = False,
) -> Source:
    named = _pairs("--column", "ROLE=NAME", columns)
    prefix = "problems."
    theirs = {key.removeprefix(prefix): named.pop(key) for key in [*named] if prefix in key}
    if theirs and problems is None:
        raise InputError(f"--column {prefix}ROLE=NAME describes the file of --problems; give one")
    shared: dict[str, Any] = {"encoding": encoding, "counts_from": counts_from}
    return Source(
        path=str(file),
        trust=trust,
        columns=named,
        where={**_pairs("--where", "NAME=VALUE", where)},
        problems=problems and Source(path=str(problems), columns=theirs, **shared),
        **shared,
    )


def _pairs(option: str, form: str, items: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items or []:
        key, sign, value = item.partition("=")
        if not (key and sign):
            raise InputError(f"{option} {item}: write it as {option} {form}")
        if pairs.setdefault(key, value) != value:
            raise InputError(f"{option}: {key!r} is given twice; keep one")
    return pairs


def style_of(think_open: str, think_close: str, separator: str) -> Style:
    texts = {"--think-open": think_open, "--think-close": think_close, "--separator": separator}
    for option, text in texts.items():
        if not text:
            raise InputError(f"{option} is empty; give it some text, or leave it out")
    opener, closer, between = (text.replace(r"\n", "\n") for text in texts.values())
    return Style(thinking="tags", open=opener, close=closer, separator=between)


def given(**settings: Any) -> dict[str, Any]:
    """Options that were left out must not override a preset."""
    return {key: value for key, value in settings.items() if value}


@dataclass(frozen=True)
class StudyOptions:
    files: Sequence[Path]
    overrides: Sequence[str]

    @classmethod
    def of(
        cls, words: list[str] | None, files: list[Path] | None, overrides: list[str] | None
    ) -> Self:
        # Snakemake takes `--config a=1 b=2`, of which the parser here sees `b=2` as an argument.
        extra = [w for w in words or [] if overrides and re.match(r"[\w-]+=", w)]
        named = [*(files or []), *(Path(word) for word in words or [] if word not in extra)]
        if files and len(named) > len(files):
            # The parser does not say in which order arguments and options came.
            typed = (Path(word.removeprefix("--configfile=")) for word in sys.argv)
            named = [file for file in typed if file in named] or named
        return cls([*map(find_study, named)] or [default_study()], [*(overrides or []), *extra])

    def load(self) -> Study:
        from snakemake.cli import parse_config

        try:
            overrides = parse_config(self.overrides)
        except ValueError as error:
            raise InputError(f"--config: {error}") from None
        return load_study(self.files, overrides)

    def for_snakemake(self) -> list[str]:
        overrides = ["--config", *self.overrides] if self.overrides else []
        return ["--configfile", *map(str, self.files), *overrides]
