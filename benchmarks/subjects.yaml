# What the benchmarks work on: real QwQ traces, and small Qwen2 models that are trained just enough
# to write paragraphs and to tell steps apart. Their quality does not matter; their shape does.
study: benchmarks
seed: 0

runtime: {batch_tokens: 2048}

datasets:
  gsm8k:
    source:
      url: https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl
      sha256: 3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14
      mirror: problems/gsm8k_test.jsonl
    only_in: &qwq
      url: https://raw.githubusercontent.com/tianyi-lab/MiP-Overthinking/4090d3b15e7bb93cc5ed4d62250fdd0e8c51d5e2/response/gsm8k/normal/QwQ/response.json
      sha256: e7b2633736a6219965055fb56800a340ac5deadf7530aaa47d980dc74ee0a79d
      mirror: traces/reasoning/mip_gsm8k_qwq-32b.json.gz
    limit: 300

corpora:
  qwq: {holds: traces, source: *qwq, exclude: [gsm8k]}
  processbench:
    holds: steps
    source:
      url: https://raw.githubusercontent.com/RUCBM/DeepCritic/6a0cde9e58bc20ac69eecf79e36fac661d28eb6f/data/ProcessBench/gsm8k.json
      sha256: fb1c59dfd1e83e1c5a48dbe598db27e4bc0b8bc524a09445f2d4b69178f61349
      mirror: steps/processbench_gsm8k.json
    exclude: [gsm8k]

policies:
  qwq: {kind: reasoning, traces: {gsm8k: *qwq}}
  writer:
    kind: reasoning
    sampling: {temperature: 0.6, top_p: 0.95}
    train: &train
      corpora: [qwq]
      scratch: &shape {layers: 4, width: 256, context: 32768}
      steps: 120
      batch_size: 2
      learning_rate: 0.003
      max_tokens: 1024

prms:
  judge:
    train: &prm {<<: *train, corpora: [processbench], batch_size: 4, language_loss: 1}
  # Re-encoding takes long enough on two layers.
  shallow:
    train: {<<: *prm, scratch: {<<: *shape, layers: 2}, steps: 30}
  # So cheap that the handling of the traces is what gets measured.
  narrow:
    train: {<<: *prm, scratch: {<<: *shape, layers: 2, width: 64}, steps: 20}
