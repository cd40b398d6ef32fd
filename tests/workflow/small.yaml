# Every branch of both papers, on models that have learned nothing. So it is also the study in
# which nothing can be estimated: no trace is finished, right or reflective.
study: small
runtime: {batch_size: 64}
datasets:
  sums: {source: sums.jsonl}
corpora:
  solutions: {holds: traces, synthetic: {examples: 40}}
policies:
  plain:
    kind: standard
    train: {corpora: [solutions], scratch: {layers: 3, width: 32}, steps: 2, batch_size: 4}
  thinker: {kind: reasoning, model: policy}
prms:
  judge: {model: prm}
generation: {samples: 4, max_tokens: 24}
search: {max_step_tokens: 8, random_step: false}
statistics: {resamples: 200}
probes: {layers: [0]}
sae: {layers: [0, 1], latents: 32, k: 4, tokens: 1024, batch_size: 128, buffer: 2, policies: [thinker], datasets: [sums]}
features: {permutations: 20}
reflection: {}
scaling: {candidates: [2]}
joint: {}
steering: {betas: [0, 1], layers: [0]}
