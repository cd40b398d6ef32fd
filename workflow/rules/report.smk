from steplens.report.gaps import left_out
from steplens.runner.code import code_digest


report: "../captions/workflow.rst"


use rule _job as table with:
    """Join the parts of one result table."""
    input:
        parts=arranged(lambda w: TABLES[w.table]),
        call=call_file("table", "report.table"),
    output:
        parquet="<results>/tables/parquet/{table}.parquet",
        csv="<results>/tables/{table}.csv",
    log:
        "<logs>/table/{table}.log",
    benchmark:
        "<benchmarks>/table/{table}.tsv"
    localrule: True
    params:
        first_columns=lambda w: list(
            {name: 0 for part in TABLES[w.table] for name in part["labels"]}
        ),


rule tables:
    """Every table of the study."""
    input:
        [f"<results>/tables/{name}.csv" for name in TABLES],


for name, figure in FIGURES.items():

    # A rule that inherits cannot compute its name.
    rule:
        """Draw one figure from the tables."""
        name:
            f"fig_{name}"
        input:
            tables=figure_tables(name),
            call=call_file(f"fig_{name}", "report.figure"),
        output:
            png=report(
                f"<results>/figures/{name}.png",
                caption="../captions/figure.rst",
                category="Figures",
                labels={"figure": figure.title},
            ),
            pdf=f"<results>/figures/{name}.pdf",
        log:
            f"<logs>/fig_{name}.log",
        benchmark:
            f"<benchmarks>/fig_{name}.tsv"
        localrule: True
        conda:
            jobs.environment()
        resources:
            **jobs.resources(),
        params:
            name=name,
            module_digest=lambda w, figure=figure: code_digest(figure.draw.__module__),
            caption=lambda w, figure=figure: figure.caption,
        shell:
            jobs.command


use rule _job as latex with:
    """The tables as LaTeX."""
    input:
        tables=arranged(lambda w: list(table_files(LISTED).items())),
        call=call_file("latex", "report.latex"),
    output:
        [f"<results>/tables/latex/{name}.tex" for name in LISTED],
    log:
        "<logs>/latex.log",
    benchmark:
        "<benchmarks>/latex.tsv"
    localrule: True


use rule _job as report with:
    """The answers and their evidence, as one HTML file."""
    input:
        tables=arranged(lambda w: list(table_files(n for n in REPORTED if n in LISTED).items())),
        unlisted_tables=arranged(lambda w: table_files(n for n in REPORTED if n in UNLISTED)),
        figures=arranged(
            lambda w: [{"name": name, "png": f"<results>/figures/{name}.png"} for name in DRAWN]
        ),
        runs=arranged(lambda w: [run for each in TRACE_SETS for run in runs_of(*each)]),
        sweeps=arranged(
            lambda w: [sweep_of(*each) for each in STEERED_SETS if "steering" in REPORTED]
        ),
        call=call_file("report", "report.report"),
    output:
        page=report("<results>/report.html", caption="../captions/report.rst", category="Report"),
        answers="<results>/answers.txt",
        findings="<results>/findings.json",
        study="<results>/resolved.yaml",
        arguments="<results>/report.json",
    log:
        "<logs>/report.log",
    benchmark:
        "<benchmarks>/report.tsv"
    localrule: True
    params:
        settings=study.model_dump(mode="json", exclude={"runtime", "data_dir"}),
        statistics=study.statistics,
        published=study.report.published,
        left_out=lambda w: left_out(study, LEFT_OUT),
        declarations_digest=declarations_digest,
        hub_names={
            "policy": {name: policy.model for name, policy in study.policies.items()},
            "prm": {name: prm.model for name, prm in study.prms.items()},
        },
