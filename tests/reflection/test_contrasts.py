"""Further contrasts and their controls, in a study and in the library."""

import json

import command_line
import numpy as np
import polars as pl
import pytest
import torch
import transformers
from safetensors.torch import save_file
from sklearn.metrics import roc_auc_score

import steplens
from steplens.config.guidance import Statistics
from steplens.core.activations import read_layer, read_rows
from steplens.core.storage import read_provenance, read_traces
from steplens.errors import InputError
from steplens.reflection.direction import Directions, fit_contrast
from steplens.reflection.quality import judge_contrast
from steplens.reflection.segments import marked_steps, reflection_starts, segment

R1, TINY = ({"policy": name, "dataset": "a"} for name in ("r1", "tiny"))
SURE, UNSURE = ([f"So x is {n}{end}" for n in range(60)] for end in (".", ", or is it?"))


@pytest.fixture(scope="module")
def flow(workflow, recorded, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contrasts")
    pl.DataFrame({"text": UNSURE}).write_csv(folder / "unsure.csv")
    save_file({"v": torch.arange(64.0).bfloat16()}, folder / "vector.safetensors")
    np.save(folder / "narrow.npy", np.ones(5))
    contrasts = {
        "adding": {"cues": ["first add"]},
        "doubt": {"positive": "unsure.csv", "negative": SURE},
        "given": {"vector": "vector.safetensors"},
        "narrow": {"vector": "narrow.npy"},
    }
    steering = recorded["steering"] | {"contrast": "adding"}
    return workflow(
        folder, **recorded | {"reflection": {"contrasts": contrasts}, "steering": steering}
    )


def test_breaks_are_classed_by_what_follows_them(make_trace):
    trace = make_trace("<think>A.\n\nB.\n\nWait, C.\n\nD.\n\nE.\n\n</think>F.\n\nG.")
    marked = marked_steps(trace, "test", segment(trace, reflection_starts(trace)), None, 0)
    found = [(trace.text[end - 4], label) for _, end, label in marked.paragraphs]
    assert found == [
        *zip("ABCDE", ["negative", "positive", "negative", "negative", "termination"], strict=True)
    ]


def simulated(reflection, finished, words=False):
    """States with one coordinate for "a reflection follows" and one for "the answer follows"."""
    rng, labels = np.random.default_rng(0), np.tile(["positive", "negative", "termination"], 300)
    rows = pl.DataFrame(
        {
            "problem_id": np.arange(900) // 3,
            "split": np.repeat(["train", "validation", "test"], 300),
            "label": labels,
            "position": rng.integers(10, 100, 900),
            "words": [[label if words else str(rng.integers(9))] for label in labels],
        }
    )
    states = rng.normal(size=(900, 2))
    states += np.c_[reflection * (labels == "positive"), finished * (labels == "termination")]
    fitted = fit_contrast(
        rows.with_columns(pl.col("label").replace({"negative": "-", "termination": "negative"})),
        lambda _: states,
        1,
    )
    judged = judge_contrast(rows, lambda _: states, fitted, "termination", Statistics())
    return {row.control: row for row in judged}, rows, states @ fitted.at(0)


def test_a_direction_that_only_means_not_finished_fails_the_ordinary_break():
    judged, rows, scores = simulated(0, 2)
    assert [row.beaten for row in judged.values()] == [True, True, False]
    test = ((rows["split"] == "test") & (rows["label"] != "positive")).to_numpy()
    expected = roc_auc_score((rows["label"] == "negative").to_numpy()[test], scores[test])
    assert judged["ordinary_break"].control_auroc == pytest.approx(expected)
    assert judged["position"].reflection_auroc == pytest.approx(0.5, abs=0.1)


def test_a_direction_about_reflection_passes_unless_words_tell_as_much():
    assert all(row.beaten for row in simulated(2, 0)[0].values())
    row = simulated(2, 0, words=True)[0]["bag_of_words"]
    assert (row.beaten, row.control_auroc) == (False, 1)


def test_every_contrast_with_classes_gets_its_controls(flow):
    table = flow.table("contrasts").filter(dataset="a")
    assert table["contrast"].unique(maintain_order=True).to_list() == [
        "termination",
        "ordinary",
        "adding",
        "doubt",
    ]
    assert table.filter(contrast="doubt")["auroc"].min() > 0.9
    assert table.filter(contrast="termination", control="bag_of_words")["control_auroc"].item() == 1


def test_a_direction_from_texts_is_the_difference_of_their_last_states(flow, policy_folder):
    dump = flow.make("read_contrast", **R1, contrast="doubt")
    rows, states = read_rows(dump), read_layer(dump, 1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(policy_folder)
    user = flow.study.policies["tiny"].prompt.user.replace("{problem}", "")
    text = f"<|im_start|>user\n{user}<|im_end|>\n<|im_start|>assistant\n{UNSURE[0]}"
    with torch.no_grad():
        model = transformers.AutoModel.from_pretrained(policy_folder)
        found = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)
    np.testing.assert_allclose(states[0], found.hidden_states[2][0, -1], atol=1e-3)
    one, other = (
        states[((rows["split"] == "train") & (rows["label"] == label)).to_numpy()].mean(0)
        for label in ("positive", "negative")
    )
    direction = Directions.load(flow.make("contrast_direction", **R1, contrast="doubt")).at(1)
    np.testing.assert_allclose(direction, one - other, atol=1e-4)
    policy = steplens.load_policy(policy_folder, kind="standard")
    own = policy.contrast(positive=UNSURE, negative=SURE)
    np.testing.assert_allclose(own.direction[1], direction, atol=1e-3)
    assert own.controls["control"].to_list() == ["bag_of_words", "position"]


def test_the_library_fits_cues_as_a_study_does(flow, policy_folder):
    traces = list(read_traces([flow.make("import_traces", **R1)]))
    policy = steplens.load_policy(policy_folder, kind="standard", style={"thinking": "tags"})
    expected = Directions.load(flow.make("contrast_direction", **R1, contrast="adding")).vectors
    np.testing.assert_allclose(
        policy.contrast(traces, cues=["first add"]).direction, expected, atol=1e-3
    )
    with pytest.raises(steplens.NotEstimable, match="0 positive"):
        policy.contrast(traces, cues=["absent"])
    with pytest.raises(InputError, match="brackets"):
        policy.contrast(traces, cues="maybe")


def test_a_given_vector_serves_every_layer_and_must_fit_the_model(flow):
    vectors = Directions.load(flow.make("contrast_direction", **R1, contrast="given")).vectors
    assert (vectors == np.arange(64)).all() and len(vectors) > 1
    with pytest.raises(InputError, match=r"narrow.npy: the vector has shape \[5\]"):
        flow.make("contrast_direction", **R1, contrast="narrow")


def test_the_sweep_and_the_exports_use_the_chosen_contrast(flow, monkeypatch):
    steered = flow.make("steer", **TINY, method="direction", beta="1.0", shard=0)
    push = json.dumps(read_provenance(steered, "traces")["arguments"]["push"])
    assert "contrasts/adding/direction.safetensors" in push
    table = flow.table("steering")
    assert set(table["contrast"]) == {"adding"} and table["cued_steps"].count() == 2
    monkeypatch.chdir(flow.folder)
    for command in (
        "direction results/s one --policy r1 --dataset a --contrast adding",
        "steered results/s other --policy tiny --beta 1",
    ):
        assert command_line.steplens("export", *command.split()) is None
    expected = Directions.load(flow.make("contrast_direction", **R1, contrast="adding")).vectors
    assert (steplens.load_direction("one") == expected).all()
    assert "contrast: adding" in (flow.folder / "other/README.md").read_text()
    with pytest.raises(InputError, match="export direction"):
        steplens.load_direction("other")
