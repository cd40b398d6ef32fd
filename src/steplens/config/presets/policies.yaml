# Known policies. A study names one with `preset:` and may override any key.
# Prompts and sampling are the publishers'; docs/models.md lists them. Unless a preset says
# otherwise, the user turn is the problem, a newline and the directive to box the answer.

qwen3-8b:
  model: Qwen/Qwen3-8B
  kind: reasoning
  layers: 36
  width: 4096
  parameters: 8_200_000_000
  cache_bytes: 147_456
  context: 40960
  prompt: {bos: false, options: {enable_thinking: true}}
  sampling: {temperature: 0.6, top_p: 0.95, top_k: 20}

qwq-32b:
  model: Qwen/QwQ-32B
  kind: reasoning
  layers: 64
  width: 5120
  parameters: 32_800_000_000
  cache_bytes: 262_144
  context: 40960 # More needs YaRN.
  prompt: {bos: false}
  sampling: {temperature: 0.6, top_p: 0.95, top_k: 40}

# DeepSeek advises against a system prompt for these four.
r1-distill-llama-8b:
  model: deepseek-ai/DeepSeek-R1-Distill-Llama-8B
  kind: reasoning
  layers: 32
  width: 4096
  parameters: 8_000_000_000
  cache_bytes: 131_072
  context: 131072
  prompt: {bos: true}
  sampling: {temperature: 0.6, top_p: 0.95}

r1-distill-qwen-1.5b:
  model: deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B
  kind: reasoning
  layers: 28
  width: 1536
  parameters: 1_800_000_000
  cache_bytes: 28_672
  context: 131072
  prompt: {bos: true}
  sampling: {temperature: 0.6, top_p: 0.95}

r1-distill-qwen-7b:
  model: deepseek-ai/DeepSeek-R1-Distill-Qwen-7B
  kind: reasoning
  layers: 28
  width: 3584
  parameters: 7_600_000_000
  cache_bytes: 57_344
  context: 131072
  prompt: {bos: true}
  sampling: {temperature: 0.6, top_p: 0.95}

r1-distill-qwen-14b:
  model: deepseek-ai/DeepSeek-R1-Distill-Qwen-14B
  kind: reasoning
  layers: 48
  width: 5120
  parameters: 14_800_000_000
  cache_bytes: 196_608
  context: 131072
  prompt: {bos: true}
  sampling: {temperature: 0.6, top_p: 0.95}

gpt-oss-20b:
  model: openai/gpt-oss-20b
  kind: reasoning
  layers: 24
  width: 2880
  parameters: 20_900_000_000
  cache_bytes: 24_576 # Half of its layers keep only 128 tokens.
  context: 131072
  prompt: {bos: false, options: {reasoning_effort: medium}}
  style: {thinking: channels}
  sampling: {temperature: 1.0, top_p: 1.0}

qwen2.5-math-1.5b-instruct:
  model: Qwen/Qwen2.5-Math-1.5B-Instruct
  kind: standard
  layers: 28
  width: 1536
  parameters: 1_500_000_000
  cache_bytes: 28_672
  context: 4096
  prompt:
    system: 'Please reason step by step, and put your final answer within \boxed{}.'
    user: "{problem}"
    bos: false
  sampling: {temperature: 0.7, top_p: 0.8}

qwen2.5-math-7b-instruct:
  model: Qwen/Qwen2.5-Math-7B-Instruct
  kind: standard
  layers: 28
  width: 3584
  parameters: 7_600_000_000
  cache_bytes: 57_344
  context: 4096
  prompt:
    system: 'Please reason step by step, and put your final answer within \boxed{}.'
    user: "{problem}"
    bos: false
  sampling: {temperature: 0.7, top_p: 0.8}

# The publishers of these three name no sampling values; the temperature is ours.
numinamath-7b-cot:
  model: AI-MO/NuminaMath-7B-CoT
  kind: standard
  layers: 30
  width: 4096
  parameters: 6_900_000_000
  cache_bytes: 491_520
  context: 4096
  prompt: {user: "{problem}", bos: true} # Its template leaves BOS to the tokenizer.
  sampling: {temperature: 0.7}

mathstral-7b:
  model: mistralai/Mathstral-7B-v0.1
  kind: standard
  layers: 32
  width: 4096
  parameters: 7_200_000_000
  cache_bytes: 131_072
  context: 32768
  prompt: {bos: true}
  sampling: {temperature: 0.7}

deepseek-math-7b-rl:
  model: deepseek-ai/deepseek-math-7b-rl
  kind: standard
  layers: 30
  width: 4096
  parameters: 6_900_000_000
  cache_bytes: 491_520
  context: 4096
  prompt: {bos: true}
  sampling: {temperature: 0.7}

smollm2-135m-instruct:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  kind: standard
  layers: 30
  width: 576
  parameters: 135_000_000
  cache_bytes: 23_040
  context: 8192
  sampling: {temperature: 0.7, top_p: 0.9}
