"""Read or make a dataset's problems, and assign their splits."""

from steplens.config.data import Dataset, Splits
from steplens.config.testbed import ArithmeticProblems
from steplens.core.problems import select_problems
from steplens.core.storage import write_problems
from steplens.importing.problems import dataset_problems
from steplens.importing.report import ImportReport
from steplens.runner.job import Job
from steplens.runner.stage import Stage
from steplens.testbed.task import evaluation_problems


@Stage(id="data.problems", version=3, recheck=True)
def run(
    job: Job,
    *,
    splits: Splits,
    seed: int,
    dataset: Dataset | None = None,
    settings: ArithmeticProblems | None = None,
    limit: int | None = None,
    need_gold: bool = True,
) -> None:
    """Give `dataset`, or `settings` and `limit` for the synthetic task."""
    if dataset is not None:
        report, limit = ImportReport(), dataset.limit
        problems = dataset_problems(dataset, job.data_dir, report, seed, need_gold)
        job.provenance["import"] = report.as_dict()
        print(report.summary(listed=None))
    else:
        assert settings is not None
        problems = list(evaluation_problems(settings, seed))
    selected = select_problems(problems, limit, splits, seed)
    print(f"{len(selected)} problems kept")
    write_problems(job.output, selected, job.provenance)
