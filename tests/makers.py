"""A small PRM of each published layout, and its makers' recipe for rewards on a whole model."""

import families
import reference
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file

PROBLEM = "What is 2 + 3?"
STEPS = ["First add the numbers.", "2 + 3 = 6.\nSo x is 5 - 1", "The answer is \\boxed{5}."]
LLAMA3 = (
    "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
    "{{ m.content | trim }}<|eot_id|>{% endfor %}"
)


def change_weights(folder, change):
    file = folder / "model.safetensors"
    save_file(change(load_file(file)), file, {"format": "pt"})
    return folder


def save_skywork(folder, **config):
    tokenizer = tiny.qwen_tokenizer(bos_token="<|endoftext|>")
    tiny.save_policy(folder, tokenizer=tokenizer, tie_word_embeddings=True, **config)
    families.edit_json(folder / "config.json", architectures=["Qwen2ForPrmModel"])
    weight = torch.randn(1, config.get("hidden_size", 64)) / 8
    head = {"v_head.summary.weight": weight, "v_head.summary.bias": torch.randn(1)}
    return change_weights(folder, lambda weights: weights | head)


def save_trl(folder, labels=2):
    tiny.save_policy(folder)
    model = transformers.Qwen2ForTokenClassification.from_pretrained(folder, num_labels=labels)
    torch.nn.init.normal_(model.score.bias)
    model.save_pretrained(folder)
    return folder


SAVE = {
    "qwen": tiny.save_qwen_prm,
    "skywork": save_skywork,
    "math_shepherd": lambda folder: tiny.save_policy(folder, "mistral", families.sentencepiece()),
    "rlhflow": lambda folder: tiny.save_policy(folder, "llama", families.llama3(LLAMA3)),
    "trl": save_trl,
}


def qwen_rewards(folder, steps):
    return torch.tensor(reference.QwenPrm(folder).logits(PROBLEM, steps)).sigmoid()


def skywork_rewards(folder, steps):
    """Every line is scored; a step's reward is that of its last."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids, ends = tokenizer.encode(tokenizer.bos_token + PROBLEM + "\n"), []
    for line in "\n".join(steps).split("\n"):
        ids += tokenizer.encode(line) + tokenizer.encode("\n")
        ends.append(len(ids) - 1)
    model = transformers.Qwen2ForCausalLM.from_pretrained(folder)
    states = model(torch.tensor([ids]), output_hidden_states=True).hidden_states[-1][0, ends]
    weights = load_file(folder / "model.safetensors")
    values = states @ weights["v_head.summary.weight"][0] + weights["v_head.summary.bias"]
    return values.sigmoid()[torch.tensor([step.count("\n") + 1 for step in steps]).cumsum(0) - 1]


def math_shepherd_rewards(folder, steps):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    output = "\n".join(f"Step {number}: {step} ки" for number, step in enumerate(steps, 1))
    ids = torch.tensor([[1, *tokenizer.encode(f"{PROBLEM} {output}", add_special_tokens=False)]])
    tag, *labels = tokenizer.encode("ки + -", add_special_tokens=False)
    assert len(labels) == 2 and tag != tokenizer.convert_tokens_to_ids("ки")
    logits = transformers.MistralForCausalLM.from_pretrained(folder)(ids).logits
    return logits[:, :, labels].softmax(-1)[:, :, 0][ids == tag]


def rlhflow_rewards(folder, steps):
    """One pass for each longer conversation."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.LlamaForCausalLM.from_pretrained(folder)
    labels, turns, rewards = [tokenizer.encode(sign)[-1] for sign in "+-"], [], []
    for text in [f"{PROBLEM} {steps[0]}", *steps[1:]]:
        turns += [{"role": "user", "content": text}, {"role": "assistant", "content": "+"}]
        ids = tokenizer.apply_chat_template(turns, return_tensors="pt")["input_ids"]
        rewards.append(model(ids).logits[0, -3, labels].softmax(0)[0])
    return torch.stack(rewards)


def trl_rewards(folder, steps, separator="\n"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForTokenClassification.from_pretrained(folder)
    ids, rewards = tokenizer.encode(PROBLEM), []
    for step in steps:
        ids += tokenizer.encode(step) + tokenizer.encode(separator)
        rewards.append(model(torch.tensor([ids])).logits[0, -1].softmax(0)[1])
    return torch.stack(rewards)


REWARDS = {
    "qwen": qwen_rewards,
    "skywork": skywork_rewards,
    "math_shepherd": math_shepherd_rewards,
    "rlhflow": rlhflow_rewards,
    "trl": trl_rewards,
}
