import json
import shutil
from collections import Counter
from itertools import islice

import pytest
import torch

from steplens.core.records import Trace
from steplens.core.storage import read_table, write_traces
from steplens.errors import InputError
from steplens.interp.sae.corpus import split_corpus
from steplens.interp.sae.model import load_sae
from steplens.interp.sae.stream import ActivationStream, Place
from steplens.interp.sae.training import Training


def test_the_corpus_mixes_files_holds_out_problems_and_can_skip(tmp_path, monkeypatch):
    monkeypatch.setattr("steplens.core.storage._ROW_GROUP", 5)
    for name, count in (("a", 300), ("b", 100)):
        traces = [Trace(f"problem {n}", 0, name, "eos", [1]) for n in range(count)]
        write_traces(tmp_path / name, traces, {})
    corpus, held_out = split_corpus([tmp_path / "a", tmp_path / "b"], 0)
    size = len(corpus)
    seen = [(each.problem, each.steps[0]) for each in islice(corpus.repeat(), 2 * size)]
    problems = {each.problem for each in held_out.one_pass()}
    assert len(problems) == 30 and not problems & {problem for problem, _ in seen}
    assert size + len(held_out) == 400
    assert set(Counter(seen).values()) == {2} and seen[:size] != seen[size:]
    for start in range(0, size - 90, 90):
        assert 10 < sum(name == "b" for _, name in seen[start : start + 90]) < 35
    later = islice(corpus.repeat(size + 200), size - 200)
    assert [(each.problem, each.steps[0]) for each in later] == seen[size + 200 :]


def test_the_stream_gives_each_response_token_once_a_pass(prm, trace_files, settings):
    corpus, _ = split_corpus([trace_files["standard"]], 0)
    expected = []
    for solution in corpus.one_pass():
        blocks = [prm.layout.block(step, 1, solution.problem) for step in solution.steps]
        ids = [*blocks[0].before, *(t for block in blocks for t in (*block.text, *block.marker))]
        for start in range(0, len(ids), 32):
            piece = torch.tensor([ids[start : start + 32]])
            states = prm.backbone(piece, output_hidden_states=True).hidden_states[2][0]
            expected.append(states[max(1, len(blocks[0].before) - start) :])
    expected = torch.cat(expected).norm(dim=1)
    stream = ActivationStream(prm, [1], settings.model_copy(update={"context": 32}), 0)
    batches = islice(stream.batches(corpus, Place()), 32)
    found = torch.cat([states for (states,) in batches])[: len(expected)].norm(dim=1)
    torch.testing.assert_close(found.sort().values, expected.sort().values, rtol=1e-4, atol=0)
    assert not torch.allclose(found, expected, rtol=0.01)


@pytest.mark.parametrize("buffer", [2, 40], ids=["streamed", "held whole"])
def test_neither_company_nor_a_restart_changes_an_sae(prm, trace_files, settings, tmp_path, buffer):
    settings = settings.model_copy(update={"tokens": 128 * 90, "buffer": buffer, "reuse": 2})
    corpus, held_out = split_corpus(list(trace_files.values()), 0)

    def training(layers):
        return Training(ActivationStream(prm, layers, settings, 0), corpus, settings, 0)

    together, first, second = training([0, 1]), training([1]), training([1])
    assert len(list(together.steps())) == 90
    list(islice(first.steps(), 83))
    first.save(1, tmp_path / "checkpoint")
    second.restore(1, tmp_path / "checkpoint")
    assert len(list(second.steps())) == 7
    (expected, quality), (found, resumed) = together.finish(held_out)[1], second.finish(held_out)[1]
    torch.testing.assert_close(vars(found), vars(expected), rtol=0, atol=0)
    assert resumed == quality
    # Layer 1 waits for a newcomer to catch up.
    mixed = training([0, 1])
    mixed.restore(1, tmp_path / "checkpoint")
    assert len(list(mixed.steps())) == 90
    for layer, (sae, _) in together.finish(held_out).items():
        torch.testing.assert_close(
            vars(mixed.finish(held_out)[layer][0]), vars(sae), rtol=0, atol=0
        )
    tokens = sum(
        part.shape[1] for part in ActivationStream(prm, [0], settings, 0).read(corpus, 1e9)
    )
    assert quality.passes == pytest.approx(128 * 90 / tokens, rel=0.1)


def test_the_table_reports_quality_and_repetition(trained):
    (row,) = read_table(trained[1]).to_dicts()
    assert 0.7 < row["explained_variance"] < 1
    assert row["l0"] == pytest.approx(4, abs=0.6)
    assert row["passes"] > 2 and f"{row['passes']:.1f} times" in row["note"]


def test_damaged_and_newer_folders_are_refused(trained, tmp_path):
    folder = shutil.copytree(trained[0], tmp_path / "copy")
    (folder / "sae_weights.safetensors").write_bytes(b"half")
    with pytest.raises(InputError, match="copy: cannot be read"):
        load_sae(folder)
    config = json.loads((folder / "cfg.json").read_text())
    config["metadata"]["steplens"] = json.dumps({"format": "sae", "version": 9, "provenance": {}})
    (folder / "cfg.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="newer"):
        load_sae(folder)
