import polars as pl
import pytest
import tiny
import torch
from safetensors.torch import load_file

from steplens.config.models import Scoring
from steplens.config.runtime import Runtime
from steplens.config.specs import prm_spec
from steplens.config.training import Training
from steplens.core.records import Solution
from steplens.errors import InputError
from steplens.models.scorers.layouts import make_layout
from steplens.models.scorers.prm import RewardModel
from steplens.models.training.examples import IGNORED, prm_examples

SOLUTIONS = [
    Solution("What is 2 + 3?", ["First add.", "2 + 3 = 5", "So 7."], [True, True, False]),
    Solution("What is 2 * 3?", ["2 * 3 = 9", "Wait.", "So 6."], [False, None, True]),
]


@pytest.fixture(scope="module")
def bare_llama(tmp_path_factory):
    """A base with tied embeddings, no step marker and no chat template."""
    tokenizer = tiny.qwen_tokenizer(special=["<|im_end|>"], template=None)
    folder = tmp_path_factory.mktemp("llama")
    return tiny.save_policy(folder, "llama", tokenizer, tie_word_embeddings=True)


def assert_gives_the_labels(job):
    scores = RewardModel.load(prm_spec(job.study, "m"), Runtime()).score(SOLUTIONS)
    for solution, steps in zip(SOLUTIONS, scores, strict=True):
        for label, step in zip(solution.labels, steps, strict=True):
            assert label is None or step.reward == pytest.approx(float(label), abs=0.1)


def test_a_prm_from_scratch_loads_and_gives_its_labels(training_job):
    aids = {"language_loss": 1, "label_last_token": True}
    train = {"scratch": {"layers": 3, "width": 32}, "steps": 50, "learning_rate": 0.01, **aids}
    job = training_job(SOLUTIONS, train, system="Judge.")
    curve = pl.read_csv(job.run() / "loss.csv")
    assert curve["token_loss"][-1] < curve["token_loss"][0] / 5
    assert_gives_the_labels(job)


def test_only_the_top_blocks_of_a_base_change(training_job, bare_llama):
    train = {"base": str(bare_llama), "top_blocks": 1, "steps": 30, "learning_rate": 0.005}
    job = training_job(SOLUTIONS, train)
    before, after = (load_file(f / "model.safetensors") for f in (bare_llama, job.run()))
    for name, tensor in before.items():
        trained = name.startswith(("model.layers.2.", "model.norm."))
        assert torch.equal(tensor, after[name][: len(tensor)]) != trained, name
    assert_gives_the_labels(job)
    with pytest.raises(InputError, match=r"top_blocks is 4, but .* has 3 blocks"):
        training_job(SOLUTIONS, train | {"top_blocks": 4}).run()


def test_labels_sit_at_markers_and_only_right_steps_are_predicted():
    tokenizer = tiny.qwen_tokenizer()
    layout = make_layout(tokenizer, Scoring())
    training = Training(corpora=["c"], base="-", language_loss=1)
    unlabelled = Solution("Why?", ["Because."], [None])
    examples = prm_examples([SOLUTIONS[1], unlabelled], layout, 512, training)
    ((ids, tokens, labels),) = examples.kept
    assert labels[ids == tokenizer.convert_tokens_to_ids("<extra_0>")].tolist() == [0, IGNORED, 1]
    assert (labels != IGNORED).sum() == 2
    (predicting,) = (tokens != IGNORED).nonzero()
    assert tokenizer.decode(tokens[predicting]) == tokenizer.decode(ids[predicting + 1]) == "So 6."
    assert examples.left_out == {"solutions without a usable label": 1}

    cut = prm_examples(SOLUTIONS[1:], layout, len(ids) - 1, training)
    assert tokenizer.decode(cut.kept[0][0]).endswith("2 * 3 = 9<extra_0>")
    assert cut.left_out == {f"labelled steps that end past {len(ids) - 1} tokens": 1}


def test_no_state_switches_off_a_trained_head(training_job):
    train = {"scratch": {"layers": 1, "width": 32}, "steps": 5, "learning_rate": 0.01}
    weights = load_file(training_job(SOLUTIONS, train).run() / "model.safetensors")
    units = torch.randn(100, 32) @ weights["score.0.weight"].T + weights["score.0.bias"]
    assert (units > 0).sum(1).tolist() == [16] * 100
