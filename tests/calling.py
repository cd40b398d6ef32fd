"""Running single jobs in the test's own process, with a call of its own or that of a real rule."""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import yaml
from pydantic_core import to_jsonable_python
from snakemake.api import SnakemakeApi
from snakemake.settings.types import ConfigSettings, OutputSettings, ResourceSettings

from steplens.config.runtime import Runtime
from steplens.core.storage import read_table
from steplens.runner.call_files import CallFile
from steplens.runner.calls import Call, folder_digest, validated
from steplens.runner.code import files_state
from steplens.runner.launch import run_job
from steplens.runner.paths import data_dir
from steplens.runner.versions import version_of

ROOT = Path(__file__).parents[1]


def call_of(stage, root="results/small", /, **arguments):
    folder_digest.cache_clear()
    return Call.of(stage, arguments, Path(root), None)


def arguments_of(call):
    """As the stage gets them."""
    return validated(call.stage, call.arguments)


def call_file(call, *outputs, runtime=None):
    """Its inputs may be made by hand: no record is asked of them."""
    return CallFile(
        rule=call.stage,
        call=call,
        outputs=[*map(str, outputs)],
        made_by={},
        code=version_of(call.stage),
        files=files_state(),
        runtime=runtime or Runtime(),
    )


def command_of(file, folder):
    """The command that runs a job in a process of its own."""
    path = Path(folder, "call.json")
    path.write_text(file.model_dump_json(), encoding="utf-8")
    return [sys.executable, "-m", "steplens.runner", str(path)]


class Rules:
    """The Snakefile as read for a study in `folder`, which costs a fraction of a dry run."""

    def __init__(self, folder, /, *files, **settings):
        """`settings` override `files`."""
        self.folder, settings = Path(folder), settings if files else {"study": "s"} | settings
        folder_digest.cache_clear()
        with (
            tempfile.NamedTemporaryFile("w", suffix=".yaml") as file,
            chdir(folder),
            patch.object(sys, "path", [*sys.path]),
            SnakemakeApi(OutputSettings()) as api,
        ):
            yaml.safe_dump(to_jsonable_python(settings), file, sort_keys=False)
            config = ConfigSettings(configfiles=[*files, Path(file.name)])
            workflow = api.workflow(ResourceSettings(cores=1), config, snakefile=ROOT / "Snakefile")
            # The variables of the rule files.
            self.names = workflow._workflow.globals
        self.study, self._graph = self.names["study"], self.names["jobs"].graph

    def job(self, rule, **wildcards):
        with chdir(self.folder):
            return self._graph.node(rule, {name: str(each) for name, each in wildcards.items()})

    def arguments(self, rule, **wildcards):
        return arguments_of(self.job(rule, **wildcards).call)

    def calls(self, job):
        """What decides a rerun, for a job and each that leads to it, by its first output."""
        found = {job.outputs[0]: job.call.id}
        for path in job.call.inputs:
            with chdir(self.folder):
                found |= self.calls(self._graph.producer(path))
        return found

    def make(self, rule, output=0, **wildcards):
        """An output of a rule, after running those jobs that lead to it and have not run yet."""
        target = self.job(rule, **wildcards).outputs[output]
        with chdir(self.folder):
            self._make(target)
        return self.folder / target

    def table(self, name):
        return read_table(self.make("table", table=name))

    def _make(self, target):
        if Path(target).exists():
            return
        job = self._graph.producer(target)
        file = call_file(job.call, *job.outputs, runtime=self.study.runtime)
        file.data_dir = data_dir(self.study)
        if job.rule == "sae":
            file.group = self._graph.resolve(
                self.names["sae_alone"](SimpleNamespace(**job.wildcards)), job.wildcards
            )
        for path in [file.group] if file.group else job.call.inputs:
            self._make(path)
        run_job(file)
