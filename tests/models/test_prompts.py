"""The codec against the traps of real chat templates and tokenizers."""

import datetime
import json
from dataclasses import replace

import families
import pytest
import tiny

from steplens.config.models import Checkpoint, PolicySpec, Prompt, Style
from steplens.core.records import Problem
from steplens.core.steps import spans
from steplens.errors import InputError
from steplens.models.codec import Codec
from steplens.models.tokenizer import encode_markup

PROBLEM = Problem("What is 2 + 3?")
TAGS = Style(thinking="tags")
STEPS = "First add the numbers.\n\nSo x is 5.\n\nThe answer is \\boxed{5}."


@pytest.fixture
def template(shared_data):
    return lambda name: (shared_data / "chat_templates" / f"{name}.jinja").read_text("utf-8")


def codec_of(tokenizer, style=TAGS, **prompt):
    return Codec(tokenizer, Prompt(**prompt), style, 512, frozenset([tokenizer.eos_token_id]))


def written(codec, text, finish="eos"):
    """The trace of a policy that wrote `text`."""
    ids = encode_markup(codec.tokenizer, text) + [codec.tokenizer.eos_token_id] * (finish == "eos")
    return codec.trace(PROBLEM, 0, codec.prompt_ids(PROBLEM), ids, finish)


def load(folder, **settings):
    return Codec.load(PolicySpec(checkpoint=Checkpoint(name=str(folder)), **settings))


@pytest.mark.parametrize(
    ("name", "bos", "count"),
    [
        ("deepseek_r1_distill", None, 1),
        ("deepseek_r1_distill", True, 1),
        ("deepseek_r1_distill", False, 0),
        ("numina_math_cot", None, 0),
        ("numina_math_cot", True, 1),
    ],
)
def test_bos_is_never_doubled(template, name, bos, count):
    tokenizer = families.r1(template(name))
    tokenizer.add_bos_token = True
    assert tokenizer.encode("x")[0] == tokenizer.bos_token_id
    ids = codec_of(tokenizer, bos=bos).prompt_ids(PROBLEM)
    assert ids.count(tokenizer.bos_token_id) == ids[:1].count(tokenizer.bos_token_id) == count


def test_asking_for_a_bos_that_does_not_exist_is_an_error():
    with pytest.raises(InputError, match="has no BOS token"):
        codec_of(families.qwen(), bos=True).prompt_ids(PROBLEM)


def test_ids_come_from_the_tokenizer_and_lengths_from_the_config(tmp_path, template):
    tokenizer = families.r1(template("deepseek_r1_distill"))
    families.save_without_weights(tmp_path, tokenizer, "qwen2", bos_token_id=9)
    codec = load(families.declare_like_deepseek(tmp_path), prompt=Prompt(bos=True))
    ids = codec.prompt_ids(Problem(tiny.TEXT))
    assert ids[0] == tokenizer.bos_token_id != 9
    assert codec.tokenizer.model_max_length < len(ids)
    assert tiny.TEXT in tokenizer.decode(ids)
    assert (codec.context, load(tmp_path, context=64).context) == (512, 64)


def test_a_config_without_a_context_is_an_error(tmp_path):
    families.save_without_weights(tmp_path, families.qwen())
    (tmp_path / "config.json").write_text('{"model_type": "qwen2"}')
    with pytest.raises(InputError, match="set `context`"):
        load(tmp_path)


def test_every_end_of_sequence_id_stops(tmp_path):
    tokenizer = families.qwen()
    families.save_without_weights(tmp_path, tokenizer, eos_token_id=7)
    assert load(tmp_path).stop_ids == {tokenizer.eos_token_id, 7}
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, 8]}))
    assert load(tmp_path).stop_ids == {tokenizer.eos_token_id, 0, 8}
    (tmp_path / "generation_config.json").write_text("{")
    with pytest.raises(InputError, match=r"generation_config\.json: not valid JSON"):
        load(tmp_path)


def test_the_date_is_pinned_and_options_reach_the_template(template):
    tokenizer = families.harmony(template("gptoss"))
    date, options = datetime.date(2001, 2, 3), {"reasoning_effort": "high"}
    text = tokenizer.decode(codec_of(tokenizer, date=date, options=options).prompt_ids(PROBLEM))
    assert "Current date: 2001-02-03\n\nReasoning: high" in text


def test_a_code_problem_shows_its_tests_and_no_maths_directive():
    codec = codec_of(families.qwen(), system="Box the answer.")
    problem = Problem("Write f for {tests}.", tests=["assert f(1) == {1}", "assert f(2)"])
    text = codec.tokenizer.decode(codec.prompt_ids(problem))
    assert text.startswith("<|im_start|>user\nWrite f for {tests}.\n")
    assert "assert f(1) == {1}\nassert f(2)" in text
    assert "ox" not in text


