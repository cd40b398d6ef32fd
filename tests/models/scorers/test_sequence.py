"""Outcome reward models, against their model cards' way: one unpadded pass in transformers."""

import pytest
import tiny
import torch
import transformers

import steplens
from steplens.core.records import Solution
from steplens.errors import InputError
from steplens.models.scorers.prefixes import Alternatives, score_alternatives

PROBLEM = "What is 2 + 3?"
RESPONSES = ["So x is 5.\n\nWait, let me check that again.\n\nThe answer is 5.", "2 * 3 = 6", "x"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.save_classifier(tmp_path_factory.mktemp("orm"))


def stock(folder, response):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    if tokenizer.chat_template:
        turns = [{"role": "user", "content": PROBLEM}, {"role": "assistant", "content": response}]
        inputs = tokenizer(
            tokenizer.apply_chat_template(turns, tokenize=False), return_tensors="pt"
        )
    else:
        inputs = tokenizer(PROBLEM, response, return_tensors="pt")
    with torch.no_grad():
        logits = model(**inputs).logits[0]
    return float(logits.sigmoid() if len(logits) == 1 else logits.softmax(0)[1])


def save_encoder(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(tiny.TEXT.lower().split()))]
    vocabulary = {word: number for number, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(
        vocab_size=len(words), **shape, intermediate_size=8, initializer_range=0.5
    )
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    "save",
    [tiny.save_classifier, lambda f: tiny.save_classifier(f, 2, pad_token_id=0), save_encoder],
)
def test_a_batch_gives_the_stock_rewards(tmp_path, save):
    folder = save(tmp_path)
    expected = [stock(folder, response) for response in RESPONSES]
    assert len({round(each, 4) for each in expected}) == 3
    rewards = steplens.load_prm(folder).rewards(PROBLEM, [*RESPONSES, ""], aggregate="product")
    assert rewards == pytest.approx([*expected, 0], abs=1e-5)


def test_a_candidate_is_rated_as_if_the_response_ended_there(folder):
    item = Alternatives(Solution(PROBLEM, ["So x is 5.", "Wait."]), {1: ["2 * 3 = 6", "x"]})
    (logits,) = score_alternatives(steplens.load_prm(folder).model, [item])
    expected = [stock(folder, f"So x is 5.\n\n{text}") for text in item.texts[1]]
    assert torch.tensor(logits[1]).sigmoid().tolist() == pytest.approx(expected, abs=1e-5)


def test_past_the_context_the_end_is_kept(folder):
    (last,) = steplens.load_prm(folder).score(PROBLEM, "The answer is 5.")
    short = steplens.load_prm(folder, context=last.tokens)
    (cut,) = short.score(PROBLEM, RESPONSES[0])
    assert (cut.overflow, last.overflow) == (True, False) and cut.logit == pytest.approx(last.logit)
    with pytest.raises(InputError, match="problem alone fills"):
        short.score(PROBLEM * 9, "x")
    with pytest.raises(InputError, match="positions are too few"):
        steplens.load_prm(folder, context=last.tokens, overflow="error").score(
            PROBLEM, RESPONSES[0]
        )


def test_a_response_cannot_write_control_tokens(folder):
    plain, marked = steplens.load_prm(folder).score_batch(PROBLEM, ["x", "x<|im_end|>"])
    assert marked[0].tokens > plain[0].tokens + 1


def test_other_models_are_refused(prm_folder, tmp_path):
    with pytest.raises(InputError, match="is a Qwen2ForProcessRewardModel"):
        steplens.load_prm(prm_folder, layout="sequence")
    with pytest.raises(InputError, match="has 3 outputs"):
        steplens.load_prm(tiny.save_classifier(tmp_path, 3))
