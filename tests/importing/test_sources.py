"""Finding, fingerprinting and fetching sources."""

import gzip
import hashlib
import http.server
import os
import subprocess
import sys
import threading
from functools import partial
from types import SimpleNamespace

import pytest

from steplens.config.data import Source
from steplens.core import sources
from steplens.core.sources import fingerprint, local_file
from steplens.errors import InputError
from steplens.importing.problems import load_problems
from steplens.importing.report import ImportReport

CONTENT = b'{"question": "Q?", "answer": "4"}\n'
SHA256 = hashlib.sha256(CONTENT).hexdigest()


def golds(source, data_dir=None, report=None):
    return [problem.gold for problem in load_problems(source, data_dir, report or ImportReport())]


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address of a loopback server for the test's folder."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_paths_are_tried_as_given_then_under_the_data_folder(write, tmp_path, monkeypatch):
    path = write(CONTENT, "données 数据.jsonl")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert local_file(Source(path=f"~/{path.name}"), None) == path
    assert golds(Source(path=path.name), tmp_path) == ["4"]
    assert local_file(Source(hub="a/b", split="test", mirror=path.name), tmp_path) == path
    assert local_file(Source(hub="a/b", split="test", mirror="absent"), tmp_path) is None
    with pytest.raises(InputError, match="absent: no such file"):
        local_file(Source(path="absent"), tmp_path)
    with pytest.raises(InputError, match="is a folder"):
        (tmp_path / "empty").mkdir()
        local_file(Source(path=str(tmp_path / "empty")), None)


@pytest.mark.parametrize("remembered", [False, True])
def test_the_fingerprint_follows_content_not_time(write, monkeypatch, cache, remembered):
    if remembered:
        monkeypatch.setattr(sources, "_REMEMBER_FROM_BYTES", 0)
        monkeypatch.setattr(sources, "_CLOCK_SECONDS", -1)
    source = Source(path=str(write("one")), problems=str(write("one", "other")))
    before = fingerprint(source, None)
    os.utime(source.path, (1, 1))
    assert fingerprint(source, None) == before
    write("two")
    changed = fingerprint(source, None)
    write("three", "other")
    assert len({before, changed, fingerprint(source, None)}) == 3
    assert cache.exists() == remembered


def test_a_download_is_checked_cached_and_repaired(write, server, cache):
    source = Source(url=f"{server}/rows", sha256=SHA256)
    with pytest.raises(InputError, match=r"cannot be downloaded.*404"):
        golds(source)
    write(b"other")
    with pytest.raises(InputError, match=f"expected {SHA256} but got"):
        golds(source)
    assert list((cache / "downloads").iterdir()) == []
    served = write(CONTENT)
    assert golds(source) == ["4"]
    (cache / "downloads" / SHA256).write_text("damaged")
    assert golds(source) == ["4"]
    served.unlink()
    assert golds(source) == ["4"]


def test_a_mirror_may_be_gzipped_but_not_different(write, server, tmp_path):
    source = Source(url=f"{server}/absent", sha256=SHA256, mirror="copy.gz")
    write(gzip.compress(CONTENT), "copy.gz")
    assert golds(source, tmp_path) == ["4"]
    assert fingerprint(source, tmp_path) == fingerprint(source, None) == SHA256
    write(gzip.compress(CONTENT * 2), "copy.gz")
    with pytest.raises(InputError, match="this mirror's SHA-256"):
        golds(source, tmp_path)


def test_a_dataset_folder_is_read_through_datasets(write, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    (tmp_path / "set").mkdir()
    write(CONTENT, "set/test.jsonl")
    write(CONTENT.replace(b"4", b"5"), "set/train.jsonl")
    source, report = Source(hub=str(tmp_path / "set"), split="test"), ImportReport()
    assert golds(source, None, report) == ["4"]
    assert report.origin["split"] == "test"
    with pytest.raises(InputError, match=r"cannot be loaded.*validation"):
        golds(source.model_copy(update={"split": "validation"}))
    before = fingerprint(source, None)
    write(CONTENT * 2, "set/test.jsonl")
    assert fingerprint(source, None) != before


def test_the_hub_commit_that_is_recorded_is_the_one_that_is_loaded(monkeypatch):
    import datasets
    import huggingface_hub

    def load_dataset(name, config, *, split, revision):
        return datasets.Dataset.from_list([{"question": "Q?", "answer": revision}])

    commit = SimpleNamespace(sha="abc123")
    monkeypatch.setattr(huggingface_hub.HfApi, "dataset_info", lambda *_, **__: commit)
    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    report = ImportReport()
    assert golds(Source(hub="a/b", split="test", revision="main"), None, report) == ["abc123"]
    assert report.origin["revision"] == "abc123"


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("core.sources", {"pyarrow", "polars", "numpy", "datasets"}),
        ("importing.stages.import_traces", {"torch", "transformers", "datasets"}),
    ],
)
def test_imports_stay_light(module, heavy):
    code = f"import sys, steplens.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not heavy & set(loaded)
