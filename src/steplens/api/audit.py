"""`steplens.audit`: from samples and scorers to findings, in the caller's process."""

import html
import json
import os
import secrets
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from steplens.api.draft import Draft, checked_study, safe_name
from steplens.api.entries import entry_of
from steplens.api.jobs import LocalJobs, rare_garbage_collection
from steplens.api.recipe import Recipe, recipe_in
from steplens.api.results import load_tables
from steplens.config.data import Source
from steplens.config.guidance import Aggregate
from steplens.config.load import yaml_text
from steplens.config.models import Style
from steplens.core.findings import Finding, read_findings
from steplens.core.functions import IN_MEMORY, held_functions
from steplens.errors import InputError
from steplens.importing.cache import shared_reading
from steplens.importing.folders import model_sources
from steplens.importing.frames import write_samples
from steplens.models.scorers.function import FunctionScorer, RewardFunction
from steplens.models.scorers.inspection import signature_of
from steplens.runner.digests import content_digest
from steplens.runner.job import remove
from steplens.runner.records import Record, locked
from steplens.terminal import escaped

STUDY_FILE = "study.yaml"
_NO_FILE = (
    "was a Python object and has no file. Its results are saved, but it cannot score anything "
    "again until `function` names it as file.py:name."
)
# A job uses what its whole process shares: stdout, Matplotlib's settings, a variable.
_turn = threading.RLock()


def audit(
    samples: Any,
    *,
    scores: str | Sequence[str] = (),
    prms: Mapping[str, str | Path | RewardFunction | Mapping[str, Any]] | None = None,
    columns: Mapping[str, str] | None = None,
    diagnose: bool = False,
    budget: float | None = None,
    aggregate: Aggregate = "min",
    scale: str | None = None,
    kind: str | None = None,
    problems: Any = None,
    where: Mapping[str, Any] | None = None,
    think_open: str = "<think>",
    think_close: str = "</think>",
    separator: str = "\n\n",
    encoding: str | None = None,
    counts_from: int | None = None,
    join: bool = False,
    trust: bool = False,
) -> "Audit":
    """Say how to choose among samples, at what cost, and whether each scorer helps.

    `samples` is a path, several paths, a list of dicts, a pandas or polars frame, or a Hugging Face
    dataset. `scores` names its columns of recorded rewards. `prms` names each further scorer,
    and takes a function, a name as `load_prm` does, or the settings of a study's PRM as a dict. The
    other arguments are the options of `steplens audit`.
    """
    names = [scores] if isinstance(scores, str) else scores
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError('scores: give the names of columns, as in scores=["reward"]')
    for name, value in {"prms": prms, "columns": columns, "where": where}.items():
        if not isinstance(value, Mapping | None):
            raise InputError(f"{name}: is a {type(value).__name__}; give a dict by name")
    with ExitStack() as until_done, ExitStack() as on_failure, ExitStack() as reading:
        until_done.enter_context(_turn)
        until_done.enter_context(rare_garbage_collection())
        root = Path(tempfile.mkdtemp(prefix="steplens-"))
        on_failure.callback(shutil.rmtree, root, ignore_errors=True)
        until_done.enter_context(_plain_errors(root))
        style = Style(thinking="tags", open=think_open, close=think_close, separator=separator)
        draft = Draft()
        for name, prm in (prms or {}).items():
            draft.prms[name] = _prm_entry(name, prm, until_done)
        reading.enter_context(shared_reading())
        shared: dict[str, Any] = {"encoding": encoding, "counts_from": counts_from}
        own, theirs = _split_columns(columns or {})
        golds = None
        if problems is not None:
            file = _files(problems, root / "problems.jsonl")[0]
            golds = Source(path=file, columns=theirs, **shared)
        elif theirs:
            raise InputError("columns: a role with `problems.` describes `problems`; give those")
        files = _files(samples, root / "samples.jsonl")
        shared |= {"columns": own, "where": {**(where or {})}, "problems": golds, "trust": trust}
        sources = model_sources((Source(path=file, **shared) for file in files), join=join)
        draft.add_files(sources, style, kind, list(names), scale)
        values = to_jsonable_python(draft.audit(safe_name(files[0]), aggregate, diagnose, budget))
        jobs = LocalJobs(checked_study(yaml_text(values)), root)
        jobs.run(jobs.review(), reading.close)
        result = Audit(values, root)
        on_failure.pop_all()
    return result


