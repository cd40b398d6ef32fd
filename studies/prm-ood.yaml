# Paper 1 in full (Dontsov et al., EACL 2026): does Qwen2.5-Math-PRM-7B help reasoning models, and
# what does it see in their text? Values are the paper's, except those marked "ours", on which it
# is silent. Needs GPUs with 80 GB. See the cost first:
#
#   steplens plan studies/prm-ood.yaml
#   steplens doctor studies/prm-ood.yaml
#   steplens run studies/prm-ood.yaml --profile profiles/slurm --pilot
#   steplens run studies/prm-ood.yaml --profile profiles/slurm
study: prm-ood
seed: 0

# How work is done. Changing these reruns nothing.
runtime:
  engine: vllm
  threads: 4
  batch_size: 32 # searches that advance together
  batch_tokens: 16384
  sae_layers: 10 # three passes of the PRM for 28 layers; two layers buffer in main memory

datasets:
  math500: {preset: math500, shards: 4}
  minerva: {preset: minerva, shards: 2}
  olympiadbench: {preset: olympiadbench, shards: 6}
  # Only for the SAEs. The paper trains on 800M generated tokens and names no problems. Ours: about
  # 40,000 competition problems, sampled until each writer of `sae.mix` has given its share.
  sae-corpus:
    source:
      hub: agentica-org/DeepScaleR-Preview-Dataset
      split: train
      columns: {problem: problem, gold: answer}
    evaluate: false
    shards: 16

# Each samples as its publisher recommends. The paper does not name the variants of Qwen2.5-Math and
# DeepSeekMath; Instruct and RL follow from its text.
policies:
  qwen3-8b: qwen3-8b
  r1-distill-llama-8b: r1-distill-llama-8b
  gpt-oss-20b: gpt-oss-20b
  qwen2.5-math-7b: qwen2.5-math-7b-instruct
  numinamath-7b: numinamath-7b-cot
  mathstral-7b: mathstral-7b
  deepseek-math-7b: deepseek-math-7b-rl

prms:
  qwen2.5-math-prm-7b:
    preset: qwen2.5-math-prm-7b
    overflow: window # ours: past its 4,096 positions it reads the problem and the latest steps

generation:
  samples: 5 # ours: pass@4 needs four, and five give the votes as many as a search has candidates
  max_tokens: 32768 # ours: what the reasoning models' publishers advise; a smaller context caps it

search:
  candidates: 5
  max_steps: 2048 # ours: high enough that max_tokens ends a long trace first

probes:
  layers: all
  steps: 12000
  test_share: 0.16666667 # 5:1
  # As in the paper. Remove these two for ridge probes that are tested on unseen problems.
  estimator: ols
  split_by: step

sae:
  layers: all
  latents: 32768
  k: 60
  tokens: 800_000_000
  context: 1024
  batch_size: 16384
  learning_rate: 7.0e-5
  # The paper says "QwenMath2.5-Instruct and DeepSeek-R1". Ours: the two that it evaluates, with
  # half of the tokens each.
  mix: {qwen2.5-math-7b: 1, r1-distill-llama-8b: 1}
  datasets: [sae-corpus]

features:
  layers: [15]
  threshold: 0.7
  consistency: 0.8
  permutations: 1000
  fdr: 0.05
  test_problems: true # as in the paper; remove it if you add `diagnosis` or `repairs`
  disjoint_problems: false # as in the paper; true validates on problems that discovery did not see

# The report sets the paper's Tables 2 and 3 beside ours. The paper states no cap on tokens, so
# Table 2 is also given under shorter ones, from the same traces.
report: {published: prm-ood, caps: [2048, 4096, 8192]}

# Beyond the paper: what causes a failure, and what repairs it.
# diagnosis: {first_steps: 64}
# repairs:
