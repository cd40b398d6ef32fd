"""Each preset as a study gets it, with the template of its family."""

import families
import pytest
import yaml

from steplens.config.load import load_study, presets
from steplens.config.models import Policy, Prm
from steplens.config.specs import policy_spec
from steplens.core.records import Problem
from steplens.models.codec import Codec
from steplens.models.hub import layer_count

DIRECTIVE = r"Please reason step by step, and put your final answer within \boxed{}."
QUESTION = r"What is \frac{1}{2} of {tests}?"
ASKED = f"{QUESTION}\n{DIRECTIVE}"
BOS = families.DEEPSEEK_BOS

R1 = (families.r1, "deepseek_r1_distill", f"{BOS}<｜User｜>{ASKED}<｜Assistant｜><think>\n")
QWEN_TURN = f"<|im_start|>user\n{ASKED}<|im_end|>\n<|im_start|>assistant\n"
QWEN_MATH = (
    families.qwen,
    "qwen2_5",
    f"<|im_start|>system\n{DIRECTIVE}<|im_end|>\n"
    f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n",
)
PROMPTS = {
    "qwen3-8b": (families.qwen, "qwen3", QWEN_TURN),
    "qwq-32b": (families.qwen, "qwq_32b", QWEN_TURN + "<think>\n"),
    "r1-distill-llama-8b": R1,
    "r1-distill-qwen-1.5b": R1,
    "r1-distill-qwen-7b": R1,
    "r1-distill-qwen-14b": R1,
    "qwen2.5-math-1.5b-instruct": QWEN_MATH,
    "qwen2.5-math-7b-instruct": QWEN_MATH,
    "gpt-oss-20b": (
        families.harmony,
        "gptoss",
        "<|start|>system<|message|>You are ChatGPT, a large language model trained by OpenAI.\n"
        "Knowledge cutoff: 2024-06\nCurrent date: 2025-08-05\n\nReasoning: medium\n\n"
        "# Valid channels: analysis, commentary, final. Channel must be included for every message."
        f"<|end|><|start|>user<|message|>{ASKED}<|end|><|start|>assistant",
    ),
    "numinamath-7b-cot": (
        families.deepseek_math,
        "numina_math_cot",
        f"{BOS}### Problem: {QUESTION}\n### Solution: ",
    ),
    "deepseek-math-7b-rl": (
        families.deepseek_math,
        "deepseek_llm_chat",
        f"{BOS}User: {ASKED}\n\nAssistant:",
    ),
    # No copy of Mathstral's template was found.
    "mathstral-7b": (families.sentencepiece, None, f"<s>[INST] {ASKED}[/INST]"),
}


def study_of(folder, **sections):
    (folder / "problems.jsonl").touch()
    file = folder / "study.yaml"
    datasets = {"d": {"source": str(folder / "problems.jsonl")}}
    file.write_text(yaml.safe_dump({"study": "s", "datasets": datasets, **sections}))
    return load_study([file])


@pytest.mark.parametrize("preset", sorted(presets("policies").keys() - {"smollm2-135m-instruct"}))
def test_the_prompt_is_the_publishers(preset, shared_data, tmp_path):
    family, name, expected = PROMPTS[preset]
    file = shared_data / "chat_templates" / f"{name}.jinja"
    tokenizer = family(file.read_text(encoding="utf-8")) if name else family()
    folder = families.save_without_weights(tmp_path, tokenizer)
    if tokenizer.bos_token == BOS:
        families.declare_like_deepseek(folder)
    study = study_of(tmp_path, policies={"p": {"preset": preset, "model": str(folder)}})
    codec = Codec.load(policy_spec(study, "p"))
    assert codec.prompt_ids(Problem(QUESTION)) == tokenizer.backend_tokenizer.encode(expected).ids
    thinks = "think" in file.read_text(encoding="utf-8") if name else False
    assert (study.policies["p"].kind == "reasoning") == thinks == (codec.style.thinking != "none")


def test_a_study_of_all_presets_needs_no_hub(tmp_path, monkeypatch):
    monkeypatch.setattr("steplens.models.hub.find_file", None)
    sections = {name: {key: key for key in presets(name)} for name in ("policies", "prms")}
    study = study_of(tmp_path, **sections)
    assert layer_count(study.prms["qwen2.5-math-prm-7b"]) == 28
    assert all(layer_count(entry) for entry in study.policies.values())


@pytest.mark.parametrize(("section", "kind"), [("policies", Policy), ("prms", Prm)])
def test_presets_are_complete_and_trust_no_pickle(section, kind):
    for name, values in presets(section).items():
        entry = kind.model_validate(values)
        assert entry.context and not entry.allow_pickle, name
        # A block holds about 12 width^2 parameters; experts and embeddings add to that.
        assert 0.9 < entry.parameters / (12 * entry.layers * entry.width**2) < 9, name


def test_every_publishers_layout_has_a_preset():
    layouts = {values["layout"] for values in presets("prms").values()}
    assert layouts == set(Prm.model_fields["layout"].annotation.__args__) - {"sequence"}
