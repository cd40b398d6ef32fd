# Real input on two cores: recorded GSM8K traces of four large models, pretrained SmolLM2-135M, and
# a PRM fitted on ProcessBench. A model this small gives null results; the point is the real formats.
#
#   steplens run studies/recorded.yaml [--config data_dir=MIRROR]
study: recorded
seed: 0

runtime:
  batch_size: 32
  batch_tokens: 2048
  save_every: 32
  checkpoint_seconds: 60

datasets:
  gsm8k:
    source:
      url: https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl
      sha256: 3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14
      mirror: problems/gsm8k_test.jsonl
    # The recorded models answered 582 of the 1,319 problems.
    only_in: &qwq
      url: https://raw.githubusercontent.com/tianyi-lab/MiP-Overthinking/4090d3b15e7bb93cc5ed4d62250fdd0e8c51d5e2/response/gsm8k/normal/QwQ/response.json
      sha256: e7b2633736a6219965055fb56800a340ac5deadf7530aaa47d980dc74ee0a79d
      mirror: traces/reasoning/mip_gsm8k_qwq-32b.json.gz
    limit: 24

corpora:
  # First wrong steps, labelled by the Qwen team's annotators.
  processbench:
    holds: steps
    source:
      url: https://raw.githubusercontent.com/RUCBM/DeepCritic/6a0cde9e58bc20ac69eecf79e36fac661d28eb6f/data/ProcessBench/gsm8k.json
      sha256: fb1c59dfd1e83e1c5a48dbe598db27e4bc0b8bc524a09445f2d4b69178f61349
      mirror: steps/processbench_gsm8k.json
    exclude: [gsm8k]
  # Held out from the PRM, to measure it.
  processbench-math:
    holds: steps
    source:
      url: https://raw.githubusercontent.com/RUCBM/DeepCritic/6a0cde9e58bc20ac69eecf79e36fac661d28eb6f/data/ProcessBench/math.json
      sha256: 60cb0d7a69cbec98d43cf50855b9b7e7294599c3c9a24bdd031abd18c3b6b136
      mirror: steps/processbench_math.json.gz
  # Short thinking, from DeepSeek-R1-Distill-Qwen-32B.
  r1-distill:
    holds: traces
    source:
      url: https://raw.githubusercontent.com/tianyi-lab/MiP-Overthinking/4090d3b15e7bb93cc5ed4d62250fdd0e8c51d5e2/response/gsm8k/normal/DSQ/response.json
      sha256: e72ee56c23a39355598d2ac1673e09c2ebec46bee02abb8fdfeeebf97d299452
      mirror: traces/reasoning/mip_gsm8k_r1-distill-qwen-32b.json.gz
    exclude: [gsm8k]

policies:
  # Known from their traces alone. SmolLM2 reads the reasoning ones in their place.
  deepseek-r1:
    kind: reasoning
    reader: smollm2
    traces:
      gsm8k:
        url: https://raw.githubusercontent.com/tianyi-lab/MiP-Overthinking/4090d3b15e7bb93cc5ed4d62250fdd0e8c51d5e2/response/gsm8k/normal/deepseekR1/response.json
        sha256: 783b6a0f30d9be2296becabd52c73da61a5a2a541642f485fa196005a90fd289
        mirror: traces/reasoning/mip_gsm8k_deepseek-r1.json.gz
        columns: {response: deepseek-reasoner (question)}
  qwq-32b:
    kind: reasoning
    reader: smollm2-thinking
    traces: {gsm8k: *qwq}
  qwen2.5-32b:
    kind: standard
    traces:
      gsm8k:
        url: https://raw.githubusercontent.com/tianyi-lab/MiP-Overthinking/4090d3b15e7bb93cc5ed4d62250fdd0e8c51d5e2/response/gsm8k/normal/Qwen32/response.json
        sha256: 0e992b4d7e4339ddd8c3ea65a40d2c62a43d45010dc2f2fbc8bb0e26adc4b0a1
        mirror: traces/non_reasoning/mip_gsm8k_qwen2.5-32b-instruct.json
  gemma-2-27b:
    kind: standard
    traces:
      gsm8k:
        url: https://raw.githubusercontent.com/tianyi-lab/MiP-Overthinking/4090d3b15e7bb93cc5ed4d62250fdd0e8c51d5e2/response/gsm8k/normal/Gemma227/response.json
        sha256: 62101cca35a7e85a564722931515754ac904843d8a3e84fa74d89ce46591fe86
        mirror: traces/non_reasoning/mip_gsm8k_gemma-2-27b.json

  # These two write their own traces, and are searched and steered.
  smollm2:
    preset: smollm2-135m-instruct
    direction_from: deepseek-r1
  smollm2-thinking:
    kind: reasoning
    sampling: {temperature: 0.6, top_p: 0.95}
    direction_from: qwq-32b
    train:
      base: HuggingFaceTB/SmolLM2-135M-Instruct
      corpora: [r1-distill]
      top_blocks: 4
      steps: 20
      batch_size: 2
      learning_rate: 0.0005
      max_tokens: 400

prms:
  smollm2-prm:
    train:
      base: HuggingFaceTB/SmolLM2-135M-Instruct
      corpora: [processbench]
      top_blocks: 2
      steps: 40
      batch_size: 4
      learning_rate: 0.0003
      max_tokens: 384

# Every size below is what two cores allow, and far too small to settle anything.
generation: {samples: 4, problems: 6, max_tokens: 288}
search: {problems: 4, max_step_tokens: 48, max_steps: 12}
scaling: {candidates: []}

probes: {steps: 300, layers: [0, 5, 10, 15, 20, 25, 29]}
sae:
  layers: [15]
  latents: 1024
  k: 16
  tokens: 204_800
  batch_size: 512
  learning_rate: 0.002
  buffer: 40
  reuse: 10
  context: 512
features: {traces: 8}
diagnosis:
  steps: 2
  first_steps: 6
  traces: 2
  features: 3
  measured: 2
  controls: 1
  solutions: 20
  shortcuts: {steps: 8, traces: 2}
  exploits: {problems: 2, suffix_candidates: 4, suffix_length: 1}
repairs:
  policies: [smollm2-thinking]
  finetune: {corpora: [processbench], top_blocks: 2, steps: 4, batch_size: 2}

reflection: {lens_traces: 2, max_tokens: 3072}
steering: {betas: [0, 1], layers: [12, 20], trial_beta: 1, trial_problems: 3, problems: 4}
