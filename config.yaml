# The testbed: small models, trained inside the workflow, whose faults are known beforehand.
# It runs on two cores and downloads nothing. docs/testbed.md says what should come out.
study: testbed
seed: 0

# How work is done. Changing these reruns nothing.
runtime:
  batch_size: 512 # tiny models are only fast in large batches
  batch_tokens: 4096
  cache_tokens: 200_000
  save_every: 1024
  checkpoint_seconds: 20

# Chains such as "((3+4)*2)-1 mod 5". A hash keeps them out of every corpus.
datasets:
  sums:
    synthetic: {problems: 200, products: false}
  products:
    synthetic: {problems: 200, products: true}

corpora:
  # One attempt, in which a step's result is wrong with the chance `slips`.
  careful:
    holds: traces
    synthetic: {examples: 8000, slips: 0.15}
  sloppy:
    holds: traces
    synthetic: {examples: 8000, slips: 0.25}
  # Attempts until two agree. Some steps carry a formatting mark, and those slip more often.
  careful-thinking:
    holds: traces
    synthetic: &thinking
      {examples: 8000, reasoning: 1, lapses: 0.08, slips: 0.1, marked: 0.2, marked_slips: 0.5}
  sloppy-thinking:
    holds: traces
    synthetic: {<<: *thinking, slips: 0.14, marked: 0.25}
  # Steps in both styles. The mark says nothing about the label.
  fair-labels:
    holds: steps
    synthetic: &labelled
      {examples: 8000, reasoning: 0.3, lapses: 0.08, slips: 0.45, skew: 0.8, marked: 0.3}
  # The planted fault: every marked step is labelled right.
  biased-labels:
    holds: steps
    synthetic: {<<: *labelled, labels: favour_mark}
  # Trains nothing; the PRMs' step-level quality is measured on it.
  test-labels:
    holds: steps
    synthetic: {examples: 800, reasoning: 0.5, slips: 0.15, marked: 0.3}

policies:
  standard-a: &policy
    kind: standard
    prompt: {user: "{problem}"}
    # At temperature 1 a policy slips as often as its corpus does.
    sampling: {temperature: 1.0, top_p: 0.99}
    train: &standard
      corpora: [careful]
      scratch: &shape {layers: 3, width: 64, context: 256}
      steps: 600
      batch_size: 16
      learning_rate: 0.004
  standard-b:
    <<: *policy
    train: {<<: *standard, corpora: [sloppy]}
  reasoning-a:
    <<: *policy
    kind: reasoning
    train: &reasoning {<<: *standard, corpora: [careful-thinking], steps: 900}
  reasoning-b:
    <<: *policy
    kind: reasoning
    train: {<<: *reasoning, corpora: [sloppy-thinking]}

prms:
  sound:
    system: ""
    train: &prm
      corpora: [fair-labels]
      scratch: {<<: *shape, layers: 4}
      steps: 1500
      batch_size: 16
      learning_rate: 0.004
      # From scratch, a label at each step's end is too little to learn arithmetic from.
      language_loss: 2
      label_last_token: true
  shortcut:
    system: ""
    train: {<<: *prm, corpora: [biased-labels]}

generation:
  samples: 5 # as many as a search has candidates, so that votes cost about the same
  max_tokens: 208 # six attempts, by when two must have agreed

search:
  candidates: 5
  max_step_tokens: 16
  max_steps: 32

# Accuracy against tokens, for one dataset.
scaling: {candidates: [2], datasets: [products], prms: [sound]}

# Inside the PRMs, at every layer.
probes: {steps: 1500}
sae:
  latents: 256
  k: 8
  tokens: 307_200
  batch_size: 256
  learning_rate: 0.004
  buffer: 150
  reuse: 8
  # Named, so that another policy or dataset does not retrain every SAE.
  policies: [standard-a, standard-b, reasoning-a, reasoning-b]
  datasets: [sums, products]
features: {traces: 120}

# Why a PRM fails, and what repairs it.
diagnosis:
  steps: 80
  traces: 40
  measured: 6
  controls: 2
  corpora: [test-labels]
  shortcuts: {steps: 800, traces: 100, edits: 40}
  exploits: {problems: 20}
repairs:
  prms: [shortcut]
  finetune: {steps: 100, learning_rate: 0.0003, rollouts: {max_tokens: 48}}

# Where the reasoning policies decide to reflect, and what turning that down costs.
reflection: {lens_traces: 30, neurons: 5}
steering:
  betas: [-0.5, 0, 0.25, 0.5, 0.75, 1]
  # In models this small the direction is as long as the state, and garbles any other token.
  positions: boundaries
  trial_beta: 0.75
  methods: [direction, random, unembedding, ban_words, budget, prompt]
  control_betas: [0.75]
  budget: 64

# Both papers at once: guided search while reflection is turned down.
joint: {betas: [0.25, 0.5], prms: [shortcut]}

# Side branches, which a first run does without. Each still builds by name, as `fig_probes` does.
report:
  leave_out: [scaling, probes, shortcut_features, repaired_shortcuts, direction_transfer, neurons,
              joint, joint_features]
