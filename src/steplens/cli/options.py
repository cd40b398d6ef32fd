"""The options that several commands share: how to read a file, and how to name a PRM or a study."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from functools import wraps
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
_Separator = Annotated[str, typer.Option(help=r"The text between steps; \n is a line break.")]
Checker = Annotated[
    str | None,
    typer.Option(metavar="FILE.py:NAME", help="Your checker of (problem, response, gold)."),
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
Signature = Annotated[
    str | None,
    typer.Option(help="Of a function, if its parameters do not say: steps, trl or verl."),
]
Tokenizer = Annotated[
    str | None, typer.Option(metavar="NAME", help="The policy's, for a reward's completion_ids.")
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


@dataclass(frozen=True)
class Reading:
    """The options that say how a file of responses is read."""

    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROLE=NAME",
            help="The column of a role such as problem, response, thinking or gold. Repeatable.",
        ),
    ] = None
    problems: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A file with the missing golds or questions."),
    ] = None
    where: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Keep only rows with this value.")
    ] = None
    think_open: Annotated[str, typer.Option(help="The text that opens thinking.")] = "<think>"
    think_close: Annotated[str, typer.Option(help="The text that closes thinking.")] = "</think>"
    separator: _Separator = r"\n\n"
    encoding: Annotated[str | None, typer.Option(help="For a file that is not Unicode.")] = None
    counts_from: Annotated[
        int | None,
        typer.Option(
            min=0, max=1, help="The number of the first step or option, if it is unclear."
        ),
    ] = None
    trust: Annotated[
        bool,
        typer.Option("--trust", help="Go on although the file's evidence is against its reading."),
    ] = False

    def source(self, file: Path) -> Source:
        named = _pairs("--column", "ROLE=NAME", self.column)
        prefix, problems = "problems.", self.problems
        theirs = {key.removeprefix(prefix): named.pop(key) for key in [*named] if prefix in key}
        if theirs and problems is None:
            raise InputError(
                f"--column {prefix}ROLE=NAME describes the file of --problems; give one"
            )
        shared: dict[str, Any] = {"encoding": self.encoding, "counts_from": self.counts_from}
        return Source(
            path=str(file),
            trust=self.trust,
            columns=named,
            where={**_pairs("--where", "NAME=VALUE", self.where)},
            problems=problems and Source(path=str(problems), columns=theirs, **shared),
            **shared,
        )

    def style(self) -> Style:
        texts = [self.think_open, self.think_close, self.separator]
        if "" in texts:
            option = ("--think-open", "--think-close", "--separator")[texts.index("")]
            raise InputError(f"{option} is empty; give it some text, or leave it out")
        opener, closer, between = (text.replace(r"\n", "\n") for text in texts)
        return Style(thinking="tags", open=opener, close=closer, separator=between)


@dataclass(frozen=True)
class Weights:
    """The options that say how a PRM's weights are read."""

    layout: Annotated[
        str | None,
        typer.Option(
            help="For weights without a preset: qwen, skywork, math_shepherd, rlhflow, trl or "
            "sequence."
        ),
    ] = None
    prm_separator: Annotated[
        str | None,
        typer.Option(
            help=r"The step separator of a trl PRM that does not record it; \n is a line break."
        ),
    ] = None
    allow_pickle: Annotated[
        bool, typer.Option("--allow-pickle", help="Read a PRM's .bin weights, if you trust them.")
    ] = False

    def settings(self) -> dict[str, Any]:
        separator = self.prm_separator and self.prm_separator.replace(r"\n", "\n")
        return given(layout=self.layout, separator=separator, allow_pickle=self.allow_pickle)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the fields of a command's dataclass parameters as its own options."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [option for name in own for option in members.get(name, {name: own[name]}).values()]

    @wraps(command)
    def grouped(*arguments: Any, **values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{key: values.pop(key) for key in members[name] if key in values})
        command(*arguments, **values)

    grouped.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    grouped.__annotations__ = {option.name: option.annotation for option in flat}
    return grouped


def _pairs(option: str, form: str, items: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items or []:
        key, sign, value = item.partition("=")
        if not (key and sign):
            raise InputError(f"{option} {item}: write it as {option} {form}")
        if pairs.setdefault(key, value) != value:
            raise InputError(f"{option}: {key!r} is given twice; keep one")
    return pairs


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
        extra = [w for w in words or [] if overrides and re.match(r"[\w.-]+=", w)]
        named = [*(files or []), *(Path(word) for word in words or [] if word not in extra)]
        settings = [*(overrides or []), *extra]
        # The parser does not say in which order arguments and options came.
        typed = [re.sub(r"^(--config(file)?=|-C)", "", word) for word in sys.argv]
        if files and len(named) > len(files):
            named = [file for file in map(Path, typed) if file in named] or named
        if extra:
            settings = [word for word in typed if word in settings] or settings
        return cls([*map(find_study, named)] or [default_study()], settings)

    def load(self) -> Study:
        from snakemake.cli import parse_config

        try:
            overrides = parse_config(self.overrides)
        except ValueError:
            raise InputError(
                "--config: write each as KEY=VALUE, and an inner key as in 'sae={layers: [15]}'"
            ) from None
        return load_study(self.files, overrides)

    def for_snakemake(self) -> list[str]:
        overrides = ["--config", *self.overrides] if self.overrides else []
        return ["--configfile", *map(str, self.files), *overrides]
