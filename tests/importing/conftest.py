import json

import pytest

from steplens.config.data import Source
from steplens.config.models import Style
from steplens.importing.report import ImportReport
from steplens.importing.samples import read_samples
from steplens.importing.traces import load_traces


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "steplens"


@pytest.fixture
def write(tmp_path):
    """Save bytes, text, or a list of rows as JSON Lines."""

    def save(content, name="rows"):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(write):
    """The traces and the report of some content."""

    def load(content, style=None, **source):
        report = ImportReport()
        origin = Source(path=str(write(content)), **source)
        return list(load_traces(origin, None, style or Style(thinking="tags"), report)), report

    return load


@pytest.fixture
def responses(write):
    def load(content, style=None, **source):
        origin = Source(path=str(write(content)), **source)
        samples = read_samples(origin, style or Style(thinking="tags"), need_gold=True)
        return list(samples), samples.report

    return load
