# What the paper prints, digit for digit. Nothing is read off its figures or derived.
citation: >-
  Dontsov, Korznikov, Galichin and Tutubalina, “Out of Distribution, Out of Luck: Process Rewards
  Misguide Reasoning Models”

# The paper's names, and the hub models that they stand for.
prm: Qwen/Qwen2.5-Math-PRM-7B
policies:
  QwenMath2.5-7B: Qwen/Qwen2.5-Math-7B-Instruct
  DeepSeek-R1-Llama-8B: deepseek-ai/DeepSeek-R1-Distill-Llama-8B
  Qwen3-8B: Qwen/Qwen3-8B
  Gpt-Oss-20B: openai/gpt-oss-20b
  Mathstral-7B: mistralai/Mathstral-7B-v0.1
  NuminaMath-7B: AI-MO/NuminaMath-7B-CoT
  DeepSeekMath-7B: deepseek-ai/deepseek-math-7b-rl

accuracy: &accuracy
  source: Table 2
  columns: [pass@1, pass@2, pass@4, guided] # its column "PRM" is `guided`
  rows:
    QwenMath2.5-7B:
      olympiadbench: [0.30, 0.36, 0.42, 0.364]
      math500: [0.66, 0.70, 0.72, 0.688]
      minerva: [0.24, 0.29, 0.33, 0.251]
    DeepSeek-R1-Llama-8B:
      olympiadbench: [0.24, 0.28, 0.32, 0.415]
      math500: [0.54, 0.60, 0.65, 0.494]
      minerva: [0.15, 0.19, 0.24, 0.140]
    Qwen3-8B:
      olympiadbench: [0.51, 0.54, 0.56, 0.484]
      math500: [0.74, 0.75, 0.75, 0.728]
      minerva: [0.34, 0.37, 0.39, 0.298]
    Gpt-Oss-20B:
      olympiadbench: [0.47, 0.52, 0.55, 0.461]
      math500: [0.72, 0.76, 0.78, 0.700]
      minerva: [0.15, 0.19, 0.21, 0.143]
    Mathstral-7B:
      olympiadbench: [0.17, 0.24, 0.31, 0.246]
      math500: [0.40, 0.50, 0.58, 0.546]
      minerva: [0.11, 0.17, 0.22, 0.162]
    NuminaMath-7B:
      olympiadbench: [0.19, 0.26, 0.33, 0.216]
      math500: [0.43, 0.52, 0.60, 0.522]
      minerva: [0.10, 0.14, 0.20, 0.147]
    DeepSeekMath-7B:
      olympiadbench: [0.11, 0.16, 0.22, 0.188]
      math500: [0.36, 0.44, 0.53, 0.480]
      minerva: [0.11, 0.16, 0.20, 0.195]

capped_accuracy: *accuracy

explained_variance:
  source: Table 3
  rows:
    0: 0.79
    1: 0.89
    2: 0.91
    3: 0.91
    4: 0.89
    5: 0.87
    6: 0.86
    7: 0.85
    8: 0.82
    9: 0.82
    10: 0.82
    11: 0.80
    12: 0.79
    13: 0.77
    14: 0.76
    15: 0.73
    16: 0.72
    17: 0.72
    18: 0.72
    19: 0.70
    20: 0.72
    21: 0.75
    22: 0.75
    23: 0.75
    24: 0.75
    25: 0.78
    26: 0.85
    27: 0.91

# By the figure of ours that they stand under.
quotes:
  guidance:
    source: section 3, on its Figure 1
    text: >-
      For standard mathematical models, PRM-guided inference yields substantial accuracy
      improvements (up to 70%). However, for reasoning models, PRM guidance provides no benefit and
      even degrades performance, despite requiring additional computational resources for reward
      modeling.
  probes:
    source: section 4, on its Figure 2
    text: >-
      For standard mathematical models, R² scores begin near zero in early layers and gradually
      increase, reaching peak performance only in the model’s latter half. In contrast, reasoning
      models exhibit high scores (R² > 0.6) from the second layer, with continued improvement
      throughout the network depth.
  sae:
    source: section 5.1
    text: >-
      The trained SAEs achieve explained variance scores ranging from 0.72 to 0.92 across layers
  features:
    source: section 5.3, on layer 15
    text: >-
      Our analysis identified 50 features that activate on reasoning model traces with statistical
      significance. […] Ten demonstrate interpretable mathematical content detection […] the
      remaining 40 (80%) respond to superficial artifacts rather than mathematical content.
