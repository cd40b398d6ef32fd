# Submits jobs to SLURM. Copy this folder and edit the settings of your cluster.
# GPUs, memory and time follow from each job's stage and model: docs/clusters.md lists them.
executor: slurm
jobs: 32 # submitted at once
local-cores: 2 # for the small jobs that run beside Snakemake

default-resources:
  gpu_model: a100 # as `sinfo -o %G` spells it; remove it to take any GPU
  # gpu_constraint: a100_80gb # where `a100` also names 40 GB cards; `sinfo -o %f` lists them
  max_runtime: 2880 # the longest job allowed, in minutes; a job that is cut off resumes
  # gpu_partition: gpu # for jobs with a GPU
  # slurm_partition: cpu # for the others
  # slurm_account: my-project

# To change what one rule asks for:
# set-resources:
#   search: {runtime: 1440, mem_mb: 96000}

# A retry resumes from saved progress, with more memory and time.
retries: 3
slurm-requeue: true # after pre-emption
latency-wait: 60 # for network file systems

# Without an accounting database, the default `sacct` never sees a job end.
# slurm-status-command: squeue

# Jobs that are submitted together. Those of one model take turns in a worker, which loads it once.
# A group that fails is repeated whole, so these are the jobs whose finished work is kept.
# It waits for all its inputs, so none mixes models: one that fails would hold up the others.
groups:
  generate: "generate-{policy}-{shard}"
  search: "search-{policy}-{prm}-{shard}"
  steer: "steer-{policy}-{shard}"
  steer_trial: "steer_trial-{policy}"
  read_contrast: "read_contrast-{policy}" # repeated whole, but short
  grade: "grade-{policy}"
  grade_search: "grade_search-{policy}-{prm}"
  grade_steered: "grade_steered-{policy}"
  grade_scaled: "grade_scaled-{policy}-{prm}"
  grade_search_steered: "grade_search_steered-{policy}-{prm}"
  repair_grade: "repair_grade-{policy}-{prm}"
  probe: "probe-{policy}-{prm}"
# How many at a time. Fewer spread a study over more GPUs.
group-components:
  "generate-{policy}-{shard}": 3
  "search-{policy}-{prm}-{shard}": 2
  "steer-{policy}-{shard}": 15
  "steer_trial-{policy}": 12
  "read_contrast-{policy}": 6
  "grade-{policy}": 8
  "grade_search-{policy}-{prm}": 8
  "grade_steered-{policy}": 8
  "grade_scaled-{policy}-{prm}": 8
  "grade_search_steered-{policy}-{prm}": 8
  "repair_grade-{policy}-{prm}": 8
  "probe-{policy}-{prm}": 7
resources: {worker: 1}
set-resource-scopes: {worker: local}
