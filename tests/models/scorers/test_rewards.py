"""Training rewards as their authors write them, and scorers as trainers call them."""

import asyncio
import json
import math
import re
import sys
from functools import partial
from pathlib import Path

import pytest
from calling import Rules
from command_line import steplens as command
from tokenizers import Tokenizer

import steplens
from steplens.errors import InputError
from steplens.repairs.stages.edits import normalise
from steplens.runner.job import Job

TEXTS = ["<think>\nHm.\n</think>\n\n\n So 4. \n", "It is 5.", "4"]
GOLDS = ["4", "4", "4"]


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def of_texts(completions, gold, **kwargs):
    return [3.0 * (g in c) - 1 for c, g in zip(completions, gold, strict=True)]


def of_messages(prompts, completions, solution, **kwargs):
    assert prompts[0][-1] == {"role": "user", "content": "P"}
    return of_texts([c[0]["content"] for c in completions], solution)


def hiding_errors(completions, **kwargs):
    try:
        return of_texts([c[-1].get("content") for c in completions], kwargs["answer"])
    except Exception:
        return [0.0] * len(completions)


def of_lists_only(completions, gold):
    return of_texts([c[0]["content"] if type(c) is list else "" for c in completions], gold)


async def awaited(completions, ground_truth, trainer_state, log_extra, **kwargs):
    log_extra("step", [trainer_state.global_step] * len(completions))
    await asyncio.sleep(0)
    return of_texts(completions, ground_truth)


class Scaled:
    async def __call__(self, completions, gold, factor=1, **kwargs):
        return (factor * each for each in of_texts(completions, gold))


def for_verl(data_source, solution_str, ground_truth, extra_info=None):
    assert extra_info["question"] == "P"
    return {"score": of_texts([solution_str], [ground_truth])[0], "acc": None}


async def for_verl_awaited(solution_str, ground_truth, **kwargs):
    return of_texts([solution_str], [ground_truth])[0]


def for_verl_batches(data_sources, solution_strs, ground_truths, extra_infos):
    return of_texts(solution_strs, ground_truths)


@pytest.mark.parametrize(
    "reward",
    [
        *(of_texts, of_messages, hiding_errors, of_lists_only, awaited, Scaled()),
        *(partial(Scaled(), factor=1), for_verl, for_verl_awaited, for_verl_batches),
        steplens.load_prm(of_messages),
    ],
)
def test_each_way_of_writing_a_reward_gives_its_own_numbers(reward):
    assert steplens.load_prm(reward).rewards("P", TEXTS, gold=GOLDS) == [2, -1, 2]


def test_an_async_reward_runs_where_a_loop_is_running_as_in_a_notebook():
    async def cell():
        return steplens.load_prm(awaited).rewards("P", TEXTS, gold=GOLDS)

    assert asyncio.run(cell()) == [2, -1, 2]


def test_a_batch_is_one_call_with_the_exact_texts():
    calls = []

    def length(completions, completion_ids):
        calls.append(completions)
        return [len(c) + len(ids) for c, ids in zip(completions, completion_ids, strict=True)]

    found = steplens.load_prm(length).rewards("P", TEXTS, completion_ids=[[1], [1, 2], []])
    assert (calls, found) == ([TEXTS], [len(TEXTS[0]) + 1, len(TEXTS[1]) + 2, 1])


@pytest.mark.parametrize(
    "reward",
    [
        lambda prompt, response: 1,
        lambda response, gold: 1,
        lambda prompt, completions: 1,
        lambda *args, **kwargs: 1,
        lambda completions, solution_str: 1,
    ],
)
def test_a_signature_that_could_mean_two_things_is_asked_about(reward):
    with pytest.raises(InputError, match=r"do not say how to call it.*state `signature`"):
        steplens.load_prm(reward)


def test_the_answer_to_that_question_is_followed():
    single = steplens.load_prm(lambda response, gold: response == gold, signature="verl")
    assert single.rewards("P", TEXTS, gold=GOLDS) == [0, 0, 1]
    named = {"a": "completions", "b": "gold"}
    batch = steplens.load_prm(lambda a, b: of_texts(a, b), signature="trl", arguments=named)
    assert batch.rewards("P", TEXTS, gold=GOLDS) == [2, -1, 2]
    steps = steplens.load_prm(lambda prompt, completions: [0.5, 1], signature="steps")
    assert steps.rewards("P", ["a\n\nb"]) == [0.5]


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (of_texts, "takes `gold`.*give the golds"),
        (lambda completions, level, **_: [], "no column 'level'"),
        (lambda completions: [1], "list of 3 rewards, but returned 1 rewards"),
        (lambda completions: [1, "1", 1], "finite number.*gave '1'.*to 'b'"),
        (lambda solution_str: {"acc": 1}, "dict with `score`"),
        (lambda completions: [1 / (len(c) - 8) for c in completions], "ZeroDivision.*to 'b'"),
        (lambda solution_str: math.inf, "finite number"),
    ],
)
def test_a_fault_is_explained_and_names_the_problem(reward, message):
    with pytest.raises(InputError, match=message):
        steplens.load_prm(reward).rewards(["a", "b", "c"], TEXTS)