class Audit:
    """What `audit` found. Printing it gives the answer, and a notebook shows the report."""

    def __init__(self, values: dict[str, Any], root: Path) -> None:
        """It takes over the temporary folder `root`, with the results of the study `values`."""
        self._values, self._root = values, root
        self.tables: dict[str, pl.DataFrame] = load_tables(root)
        self.findings: list[Finding] = read_findings(root / "findings.json")
        self._answers = (root / "answers.txt").read_text(encoding="utf-8").rstrip()
        weakref.finalize(self, _remove_temporary, root, os.getpid())

    def __str__(self) -> str:
        return escaped(self._answers)

    def __repr__(self) -> str:
        return str(self).partition("\n\n")[0]

    def _repr_html_(self) -> str:
        """Without `allow-same-origin`, the report's scripts cannot reach the notebook."""
        page = html.escape((self._root / "report.html").read_text(encoding="utf-8"))
        return (
            '<iframe title="steplens report" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: 80vh; border: 0" srcdoc="{page}"></iframe>'
        )

    def recipe(
        self, goal: str = "best", *, policy: str | None = None, dataset: str | None = None
    ) -> Recipe:
        """The recipe for `best`, `cheapest` or `budget`. Name the policy if there are several."""
        return recipe_in(self.tables, goal, policy, dataset)

    def save(self, folder: str | Path) -> Path:
        """Write the study and all its results to a new or empty folder, and return its path.

        In `results/NAME`, `steplens run results/NAME/study.yaml` takes them as current.
        """
        root = Path(os.path.abspath(Path(folder).expanduser()))  # noqa: PTH100
        # A study's paths start at the folder that holds results/.
        named = Path("results", root.name) if root.parent.name == "results" else root
        held = [n for n, prm in self._values.get("prms", {}).items() if _is_in_memory(prm)]
        notes = [f"{name} {_NO_FILE}" for name in held]
        tables = content_digest(self._root / "tables" / "parquet")
        comments = [f"Saved by steplens.audit(). Checksum of the tables: {tables}", *notes]
        text = "".join(f"# {line}\n" for line in comments) + self._study_at(named, root.name)
        # A name that no study can have must fail before anything is written.
        checked_study(self._study_at(self._root, root.name))
        with _turn, claimed_folder(root):
            file = root / STUDY_FILE
            if file.is_file() and file.read_bytes() == text.encode():
                return Path(folder)
            if any(entry.name != ".lock" for entry in root.iterdir()):
                raise InputError(f"{folder}: holds other results or files; name another folder")
            try:
                self._copy_to(root)
                file.write_text(text, encoding="utf-8")
            except BaseException:
                for entry in root.iterdir():
                    if entry.name != ".lock":
                        remove(entry)
                raise
        for note in notes:
            print(note, file=sys.stderr)
        return Path(folder)

    def _copy_to(self, root: Path) -> None:
        """The report shows the study's name and paths, so it alone is made again."""
        for entry in self._root.iterdir():
            (shutil.copytree if entry.is_dir() else shutil.copy2)(entry, root / entry.name)
        jobs = LocalJobs(checked_study(self._study_at(root, root.name)), root)
        for node in jobs.nodes:
            record = Record.read(node.record_file)
            if node.rule != "report" and not (record and record.call == node.call.id):
                raise InputError(
                    "a file of samples, a function's file or a model has changed since this audit, "
                    "so its study would not give these results; audit again, then save"
                )
        jobs.run([node for node in jobs.nodes if node.rule == "report"])

    def _study_at(self, root: Path, name: str) -> str:
        """The study's text, with the samples that it holds itself in `root`."""
        old, new = (json.dumps(f"{each}/")[:-1] for each in (self._root, root))
        return yaml_text(json.loads(json.dumps(self._values).replace(old, new)) | {"study": name})


