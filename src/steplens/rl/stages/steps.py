"""Read the training step of each of a run's recorded traces."""

from pathlib import Path

import polars as pl

from steplens.config.data import Source
from steplens.config.models import Style
from steplens.errors import InputError
from steplens.importing.checkpoints import step_of_file
from steplens.importing.report import ImportReport
from steplens.importing.samples import read_samples
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@Stage(id="rl.steps", version=1)
def run(job: Job, *, source: Source, style: Style, problems: Path, is_alone: bool) -> None:
    """A file that `is_alone` in its run needs no step."""
    samples = read_samples(source, style, job.data_dir)
    own = step_of_file(source.path or source.url or "") if source.step is None else source.step
    if own is None and not (is_alone or samples.table.column("step")):
        raise InputError(
            f"{samples.table.name}: neither a column nor its name gives its training step; state "
            "it beside its path, as in `step: 200`"
        )
    responses = samples.matched_to(problems, ImportReport())
    rows = [(p.id, t.sample, samples.steps.get(place, own or 0)) for place, p, t in responses]
    schema = {"problem_id": pl.String, "sample": pl.Int32, "step": pl.Int64}
    job.write_table(pl.DataFrame(rows, schema, orient="row"))
