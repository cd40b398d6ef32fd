"""A tiny model that has learnt a policy's and a judge's replies by heart, for real servers."""

import tiny
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

import steplens
from steplens.config.endpoints import Judge
from steplens.models.scorers.judge import JudgeScorer
from steplens.models.scorers.verdicts import said

PROBLEM = "What is 2 + 3?"
PROMPT = {"user": "{problem}"}
TEMPLATE = tiny.CHATML + "{% if add_generation_prompt %}<think>\n{% endif %}"
RESPONSE = "First add the numbers.\n\nSo x is {0}.\n</think>\n\nThe answer is \\boxed{{{0}}}."
# Repeats set the odds: the policy is right a third of the time, and the judge is unsure.
LESSONS = [
    *((PROBLEM, RESPONSE.format(answer)) for answer in (5, 6, 6)),
    *(("check x is 5", f"No</think>Verdict: {word}") for word in ("Yes", "Yes", "No")),
    *(("check x is 6", f"Yes</think>Verdict: {word}") for word in ("Yes", "No", "No", "No")),
    ("check that", "Wait</think>let me check"),
]


def ids_of(tokenizer, question, reply):
    turns = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    return torch.tensor(tokenizer.encode(prompt) + tokenizer.encode(reply))


def save(folder):
    tokenizer = tiny.qwen_tokenizer(template=TEMPLATE)
    tokenizer.add_tokens(["Yes", "No"])
    tiny.save_policy(folder, tokenizer=tokenizer, initializer_range=0.02, num_hidden_layers=2)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    rows = [ids_of(tokenizer, question, reply + "<|im_end|>") for question, reply in LESSONS]
    ids, labels = (pad_sequence(rows, True, fill) for fill in (0, -100))
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(200):
        optimiser.zero_grad()
        model(ids, labels=labels).loss.backward()
        optimiser.step()
    model.save_pretrained(folder)
    return folder


def policy_of(endpoint, temperature=1, **settings):
    settings = {"prompt": PROMPT, "sampling": {"temperature": temperature}} | settings
    return steplens.load_policy(endpoint=endpoint, **settings)


def likes_five(problem, steps):
    return [0.1 if "6" in step else 0.9 if step in RESPONSE.format(5) else 0 for step in steps]


def constrained_reply(endpoint):
    """The model has never seen JSON, so only the server can make it write any."""
    asking = JudgeScorer(Judge(**endpoint), 1)._constrained
    reply = asking.ask({"messages": [{"role": "user", "content": "check x is 5"}]}, 100)
    return said(reply)


def judge_logits(folder):
    """The log-odds of Yes for the steps "x is 5" and "x is 6", by transformers."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    yes, no = tokenizer.convert_tokens_to_ids(["Yes", "No"])
    expected = []
    for question, thought in (("check x is 5", "No"), ("check x is 6", "Yes")):
        ids = ids_of(tokenizer, question, f"{thought}</think>Verdict: ")
        logits = model(ids[None]).logits[0, -1].detach()
        expected.append(float(logits[yes] - logits[no]))
    return expected
