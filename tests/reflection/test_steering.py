import pytest
import torch
import transformers

from steplens.config.models import Checkpoint, PolicySpec, Sampling, Style
from steplens.core.records import Problem
from steplens.core.storage import read_problems, read_table, read_traces
from steplens.models.codec import Codec
from steplens.models.engines.base import Completion
from steplens.models.engines.generation import Sampler
from steplens.reflection.baselines import random_vector, sample_within, unembedding_vector
from steplens.reflection.direction import Directions
from steplens.reflection.layer_choice import Trial, choose_layer, effect

A = {"policy": "tiny", "dataset": "a"}
SUMMARY = "results/s/steering/tiny/a/summary.parquet"
METHODS = ["direction", "random", "unembedding", "ban_words", "budget", "prompt", "early_exit"]


@pytest.fixture(scope="module")
def spec(policy_folder):
    return PolicySpec(checkpoint=Checkpoint(name=str(policy_folder)), style=Style(thinking="tags"))


@pytest.fixture(scope="module")
def flow(workflow, recorded, tmp_path_factory):
    greedy = recorded["policies"]["tiny"] | {"sampling": {"temperature": 0}}
    settings = recorded | {
        "policies": recorded["policies"] | {"tiny": greedy},
        "steering": recorded["steering"] | {"methods": METHODS, "budget": 3},
    }
    return workflow(tmp_path_factory.mktemp("steering"), **settings)


def steered(flow, method, beta):
    return list(read_traces([flow.make("steer", **A, method=method, beta=beta, shard=0)]))


def calls_of_the_sweep(flow):
    return flow.calls(flow.job("steer_summary", **A))


def test_the_sweep_subtracts_beta_times_the_direction_at_the_chosen_layer(flow, policy_folder):
    layer = read_table(flow.make("steer_layer", **A)).filter(chosen=True)["layer"].item()
    direction = Directions.load(flow.make("direction", policy="r1", dataset="a"))
    model = transformers.AutoModelForCausalLM.from_pretrained(policy_folder)
    vector = torch.tensor(direction.at(layer))
    model.model.layers[layer].register_forward_hook(lambda _m, _i, states: states - vector)
    traces = steered(flow, "direction", "1.0")
    for trace in traces:
        ids = model.generate(torch.tensor([trace.prompt_ids]), max_new_tokens=8, do_sample=False)
        assert trace.token_ids == ids[0, len(trace.prompt_ids) :].tolist()
    for other in (("direction", "0.0"), ("random", "1.0"), ("unembedding", "1.0")):
        assert [t.text for t in steered(flow, *other)] != [t.text for t in traces]


def test_layers_are_tried_on_validation_and_swept_on_held_out_problems(flow):
    splits = {p.id: p.split for p in read_problems(flow.make("problems", dataset="a"))}
    trial = read_traces([flow.make("steer_trial", **A, candidate=0)])
    assert {splits[trace.problem_id] for trace in trial} == {"validation"}
    swept = {splits[trace.problem_id] for trace in steered(flow, "direction", "1.0")}
    assert swept == {"validation", "test"}


def test_the_table_has_every_method_and_names_its_direction(flow):
    table = flow.table("steering")
    expected = [(m, b) for m in METHODS[:3] for b in (0, 1)] + [(m, None) for m in METHODS[3:]]
    assert table.select("method", "beta").rows() == expected
    assert table["problems"].to_list() == [4] * 10
    assert table["direction_policy"].to_list() == ["r1"] * 6 + [None] * 4
    assert table["layer"].is_null().equals(table["beta"].is_null())
    assert table.filter(beta=0)["seconds"].n_unique() == 1


def test_the_prompt_method_asks_for_brevity(flow, spec):
    prompt = steered(flow, "prompt", "none")[0].prompt_ids
    assert "Be concise.<|im_end|>" in Codec.load(spec).tokenizer.decode(prompt)


def test_a_banned_word_is_never_written(workflow, recorded, flow, spec, tmp_path):
    tokenizer = Codec.load(spec).tokenizer

    def words(traces):
        return {tokenizer.decode([i]).strip().lower() for t in traces for i in t.token_ids}

    usual = sorted(filter(str.isalpha, words(steered(flow, "direction", "0.0"))))
    settings = flow.study.model_dump(exclude_unset=True) | {"reflection": {"words": usual}}
    assert usual and not words(steered(workflow(tmp_path, **settings), "ban_words", "none")) & {
        *usual
    }


