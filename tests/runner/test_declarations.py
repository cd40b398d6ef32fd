import subprocess
import sys

import pytest

from steplens.runner import stage

_CHECK = """
import importlib, pathlib, sys, typing
import steplens
from steplens.runner.stage import _imported, all_stages, facts_of, run_of

facts_of("data.grade")
assert [*_imported] == ["data.grade"]

slow = {"torch", "transformers", "matplotlib", "scipy", "sklearn", "sympy", "datasets", "openai"}
package = pathlib.Path(steplens.__file__).parent
for file in package.glob("**/stages/**/*.py"):
    name = ".".join(file.relative_to(package.parent).with_suffix("").parts)
    module = importlib.import_module(name)
    assert not slow & sys.modules.keys(), f"{name} imports {slow & sys.modules.keys()}"
    declared = [run for _, run in _imported.values()]
    assert not hasattr(module, "run") or module.run in declared, f"{name} has no @Stage"
    assert _imported.keys() <= set(all_stages()), f"{name}: state `id=` first"
for stage in all_stages():
    assert facts_of(stage).gpu or not facts_of(stage).engine, stage
    typing.get_type_hints(run_of(stage))
    print(stage)
"""
_TWO_STAGES = """
from steplens.runner.stage import Stage

@Stage(id="sums.add", version=1)
def add(a, b):
    return a + b

@Stage(
    id="sums.negate", version=2
)
def negate(a):
    return -a
"""


def test_every_stage_declares_itself_and_is_quick_to_import():
    done = subprocess.run([sys.executable, "-c", _CHECK], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "guidance.search" in done.stdout.split()


def test_stages_are_found_by_id_in_any_module_and_no_id_twice(tmp_path, monkeypatch):
    folder = tmp_path / "made_up_package" / "feature" / "stages"
    folder.mkdir(parents=True)
    (folder / "both.py").write_text(_TWO_STAGES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(stage, "__file__", str(tmp_path / "made_up_package" / "any" / "stage.py"))
    monkeypatch.setattr(stage, "_modules", stage._modules.__wrapped__)
    assert (stage.run_of("sums.add")(1, 2), stage.run_of("sums.negate")(1)) == (3, -1)
    assert stage.facts_of("sums.negate").version == 2
    (folder / "copy.py").write_text(_TWO_STAGES)
    with pytest.raises(ValueError, match=r"both declare the stage sums\.add"):
        stage.all_stages()
