"""Where a study's results lie, and the outputs of rules that commands read."""

from pathlib import Path

from steplens.config.specs import root
from steplens.config.study import Study

RESULTS = "<results>"
"""Snakemake's name for a study's folder. Calls are compared under it, so the folder may move."""
PILOT = "-pilot"
"""What follows a study's name in that of its pilot."""
LIST_CALLS = "STEPLENS_LIST_CALLS"
"""The variable that names a file in which a dry run lists the call of every job."""
ON_CHANGE = "STEPLENS_ON_CHANGE"
"""The variable whose `redo` or `accept` lets a run go on after a dependency has changed."""

CORPUS = "corpora/{corpus}.parquet"
SCORES = "scores/{prm}/{policy}/{dataset}.parquet"
SAE = "saes/{prm}/{layer}"
SAE_QUALITY = "saes/{prm}/{layer}.parquet"
REPAIR_GUIDED = "repairs/traces/{prm}/{repair}/{policy}/{dataset}/{shard}.parquet"
REPAIR_COMPARISON = "repairs/comparisons/{prm}/{policy}/{dataset}.parquet"
COVERAGE = "reflection/{policy}/{dataset}/coverage.parquet"
DIRECTION = "reflection/{policy}/{dataset}/direction.safetensors"
QUALITY = "reflection/{policy}/{dataset}/quality.parquet"
CONTRAST = "reflection/{policy}/{dataset}/contrasts/{contrast}/direction.safetensors"
CONTROLS = "reflection/{policy}/{dataset}/contrasts/{contrast}/controls.parquet"
ADVICE = "steering/{policy}/advice.parquet"
TRIAL = "traces/{policy}/{dataset}/layer_trials/{candidate}.parquet"
SUMMARY = "steering/{policy}/{dataset}/summary.parquet"
RECOMMENDATION = "steering/{policy}/{dataset}/recommendation.parquet"
TABLE = "tables/parquet/{table}.parquet"


def result(study: Study, pattern: str, **wildcards: object) -> Path:
    return root(study) / pattern.format(**wildcards)


def data_dir(study: Study) -> Path | None:
    return Path(study.data_dir).expanduser() if study.data_dir else None
