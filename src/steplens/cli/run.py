"""`steplens run`: the packaged workflow, in any folder."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import typer

from steplens.cli.options import StudyOptions
from steplens.config.load import read_yaml
from steplens.config.packaged import find_study, packaged_studies, workflow_folder
from steplens.config.specs import root
from steplens.config.study import Study
from steplens.errors import InputError
from steplens.runner.answers import PRINTED_BY_CALLER, print_answers
from steplens.runner.failures import partial_folders
from steplens.runner.paths import ON_CHANGE

if TYPE_CHECKING:
    from steplens.core.findings import Finding

_OWN_OPTIONS = ("--snakemake-output", "--redo", "--accept", "--json", "--fail-on", "--pilot")
_REPORT_TARGETS = ("all", "report", "answers", "findings")
_FAILED_ON_VERDICT = 3
_SUFFIXES = (".yaml", ".yml")
# With any of these Snakemake runs no job, and what it prints is the answer.
_QUESTIONS = (
    *("dryrun", "touch", "unlock", "lint", "report", "archive", "containerize"),
    *("dag", "rulegraph", "filegraph", "d3dag", "summary", "detailed_summary"),
    *("list_rules", "list_target_rules", "list_changes", "list_untracked", "list_conda_envs"),
    *("list_input_changes", "list_params_changes", "print_compilation", "generate_unit_tests"),
    *("cleanup_metadata", "cleanup_shadow", "delete_all_output", "delete_temp_output"),
    *("conda_create_envs_only", "conda_cleanup_envs"),
)

AsJson = Annotated[
    bool,
    typer.Option("--json", help="Print the findings as one JSON object, and all else to stderr."),
]
FailOn = Annotated[
    list[str] | None,
    typer.Option(metavar="VERDICT,...", help="Exit with status 3 if a finding has one of these."),
]
_Pilot = Annotated[
    bool, typer.Option("--pilot", help="Try every stage on a few problems, in results/STUDY-pilot.")
]
_Redo = Annotated[
    bool, typer.Option("--redo", help="Redo what rests on a changed model, function or library.")
]
_Accept = Annotated[bool, typer.Option("--accept", help="Keep those results despite the change.")]
_Verbose = Annotated[
    bool, typer.Option("--snakemake-output", help="Show Snakemake's output in place of progress.")
]


def run(
    as_json: AsJson = False,
    fail_on: FailOn = None,
    pilot: _Pilot = False,
    redo: _Redo = False,
    accept: _Accept = False,
    is_verbose: _Verbose = False,
) -> None:
    """Run a study: STUDY.yaml, else ./config.yaml, else the testbed. Takes Snakemake's arguments.

    Later study files and --config override keys, as for `plan`. All cores are used unless --cores
    or --profile says otherwise. `--profile slurm` and `studies/NAME.yaml` name the packaged ones,
    where the folder has none.
    """
    from snakemake import cli

    # Taken from argv, because the option parser would swallow the `--` that Snakemake needs.
    words = sys.argv[sys.argv.index("run") + 1 :]
    on_change = chosen_on_change(redo, accept)
    arguments = _for_snakemake(words)
    parsed = cli.get_argument_parser().parse_args(arguments)
    if not parsed.configfile:
        _mention_other_studies(Path(parsed.directory or "."))
    has_findings = _runs_jobs(parsed) and _makes_report(parsed)
    output = Output.of(as_json, fail_on, has_findings=has_findings)
    files = [str(Path(file).absolute()) for file in parsed.configfile]
    folder = Path(parsed.directory or ".").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        whole = options = StudyOptions.of(files, None, parsed.config)
    if pilot:
        from steplens.cli.pilot import judge_pilot, write_pilot

        with chdir(folder):
            options = write_pilot(whole)
        # Of two such options the later counts, and the pilot's file holds the overrides.
        own = ["--config", "--configfile", str(folder / options.files[0])]
        arguments = _before_targets(arguments, own)
    try:
        with output.only_json_on_stdout():
            run_snakemake(arguments, on_change, is_verbose=is_verbose)
    except SystemExit:
        # Snakemake also ends so on bad arguments, and when it is interrupted.
        while partial_folders:
            output.give_partial(partial_folders.pop())
            if pilot:
                print("Not ready: what failed here would fail at full size too.", file=sys.stderr)
        raise
    with chdir(folder):
        if has_findings and pilot:
            study = options.load()
            with output.only_json_on_stdout():
                findings = judge_pilot(whole, study)
            verdicts = {each.verdict for each in findings}
            output.conclude(root(study), findings, ready=verdicts == {"measured"})
            raise typer.Exit(1 if "cannot_tell" in verdicts else 0)
        if has_findings:
            output.give(options.load(), whole=False)


@dataclass(frozen=True)
class Output:
    """How a command gives a study's findings: as text or JSON, and by its exit status."""

    as_json: bool
    fail_on: frozenset[str]

    @classmethod
    def of(cls, as_json: bool, fail_on: list[str] | None, *, has_findings: bool) -> Self:
        """A command without findings refuses both options, or it would pass for an all-clear."""
        from steplens.core.findings import VERDICTS

        verdicts = frozenset(word.strip() for each in fail_on or [] for word in each.split(","))
        if unknown := sorted(verdicts - VERDICTS.keys()):
            raise InputError(
                f"--fail-on: {unknown[0]!r} is no verdict; choose from {', '.join(VERDICTS)}"
            )
        if (as_json or verdicts) and not has_findings:
            raise InputError(
                "--json and --fail-on need findings, which a dry run or a run without the report "
                "does not give; leave them out"
            )
        return cls(as_json, verdicts)

    @contextmanager
    def only_json_on_stdout(self) -> Iterator[None]:
        """With `--json`, all that the block prints goes to stderr, also from other processes."""
        with ExitStack() as stack:
            if self.as_json:
                sys.stdout.flush()
                stack.callback(os.close, original := os.dup(1))
                stack.callback(os.dup2, original, 1)
                stack.callback(sys.stdout.flush)
                os.dup2(2, 1)
                stack.enter_context(redirect_stdout(sys.stderr))
            yield

    def give(self, study: Study, *, whole: bool) -> None:
        """`whole` prints every answer, and not only those with which the report opens."""
        from steplens.core.findings import read_findings

        findings = read_findings(root(study) / "findings.json")
        with self.only_json_on_stdout():
            print_answers(study, whole=whole)
        self.conclude(root(study), findings)

    def give_partial(self, folder: Path) -> None:
        from steplens.core.findings import read_findings

        findings = read_findings(folder / "findings.json")
        self._print_json(folder.parent.name, folder, findings, partial=True)

    def _print_json(self, study: str, folder: Path, found: "list[Finding]", **marks: bool) -> None:
        if self.as_json:
            content = {"study": study, "report": str(folder.absolute() / "report.html"), **marks}
            print(json.dumps(content | {"findings": [*map(asdict, found)]}, indent=1))

    def conclude(self, folder: Path, findings: "list[Finding]", **marks: bool) -> None:
        self._print_json(folder.name, folder, findings, **marks)
        if failed := sorted(self.fail_on & {finding.verdict for finding in findings}):
            print(f"steplens: a finding has the verdict {' or '.join(failed)}", file=sys.stderr)
            raise typer.Exit(_FAILED_ON_VERDICT)


