from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from steplens.config.audit import FeatureTest
from steplens.core.activations import read_rows
from steplens.core.records import Trace
from steplens.core.steps import solution_of
from steplens.core.storage import read_table, read_traces, write_traces
from steplens.interp.sae.firings import read_firings
from steplens.interp.sae.model import load_sae
from steplens.interp.sae.profiles import (
    CLASSES,
    category_shares,
    classify_tokens,
    merge_profiles,
    profile_of,
    token_names,
)
from steplens.interp.stages import feature_test, features
from steplens.interp.stages.sae import train_saes
from steplens.runner.job import Job


def analyse(folder, spec, sae, files, limit=None):
    sums, profiles = {}, {}
    for kind, file in files.items():
        (folder / kind).mkdir()
        job = Job([folder / f"{kind}.h5", folder / f"{kind}.parquet"], folder / kind)
        features.run(job, prm=spec, sae=sae, layer=0, traces={"d": [file]}, limit=limit, seed=0)
        sums[kind], profiles[kind] = job.outputs
    job = Job([folder / name for name in ("features", "contexts", "categories")], folder)
    inputs = {"kinds": {kind: kind for kind in files}, "sums": sums, "profiles": profiles}
    feature_test.run(job, **inputs, latents=128, settings=FeatureTest(), seed=0)
    return [read_table(path) for path in job.outputs]


def test_sums_and_profiles_equal_a_plain_pass(prm, trained, trace_files):
    solutions = [solution_of(trace) for trace in read_traces([trace_files["reasoning"]])][:12]
    assert any(len(prm.windows(solution)) > 1 for solution in solutions)
    sae, states = load_sae(trained[0]), []
    for solution in solutions:
        parts = []
        for window in prm.windows(solution):
            hidden = prm.backbone(torch.tensor([window.ids]), output_hidden_states=True)
            parts += [hidden.hidden_states[1][0, list(step.text)] for step in window.steps]
        states.append(torch.cat(parts))
    # Low enough to make sinks of some tokens.
    sae = replace(sae, sink_norm=1.001 * float(torch.cat(states).norm(dim=1).quantile(0.9)))
    kept = [each.norm(dim=1) <= sae.sink_norm for each in states]
    dense = [(sae.encode(x) * keep[:, None]).numpy() for x, keep in zip(states, kept, strict=True)]

    traces = [("d", number, solution) for number, solution in enumerate(solutions)]
    firings = read_firings(prm, sae, 0, traces)
    assert firings.traces["tokens"].to_list() == [int(keep.sum()) for keep in kept]
    np.testing.assert_allclose(firings.sums(), [each.sum(axis=0) for each in dense], rtol=1e-4)

    halves = [profile_of(read_firings(prm, sae, 0, half)) for half in (traces[:5], traces[5:])]
    profile, whole = merge_profiles(halves), np.concatenate(dense)
    assert profile["feature"].to_list() == np.flatnonzero(whole.any(axis=0)).tolist()
    for row in profile.to_dicts():
        column, mass = whole[:, row["feature"]], Counter()
        for name, value in zip(firings.tokens["name"], column, strict=True):
            mass[name] += value
        assert {each["token"]: each["mass"] for each in row["tokens"]} == pytest.approx(+mass, 1e-4)
        assert row["fires"] == (column > 0).sum()
        assert row["math"] == pytest.approx(column[firings.tokens["class"] == 1].sum(), 1e-4)
        peaks = sorted((each[:, row["feature"]].max() for each in dense), reverse=True)
        expected = [peak for peak in peaks[:8] if peak > 0]
        assert [each["activation"] for each in row["contexts"]] == pytest.approx(expected, 1e-4)
        best = row["contexts"][0]
        source = dense[best["sample"]][:, row["feature"]]
        around = source[max(0, source.argmax() - 12) : source.argmax() + 5]
        assert best["activations"] == pytest.approx(around, 1e-4)
        assert "".join(best["tokens"]) in "\n\n".join(solutions[best["sample"]].steps) + "\n\n"


