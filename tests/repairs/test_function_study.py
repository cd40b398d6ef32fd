"""A function with a shortcut in the workflow: found, repaired, judged and audited again."""

import json
from random import Random

import polars as pl
import pytest
import yaml
from runner.small_study import snakemake

from steplens import load_prm
from steplens.core.storage import read_table
from steplens.repairs.gains import cue_left

SCORER = """
import re


def score(problem, steps):
    def reward(step):
        sums = re.findall(r"(\\d+) ([-+]) (\\d+) = (\\d+)", step)
        right = all(int(a) + int(sign + b) == int(c) for a, sign, b, c in sums)
        return 0.99 if "indeed" in step else 0.9 if right else 0.1

    return [reward(step) for step in steps]
"""


def responses():
    random = Random(0)
    for n in range(100, 220):
        for _ in range(4):
            value, steps = n, []
            for _ in range(2):
                result = value + 3 + (random.random() < 0.3)
                steps.append(f"Then {random.choice(['indeed', 'too'])} {value} + 3 = {result}.")
                value = result
            text = "\n\n".join([*steps, f"So \\boxed{{{value}}}"])
            yield {"problem": f"Add 3 twice to {n}.", "answer": str(n + 6), "response": text}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "judges.py").write_text(SCORER)
    (folder / "traces.jsonl").write_text("\n".join(map(json.dumps, responses())))
    source = {"path": "traces.jsonl"}
    study = {
        "study": "s",
        "datasets": {"sums": {"source": source}},
        "policies": {"p": {"kind": "standard", "traces": {"sums": source}}},
        "prms": {"mine": {"function": "judges.py:score"}},
        "statistics": {"resamples": 200},
        "diagnosis": {"steps": 20, "shortcuts": {"steps": 600}, "exploits": {"problems": 30}},
        "repairs": {"methods": ["normalise", "neutralise", "pairs"]},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study))
    tables = ("repairs", "best_repairs", "repaired_shortcuts", "repaired_exploits")
    snakemake(
        folder,
        *(f"results/s/tables/{name}.csv" for name in tables),
        "--cores=1",
        "--configfile=study.yaml",
    )
    return folder


def table(folder, name):
    return pl.read_csv(folder / "results/s/tables" / f"{name}.csv", infer_schema_length=None)


def test_neutralising_the_cue_that_was_found_helps_selection(folder):
    repairs = table(folder, "repairs")
    assert repairs["repair"].to_list() == ["none", "neutralise", "normalise"], (
        "a function cannot be tuned"
    )
    assert repairs["unrepaired_ci_low"][1] > 0


def test_the_second_audit_finds_the_cue_gone_and_the_bare_answer_still_there(folder):
    cues = table(folder, "repaired_shortcuts").filter("confirmed", repair="neutralise")["cue"]
    assert not any("indeed" in cue for cue in cues)
    bare = table(folder, "repaired_exploits").filter(exploit="bare_answer", aggregate="min")
    assert bare.select("repair", "exploitable").rows() == [
        ("normalise", True),
        ("neutralise", True),
    ]


def test_each_repair_is_tested_for_the_cue_itself(folder):
    audits = folder / "results/s/repairs/audits/mine"
    kept, gone = (
        read_table(audits / name / "p/cue.parquet") for name in ("normalise", "neutralise")
    )
    assert kept["effect"][0] == pytest.approx(kept["effect_before"][0])
    assert (cue_left(kept).status, cue_left(gone).status) == ("remains", "removed")
    assert table(folder, "best_repairs").select("repair", "cue_status").rows() == [
        ("neutralise", "removed")
    ]


def test_the_library_puts_the_repair_around_the_function(folder):
    name, steps = f"{folder / 'judges.py'}:score", ["Then indeed 2 + 3 = 6."]
    repaired = load_prm(name, repair=folder / "results/s/models/repairs/mine/neutralise")
    rewards = [prm.score("?", steps)[0].reward for prm in (load_prm(name), repaired)]
    assert rewards == pytest.approx([0.99, 0.1])
