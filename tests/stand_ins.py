"""Policies that reflect and answer like the real ones on any problem, without being trained.

Each is a Markov chain over whole steps: a token's embedding names its state, the head holds the
odds of the next token, and the random blocks between them add a little noise.
"""

import families
import tiny
import torch
from safetensors.torch import load_file, save_file

WORK = ["First add the numbers.\n\n", "So 2 + 3 = 5.\n\n", "Then 2 * 3 = 6.\n\n"]
REFLECTIONS = ["Wait, let me check that again.\n\n", "Alternatively, we multiply.\n\n"]
ANSWERS = [f"The answer is \\boxed{{{number}}}." for number in (2, 3, 4, 5)]
START, END = "", "end"
_WIDTH, _LOGIT = 32, 16.0
_HARMONY = (
    "{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
SHAPE = {
    "hidden_size": _WIDTH,
    "intermediate_size": 32,
    "num_attention_heads": 1,
    "max_position_embeddings": 4096,
}


def _chain(thinking):
    """For each token, those that may follow it. Any other token counts as the start."""
    first, *later = WORK
    chain = {START: [first], first: later} | {answer: [END] for answer in ANSWERS}
    if thinking == "none":
        return chain | dict.fromkeys(later, ANSWERS)
    close = "</think>" if thinking == "tags" else "<|end|>"
    chain |= dict.fromkeys(later, (*REFLECTIONS, close)) | dict.fromkeys(REFLECTIONS, later)
    if thinking == "tags":
        return chain | {close: ANSWERS}
    # The header of the answer is one token, since a chain could not tell it from the first.
    final = "<|start|>assistant<|channel|>final<|message|>"
    opening = {START: ["<|channel|>"], "<|channel|>": ["analysis"], "analysis": ["<|message|>"]}
    return chain | opening | {"<|message|>": [first], close: [final], final: ANSWERS}


def save_policy(folder, thinking="none", layers=2):
    if thinking == "channels":
        tokenizer = families.harmony(_HARMONY)
    else:
        opening = "{% if add_generation_prompt %}<think>\n{% endif %}" * (thinking == "tags")
        template = "{{ bos_token }}" + tiny.CHATML + opening
        tokenizer = tiny.qwen_tokenizer(template=template, bos_token="<|endoftext|>")
    chain = _chain(thinking)
    tokenizer.add_tokens([token for token in chain if token and token not in tokenizer.get_vocab()])
    tiny.save_policy(
        folder, tokenizer=tokenizer, num_hidden_layers=layers, initializer_range=0.02, **SHAPE
    )
    ids = tokenizer.get_vocab() | {START: slice(None), END: tokenizer.eos_token_id}
    weights = load_file(folder / "model.safetensors")
    embedding, head = weights["model.embed_tokens.weight"], weights["lm_head.weight"].zero_()
    for state, (token, following) in enumerate(chain.items()):
        embedding[ids[token]] = torch.eye(_WIDTH)[state]
        head[[ids[each] for each in following], state] = _LOGIT / _WIDTH**0.5
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder
