# The testbed for steering advice: one policy whose reflection is idle, and one whose reflection pays.
# `make test-overthinking` runs and checks it; docs/testbed.md has the results. It downloads nothing.
study: overthinking
seed: 0

runtime:
  batch_size: 512
  batch_tokens: 4096
  cache_tokens: 200_000
  save_every: 1024

# Mostly test problems, since ruling out a loss of two points takes hundreds.
splits: {train: 0.15, validation: 0.1}

datasets:
  products:
    synthetic: {problems: 800, products: true}

corpora:
  # Never slips, and still works every problem at least twice.
  flawless-thinking:
    holds: traces
    synthetic: {examples: 8000, reasoning: 1, lapses: 0.08, slips: 0}
  # Slips often, so that waiting for two attempts to agree wins accuracy.
  sloppy-thinking:
    holds: traces
    synthetic: {examples: 8000, reasoning: 1, lapses: 0.08, slips: 0.15}

policies:
  overthinker: &policy
    kind: reasoning
    prompt: {user: "{problem}"}
    sampling: {temperature: 1.0, top_p: 0.99}
    train: &training
      corpora: [flawless-thinking]
      scratch: {layers: 3, width: 64, context: 256}
      steps: 900
      batch_size: 16
      learning_rate: 0.004
  checker:
    <<: *policy
    train: {<<: *training, corpora: [sloppy-thinking]}

generation: {samples: 1, max_tokens: 208}
statistics: {resamples: 2000}

reflection: {lens_traces: 30, neurons: 5}
steering:
  # Below 0.4 the checker hardly changes, and so truly stays within the margin.
  betas: [0.4, 0.5, 0.75]
  positions: boundaries
  trial_beta: 0.75
  methods: [direction, unembedding, ban_words, budget, early_exit]
  control_betas: [0.5]
  budget: 64
  budgets: [36]
  # These policies box an answer only after their thinking.
  exit_prompt: "</think>\n\nSo \\boxed{"
