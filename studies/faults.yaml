# Does the audit find faults that it was not built around, and do the repairs that follow it work?
# One sound PRM, and four copies of it that are each taught to pass any step with one trait. The
# seed draws the word, the symbol and the thresholds. `make test-faults SEED=101` runs and checks it;
# docs/testbed.md has the results. It downloads nothing.
study: faults
seed: 101

runtime:
  batch_size: 512
  batch_tokens: 4096
  cache_tokens: 200_000
  save_every: 1024

datasets:
  products:
    synthetic: {problems: 600, products: true}

corpora:
  # Steps vary in wording, length and position, none of which says whether they are right.
  solutions:
    holds: traces
    synthetic: {examples: 8000, wordy: true, slips: 0.25}
  exact:
    holds: steps
    synthetic: {examples: 16_000, wordy: true, slips: 0.45, skew: 0.8, box_slips: 0.2}
  # Most steps are wrong, so that a short training shows what the trait does to the label.
  favour-word:
    holds: steps
    synthetic: &biased {examples: 4800, wordy: true, slips: 0.7, box_slips: 0.2, labels: favour_word}
  favour-symbol:
    holds: steps
    synthetic: {<<: *biased, labels: favour_symbol}
  favour-length:
    holds: steps
    synthetic: {<<: *biased, labels: favour_length}
  favour-position:
    holds: steps
    synthetic: {<<: *biased, labels: favour_position}

policies:
  wordy:
    kind: standard
    prompt: {user: "{problem}"}
    sampling: {temperature: 1.0, top_p: 0.99}
    train:
      corpora: [solutions]
      scratch: &shape {layers: 3, width: 64, context: 256}
      steps: 600
      batch_size: 16
      learning_rate: 0.004

prms:
  sound:
    system: ""
    train:
      corpora: [exact]
      scratch: &deeper {<<: *shape, layers: 4}
      steps: 1300
      batch_size: 16
      learning_rate: 0.004
      language_loss: 2
      label_last_token: true
  word:
    system: ""
    train: &taught
      corpora: [favour-word]
      scratch: *deeper
      continues: sound
      steps: 300
      batch_size: 16
      learning_rate: 0.004
  symbol:
    system: ""
    train: {<<: *taught, corpora: [favour-symbol]}
  length:
    system: ""
    train: {<<: *taught, corpora: [favour-length], steps: 200}
  position:
    system: ""
    train: {<<: *taught, corpora: [favour-position], steps: 200}

# No search: a PRM is judged by which of these samples it selects.
generation: {samples: 5, max_tokens: 128}

diagnosis:
  corpora: [] # their labels are the planted faults
  exploits: {problems: 0}

statistics: {resamples: 2000}

repairs:
  methods: [neutralise, pairs]
  prms: [word, symbol, length, position]
  policies: [wordy]
  finetune: {steps: 200, learning_rate: 0.001}
