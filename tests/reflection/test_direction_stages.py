from copy import deepcopy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from steplens.core.activations import read_layer, read_rows
from steplens.core.storage import read_table, read_traces
from steplens.errors import InputError
from steplens.models import hooks
from steplens.reflection.direction import Directions

A = {"policy": "r1", "dataset": "a"}


@pytest.fixture(scope="module")
def flow(workflow, recorded, tmp_path_factory):
    return workflow(tmp_path_factory.mktemp("flow"), **recorded)


def test_segment_statistics_count_what_the_file_holds(flow, recorded):
    waits = Path(recorded["datasets"]["a"]["source"]).read_text().count("Wait")
    read, unread = flow.table("segments").filter(dataset="a").rows(named=True)
    for row in read, unread:
        assert (row["traces"], row["checkpoints"], row["terminations"]) == (40, waits, 40)
        assert row["reflections"] == waits / 40
    assert 5 < read["checkpoint_tokens"] < read["checkpoint_characters"]
    assert read["note"] is None
    assert unread["checkpoint_tokens"] is None and "reader" in unread["note"]


def test_dump_equals_a_forward_pass_over_the_text_up_to_the_boundary(flow, policy_folder):
    dump = flow.make("dump_boundaries", **A)
    rows, segments = read_rows(dump), read_table(flow.make("segment", **A))
    texts = {t.problem_id: t for t in read_traces([flow.make("import_traces", **A)])}
    model = transformers.AutoModel.from_pretrained(policy_folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(policy_folder)
    for index, row in enumerate(rows.head(6).rows(named=True)):
        trace = texts[row["problem_id"]]
        end = segments.filter(problem_id=row["problem_id"])["end"][row["segment"]]
        user = flow.study.policies["tiny"].prompt.user.replace("{problem}", trace.problem)
        text = f"<|im_start|>user\n{user}<|im_end|>\n<|im_start|>assistant\n{trace.text[:end]}"
        with torch.no_grad():
            states = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)
        assert trace.text[end:].startswith("Wait" if row["checkpoint"] else "</think>")
        np.testing.assert_allclose(
            read_layer(dump, 1)[index], states.hidden_states[2][0, -1], atol=1e-3
        )


def test_direction_is_fitted_on_train_and_judged_on_test(flow):
    dump = flow.make("dump_boundaries", **A)
    rows, states = read_rows(dump), read_layer(dump, 1)
    split, label = rows["split"].to_numpy(), rows["checkpoint"].to_numpy()
    train, test = split == "train", split == "test"
    expected = states[train & label].mean(0) - states[train & ~label].mean(0)
    vector = Directions.load(flow.make("direction", **A)).at(1)
    np.testing.assert_allclose(vector, expected, atol=1e-4)
    row = flow.table("directions").filter(dataset="a", layer=1).row(0, named=True)
    assert row["auroc"] == pytest.approx(roc_auc_score(label[test], states[test] @ expected))
    places = rows["position"].to_numpy()
    sign = np.sign(roc_auc_score(label[train], places[train]) - 0.5)
    position = roc_auc_score(label[test], sign * places[test])
    assert row["position_auroc"] == pytest.approx(position)
    assert row["ci_low"] <= row["auroc"] <= row["ci_high"]
    assert row["matched_auroc"] > 0.9 > position
    assert (row["test_checkpoints"], row["left_out"]) == ((test & label).sum(), 0)

    other = Directions.load(flow.make("direction", policy="r1", dataset="b")).at(1)
    transfer = flow.table("direction_transfer").filter(dataset="b", other_dataset="a", layer=1)
    cosine = torch.cosine_similarity(torch.tensor(vector), torch.tensor(other), 0)
    assert transfer["cosine"].item() == pytest.approx(float(cosine), abs=1e-5)
    assert transfer["auroc"].item() == pytest.approx(
        roc_auc_score(label[test], states[test] @ other)
    )


def test_points_are_the_principal_components_and_the_line_divides_them(flow):
    points = flow.table("reflection_pca").filter(dataset="a")
    first, layers = points.row(0, named=True), flow.table("directions").filter(dataset="a")
    assert layers["validation_auroc"][first["layer"]] == layers["validation_auroc"].max()
    states = read_layer(flow.make("dump_boundaries", **A), first["layer"])
    reference = PCA(2, svd_solver="full").fit(states)
    explained = [first["explained_x"], first["explained_y"]]
    np.testing.assert_allclose(explained, reference.explained_variance_ratio_, rtol=1e-4)
    np.testing.assert_allclose(
        points.select("x", "y").var()[0].row(0), reference.explained_variance_, rtol=1e-4
    )
    vector = Directions.load(flow.make("direction", **A)).at(first["layer"])
    arrow = [first["arrow_x"], first["arrow_y"]]
    np.testing.assert_allclose(arrow, abs(reference.components_ @ vector), atol=1e-3)
    side = points["x"] * points["w_x"] + points["y"] * points["w_y"] + points["intercept"]
    assert ((side > 0) == (points["class"] == "checkpoint")).mean() > 0.9


