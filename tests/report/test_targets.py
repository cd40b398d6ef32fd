"""Which jobs the targets ask for, and what reruns them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from calling import Rules

from steplens.errors import InputError
from steplens.report.contents import all_figures
from steplens.runner import code
from steplens.runner.versions import version_of

FIGURES = ("guidance", "probes", "sae", "features", "reflection_pca", "steering")
ROOT = Path(__file__).parents[2]
BRANCHES = {
    "search": {},
    "probes": {},
    "sae": {},
    "features": {},
    "reflection": {},
    "steering": {},
}


@pytest.fixture
def write_study(tmp_path):
    def write(**branches):
        testbed = yaml.safe_load((ROOT / "config.yaml").read_text())
        subjects = {k: testbed[k] for k in ("study", "datasets", "corpora", "policies", "prms")}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(subjects | branches))
        return Rules(tmp_path, tmp_path / "config.yaml")

    return write


def test_a_figure_of_a_missing_branch_names_the_section(write_study):
    study = write_study(probes={})
    assert study.names["DRAWN"] == ["deployment", "selection", "ranking", "probes"]
    with pytest.raises(InputError, match=r"fig_steering: .* needs a `steering` section"):
        study.job("fig_steering")


def test_a_table_that_is_left_out_still_builds_by_name(write_study):
    study = write_study(probes={}, report={"leave_out": ["probes"]})
    assert not [path for path in study.calls(study.job("report")) if "probes" in path]
    assert [path for path in study.calls(study.job("fig_probes")) if "/dumps/" in path]
    assert "leaves out probes" in study.arguments("report")["left_out"][-1]


def test_the_default_target_builds_what_the_branches_allow(write_study, tmp_path):
    write_study(probes={}, reflection={})
    command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--rulegraph"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    targets = [*(f"fig_{name}" for name in all_figures()), "latex", "report", "all"]
    found = [name for name in targets if f'label = "{name}"' in done.stdout]
    assert found == [
        "fig_deployment",
        "fig_selection",
        "fig_ranking",
        "fig_probes",
        "fig_reflection_pca",
        "fig_contrasts",
        "fig_transfer",
        "fig_neurons",
        *targets[-3:],
    ]


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("steplens/interp/figures.py", {"probes", "sae", "features", "report"}),
        ("steplens/repairs/findings.py", {"report"}),
        ("steplens/report/style.py", {*FIGURES, "report"}),
        ("steplens/report/papers/prm-ood.yaml", {"report"}),
        ("steplens/report/templates/tables.js", {"report"}),
    ],
)
def test_an_edit_changes_only_the_calls_that_use_it(
    edited, stale, write_study, tmp_path, monkeypatch
):
    package = shutil.copytree(
        ROOT / "src/steplens", tmp_path / "steplens", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setattr(code, "PACKAGE", package)

    def calls():
        study = write_study(**BRANCHES)
        rules = {name: f"fig_{name}" for name in FIGURES}
        rules |= {"report": "report", "latex": "latex"}
        own = {name: study.job(rule).call for name, rule in rules.items()}
        found = {name: (call.id, version_of(call.stage)) for name, call in own.items()}
        forget()
        return found

    def forget():
        for function in (*vars(code).values(), version_of):
            getattr(function, "cache_clear", lambda: None)()

    forget()
    before = calls()
    with (tmp_path / edited).open("a") as file:
        file.write("\nedited = 1\n")
    assert {name for name, call in calls().items() if call != before[name]} == stale
