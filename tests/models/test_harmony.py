from dataclasses import replace

import families
import pytest

from steplens.config.models import Checkpoint, PolicySpec, Style
from steplens.core.records import Problem
from steplens.core.steps import solution_of
from steplens.errors import InputError
from steplens.models.codec import Codec
from steplens.models.tokenizer import encode_markup

ANALYSIS = "<|channel|>analysis<|message|>"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"
THOUGHT = "First add the numbers.\n\nThe final answer is 4. Wait, let me check that again. It is 5"
WHOLE = f"{ANALYSIS}{THOUGHT}{FINAL}It is \\boxed{{5}}.<|return|>"


def load(folder):
    checkpoint = Checkpoint(name=str(folder))
    return Codec.load(PolicySpec(checkpoint=checkpoint, style=Style(thinking="channels")))


@pytest.fixture(scope="module")
def codec(tmp_path_factory):
    tokenizer = families.harmony("<|start|>user<|message|>x<|end|><|start|>assistant")
    end = tokenizer.convert_tokens_to_ids("<|end|>")
    folder = tmp_path_factory.mktemp("harmony")
    return load(families.save_without_weights(folder, tokenizer, "gpt_oss", eos_token_id=[end]))


def written(codec, text):
    problem = Problem("x")
    ids = encode_markup(codec.tokenizer, text)
    return codec.trace(problem, 0, codec.prompt_ids(problem), ids, "eos")


def test_return_and_call_stop_but_the_end_of_a_message_does_not(codec):
    stops = codec.tokenizer.convert_ids_to_tokens(list(codec.stop_ids))
    assert set(stops) == {"<|return|>", "<|call|>"}


def test_channels_divide_the_text_and_leave_no_words_in_it(codec):
    trace = written(codec, WHOLE)
    assert trace.text == THOUGHT + "\n\nIt is \\boxed{5}."
    assert trace.text[: trace.thinking_end] == THOUGHT
    assert trace.text[trace.answer_start :] == "It is \\boxed{5}."
    assert solution_of(trace).steps == [*THOUGHT.split("\n\n"), "It is \\boxed{5}."]


def test_a_trace_that_is_cut_before_the_final_message_has_no_answer(codec):
    ids = encode_markup(codec.tokenizer, ANALYSIS + THOUGHT + FINAL)
    for cut in range(len(ids)):
        transcript = codec.transcribe([], ids[:cut])
        assert transcript.answer_start is None
        assert (THOUGHT + "\n\n").startswith(transcript.text)


def test_an_answer_needs_no_analysis(codec):
    trace = written(codec, "<|channel|>final<|message|>5<|return|>")
    assert (trace.text, trace.thinking_end, trace.answer_start) == ("5", 0, 0)


def test_a_tool_call_is_not_an_answer(codec):
    call = "<|end|><|start|>assistant<|channel|>commentary to=python<|message|>2 + 3<|call|>"
    trace = written(codec, f"{ANALYSIS}Hm{call}")
    assert (trace.text, trace.answer_start) == ("Hm\n\n2 + 3", None)


def test_continuations_add_up_to_the_trace_wherever_it_is_cut(codec):
    # The second header is longer than the context that is decoded for a continuation.
    long_header = "<|end|><|start|>assistant<|channel|>commentary to=functions.calculate<|message|>"
    trace = written(codec, WHOLE.replace(FINAL, f"{long_header}2 + 3{FINAL}"))
    ids = trace.token_ids
    for cut in range(len(ids) + 1):
        first, second = codec.continuation([], ids[:cut]), codec.continuation(ids[:cut], ids[cut:])
        assert first + second == trace.text


def test_a_recorded_trace_is_read_in_the_analysis_channel(codec):
    encoded = codec.encode_trace(replace(written(codec, WHOLE), prompt_ids=None, token_ids=None))
    text = codec.tokenizer.decode(encoded.prompt_ids + encoded.token_ids)
    assert f"<|start|>assistant{ANALYSIS}{THOUGHT}" in text


def test_channels_need_a_harmony_tokenizer(tmp_path):
    with pytest.raises(InputError, match="check this model's `layout` or `style`"):
        load(families.save_without_weights(tmp_path, families.qwen()))