def test_a_model_without_a_template_takes_one_from_the_study():
    codec = codec_of(families.qwen(None), user="{problem}", template="Q: {{ messages[0].content }}")
    assert codec.tokenizer.decode(codec.prompt_ids(PROBLEM)) == "Q: What is 2 + 3?"


THINKERS = [
    (families.r1, "deepseek_r1_distill", ""),
    (families.r1, "deepseek_r1_distill_v2", "<think>\n"),
    (families.qwen, "qwq_32b", ""),
    (families.qwen, "qwen3", "<think>\n"),
]


@pytest.mark.parametrize(("family", "name", "opener"), THINKERS)
def test_thinking_is_found_whoever_opens_it(template, family, name, opener):
    codec = codec_of(family(template(name)))
    whole = written(codec, f"{opener}So x is 5.\n</think>\n\nIt is 5.")
    assert whole.text[: whole.thinking_end] == f"{opener}So x is 5.\n"
    assert whole.text[whole.answer_start :] == "\n\nIt is 5."
    for finish in ("max_tokens", "eos"):
        cut = written(codec, f"{opener}So x is \\boxed{{5}}.", finish)
        assert (cut.thinking_end, cut.answer_start) == (len(cut.text), None)


@pytest.mark.parametrize("recorded_opener", ["", "<think>\n"])
@pytest.mark.parametrize(("family", "name", "opener"), THINKERS)
def test_a_recorded_trace_is_read_with_one_opening_tag(
    template, family, name, opener, recorded_opener
):
    codec, body = codec_of(family(template(name))), "So x is 5.\n\nWait</think>It is 5."
    sampled = written(codec, recorded_opener + body)
    encoded = codec.encode_trace(replace(sampled, prompt_ids=None, token_ids=None))
    prompt = codec.tokenizer.decode(codec.prompt_ids(PROBLEM))
    assert codec.tokenizer.decode(encoded.prompt_ids + encoded.token_ids) == prompt + opener + body
    merged = encoded.token_ids.index(codec.tokenizer.convert_tokens_to_ids(".ĊĊ"))
    assert sampled.text[: encoded.char_ends[merged]] == recorded_opener + "So x is 5.\n\n"


def test_with_thinking_off_the_whole_text_is_the_answer(template):
    codec = codec_of(families.qwen(template("qwen3")), options={"enable_thinking": False})
    trace = written(codec, "It is 5.")
    assert (trace.thinking_end, trace.answer_start) == (0, 0)


@pytest.mark.parametrize(
    ("family", "last_tokens"),
    [
        (families.qwen, [".ĊĊ"]),
        (families.deepseek_math, ["Ċ", "Ċ"]),
        (families.sentencepiece, ["<0x0A>", "<0x0A>"]),
    ],
)
def test_steps_end_in_the_token_that_completes_the_blank_line(family, last_tokens):
    codec = codec_of(family(), Style())
    trace = written(codec, STEPS)
    assert [trace.text[start:end] for start, end in spans(trace.step_ends)] == [
        "First add the numbers.\n\n",
        "So x is 5.\n\n",
        "The answer is \\boxed{5}.",
    ]
    tokens = codec.tokenizer.convert_ids_to_tokens(trace.token_ids)
    for end in trace.step_ends[:2]:
        count = codec.encode_trace(trace).char_ends.index(end) + 1
        assert tokens[count - len(last_tokens) : count] == last_tokens


def test_sampled_ids_are_kept_where_encoding_the_text_gives_others():
    codec = codec_of(families.qwen())
    ids = codec.tokenizer.convert_tokens_to_ids(["5", ".", "Ċ", "Ċ"])
    trace = codec.trace(PROBLEM, 0, [1], ids, "max_tokens")
    assert encode_markup(codec.tokenizer, trace.text) != ids
    assert codec.encode_trace(trace).token_ids == ids


@pytest.mark.parametrize("family", [families.qwen, families.deepseek_math, families.sentencepiece])
def test_continuations_add_up_to_the_trace_wherever_it_is_cut(family):
    codec = codec_of(family(), Style())
    trace = written(codec, f"{STEPS} é ≤ π\n\n\n\n Wait 🙂 {STEPS}")
    ids = trace.token_ids
    for cut in range(len(ids) + 1):
        first, second = codec.continuation([], ids[:cut]), codec.continuation(ids[:cut], ids[cut:])
        assert first + second == trace.text


def test_a_candidate_that_only_stops_has_no_text():
    codec = codec_of(families.qwen())
    assert codec.continuation([7, 8], [codec.tokenizer.eos_token_id]) == ""
    assert written(codec, "").step_ends == []
