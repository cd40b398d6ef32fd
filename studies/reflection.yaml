# Paper 2 and no more: the self-reflection direction of four reasoning models, and steering two of
# them along it. reflection-advice.yaml has the controls, and says how far to steer.
# Values are the paper's, except those marked "ours". Needs GPUs with 80 GB. See the cost first:
#
#   steplens plan studies/reflection.yaml
#   steplens doctor studies/reflection.yaml
#   steplens run studies/reflection.yaml --profile profiles/slurm --pilot
#   steplens run studies/reflection.yaml --profile profiles/slurm
study: reflection
seed: 0

# How work is done. Changing these reruns nothing.
runtime:
  engine: vllm
  threads: 4

datasets:
  gsm8k: {preset: gsm8k, shards: 2}
  math500: {preset: math500, shards: 2}
  mbpp: mbpp

# Ours: directions are fitted, layers chosen and accuracy reported on different problems.
splits: {train: 0.4, validation: 0.2}

policies:
  r1-distill-llama-8b:
    preset: r1-distill-llama-8b
    sampling: &sampling {temperature: 0.6, top_p: 0.95, top_k: 0}
  r1-distill-qwen-7b: {preset: r1-distill-qwen-7b, sampling: *sampling}
  r1-distill-qwen-14b: {preset: r1-distill-qwen-14b, sampling: *sampling}
  # Its weights take 66 GB, which leaves one card no room for a trace of 32k tokens.
  qwq-32b: {preset: qwq-32b, sampling: *sampling, gpus: 2}

generation:
  samples: 1
  max_tokens: 32768

grading:
  # MBPP is graded by running the programs that the models write. docs/grading.md says how they are
  # confined. To run none, remove this and the dataset.
  run_code: true

reflection:
  # Ours: rules on paragraph openings find the attempts. The paper asks GPT-4o, which is sent every
  # trace and is paid for:
  # segmenter: {url: "https://api.openai.com/v1", model: gpt-4o, key_variable: OPENAI_API_KEY}
  max_tokens: 16384 # ours: activations are read on one card, beside QwQ-32B's weights
  controls: false
  named_neurons: # those of the paper's Table 1
    r1-distill-llama-8b: [[31, 10644]]
    r1-distill-qwen-7b: [[23, 11862]]

steering:
  policies: [r1-distill-llama-8b, r1-distill-qwen-7b]
  datasets: [gsm8k, math500]
  betas: [-0.2, -0.1, 0, 0.1, 0.2, 0.3, 0.4] # ours, around the 0.2 at which its accuracy drops
  positions: all
  # Ours: the paper names no layer. Of these shares of its depth, each model takes the one with the
  # best effect on validation problems.
  layers: [0.3, 0.45, 0.6, 0.75, 0.9]
  advice: false # 728 test problems with one sample each draw the paper's curves, but settle no β

# The report sets the paper's Tables 1 and 3 beside ours.
report: {published: reflection}
