import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

import steplens
from steplens.core.records import problem_id
from steplens.errors import InputError
from steplens.models.scorers.inspection import function_files


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("wrap", [list, tuple, np.array, iter])
def test_any_list_of_rewards_will_do(wrap):
    prm = steplens.load_prm(lambda _, steps: wrap([0, 0.25, True]))
    assert [each.reward for each in prm.score("P", "a\n\nb\n\nc")] == pytest.approx([0, 0.25, 1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p, s: 1 / 0, r"raised ZeroDivisionError.* at test_function.py:\d+"),
        (lambda p, s: sys.exit(0), "raised SystemExit"),
        (lambda p, s: [1], "returned 1 rewards"),
        (lambda p, s: s.pop() and [1], "returned 1 rewards"),
        (lambda p, s: 0.5, "returned 0.5"),
        (lambda p, s: {0: 1, 1: 1}, "returned {0: 1"),
        (lambda p, s: [1, 2.5], "gave step 2 2.5"),
        (lambda p, s: [float("nan"), 1], "gave step 1 nan"),
        (lambda p, s: ["1", None], "gave step 1 '1'"),
    ],
)
def test_a_fault_names_the_solution(function, message):
    with pytest.raises(InputError, match=f"{message}.*2 steps to 'Sum'.*{problem_id('Sum')}"):
        steplens.load_prm(function).score("Sum", ["a", "b"])


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("lost.py:f", "", "lost.py: no such file"),
        ("own.py", "", "as in own.py:score"),
        ("own.py:g", "def f(p, s): ...", "its functions are: f"),
        ("own.py:f", "def f(steps): ...", r"\(steps\) do not say how to call it"),
        ("own.py:f", "\nimport lost_module", "ModuleNotFoundError.* at own.py:2"),
        ("own.py:f", "def f(", "SyntaxError"),
        ("own.py:f()", "", "write file.py:name"),
    ],
)
def test_a_function_that_cannot_be_loaded_is_explained(tmp_path, name, code, message):
    (tmp_path / "own.py").write_text(code)
    with pytest.raises(InputError, match=message):
        steplens.load_prm(name)


@pytest.mark.parametrize("reference", ["own_judges/main.py:f", "own_judges.inner:f"])
def test_its_files_are_those_that_loading_it_reads(tmp_path, reference):
    code = "\ndef f(problem, steps):\n    return [REWARD] * len(steps)"
    files = {
        "main": "import numpy\nfrom own_values import REWARD" + code,
        "inner": "import numpy\nfrom .own_values import REWARD" + code,
        "own_values": "REWARD = 0.25",
        "unused": "",
    }
    (tmp_path / "own_judges").mkdir()
    for name, text in files.items():
        (tmp_path / f"own_judges/{name}.py").write_text(text)
    found = {file.stem for file in function_files(reference)}
    assert found == {"main" if "main" in reference else "inner", "own_values"}
    assert steplens.load_prm(reference).rewards("P", ["a"]) == pytest.approx([0.25])
    with pytest.raises(InputError, match=r"found no module own_judges\.lost"):
        function_files("own_judges.lost:f")


def test_an_installed_function_has_the_files_of_its_own_package_only():
    names = {file.parent.name for file in function_files("json.decoder:f")}
    assert names == {"json"}


# Each way in which a scorer can reach the `REWARD` of its own folder.
_LAZY = "def f(problem, steps):\n    {}\n    return [REWARD] * len(steps)"
IMPORTS = {
    "at the top": "from helper import REWARD\n" + _LAZY.format("pass"),
    "when called": _LAZY.format("from helper import REWARD"),
    "by name": _LAZY.format("import importlib; REWARD = importlib.import_module('helper').REWARD"),
    "in a generator": "def f(problem, steps):\n    import helper\n    yield helper.REWARD",
    "in a package": _LAZY.format("from package.outer import REWARD"),
    "in a plain folder": _LAZY.format("from plain.inner import REWARD"),
    "on its own path": "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/plain')\n"
    + _LAZY.format("from inner import REWARD"),
}


def write_scorer(folder, reward, code):
    files = dict.fromkeys(["helper", "package/inner", "plain/inner"], f"REWARD = {reward}")
    files |= {"judge": code, "package/__init__": "", "package/outer": "from .inner import REWARD"}
    for name, text in files.items():
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, f"{name}.py").write_text(text)
    return f"{folder}/judge.py:f"


@pytest.mark.parametrize("how", IMPORTS)
def test_each_function_has_its_own_modules_as_they_are_now(how, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    first, second = (
        steplens.load_prm(write_scorer(folder, reward, IMPORTS[how]))
        for folder, reward in (("v1", 0.9), ("v2", 0.1))
    )
    found = [prm.rewards("P", ["a"])[0] for prm in (first, second, first)]
    edited = steplens.load_prm(write_scorer("v1", 0.5, IMPORTS[how]))
    assert [*found, *edited.rewards("P", ["a"])] == pytest.approx([0.9, 0.1, 0.9, 0.5])


def test_the_caller_keeps_its_own_modules_and_libraries_are_shared(monkeypatch):
    write_scorer("mine", 0.3, "")
    monkeypatch.syspath_prepend("mine")
    mine = importlib.import_module("helper")
    try:
        code = "import random, numpy\nrandom.seed, numpy.array\n" + IMPORTS["when called"]
        reference = write_scorer("theirs", 0.7, code)
        for library in ("random", "numpy"):
            Path(f"theirs/{library}.py").write_text("")
        assert steplens.load_prm(reference).rewards("P", ["a"]) == pytest.approx([0.7])
        assert importlib.import_module("helper") is mine
    finally:
        del sys.modules["helper"]


def test_a_function_can_load_others_and_call_them_from_threads():
    members = [write_scorer(f"v{n}", n / 10, IMPORTS["when called"]) for n in (1, 2)]
    code = f"""import steplens
from concurrent.futures import ThreadPoolExecutor
MEMBERS = [steplens.load_prm(name) for name in {members}]
def f(problem, steps):
    with ThreadPoolExecutor(2) as pool:
        theirs = sum(pool.map(lambda prm: prm.rewards(problem, steps)[0], MEMBERS))
    import helper
    return [theirs + helper.REWARD]"""
    ensemble = steplens.load_prm(write_scorer("all", 0.4, code))
    assert ensemble.rewards("P", ["a"]) == pytest.approx([0.7])
