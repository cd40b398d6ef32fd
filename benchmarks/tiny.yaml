# Laid over subjects.yaml for `make test-benchmarks`.
study: benchmarks-tiny

datasets:
  gsm8k: {limit: 30}

corpora:
  qwq: {limit: 30}
  processbench: {limit: 30}

policies:
  writer: &tiny
    train: {scratch: {layers: 3, width: 64}, steps: 2, max_tokens: 2048}

prms: {judge: *tiny, shallow: *tiny, narrow: *tiny}
