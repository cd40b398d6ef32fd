"""Chat templates, thinking tags and run-on text, and what is said of them."""

import pytest

from steplens.config.models import Style

Q = "What is 2 + 2?"


@pytest.mark.parametrize(
    "prompt",
    [
        f"system\nHelp the user\nwell.\nuser\n{Q}\nassistant\n<think>\n",
        f"system\n\nBe brief.user\n\n{Q}assistant\n\n",
        f"user\n1 + 1?\nmodel\nTwo.\nuser\n{Q}\nmodel\n",
        f"systemHelp the user.user{Q}assistant",
        f"A talk between User and Assistant. User: {Q} Assistant: <think>",
        f"<|im_start|>user<|im_sep|>{Q}<|im_end|><|im_start|>assistant<|im_sep|>",
        f"<|start_of_role|>user<|end_of_role|>{Q}<|end_of_text|>\n",
        f"user\n{Q}\nassistant\nLet me solve this.\n<think>",
        f"<seed:bos>user\n{Q}<seed:eos><seed:bos>assistant\n",
        f"[|user|]{Q}\n[|assistant|]<thought>\n",
        f"{Q}<think>\n",
        f"<s>[INST] <<SYS>>\nBe brief.\n<</SYS>>\n\n{Q} [/INST]",
    ],
)
def test_templates_come_off_questions(responses, prompt):
    assert responses([{"prompt": prompt, "output": "Four."}])[0][0].problem.text == Q


@pytest.mark.parametrize(
    "echo",
    [
        f"<|im_start|>user<|im_sep|>{Q}<|im_end|><|im_start|>assistant<|im_sep|>",
        "<|im_start|>assistant<|im_sep|>",
        f"systemBe brief.user{Q}assistant",
        f"[gMASK]<sop><|user|>\n{Q}<|assistant|>\n",
        f"<s>[SYSTEM_PROMPT]Be brief.[/SYSTEM_PROMPT][INST]{Q}[/INST]",
    ],
)
def test_templates_come_off_responses(responses, echo):
    assert responses([{"question": Q, "output": f"{echo}Four."}])[0][0].trace.text == "Four."


@pytest.mark.parametrize(
    ("opener", "closer"),
    [
        ("[THINK]", "[/THINK]"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("◁think▷", "◁/think▷"),
        ("", "</seed:think>"),
        ("<|think|>", "<|/think|>"),
        ("<start_working_out>", "<end_working_out>"),
        ("<|inner_prefix|>", "<|inner_suffix|>"),
    ],
)
def test_other_thinking_tags(responses, opener, closer):
    texts = [f"{opener}Five?{closer}Four.", f"{opener}Five?"]
    found, _ = responses([{"question": Q, "response": text} for text in texts])
    assert [(t.text, t.answer_text) for _, _, t in found] == [(texts[0], "Four."), (texts[1], None)]


def test_text_after_the_turn_is_removed_and_counted(responses):
    texts = ["\\boxed{4}<|im_end|>\n<|im_start|>user\nMore", "\\boxed{4}\n\nQuestion: 3 + 3?"]
    rows = [{"question": Q, "response": text, "finish_reason": "length"} for text in texts]
    found, report = responses(rows)
    assert [(t.text, t.finish) for _, _, t in found] == [("\\boxed{4}", "eos")] * 2
    assert report.all_caveats()[0].startswith("2 responses run on")


@pytest.mark.parametrize(
    ("rows", "thinking", "caveat"),
    [
        ([{"response": "<analysis>5</analysis>4"}], "tags", "--think-open"),
        ([{"response": "<reasoning>5, or"}], "none", "--think-open"),
        ([{"response": "<think>\nOne.\nTwo.\n</think>\n\nFour."}], "tags", "--separator"),
        ([{"response": "4", "gold": gold} for gold in ("4", "unknown")], "tags", "for a gold"),
        ([{"response": "[THINK]5[/THINK]4"}], "none", "kind: reasoning"),
        ([{"response": "One.\nTwo.\nFour."}], "tags", "--separator '\\n'"),
        ([{"response": "4", "gold": "N/A"}], "tags", "1 rows have 'N/A' for a gold"),
        ([{"response": "4"}, *[{"response": ""}] * 3], "tags", "3 of 4 records are not used"),
        ([{"response": "4", "Model Name": name} for name in "ab"], "tags", "names 2 models"),
    ],
)
def test_caveats(responses, rows, thinking, caveat):
    _, report = responses([{"question": Q, **row} for row in rows], Style(thinking=thinking))
    assert [caveat in each for each in report.all_caveats()] == [True]
