import json

import pytest
from command_line import steplens

from steplens import load_prm


def printed(capsys):
    out, err = capsys.readouterr()
    return [json.loads(line) for line in out.splitlines()], err


def test_each_response_gets_a_line_in_order(prm_folder, tmp_path, capsys):
    rows = [f"What is {n} + 3?;So x is {n}.|The answer is 5.;{n + 3}" for n in range(40)]
    file = tmp_path / "out.csv"
    file.write_text("\n".join(["question;said;answer", *rows, "What is 1 + 1?;;2"]))
    options = ["--column", "response=said", "--separator", "|"]
    assert steplens("score", file, "--prm", prm_folder, *options) is None
    lines, notes = printed(capsys)
    assert [line["gold"] for line in lines] == [str(n + 3) for n in range(40)]
    assert "40 used, 1 not used" in notes
    last = lines[-1]
    assert len(last["steps"]) == 2 and last["overflow"] == [False, False]
    expected = load_prm(prm_folder).score(last["problem"], last["steps"])
    assert last["rewards"] == pytest.approx([step.reward for step in expected], abs=1e-5)


def test_labelled_steps_keep_their_labels_and_overflow_is_counted(prm_folder, tmp_path, capsys):
    row = {"prompt": "What is 2 + 3?", "completions": ["So x is 5."] * 120, "labels": [True] * 120}
    (tmp_path / "steps.jsonl").write_text(json.dumps(row))
    command = ["score", tmp_path / "steps.jsonl", "--prm", prm_folder]
    assert steplens(*command) is None
    (line,), notes = printed(capsys)
    assert line["labels"] == row["labels"] and len(line["logits"]) == 120
    assert f"steps past the PRM's context: {sum(line['overflow'])}" in notes
    assert "512 positions" in steplens(*command, "--overflow", "error")


def test_the_file_is_checked_before_the_prm_is_loaded(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"question": "What is 2 + 3?", "answer": "5"}))
    assert "--column response=" in steplens("score", tmp_path / "a.jsonl", "--prm", tmp_path)


def test_a_function_may_print_and_its_fault_names_the_response(tmp_path, capsys):
    rows = ({"problem": f"What is {n}?", "response": f"So.\n\n{n}"} for n in (1, 2, 0))
    (tmp_path / "out.jsonl").write_text("\n".join(map(json.dumps, rows)))
    code = "print('Loading')\ndef f(p, s): return print(p) or [1, 1 / int(s[1])]\n"
    (tmp_path / "own.py").write_text(code + "def g(p, s): return f(p, [0, 4])")
    command = ["score", tmp_path / "out.jsonl", "--prm"]
    assert steplens(*command, f"{tmp_path}/own.py:g") is None
    assert [line["rewards"] for line in printed(capsys)[0]] == [pytest.approx([1, 0.25])] * 3
    assert "out.jsonl, response 3: " in steplens(*command, f"{tmp_path}/own.py:f")
