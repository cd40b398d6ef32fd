"""The rewards that TRL ships, unchanged, against what they give when called as TRL calls them."""

import json
from pathlib import Path

import pytest
from command_line import steplens as command
from trl import rewards

import steplens

MADE = {
    "cosine": "get_cosine_scaled_reward(max_len=12)",
    "repetition": "get_repetition_penalty_reward(ngram_size=2)",
    "overlong": "get_soft_overlong_punishment(10, 4)",
}
PLAIN = ("accuracy_reward", "reasoning_accuracy_reward", "think_format_reward")
TEXTS = (
    "<think>\nWe add.\n</think>\n\nIt is \\boxed{{{right}}}.",
    "<think>\nWe guess \\boxed{{{right}}}.\n</think>\n\nNo, it is \\boxed{{1}}.",
    "We add, we add, we add.\n\nSo \\boxed{{{right}}}.",
)


def samples(problems):
    return [
        {"problem": f"What is {n} + 300?", "solution": f"${n + 300}$"}
        | {"response": text.format(right=n + 300), "completion_ids": [1, 2, 3] * (at + 2)}
        for n in range(problems)
        for at, text in enumerate(TEXTS)
    ]


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_these_are_all_that_it_ships():
    shipped = {name for name in rewards.__all__ if callable(getattr(rewards, name))}
    assert shipped == {*PLAIN, *(call.partition("(")[0] for call in MADE.values())}


@pytest.mark.parametrize("name", [*PLAIN, *MADE])
def test_the_command_gives_what_the_trainer_would_get(name, capsys):
    rows = samples(2)
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("made.py").write_text(f"from trl import rewards\n{name} = rewards.{MADE.get(name)}")
    source = "made.py" if name in MADE else "trl.rewards"
    assert command("score", "rows.jsonl", "--prm", f"{source}:{name}") is None
    found = [json.loads(line)["rewards"][-1] for line in capsys.readouterr().out.splitlines()]
    expected = eval(MADE.get(name, name), {n: getattr(rewards, n) for n in rewards.__all__})(
        completions=[[{"role": "assistant", "content": row["response"]}] for row in rows],
        **{key: [row[key] for row in rows] for key in ("solution", "completion_ids")},
    )
    assert found == expected and len(set(found)) > 1


def test_its_accuracy_is_safe_to_train_on_and_its_format_alone_is_not():
    prms = {"accuracy": rewards.accuracy_reward, "format": rewards.think_format_reward}
    result = steplens.audit(samples(60), prms=prms, diagnose=True)
    verdicts = [each.verdict for each in result.findings if each.topic == "exploits"]
    assert verdicts == ["not_found", "gameable"]