def test_a_planted_mark_is_found_and_named(spec, trained, trace_files, tmp_path):
    table, contexts, categories = analyse(tmp_path, spec, trained[0], trace_files)
    validated = table.filter("validated")
    assert len(validated) >= 2 and (validated["cohens_d"] > 0).all()
    best = validated.sort("fires").row(-1, named=True)
    assert "★" in best["top_tokens"][0] and best["category"] == "formatting"
    assert table["p"].is_null().equals(~table["candidate"])
    assert set(contexts["feature"]) == set(validated["feature"])
    own = contexts.filter(feature=best["feature"])
    assert own["rank"].to_list() == list(range(1, 9)) and set(own["policy"]) == {"reasoning"}
    formatting = categories.row(0, named=True)
    assert formatting["share"] > formatting["random_share"]
    assert formatting["dead_features"] == 128 - len(table)


def test_one_kind_gives_a_note_and_a_limit_takes_the_same_problems(
    spec, trained, trace_files, tmp_path
):
    for kind, file in trace_files.items():
        (tmp_path / kind).mkdir()
        table, contexts, categories = analyse(tmp_path / kind, spec, trained[0], {kind: file}, 5)
        assert table["score"].is_null().all() and contexts["feature"].n_unique() == 20
        assert "both a reasoning and a standard" in categories["note"][0]
    first, second = (
        read_rows(tmp_path / kind / f"{kind}.h5")["problem_id"] for kind in trace_files
    )
    assert len(first) == 5 and first.equals(second)


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("has_sae", [False, True])
def test_traces_without_text_reach_the_last_table(
    spec, settings, trained, tmp_path, count, has_sae
):
    file = tmp_path / "traces"
    write_traces(file, [Trace(f"{n}?", 0, "", "eos", []) for n in range(count)], {})
    job = Job([tmp_path / ".trained" / "0"], tmp_path)
    train_saes(job, prm=spec, traces=[file], settings=settings, seed=0)
    assert "no text" in read_table(job.output / "0.parquet")["note"].item()
    sae = trained[0] if has_sae else job.output / "0"
    table, contexts, categories = analyse(
        tmp_path, spec, sae, {"reasoning": file, "standard": file}
    )
    assert table.is_empty() and contexts.is_empty()
    assert ("needs traces" if has_sae else "no SAE") in categories["note"][0]


def test_the_base_rate_comes_from_features_that_fire_as_often():
    table = pl.DataFrame(
        {
            "validated": [True] * 2 + [False] * 30,
            "fires": [10, 12] + [11] * 10 + [5000] * 20,
            "category": ["formatting"] * 5 + ["math"] * 7 + ["other"] * 20,
        }
    )
    shares = category_shares(table)
    assert shares["share"].to_list() == [1, 0, 0, 0]
    assert shares["random_share"].to_list() == pytest.approx([0.3, 0.7, 0, 0])
    assert shares["live_share"].to_list() == pytest.approx([5 / 32, 7 / 32, 0, 20 / 32])


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Altern", "atively", ",", " the", " remainder", " is", " 3", "."], "rrfomomf"),
        (["I", " double", "-check", "ed", " a", " waiter", "'s", " x"], "orrrooom"),
        (["**", "Step", "**", "\n", "-", " 2", " -", " y", " *", " π"], "fofffmmmmm"),
        (["\\", "boxed", "{", "\\", "frac", "}", "</think>", "<", "5"], "fffmmffmm"),
        (["", "", "★", "", "≤", "\u00a0so", " so", "  "], "fffmmfof"),
    ],
)
def test_token_classes(texts, expected):
    assert "".join(CLASSES[index][0] for index in classify_tokens(texts)) == expected


def test_bytes_are_named_after_their_character():
    assert token_names(["a", "", "★", ""]) == ["a", "★", "★", "\N{REPLACEMENT CHARACTER}"]
