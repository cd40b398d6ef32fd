# steplens: from one study file to tables, figures and a report.
# docs/architecture.md explains how a rule is written, and docs/reruns.md what makes it rerun.

import gc

# Planning makes many objects and little garbage, so collecting it often only takes time.
gc.set_threshold(20_000)

from snakemake.exceptions import WorkflowError
from snakemake.utils import min_version

from steplens.api.checks import check_sandbox, check_study
from steplens.errors import InputError
from steplens.models.scorers.recorded_scoring import with_recorded_scoring
from steplens.report.partial import write_partial
from steplens.runner.answers import print_answers
from steplens.runner.workflow import Jobs, read_study
from steplens.terminal import escape_output

min_version("9.27")
escape_output()

WILDCARDS = {
    **dict.fromkeys(["contrast", "corpus", "dataset", "policy", "prm"], "[^/]+"),
    **dict.fromkeys(["candidates", "layer", "shard"], r"\d+"),
    **dict.fromkeys(["method", "table"], r"\w+"),
    "beta": r"none|-?\d[\d.e+-]*",
    "candidate": r"\d+|unsteered",
    "layers": r"\d[\d_]*",
    "repair": "[a-z]+",
}

try:
    # `__name__` is that of the module, if another workflow imports this one.
    study = read_study(workflow, config, module=__name__)
    check_study(study)
    study = with_recorded_scoring(study)
    # Snakemake does not call a module's `onstart`, which checks this otherwise.
    if __name__ and workflow.is_main_process and not workflow.output_settings.dryrun:
        check_sandbox(study)
    jobs = Jobs(workflow, rules, study, WILDCARDS)
except InputError as error:
    raise WorkflowError(str(error)) from None

call_file = jobs.call_file
# For a workflow that imports this one.
resources_of = jobs.resources_of


pathvars:
    results=f"results/{study.study}",
    logs=f"results/{study.study}/logs",
    benchmarks=f"results/{study.study}/benchmarks",


wildcard_constraints:
    **WILDCARDS,


# Planning calls `start` too. A workflow that imports this one may call `steplens.onstart()`.
onstart:
    try:
        check_sandbox(study)
        jobs.start()
    except InputError as error:
        raise WorkflowError(str(error)) from None


onerror:
    write_partial(study, jobs.graph, jobs.tables, jobs.failures())


onsuccess:
    jobs.remove_partial()
    if jobs.has_made("report"):
        print_answers(study)


include: "workflow/rules/job.smk"
include: "workflow/rules/common.smk"
include: "workflow/rules/importing.smk"
include: "workflow/rules/training.smk"
include: "workflow/rules/selection.smk"
include: "workflow/rules/interp.smk"
include: "workflow/rules/diagnosis.smk"
include: "workflow/rules/repairs.smk"
include: "workflow/rules/rl.smk"
include: "workflow/rules/reflection_common.smk"
include: "workflow/rules/reflection.smk"
include: "workflow/rules/report_contents.smk"
include: "workflow/rules/report.smk"


jobs.tables = TABLES
jobs.time_limit = lambda job, default: forecast().minutes(job, default)

if rules.report.output.page != f"results/{study.study}/report.html":
    raise WorkflowError(
        f"module {__name__}: `prefix` and `replace_prefix` cannot move the results, nor can "
        "`pathvars`; remove it, and name their folder under results/ with the key `study`"
    )


# The default target as this file's first rule. `default_target` would displace an importer's own.
rule all:
    """The report, and every table and figure that the study allows and does not leave out."""
    input:
        [f"<results>/tables/{name}.csv" for name in REPORTED],
        [] if LEFT_OUT else rules.latex.output,
        [f"<results>/figures/{name}.{suffix}" for name in DRAWN for suffix in ("png", "pdf")],
        rules.report.output,
