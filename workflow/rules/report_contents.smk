# What the figures and the report read, for the rules in report.smk.

from steplens.config.study import suggest
from steplens.errors import InputError
from steplens.report.contents import all_figures, all_tables, declaring_modules, with_dependents
from steplens.runner.code import code_digest
from steplens.runner.digests import digest

FIGURES = all_figures()
DRAWABLE = [name for name, figure in FIGURES.items() if TABLES.keys() >= set(figure.tables)]
DRAWABLE = [name for name in DRAWABLE if FIGURES[name].when(study)]
for name in set(study.report.leave_out) - TABLE_NAMES:
    raise WorkflowError(f"report.leave_out: unknown table {name!r}; {suggest(name, TABLE_NAMES)}")
LEFT_OUT = with_dependents(study.report.leave_out, TABLES)
REPORTED = [name for name in TABLES if name not in LEFT_OUT]
DRAWN = [name for name in DRAWABLE if not LEFT_OUT & set(FIGURES[name].tables)]
for name in set(study.report.leave_out_figures) - set(FIGURES):
    raise WorkflowError(f"report.leave_out_figures: unknown {name!r}; {suggest(name, FIGURES)}")
DRAWN = [name for name in DRAWN if name not in study.report.leave_out_figures]
UNLISTED = [name for name in TABLES if not all_tables()[name].listed]
LISTED = [name for name in TABLES if name not in UNLISTED]


def declarations_digest(w):
    """Captions are docstrings, which the digest of code leaves out."""
    captions = [FIGURES[name].caption for name in DRAWN]
    return digest([*map(code_digest, declaring_modules()), captions])


def table_files(names):
    return {name: f"<results>/tables/parquet/{name}.parquet" for name in names}


def figure_tables(name):
    def files(w):
        if name not in DRAWABLE:
            raise InputError(
                f"the study {study.study!r} cannot have this figure, which needs "
                f"{FIGURES[name].needs}"
            )
        return table_files(FIGURES[name].tables)

    return arranged(files)


def problems_of(dataset):
    return f"<results>/problems/{dataset}.parquet"


def runs_of(policy, dataset):
    """The guided runs, then the unguided one."""
    names = {"policy": policy, "dataset": dataset}
    shared = names | {"reflects": policy in REASONING, "problems": problems_of(dataset)}
    guided = [
        {
            "guide": prm,
            "traces": shards(GUIDED, dataset, policy=policy, prm=prm),
            "grades": fill(GUIDED_GRADES, prm=prm, **names),
        }
        for prm in (CALLABLE_PRMS if is_searched(policy, dataset) else [])
    ]
    unguided = {
        "traces": traces_of(policy, dataset),
        "grades": fill(rules.grade.output[0], **names),
        "scores": {
            prm: fill(rules.score.output[0], prm=prm, **names)
            for prm in study.prms_of_traces(policy, dataset)
        },
    }
    if (policy, dataset) in SEGMENTED:
        unguided["segments"] = fill(rules.segment.output.segments, **names)
    if (policy, dataset) in READ:
        is_swept = (policy, dataset) in STEERED_SETS and STEERING.contrast == PAPER_CONTRAST
        is_chosen = NEEDS_LAYER and is_swept
        unguided["boundaries"] = {
            "dump": fill(rules.dump_boundaries.output.dump, **names),
            "direction": fill(rules.direction.output[0], **names),
            "points": fill(rules.direction_quality.output.points, **names),
            "steering_layers": fill(CHOSEN_LAYER, **names) if is_chosen else None,
        }
    return [shared | run for run in (*guided, unguided)]


def sweep_of(policy, dataset):
    """The unsteered run, then the others with the direction's strongest first."""
    others = [arm for arm in ARMS if arm[1] != 0]
    others.sort(key=lambda arm: (arm[0] != "direction", arm[0], -(arm[1] or 0)))
    unsteered = next(arm for arm in ARMS if arm[1] == 0)
    shared = {"policy": policy, "dataset": dataset, "reflects": True}
    shared["problems"] = problems_of(dataset)
    return [shared | arm_files(policy, dataset, *arm) for arm in (unsteered, *others)]
