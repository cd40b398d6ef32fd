# Both methods on 1.5B-class models, sized for one GPU with 24 GB. The settings of search, probes,
# features and sampling are the papers'; the amounts of data and the SAE are scaled down.
#
#   steplens plan studies/workstation.yaml
#   steplens doctor studies/workstation.yaml
#   steplens run studies/workstation.yaml --pilot
#   steplens run studies/workstation.yaml
#
# With more GPUs, parallel jobs take one each. vLLM generates if it is installed.
study: workstation
seed: 0

# How work is done. Changing these reruns nothing.
runtime:
  threads: 4

datasets:
  math500: {preset: math500, limit: 250}
  gsm8k: {preset: gsm8k, limit: 750}
  # Only for the SAE, so that it is trained on other problems than it is read on.
  sae-corpus: {preset: gsm8k-train, evaluate: false, shards: 2}

policies:
  r1-distill-qwen-1.5b: r1-distill-qwen-1.5b
  qwen2.5-math-1.5b: qwen2.5-math-1.5b-instruct

prms:
  skywork-prm-1.5b:
    preset: skywork-o1-prm-1.5b
    # Skywork publishes only a .bin file, which torch's weights-only loader reads. For safetensors,
    # remove this and use the preset h4-qwen2.5-math-1.5b-prm.
    allow_pickle: true

generation:
  samples: 5
  problems: 250 # of each dataset; steering takes them all
  max_tokens: 8192 # cuts some reasoning traces short; accuracy.csv says how many

search:
  candidates: 5

probes:
  steps: 12000

# One layer at the paper's depth, with about its ratio of latents to width.
sae:
  layers: [15]
  latents: 16384
  k: 60
  tokens: 40_000_000
  batch_size: 4096
  learning_rate: 2.0e-4 # higher than the paper's, for a fifth of its steps
  mix: {qwen2.5-math-1.5b: 1, r1-distill-qwen-1.5b: 1}
  datasets: [sae-corpus]

features:
  threshold: 0.7

diagnosis:
  first_steps: 32
  traces: 100

repairs:
  finetune:
    rollouts: {problems: 50}

reflection:

steering:
  betas: [-0.2, 0, 0.1, 0.2, 0.3, 0.4]
  layers: [0.35, 0.5, 0.65, 0.8]
  trial_problems: 48
  methods: [direction, random, unembedding, budget, early_exit]
  control_betas: [0.2]
  # Three samples of about 400 test problems can show that a setting costs under 5 points. A margin
  # of 2 points takes five times the answers, as in reflection-advice.yaml.
  margin: 0.05
  samples: 3