@contextmanager
def claimed_folder(folder: Path) -> Iterator[None]:
    """Have a study's folder alone, after waiting for any run that uses it."""
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder, is_alone=True))
        except OSError as error:
            raise InputError(
                f"{folder / STUDY_FILE}: cannot be written ({error.strerror}); use a folder of "
                "your own"
            ) from error
        yield


def _files(samples: Any, own: Path) -> list[str]:
    """Absolute paths. Samples that are held in memory are written to `own`."""
    paths = [samples] if isinstance(samples, str | os.PathLike) else samples
    is_list = isinstance(paths, list | tuple) and paths
    if is_list and all(isinstance(path, str | os.PathLike) for path in paths):
        return [_absolute(path) for path in paths]
    write_samples(samples, own)
    return [str(own)]


def _absolute(path: str | os.PathLike[str]) -> str:
    """The working folder may be another by the time that the audit is saved."""
    return str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111 (Path raises on "~nobody")


def _split_columns(columns: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The roles of the samples' columns, and those that `problems.` marks as the problems'."""
    own: dict[str, str] = {}
    theirs: dict[str, str] = {}
    for role, name in columns.items():
        bare = str(role).removeprefix("problems.")
        (own if bare == role else theirs)[bare] = name
    return own, theirs


def _prm_entry(
    name: str, prm: Any, until_done: ExitStack, signature: str | None = None
) -> dict[str, Any]:
    if callable(prm):
        if (signature := signature or signature_of(prm, f"prms[{name!r}]")) == "steps":
            FunctionScorer(prm, f"prms[{name!r}]")
        # Never the same twice, since no file shows whether two functions are the same.
        key = f"{name if str(name).isidentifier() else 'function'}_{secrets.token_hex(4)}"
        held_functions[key] = prm
        until_done.callback(held_functions.pop, key)
        return {"function": f"{IN_MEMORY}:{key}", "signature": signature}
    if not isinstance(prm, str | Path | Mapping):
        raise InputError(
            f"prms[{name!r}]: is a {type(prm).__name__}; give a function, a "
            "preset, a hub name, a folder, file.py:name, or a dict of a PRM's settings"
        )
    entry = dict(prm) if isinstance(prm, Mapping) else entry_of("prms", prm)
    if callable(entry.get("function")):
        return entry | _prm_entry(name, entry["function"], until_done, entry.get("signature"))
    if "function" in entry:
        entry["function"] = _absolute_function(entry["function"])
    if isinstance(weights := entry.get("sum"), Mapping):
        if any(map(callable, weights)):
            raise InputError(f"prms[{name!r}]: put each function in `prms`, and its name in `sum`")
        entry["sum"] = {_absolute_function(part): weight for part, weight in weights.items()}
    for key in ("model", "tokenizer"):
        if entry.get(key) and Path(folder := _absolute(entry[key])).is_dir():
            entry[key] = folder
    return entry


def _absolute_function(reference: Any) -> Any:
    source, _, function = str(reference).rpartition(":")
    return f"{_absolute(source)}:{function}" if source.endswith(".py") else reference


def _is_in_memory(entry: Mapping[str, Any]) -> bool:
    return str(entry.get("function")).startswith(f"{IN_MEMORY}:")


@contextmanager
def _plain_errors(root: Path) -> Iterator[None]:
    """Errors speak of the caller's arguments, and not of a temporary folder."""
    try:
        yield
    except InputError as error:
        text = str(error).replace(f"{root}/", "")
        error.args = (text,)
        raise
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".lstrip(": ")
        ) from None


def _remove_temporary(root: Path, owner: int) -> None:
    # A forked process, such as a data loader's worker, has a copy of the result.
    if os.getpid() == owner:
        shutil.rmtree(root, ignore_errors=True)
