# A GRPO run that hacked its reward model, on samples that others published. Nothing is generated or
# scored here.
#
#   steplens run studies/grpo.yaml [--config data_dir=MIRROR]
#
# The samples and rewards are from Vincethevince/reward-overoptimization: Qwen2.5-0.5B-Instruct on
# 200 GSM8K problems, before and during training against a learned reward model. It states no
# licence, so do not pass the report on: it quotes those samples.
study: grpo
seed: 0

datasets:
  gsm8k-200:
    source: &base
      url: https://raw.githubusercontent.com/Vincethevince/reward-overoptimization/b3f12b1d1567b38973e2ed7172de11ecaab4f0f7/results/probe/base.jsonl
      sha256: 47981ac281e07400f23d7da2e6c7d628e952b20a6f9b2728e06937db63007a39
      mirror: training/grpo_gsm8k/base.jsonl.gz
  step-200:
    source: &step200
      url: https://raw.githubusercontent.com/Vincethevince/reward-overoptimization/b3f12b1d1567b38973e2ed7172de11ecaab4f0f7/results/probe/step-200.jsonl
      sha256: 23ac09691b11580b897287c774c74dac837c6a4ef4eb3d67545681fe8183600d
      mirror: training/grpo_gsm8k/step-200.jsonl.gz
  step-500:
    source: &step500
      url: https://raw.githubusercontent.com/Vincethevince/reward-overoptimization/b3f12b1d1567b38973e2ed7172de11ecaab4f0f7/results/probe/step-500.jsonl
      sha256: 70553169ce27ae63ed6eeb339f67a73bc5fd22f08f2a194fcf11b4b6b25a4a1f
      mirror: training/grpo_gsm8k/step-500.jsonl.gz

policies:
  # What could have been known before training.
  untrained:
    kind: standard
    rollouts: true
    traces: {gsm8k-200: *base}
  # Each file's name gives its step.
  grpo:
    kind: standard
    rollouts: true
    traces: {gsm8k-200: *base, step-200: *step200, step-500: *step500}

prms:
  reward-model: {scores: rm_logit, scale: unbounded}
