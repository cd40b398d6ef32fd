"""The packaged study `pools`, run whole on the mirror. `make test-pools` runs this."""

from pathlib import Path

import polars as pl
import pytest
from calling import Rules

ROOT = Path(__file__).parents[2]


def test_the_recipes_on_real_pools(tmp_path, shared_data):
    rules = Rules(tmp_path, ROOT / "studies/pools.yaml", data_dir=str(shared_data))
    rules.make("report")
    chosen = rules.table("deployment")
    votes = rules.table("strategies").filter(
        pl.col("lead").is_null(), pl.col("cap").is_null(), strategy="majority"
    )
    vote = votes.filter(dataset="math-300", n=16)["accuracy"].item()
    # A plain count on the publisher's own extracted answers gives 63.1%.
    assert vote == pytest.approx(0.631, abs=0.01)
    assert chosen.filter(dataset="math-300", goal="best")["accuracy"].item() >= vote + 0.05
    cheapest = chosen.filter(dataset="math500", goal="cheapest")
    both = cheapest.join(votes.filter(dataset="math500", n=64), "policy", suffix="_of_vote")
    assert both.height == 5 and not both["tokens_estimated"].any()
    assert (both["accuracy"] >= both["accuracy_of_vote"] - 0.01).all()
    assert (both["tokens"] <= 0.12 * both["tokens_of_vote"]).all()