def test_neuron_table_is_complete(flow):
    table = flow.table("neurons")
    assert len(table) == 4 and table["score"].is_sorted(descending=True)
    assert table["terminations"].to_list() == [20] * 4
    assert table["top_tokens"].list.len().to_list() == [20] * 4
    assert table["more_reflection"].is_null().to_list() == (table["layer"] == 0).to_list()
    assert table.drop_nulls(["termination", "checkpoint", "ablated_probability"]).height == 4
    row = table.row(0, named=True)
    assert row["ablated_low"] < row["ablated_effect"] < row["ablated_high"]


def test_a_named_neuron_is_measured_as_if_it_were_ranked(workflow, recorded, flow, tmp_path):
    ranked = flow.table("neurons").row(3, named=True)
    named = {"r1": [[ranked["layer"], ranked["neuron"]], [99, 0]]}
    settings = recorded["reflection"] | {"neurons": 1, "named_neurons": named}
    table = workflow(tmp_path, **recorded | {"reflection": settings}).table("neurons")
    _, measured, absent = table.to_dicts()
    for column in ("neuron", "top_tokens", "termination", "checkpoint", "more_reflection"):
        assert measured[column] == pytest.approx(ranked[column], abs=1e-5)
    assert (measured["score"], absent["note"]) == (None, "The model has no such neuron.")


def test_boundaries_past_the_context_are_counted_and_left_out(workflow, recorded, flow, tmp_path):
    settings = deepcopy(recorded)
    settings["policies"]["tiny"]["context"] = 70
    short = workflow(tmp_path, **settings)
    everything = len(read_rows(flow.make("dump_boundaries", **A)))
    kept = len(read_rows(short.make("dump_boundaries", **A)))
    assert 0 < kept < everything
    assert read_table(short.make("direction_quality", **A))["left_out"][0] == everything - kept


def test_a_capped_reading_prefers_traces_that_fit(workflow, recorded, tmp_path):
    capped = workflow(tmp_path, **recorded | {"reflection": {"max_traces": 6, "max_tokens": 35}})
    rows = read_rows(capped.make("dump_boundaries", **A))
    assert rows["problem_id"].n_unique() == len(rows.filter(checkpoint=False)) == 6
    assert rows["position"].max() < 35


def test_an_interrupted_dump_resumes(workflow, recorded, flow, tmp_path, monkeypatch):
    broken = workflow(tmp_path, **recorded, runtime={"save_every": 30})
    read, sizes = hooks.read_activations, []

    def dying(model, sequences, *rest):
        sizes.append(len(sequences))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return read(model, sequences, *rest)

    monkeypatch.setattr("steplens.reflection.states.read_activations", dying)
    with pytest.raises(KeyboardInterrupt):
        broken.make("dump_boundaries", **A)
    resumed, whole = (each.make("dump_boundaries", **A) for each in (broken, flow))
    assert sum(sizes) == 40 + sizes[1]
    assert read_rows(resumed).equals(read_rows(whole))
    np.testing.assert_allclose(read_layer(resumed, 2), read_layer(whole, 2), atol=1e-3)


def test_a_policy_that_never_reflects_gives_notes_in_every_table(workflow, recorded, tmp_path):
    policy = {"model": recorded["policies"]["tiny"]["model"], "kind": "reasoning"}
    flow = workflow(tmp_path, **recorded | {"policies": {"mute": policy}})
    names = ["segments", "directions", "reflection_pca", "direction_transfer", "neurons"]
    for name in [*names, "steering_layers", "steering"]:
        table = flow.table(name)
        assert len(table) and table["note"].null_count() == 0, name
        assert not any(table.select(pl.col(pl.Float64).is_nan().any()).row(0)), name
    assert "No direction" in flow.table("steering").filter(beta=1)["note"].item()


def test_a_damaged_direction_is_refused_by_name(tmp_path):
    (tmp_path / "direction.safetensors").write_bytes(b"not a tensor")
    with pytest.raises(InputError, match=r"direction\.safetensors: cannot be read"):
        Directions.load(tmp_path / "direction.safetensors")
