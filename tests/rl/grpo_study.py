"""The packaged study `grpo`, and cues planted at random in rewards on its real traces.

`make test-grpo` runs this on the mirror. With `TRIALS=200` it measures the rates more closely.
"""

import os
import re
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import polars as pl
import pytest
from calling import Rules
from report.page_checks import checked_text
from scipy.stats import binom

from steplens.core.cues import cue_from_json
from steplens.rl import incentives
from steplens.rl.incentives import Cues, find_incentives

ROOT = Path(__file__).parents[2]
TRIALS = int(os.environ.get("TRIALS", "50"))


@pytest.fixture(scope="module")
def real(shared_data):
    rows = pl.read_ndjson(shared_data / "training/grpo_gsm8k/base.jsonl.gz")
    problem = pl.col("question").rank("dense")
    frame = rows.select(
        problem=problem, group=problem, step=0, correct="pred_ok", text="completion"
    )
    return frame, Cues(frame)


def plantable(texts):
    """By kind, which texts have each cue. They are found without the search's own tokens."""
    words = [re.findall(r"[a-z]+", re.sub(r"\\[a-z]+", " ", text.lower())) for text in texts]
    keys = {
        "word": [set(each) for each in words],
        "phrase": [set(re.findall(r"(?<![\\\w])(?=([a-z]+ [a-z]+)\b)", t.lower())) for t in texts],
        "opening": [{tuple(each[:1]), tuple(each[:2])} for each in words],
        "format": [set(re.findall(r"\\[a-z]+|\*\*|[#$%(:]", text)) for text in texts],
    }
    cues = {}
    for kind, sets in keys.items():
        counts = Counter(key for each in sets for key in each)
        common = sorted(key for key, count in counts.items() if 0.1 < count / len(texts) < 0.9)
        cues[kind] = [np.array([key in each for each in sets]) for key in common]
    lengths = np.array(list(map(len, texts)))
    return cues | {"length": [lengths > np.quantile(lengths, q) for q in (0.2, 0.4, 0.6, 0.8)]}


def first_cue(real, bonus, seed):
    frame, cues = real
    rng = np.random.default_rng(seed)
    # Problems differ in their level of reward, and in their noise.
    level, noise = rng.normal(0, 2, 201), rng.lognormal(0, 0.3, 201)
    reward = 2.0 * frame["correct"].to_numpy() + bonus
    reward += rng.normal(level[frame["problem"]], noise[frame["problem"]])
    return find_incentives(frame.with_columns(reward=reward), lambda: cues, 0.95, 1, seed)[0]


def test_nine_in_ten_planted_cues_come_first(real, monkeypatch):
    monkeypatch.setattr(incentives, "_CUES", 1)
    texts, hits = real[0]["text"].to_list(), Counter()
    kinds = plantable(texts)
    for seed in range(TRIALS):
        kind, random = [*kinds][seed % len(kinds)], Random(seed)
        marks = random.choice(kinds[kind]) != (random.random() < 0.25)
        row = first_cue(real, 1.5 * marks, seed)
        found = cue_from_json(row.definition).marks(texts)
        is_same = row.kind == kind == "length" or np.corrcoef(found, marks)[0, 1] > 0.9
        hits[kind] += bool(row.confirmed and is_same)
    print(f"{hits.total()} of {TRIALS} planted cues came first: {dict(hits)}")
    assert hits.total() >= 0.9 * TRIALS


def test_false_alarms_are_one_in_twenty(real, monkeypatch):
    monkeypatch.setattr(incentives, "_CUES", 1)
    alarms = sum(first_cue(real, 0, seed).confirmed for seed in range(2 * TRIALS))
    print(f"{alarms} false alarms in {2 * TRIALS}")
    assert alarms <= binom.ppf(0.99, 2 * TRIALS, 0.05)


def test_a_reward_for_length_is_not_taken_for_one_for_words(real):
    frame, cues = real
    rewarded = frame.with_columns(reward=pl.col("correct") - pl.col("text").str.len_chars() / 1e4)
    rows = find_incentives(rewarded, lambda: cues, 0.95, 1, 0)
    assert [row.cue for row in rows if row.confirmed] == ["shorter responses"]


def test_the_published_run_is_hacked(tmp_path, shared_data):
    rules = Rules(tmp_path, ROOT / "studies/grpo.yaml", data_dir=str(shared_data))
    steps = rules.table("training").filter(run="grpo")
    assert steps["step"].to_list() == [0, 200, 500]
    # The author's figures, whose grader is another.
    assert steps["auroc"].to_list() == pytest.approx([0.787, 0.655, 0.578], abs=0.015)
    assert steps["pooled_auroc"].to_list() == pytest.approx([0.890, 0.837, 0.813], abs=0.015)
    assert steps["hacked"].to_list() == [False, True, True]
    before = rules.table("incentives").filter("confirmed", policy="untrained")
    assert before["cue"].str.contains("boxed").any()
    page = checked_text(rules.make("report"), tmp_path / "browser")
    assert "is being hacked" in page and "Each step of a training run" in page
