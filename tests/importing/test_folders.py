"""Folders and patterns, and which of their files are one model's."""

import pytest

from steplens.config.data import Source
from steplens.config.models import Style
from steplens.core.sources import fingerprint
from steplens.errors import InputError
from steplens.importing.folders import model_sources
from steplens.importing.samples import read_samples


@pytest.fixture
def files(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()

    def save(*names):
        for name in names:
            write([{"problem": "1 + 1?", "response": f"By {name}: 2", "gold": "2"}], f"out/{name}")

    return save


def models(*paths, join=False):
    return [each.path for each in model_sources((Source(path=path) for path in paths), join=join)]


@pytest.mark.parametrize("path", ["out", "out/*", "out/output-rs*.jsonl"])
def test_seeds_in_a_folder_or_pattern_are_one_model(files, write, path):
    files("output-rs10.jsonl", "output-rs2.jsonl")
    write("", "out/output-rs2.jsonl.done")
    assert models(path) == [path]
    read = [(place, trace.sample) for place, _, trace in read_samples(Source(path=path), Style())]
    assert read == [("output-rs2.jsonl, row 1", 0), ("output-rs10.jsonl, row 1", 1)]
    assert (
        len(list(read_samples(Source(path=path, where={"file": "output-rs2.jsonl"}), Style()))) == 1
    )


def test_other_files_are_models_of_their_own_and_metrics_are_left_out(files, write, capsys):
    files("qwen-7b.jsonl", "qwen-14b.jsonl", "llama_seed0.jsonl", "llama_seed1.jsonl")
    write('{"accuracy": 0.5}', "out/metrics.json")
    assert models("out") == ["out/llama_seed*.jsonl", "out/qwen-7b.jsonl", "out/qwen-14b.jsonl"]
    assert "out/metrics.json" in capsys.readouterr().err


def test_listed_files_are_joined_only_on_request(files, capsys):
    files("output-rs0.jsonl", "output-rs1.jsonl")
    listed = ["out/output-rs0.jsonl", "out/output-rs1.jsonl"]
    assert models(*listed) == listed
    assert "add --join" in capsys.readouterr().err
    assert models(*listed, join=True) == ["out/output-rs*.jsonl"]
    files("output-rs2.jsonl")
    with pytest.raises(InputError, match="folder of their own"):
        models(*listed, join=True)


def test_a_further_file_changes_the_fingerprint(files):
    files("a.jsonl", "b.jsonl")
    before = fingerprint(Source(path="out"), None)
    files("c.jsonl")
    assert fingerprint(Source(path="out"), None) != before
