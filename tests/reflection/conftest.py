import json
import random
from pathlib import Path

import pytest
from calling import Rules

from steplens.config.models import Style
from steplens.core.records import Trace
from steplens.core.steps import locate_thinking, step_ends


@pytest.fixture(scope="session")
def workflow():
    return Rules


@pytest.fixture(scope="session")
def make_trace():
    def make(text, finish="eos", problem="What is 2 + 3?"):
        thinking = locate_thinking(text, Style(thinking="tags"))
        return Trace(problem, 0, text, finish, step_ends(text), *thinking)

    return make


@pytest.fixture(scope="session")
def recorded(tmp_path_factory, policy_folder):
    """Settings of a study in which a tiny model reads recorded traces and steers by them.

    An attempt that is followed by a reflection ends in other words than the last one does.
    """
    folder, rng = tmp_path_factory.mktemp("recorded"), random.Random(0)
    sources = {}
    for name, first in (("a", 0), ("b", 100)):
        rows = []
        for number in range(first, first + 40):
            attempts = [
                "First add the numbers. " * rng.randrange(4) + "So x is 5.\n\nWait, "
                for _ in range(rng.randrange(4))
            ]
            last = "First add the numbers. " * rng.randrange(4) + "we multiply:\n\n"
            response = f"<think>\n{''.join(attempts)}{last}</think>The answer is \\boxed{{5}}."
            rows.append({"problem": f"What is {number} + 3?", "response": response, "answer": "5"})
        sources[name] = str(folder / f"{name}.jsonl")
        Path(sources[name]).write_text("\n".join(map(json.dumps, rows)))
    reader = {"model": str(policy_folder), "kind": "standard", "style": {"thinking": "tags"}}
    return {
        "datasets": {name: {"source": source} for name, source in sources.items()},
        "policies": {
            "r1": {"kind": "reasoning", "traces": sources, "reader": "tiny"},
            "unread": {"kind": "reasoning", "traces": {"a": sources["a"]}},
            "tiny": {**reader, "direction_from": "r1"},
        },
        "generation": {"max_tokens": 8},
        "statistics": {"resamples": 200},
        "reflection": {"neurons": 4, "lens_traces": 10},
        "steering": {"betas": [1], "layers": [0, 1], "datasets": ["a"], "problems": 4},
    }
