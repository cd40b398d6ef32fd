"""Result versions, the digest of a stage's code, and calls that must fit their stage."""

import inspect
from dataclasses import make_dataclass
from pathlib import Path

import pytest

from steplens.config.guidance import Grading
from steplens.errors import InputError
from steplens.runner import calls, code, versions
from steplens.runner.calls import Call, later_defaults
from steplens.runner.stage import all_stages

SOURCE = '''
def _cost(plan, job):
    return 1

@Stage(id="a.b", version=1, minutes=5, cost=_cost)
def run(job, *, size: int) -> None:
    """Do it."""
    if size < 0:
        raise InputError(f"{size} is negative")
    if size == 0:
        raise NotEstimable("There is nothing.")
    return f"{size:.{2}f}"
'''


def test_every_change_to_a_stages_code_has_been_decided():
    assert versions.undecided() == [], "run `make versions`"
    assert later_defaults(all_stages()).keys() <= versions.decided()["defaults"].keys()


def test_a_changed_stage_is_not_accepted_without_a_decision(monkeypatch, tmp_path):
    monkeypatch.setattr(versions, "FILE", tmp_path / "versions.json")
    monkeypatch.setattr(versions, "undecided", lambda: ["data.grade"])
    with pytest.raises(SystemExit, match=r'UNCHANGED="data\.grade"'):
        versions._decide([])
    assert not versions.FILE.exists()
    versions._decide(["data.grade"])
    assert "data.grade" in versions.FILE.read_text()


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("is negative", "must not be negative", False),
        ("Do it.", "Do that.", False),
        ("size: int", "size: float", False),
        ("minutes=5", "minutes=9", False),
        ("return 1", "return 2", False),
        ("    if size < 0:", "    # A remark.\n    if (size  <  0):", False),
        ("size < 0", "size < 1", True),
        ("There is nothing.", "Nothing is there.", True),
        (".{2}f", ".{3}f", True),
    ],
)
def test_only_what_can_change_a_result_counts_as_code(old, new, counts, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before, after = (code._parsed(text.encode())[0] for text in (SOURCE, SOURCE.replace(old, new)))
    assert old in SOURCE and (before != after) == counts


def test_bytecode_beside_a_module_is_no_asset_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(code, "_file_of", lambda module: tmp_path / "own.py")
    (tmp_path / "own.py").write_text("IGNORED = '__pycache__'")
    before = code._read_module.__wrapped__("own")
    (tmp_path / "__pycache__").mkdir()
    assert code._read_module.__wrapped__("own") == before


def _grade(root="results/a", **changes):
    values = {"traces": [f"{root}/t.parquet"], "problems": f"{root}/p.parquet", "grading": {}}
    given = {name: value for name, value in (values | changes).items() if value is not ...}
    return Call.of("data.grade", given, Path(root), None)


def test_a_call_is_the_same_in_any_folder_and_differs_with_any_setting():
    assert _grade().id == _grade("results/b").id != _grade(grading={"seconds": 3}).id


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gradng": {}}, "it takes no `gradng`"),
        ({"problems": ...}, "it needs `problems`"),
        ({"grading": {"seconds": "soon"}}, r"`grading\.seconds`: Input should be a valid number"),
    ],
)
def test_a_call_that_does_not_fit_its_stage_is_refused(changes, message):
    with pytest.raises(InputError, match=rf"stage data\.grade: {message}"):
        _grade(**changes)


def test_a_new_setting_changes_no_call_until_its_value_or_its_default_does(monkeypatch):
    def settings(default):
        fields = [("old", int), ("new", int, default)]
        return make_dataclass("Renamed", fields, namespace={"ID": "Limits"})

    monkeypatch.setitem(calls.FIRST_RELEASE["fields"], "Limits", ["old"])
    monkeypatch.setitem(versions.decided()["defaults"], "Limits.new", 1)
    assert calls._as_json(settings(1)(7)) == {"old": 7}
    assert (
        calls._as_json(settings(1)(7, 2)) == calls._as_json(settings(2)(7)) == {"old": 7, "new": 2}
    )


def test_a_class_in_a_call_states_its_own_id():
    class Stricter(Grading):
        pass

    for value in (Stricter(), make_dataclass("Plain", [])()):
        with pytest.raises(TypeError, match="must state its own `ID`"):
            calls._as_json(value)


def test_the_rules_use_no_internals_of_snakemake():
    root = Path(inspect.getfile(calls)).parents[3]
    files = [root / "Snakefile", *root.glob("workflow/rules/*"), *root.glob("src/**/*.py")]
    internals = (
        "rule_proxies",
        ".modifier",
        "set_params",
        "ruleinfo",
        "rule.resources",
        "workflow.scheduler",
    )
    assert [(f.name, word) for f in files for word in internals if word in f.read_text()] == []
