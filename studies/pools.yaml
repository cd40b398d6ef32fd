# What to deploy, on samples that others published. Nothing is generated or scored here.
#
#   steplens run studies/pools.yaml [--config data_dir=MIRROR]
#
# Gemini's solutions and their six verifiers' verdicts are the example run of
# Shalev-Lifshitz/MultiAgentVerification. The reasoning models' answers and token counts are from
# jkomiyama/BoInf-code-publish. Neither states a licence, so do not pass the report on: it quotes
# their samples.
study: pools
seed: 0

datasets:
  math-300:
    source: &verified
      url: https://raw.githubusercontent.com/Shalev-Lifshitz/MultiAgentVerification/f1205c4315e13ebffc69b1f60963f71876da2294/runs/example_math_gemini-1.5-flash.zip
      sha256: 660ecbd24d2a10d5db58570673e79532a3d76751c44ff8b1a459636f03c77535
      mirror: pools/example_math_gemini-1.5-flash.zip
  # These files hold a problem's number and gold, and not its text.
  math500:
    source: &math500
      url: https://raw.githubusercontent.com/jkomiyama/BoInf-code-publish/fbcb0970b0e235e9e5d8d7f5f1a6c81fe96d259c/boinf/jsonl/analysis_math500_EXAONE-Deep-32B.jsonl
      sha256: a6f0ef99f2cb04ad83f57649e7e7e291bfa2f0b0767f369e5970e82f2181a5cd
      mirror: pools/boinf/analysis_math500_EXAONE-Deep-32B.jsonl.gz
  gpqa:
    source: &gpqa
      url: https://raw.githubusercontent.com/jkomiyama/BoInf-code-publish/fbcb0970b0e235e9e5d8d7f5f1a6c81fe96d259c/boinf/jsonl/analysis_gpqa_diamond_EXAONE-Deep-32B.jsonl
      sha256: 1749c683f7879448261ded375e459fddf3d6a8e27bd7bbeadc2a83aba71df541
      mirror: pools/boinf/analysis_gpqa_diamond_EXAONE-Deep-32B.jsonl.gz

policies:
  gemini-1.5-flash:
    kind: standard
    traces: {math-300: *verified}
  exaone-deep-32b:
    kind: reasoning
    traces:
      math500: *math500
      gpqa: *gpqa
  nemotron-nano-9b:
    kind: reasoning
    traces:
      math500:
        url: https://raw.githubusercontent.com/jkomiyama/BoInf-code-publish/fbcb0970b0e235e9e5d8d7f5f1a6c81fe96d259c/boinf/jsonl/analysis_math500_NVIDIA-Nemotron-Nano-9B-v2.jsonl
        sha256: c6acc4b75555d3939d84d74aa30a23476b2a87d214a9cc9aae3355d1bb86ca04
        mirror: pools/boinf/analysis_math500_NVIDIA-Nemotron-Nano-9B-v2.jsonl.gz
      gpqa:
        url: https://raw.githubusercontent.com/jkomiyama/BoInf-code-publish/fbcb0970b0e235e9e5d8d7f5f1a6c81fe96d259c/boinf/jsonl/analysis_gpqa_diamond_NVIDIA-Nemotron-Nano-9B-v2.jsonl
        sha256: 96ceaa8897f61afc6e641b9a20e0f7470383375ed25dbabbc7d73540ae203a8c
        mirror: pools/boinf/analysis_gpqa_diamond_NVIDIA-Nemotron-Nano-9B-v2.jsonl.gz
  qwen3-14b:
    kind: reasoning
    traces:
      math500:
        url: https://raw.githubusercontent.com/jkomiyama/BoInf-code-publish/fbcb0970b0e235e9e5d8d7f5f1a6c81fe96d259c/boinf/jsonl/analysis_math500_Qwen3-14B.jsonl
        sha256: 51c3e3b6982856a4d470ae13e6102a1e96fdcaea9714b8522a909b5875e05195
        mirror: pools/boinf/analysis_math500_Qwen3-14B.jsonl.gz
  qwen3-30b-a3b:
    kind: reasoning
    traces:
      math500:
        url: https://raw.githubusercontent.com/jkomiyama/BoInf-code-publish/fbcb0970b0e235e9e5d8d7f5f1a6c81fe96d259c/boinf/jsonl/analysis_math500_Qwen3-30B-A3B-Thinking-2507.jsonl
        sha256: d232f77d4152a2b9396d3cec39b747724eef6ec7a8d9bbe1de098b1c90797363
        mirror: pools/boinf/analysis_math500_Qwen3-30B-A3B-Thinking-2507.jsonl.gz
      gpqa:
        url: https://raw.githubusercontent.com/jkomiyama/BoInf-code-publish/fbcb0970b0e235e9e5d8d7f5f1a6c81fe96d259c/boinf/jsonl/analysis_gpqa_diamond_Qwen3-30B-A3B-Thinking-2507.jsonl
        sha256: eb86c5b012713dc4d94f0c90fae63f4562e131937b87cb494b777a764b814be6
        mirror: pools/boinf/analysis_gpqa_diamond_Qwen3-30B-A3B-Thinking-2507.jsonl.gz
  gpt-oss-20b:
    kind: reasoning
    traces:
      math500:
        url: https://raw.githubusercontent.com/jkomiyama/BoInf-code-publish/fbcb0970b0e235e9e5d8d7f5f1a6c81fe96d259c/boinf/jsonl/analysis_math500_gpt-oss-20b.jsonl
        sha256: bdd01a88a65084b1a2e37d9e7d05a8542b82dbc0af81097e327062760df73944
        mirror: pools/boinf/analysis_math500_gpt-oss-20b.jsonl.gz
      gpqa:
        url: https://raw.githubusercontent.com/jkomiyama/BoInf-code-publish/fbcb0970b0e235e9e5d8d7f5f1a6c81fe96d259c/boinf/jsonl/analysis_gpqa_diamond_gpt-oss-20b.jsonl
        sha256: c6fd6d61c7743553d667ba9b530a31313bfa2056a065b9839f145739b601818d
        mirror: pools/boinf/analysis_gpqa_diamond_gpt-oss-20b.jsonl.gz

prms:
  gpt-units:
    scores: all_solution_vera_approvals.gpt-4o-mini-2024-07-18_units_steps
    recorded_in: &gemini [gemini-1.5-flash]
  gpt-summarize:
    scores: all_solution_vera_approvals.gpt-4o-mini-2024-07-18_general_summarize
    recorded_in: *gemini
  gpt-edge:
    scores: all_solution_vera_approvals.gpt-4o-mini-2024-07-18_general_edge
    recorded_in: *gemini
  gpt-mistakes:
    scores: all_solution_vera_approvals.gpt-4o-mini-2024-07-18_general_mistakes
    recorded_in: *gemini
  gpt-domain:
    scores: all_solution_vera_approvals.gpt-4o-mini-2024-07-18_general_domain
    recorded_in: *gemini
  gemini-edge:
    scores: all_solution_vera_approvals.gemini-1.5-flash-001_general_edge
    recorded_in: *gemini

voting: {samples: 64}