@pytest.mark.parametrize(
    ("change", "made"),
    [
        ({"betas": [1, -0.5]}, "/direction/-0.5"),
        ({"methods": ["direction", "ban_words"]}, "/ban_words/none"),
        ({"methods": ["direction", "early_exit"]}, "/early_exit/0.95"),
    ],
)
def test_a_new_beta_or_method_changes_only_its_own_jobs(workflow, recorded, tmp_path, change, made):
    before = calls_of_the_sweep(workflow(tmp_path, **recorded))
    changes = {"steering": recorded["steering"] | change}
    after = calls_of_the_sweep(workflow(tmp_path, **recorded | changes))
    changed = {name for name, call in after.items() if before.get(name) != call} - {SUMMARY}
    assert len(changed) == 2 and all(made in name for name in changed)


def test_a_further_budget_keeps_the_first(workflow, recorded, tmp_path):
    def calls(**more):
        steering = recorded["steering"] | {"methods": ["budget"], "budget": 3, **more}
        return workflow(tmp_path, **recorded | {"steering": steering})

    before, after = calls_of_the_sweep(calls()), calls(budgets=[5, 3])
    changed = calls_of_the_sweep(after).items() - before.items()
    assert {"/budget/5" in name for name in dict(changed).keys() - {SUMMARY}} == {True}
    assert after.arguments("steer", **A, method="budget", beta=5, shard=0)["budget"] == 5


def test_new_statistics_rerun_no_model(workflow, recorded, tmp_path):
    before = workflow(tmp_path, **recorded)
    after = workflow(tmp_path, **recorded | {"statistics": {"confidence": 0.9}})
    changed = calls_of_the_sweep(after).items() - calls_of_the_sweep(before).items()
    assert dict(changed).keys() == {SUMMARY}


def test_controls_have_the_directions_norm(spec, policy_folder):
    direction, codec = torch.full((64,), 0.5), Codec.load(spec)
    assert random_vector(direction, 1).norm() == pytest.approx(4)
    rows = transformers.AutoModelForCausalLM.from_pretrained(policy_folder).lm_head.weight.detach()
    difference = (rows[7] + rows[8]) / 2 - rows[codec.tokenizer.convert_tokens_to_ids("</think>")]
    found = unembedding_vector(direction, spec.checkpoint, codec, [7, 8])
    torch.testing.assert_close(found, 4 * difference / difference.norm())


def test_a_layer_that_breaks_the_model_is_not_chosen():
    plain = Trial(reflections=4, tokens=100, accuracy=0.8, answered=1)
    trials = [Trial(0, 5, 0, 0), Trial(2, 60, 0.6, 1), Trial(4, 100, 0.9, 1), Trial(0, 9, 0.1, 1)]
    effects = {layer: effect(trial, plain) for layer, trial in enumerate(trials)}
    assert effects == pytest.approx({0: 0, 1: 0.375, 2: 0, 3: 0.125})
    assert choose_layer(effects) == (1, None)
    layer, note = choose_layer({3: None, 5: -0.2, 9: 0})
    assert layer == 5 and "No layer" in note


class Thinker:
    """An engine that thinks on and on, and answers once its thinking is closed."""

    def __init__(self, tokenizer):
        self.thought = tokenizer.encode("<think>So x is 5.\n\n" + "Wait, check that again.\n\n" * 9)
        self.answer = tokenizer.encode("The answer is 5.<|im_end|>")

    def stream(self, queue, sampling):
        while queue:
            name, request = queue.popleft()
            thought = Completion(self.thought[: request.max_tokens], "length")
            yield [(name, [Completion(self.answer, "eos") if request.generated else thought])]


@pytest.mark.parametrize(("budget", "thought"), [(9, "So x is 5.\n\n"), (3, "So x\n\n")])
def test_a_budget_closes_the_thinking_after_its_last_whole_paragraph(spec, budget, thought):
    codec = Codec.load(spec)
    engine = Thinker(codec.tokenizer)
    sampler = Sampler(engine, codec, Sampling(), max_tokens=50, seed=0)
    (trace,) = sample_within(sampler, [(Problem("What is 2 + 3?"), 0)], budget)
    assert trace.text == f"<think>{thought}</think>The answer is 5."
    assert (trace.finish, trace.answer_text) == ("eos", "The answer is 5.")
    assert trace.spent_tokens == budget + len(engine.answer)
