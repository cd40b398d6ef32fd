# Beyond paper 2: does its direction beat the controls and the cheap baselines, and how far can
# reflection be turned down at a cost of at most 2 points? The sweep has enough answers to conclude.
# Needs GPUs with 80 GB. See the cost first:
#
#   steplens plan studies/reflection-advice.yaml
#   steplens doctor studies/reflection-advice.yaml
#   steplens run studies/reflection-advice.yaml --profile profiles/slurm --pilot
#   steplens run studies/reflection-advice.yaml --profile profiles/slurm
study: reflection-advice
seed: 0

# How work is done. Changing these reruns nothing.
runtime:
  engine: vllm
  threads: 4

datasets:
  gsm8k: {preset: gsm8k, shards: 2}
  math500: {preset: math500, shards: 2}

# Most problems are for testing, since more of them settle what more samples cannot.
splits: {train: 0.2, validation: 0.1}

# The two that the paper steers.
policies:
  r1-distill-llama-8b: r1-distill-llama-8b
  r1-distill-qwen-7b: r1-distill-qwen-7b

generation:
  samples: 1
  max_tokens: 32768

reflection:
  max_tokens: 16384

steering:
  betas: [0, 0.1, 0.2, 0.3, 0.4]
  layers: [0.3, 0.45, 0.6, 0.75, 0.9] # shares of each model's depth
  methods: [direction, random, unembedding, ban_words, budget, prompt, early_exit]
  control_betas: [0.2]
  budgets: [512, 2048]
  margin: 0.02
  samples: 5 # on about 1,270 test problems; seven methods share the 5% of error
