import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import steplens
from jsonschema import Draft202012Validator
from snippets import DOCS, snippets

from steplens.cli.init import study_schema
from steplens.config.load import load_study, read_yaml
from steplens.config.packaged import packaged_studies

SCHEMA = Draft202012Validator(study_schema())
CONFIG = Path("config.yaml")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, response="So x is {0}.\n\nThe answer is \\boxed{{{0}}}.", drop=(), **more):
    rows = (
        {"question": f"What is {n} + 3?", "response": response.format(n + said), "gold": n + 3}
        for n in range(12)
        for said in (3, 4)
    )
    kept = ({key: row[key] for key in row if key not in drop} | more for row in rows)
    Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in kept))
    return name


def test_the_documented_commands_write_studies_that_plan(prm_folder):
    save("my-model.jsonl")
    audit, generating = (text.splitlines()[0] for text in snippets("own-study.md", "sh")[:2])
    audit = audit.replace("qwen2.5-math-prm-7b", str(prm_folder))
    for command in (audit, generating):
        assert steplens(*shlex.split(command)[1:]) is None
    study = load_study([Path("r1.yaml")])
    assert study.study == "r1" and study.search and study.steering and not study.sae
    run = [sys.executable, "-c", "from steplens.cli import main; main()", "run", "-n"]
    planned = subprocess.run(run, capture_output=True, text=True, check=True).stdout
    rules = set(re.findall(r"^(?:local)?rule (\w+):", planned, re.MULTILINE))
    assert {"import_traces", "score", "diagnose", "probe", "report"} <= rules
    assert not {"generate", "search"} & rules


def test_files_of_the_same_problems_share_a_dataset():
    thinking = save("r1 (é).jsonl", "[t]So x is {0}.[/t]\\boxed{{{0}}}", run="7e5")
    plain = save("7e5.jsonl", run="7e5")
    options = ["--think-open", "[t]", "--think-close", "[/t]", "--where", "run=7e5"]
    assert steplens("init", "--traces", thinking, "--traces", plain, *options) is None
    study = load_study([CONFIG])
    assert list(study.datasets) == ["r1-é"]
    assert {k: p.kind for k, p in study.policies.items()} == {
        "r1-é": "reasoning",
        "7e5": "standard",
    }
    assert study.policies["r1-é"].style.close == "[/t]"
    assert study.policies["7e5"].traces["r1-é"].where == {"run": "7e5"}
    SCHEMA.validate(read_yaml(CONFIG)[0])


def test_missing_golds_are_named_at_once_and_can_be_supplied():
    command = ["init", "--traces", save("a.jsonl", drop=["gold"])]
    assert "--problems" in steplens(*command)
    assert not CONFIG.exists()
    assert steplens(*command, "--problems", save("golds.jsonl", drop=["response"])) is None
    assert load_study([CONFIG]).datasets["golds"].source.problems.path == "golds.jsonl"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--traces", "absent.jsonl"], "absent.jsonl"),
        (["--prm", "qwen2.5-prm-7b"], "did you mean 'qwen2.5-math-prm-7b'"),
        (["--prm", "."], "no config.json"),
        (["--layout", "qwn"], "steplens: prms.qwen2.5-math-prm-7b.layout: "),
        (["--policy", "."], "--kind"),
        (["--dataset", "math50"], "did you mean 'math500'"),
        (["--from", "prm-od"], "did you mean 'prm-ood'"),
        (["--from", "prm-ood", "--prm", "."], "editing the copy"),
        (["--name", "../up"], "must start with a letter"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(options, message):
    assert message in steplens("init", *options)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("packaged", packaged_studies())
def test_a_copy_of_a_packaged_study_differs_only_in_its_name(packaged):
    assert steplens("init", "7e5.yaml", "--from", packaged) is None
    original = load_study([packaged_studies()[packaged]])
    assert load_study([Path("7e5.yaml")]) == original.model_copy(update={"study": "7e5"})
    text = Path("7e5.yaml").read_text()
    assert "$schema=7e5.schema.json" in text and f"studies/{packaged}.yaml" not in text


def test_nothing_is_overwritten():
    Path("config.schema.json").write_text("mine")
    assert steplens("init") is None
    before = CONFIG.read_text()
    assert "exists already" in steplens("init", "--name", "other")
    assert (CONFIG.read_text(), Path("config.schema.json").read_text()) == (before, "mine")


def test_the_sections_in_comments_are_valid_too():
    assert steplens("init", "--policy", "qwen2.5-math-1.5b-instruct") is None
    text = CONFIG.read_text()
    assert "$schema=config.schema.json" in text
    assert json.loads(Path("config.schema.json").read_text()) == SCHEMA.schema
    CONFIG.write_text(re.sub(r"(?m)^# (?=[a-z]+:| )", "", text))
    study = load_study([CONFIG])
    assert study.search and study.features and study.repairs and study.steering


@pytest.mark.parametrize(
    "file",
    [DOCS.parent / "config.yaml", *sorted(DOCS.parent.glob("studies/*.yaml"))],
    ids=lambda file: file.name,
)
def test_the_schema_accepts_our_studies(file):
    SCHEMA.validate(read_yaml(file)[0])


@pytest.mark.parametrize(
    ("change", "valid"),
    [
        ({"search": None, "probes": False, "reflection": True}, True),
        ({"policies": {"p": {"preset": "qwq-32b", "traces": {"d": "a.jsonl"}}}}, True),
        ({"datasets": {"d": {"source": {"path": "a.csv", "where": {"level": 5}}}}}, True),
        ({"policies": {"p": {"model": "folder"}}}, False),
        ({"policies": {"p": "math500"}}, False),
        ({"search": {"candidate": 3}}, False),
        ({"generation": True}, False),
    ],
)
def test_the_schema_knows_the_short_forms(change, valid):
    study = {"study": "s", "datasets": {"d": "math500"}, "policies": {"p": "qwq-32b"}}
    assert SCHEMA.is_valid(study | change) == valid


def test_a_function_is_a_prm():
    command = ["init", "--traces", save("mine.jsonl"), "--prm", "judges.py:score"]
    assert "judges.py: no such file" in steplens(*command)
    Path("judges.py").write_text("def score(problem, steps): ...")
    assert steplens(*command) is None
    assert load_study([CONFIG]).prms["judges-score"].function == "judges.py:score"
