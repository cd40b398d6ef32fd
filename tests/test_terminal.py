"""Control characters in a user's text stay off the terminal."""

import json
import logging
import re
import subprocess
import sys

import pytest
from command_line import steplens
from snakemake.logging import ColorizingTextHandler
from tqdm import tqdm

from steplens.config.packaged import workflow_folder
from steplens.terminal import escape_output

TEXT = "a\x1b[31m\x1b]0;title\x07\rb\x08\x7f\x9b2J\u202e"
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_notes_are_escaped_and_printed_data_keeps_its_values(tmp_path, capsys):
    said = TEXT.replace("\r", "")
    rows = ({"problem": "Q?", "response": said, "answer": "1", "model": TEXT + n} for n in "12")
    (tmp_path / "s.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert steplens("import", "s.jsonl") is None
    print(json.dumps({"response": said}, ensure_ascii=False))
    out, err = capsys.readouterr()
    assert r"a\u001b[31m" in err and not CONTROL.search(out + err)
    assert [json.loads(line)["response"] for line in out.splitlines()] == [said] * 3


def test_bars_and_colours_are_still_drawn(capsys):
    handler = ColorizingTextHandler(stream=sys.stderr)
    handler.nocolor = False
    escape_output()
    handler.emit(logging.makeLogRecord({"msg": "a\x1b[32mb", "levelname": "ERROR"}))
    assert capsys.readouterr().err == "\x1b[31ma\\u001b[32mb\x1b[0m\n"
    tqdm(total=1, desc="a\x1b[2J", position=1, leave=False, file=sys.stderr).close()
    drawn = capsys.readouterr().err
    assert "\ra\\u001b[2J" in drawn and "\x1b[A" in drawn and "\\u000d" not in drawn


@pytest.mark.parametrize(
    ("function", "option"),
    [(f"{TEXT}.py:f", "--dry-run"), ("own.py:f", "--logger=steplens")],
    ids=["an error in the study", "a failed job's log"],
)
def test_snakemake_shows_none(tmp_path, function, option):
    (tmp_path / "s.jsonl").write_text(json.dumps({"problem": "Q?", "response": "1", "answer": "1"}))
    (tmp_path / "own.py").write_text(f"import os\nos.write(2, {TEXT.encode()})\nos._exit(1)\nf = 1")
    study = {
        "study": "s",
        "runtime": {"preload": True},
        "datasets": {"d": {"source": "s.jsonl"}},
        "policies": {"p": {"kind": "standard", "traces": {"d": "s.jsonl"}}},
        "prms": {"m": {"function": function}},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(study))
    command = [sys.executable, "-m", "snakemake", f"--snakefile={workflow_folder() / 'Snakefile'}"]
    command += [option, "--cores=1", "results/s/scores/m/p/d.parquet"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    said = done.stdout.decode()
    assert done.returncode and r"a\u001b[31m" in said and not CONTROL.search(said)