def chosen_on_change(redo: bool, accept: bool) -> str:
    if redo and accept:
        raise InputError("give --redo or --accept, not both")
    return "redo" if redo else "accept" if accept else ""


def run_snakemake(arguments: list[str], on_change: str, *, is_verbose: bool = False) -> None:
    """Run the packaged workflow with Snakemake's `arguments`. The caller prints the answers."""
    from snakemake import cli

    parsed = cli.get_argument_parser().parse_args(arguments)
    is_plain = is_verbose or not _runs_jobs(parsed) or parsed.logger or parsed.printshellcmds
    variables = {PRINTED_BY_CALLER: "1"} | ({ON_CHANGE: on_change} if on_change else {})
    defaults = [
        *([] if parsed.cores or parsed.jobs or parsed.profile else ["--cores=all"]),
        *([] if is_plain else ["--logger=steplens"]),
        f"--snakefile={workflow_folder() / 'Snakefile'}",
    ]
    os.environ.update(variables)
    try:
        # In this process, so that a signal for it reaches Snakemake.
        cli.main([*defaults, *arguments])
    except SystemExit as end:
        if end.code:
            raise
    finally:
        for name in variables:
            del os.environ[name]


def _for_snakemake(words: list[str]) -> list[str]:
    """Without our own options, and with all studies in the order given after one `--configfile`."""
    from snakemake import cli

    words = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if word.partition("=")[0] not in _OWN_OPTIONS and before != "--fail-on"
    ]
    marked = list(_without_configfile_flags(words))
    rest = _one_config([word for word, is_study in marked if not is_study])
    parsed, unparsed = cli.get_argument_parser().parse_known_args(rest)
    # In `--config seed=1 mine.yaml`, the parser gives the study to `--config`.
    loose = [*parsed.targets, *unparsed, *(w for w in parsed.config or [] if "=" not in w)]
    named = {word for word in loose if word.endswith(_SUFFIXES) and not word.startswith("-")}
    studies = [_study(word) for word, is_study in marked if is_study or word in named]
    others = [word for word in rest if word not in named]
    return _before_targets(others, ["--configfile", *studies] if studies else [])