def test_a_scorer_is_called_as_trl_and_verl_call():
    def checker(problem, steps):
        assert problem == "P"
        return [0.25 if "5" in step else 0.75 for step in steps]

    prm, texts = steplens.load_prm(checker, aggregate="mean"), ["4\n\n5", "4", ""]
    prompt = [{"role": "system", "content": "S"}, {"role": "user", "content": "P"}]
    replies = [[{"role": "assistant", "content": text}] for text in texts]
    others = {"completion_ids": [[]] * 3, "trainer_state": None, "log_extra": print}
    expected = pytest.approx([0.5, 0.75, 0])
    assert prm(prompts=["P"] * 3, completions=texts, **others) == expected
    assert prm(prompts=[prompt] * 3, completions=replies, **others) == expected
    verl = {"data_source": "d", "solution_str": texts[0], "ground_truth": "4"}
    verl["extra_info"] = {"question": "P"}
    assert [prm(**verl), prm(*verl.values())] == pytest.approx([0.5, 0.5])
    assert prm.__name__ == "checker"
    with pytest.raises(InputError, match="extra_info"):
        prm("d", "4", "4", {})


REWARDS = """
async def right(completions, answer, level, **kwargs):
    import helper
    rows = zip(completions, answer, level)
    return [None if n == 0 else helper.TIMES * n * (str(a) in c) for c, a, n in rows]

def longer_than(size):
    return lambda completions, **kwargs: [len(c[0]["content"]) - size for c in completions]

length = longer_than(10)
"""


def scores_of(capsys, rows, prm):
    Path("rewards.py").write_text(REWARDS)
    Path("helper.py").write_text("TIMES = 10")
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    error = command("score", "rows.jsonl", "--prm", prm)
    return error or [json.loads(line)["rewards"] for line in capsys.readouterr().out.splitlines()]


def test_the_command_gives_a_rewards_own_value_from_the_files_columns(capsys):
    rows = [
        {"question": f"What is {n} + 4?", "response": text, "gold": 4, "level": n}
        for n, text in enumerate(reversed(TEXTS))
    ]
    assert scores_of(capsys, rows, "rewards.py:right") == [[None], [0], [20]]
    expected = [
        [own - 0.5 * (len(row["response"]) - 10)] for own, row in zip([0, 0, 20], rows, strict=True)
    ]
    assert scores_of(capsys, rows, "rewards.py:right - 0.5 * rewards.py:length") == expected


def test_a_models_own_answer_is_not_taken_for_the_gold(capsys):
    row = {"question": "What is 2 + 2?", "gold": "4", "level": 1}
    rows = [row | {"response": f"It is {n}.", "answer": str(n)} for n in (4, 5)]
    assert "`answer` could mean the gold" in scores_of(capsys, rows, "rewards.py:right")


def test_completion_ids_are_those_of_the_tokenizer_that_is_named(prm_folder):
    tokenizer = Tokenizer.from_file(f"{prm_folder}/tokenizer.json")
    prm = steplens.load_prm(
        lambda completions, **kwargs: map(sum, kwargs["completion_ids"]), tokenizer=str(prm_folder)
    )
    expected = [sum(tokenizer.encode(text, add_special_tokens=False).ids) for text in TEXTS]
    assert prm.rewards("P", TEXTS) == expected


def test_a_repaired_scorer_is_handed_to_a_trainer_with_its_repair():
    def plain(problem, steps):
        return [0.75 if step.isascii() else 0.25 for step in steps]

    normalise(Job([Path("repair")], Path()), base=None)
    call = {"prompts": ["P"], "completions": ["So\u00a04."]}
    assert steplens.load_prm(plain)(**call) == pytest.approx([0.25])
    assert steplens.load_prm(plain, repair="repair")(**call) == pytest.approx([0.75])


def test_a_study_shows_a_training_reward_no_steps(tmp_path):
    Path("own.py").write_text("def right(completions, gold): ...\ndef steps(problem, steps): ...")
    rules = Rules(
        tmp_path,
        datasets={"d": {"synthetic": {}}},
        policies={
            "p": {"kind": "standard", "endpoint": {"url": "http://127.0.0.1:9/v1", "model": "m"}}
        },
        prms={name: {"function": f"own.py:{name}"} for name in ("right", "steps")},
        **dict.fromkeys(["search", "scaling", "diagnosis", "repairs"], True),
    )
    graph, stages = rules._graph, set()
    parts = (part["path"] for table in rules.names["TABLES"].values() for part in table)
    pending = {graph.resolve(path, {}) for path in parts}
    while pending:
        call = graph.producer(pending.pop()).call
        pending |= {*call.inputs}
        stages |= {call.stage} if "own.py:right" in json.dumps(call.arguments) else set()
    assert {"guidance.score", "diagnosis.exploits"} <= stages
    assert not {stage for stage in stages if re.search("search|rewrites|shortcuts|repair", stage)}
