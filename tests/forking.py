"""Processes forked from a server that has done the imports, which would cost each of them seconds.

Python has one such server for all tests, so this is the only list of what it imports.
"""

import multiprocessing

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "pandas",
        "snakemake.cli",
        "snakemake_executor_plugin_slurm",
        "steplens.runner.__main__",
        "steplens.selection.stages.search",
        "steplens.selection.search",
        "steplens.models.engines.transformers_engine",
        "transformers.models.qwen2.modeling_qwen2",
    ]
)