def _one_config(words: list[str]) -> list[str]:
    """Join every `--config`, since Snakemake would silently keep only the last."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config", "-C", nargs="*", action="extend")
    end = words.index("--") if "--" in words else len(words)
    parsed, others = parser.parse_known_args(words[:end])
    return [*others, *(["--config", *parsed.config] if parsed.config else []), *words[end:]]


def _before_targets(words: list[str], more: list[str]) -> list[str]:
    end = words.index("--") if "--" in words else len(words)
    return [*words[:end], *more, *words[end:]]


def _without_configfile_flags(words: list[str]) -> Iterator[tuple[str, bool]]:
    """Each word, and whether it followed `--configfile`. A packaged profile gets its path."""
    flag = ""
    for word in words:
        start, value = "", word
        if word.startswith("-"):
            flag, equals, value = word.partition("=")
            start = flag + equals
        if flag in ("--configfile", "--configfiles"):
            yield from [(value, True)] if value else []
        elif flag == "--profile" and value:
            yield start + _profile(value), False
            flag = ""
        else:
            yield word, False
        flag = "" if start.endswith("=") else flag


def _runs_jobs(parsed: Namespace) -> bool:
    asks = any(getattr(parsed, name, None) for name in _QUESTIONS)
    return not asks and parsed.executor not in ("dryrun", "touch")


def _makes_report(parsed: Namespace) -> bool:
    targets = parsed.targets
    wanted = not targets or any(Path(each).stem in _REPORT_TARGETS for each in targets)
    return wanted and not (parsed.until or parsed.omit_from or parsed.allowed_rules or parsed.batch)


def _mention_other_studies(folder: Path) -> None:
    if (folder / "config.yaml").is_file():
        return
    found = sorted(file for file in folder.iterdir() if file.suffix in _SUFFIXES)
    if studies := [str(file) for file in found if _is_study(file)]:
        print(
            f"There is no config.yaml, so this runs the testbed and not {' or '.join(studies)}. "
            f"For that: steplens run {studies[0]}",
            file=sys.stderr,
            flush=True,
        )


def _is_study(file: Path) -> bool:
    try:
        return "study" in read_yaml(file)[0]
    except InputError:
        return False


def _profile(name: str) -> str:
    packaged = workflow_folder() / "profiles" / Path(name).name
    return str(packaged) if not Path(name).exists() and packaged.is_dir() else name


def _study(name: str) -> str:
    """Snakemake opens the file before we can, and would fail with a traceback."""
    file = find_study(Path(name))
    try:
        file.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        raise InputError(f"{file}: Snakemake reads only UTF-8; save the file as UTF-8") from None
    except OSError as error:
        studies = ", ".join(
            f"studies/{each}.yaml" for each in packaged_studies() if each != "testbed"
        )
        raise InputError(
            f"{file}: cannot be read ({error.strerror}); check the path, and put `--` between "
            f"--configfile and a target. steplens comes with {studies}"
        ) from None
    return str(file)
