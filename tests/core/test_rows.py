from dataclasses import dataclass
from typing import Literal

import polars as pl

from steplens.core.rows import Float32, Int32, table_of


@dataclass
class Row:
    split: Literal["train", "test"]
    sample: Int32 | None = None
    logit: Float32 = 0
    reward: float | None = None
    labels: list[bool | None] | None = None


def test_the_type_gives_columns_whatever_the_values():
    expected = [pl.String, pl.Int32, pl.Float32, pl.Float64, pl.List(pl.Boolean)]
    for rows in ([], [Row("test")], [Row("train", 1, 2, 3, [True, None])] * 5):
        table = table_of(Row, rows)
        assert table.columns == ["split", "sample", "logit", "reward", "labels"]
        assert table.dtypes == expected
        assert table.to_dicts() == [vars(row) for row in rows]
