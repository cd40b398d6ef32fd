import shutil
import string
import subprocess

import polars as pl
import pytest
from report import made_up

from steplens.report.latex import as_latex, parts
from steplens.report.tables import MAX_ROWS, display

TABLE = pl.DataFrame(
    {
        "policy_name": ["a_b & 5% $x$", "[1] 等", "*" + string.punctuation + "\n\n\x00"],
        "gain": [-0.25, None, 1e-5],
        "top_tokens": [["\\frac", "\n"], [], None],
        "unused": [None, None, None],
    }
)


def test_cells_are_escaped():
    lines = as_latex(display("verdicts", TABLE)).replace(r"\allowbreak{}", "").splitlines()
    assert r"policy name & gain & top tokens \\" in lines
    assert (
        r"a\_b \& 5\% \$x\$ & $-$0.250 & ``\textbackslash{}frac{}'' ``\textbackslash{}n{}'' \\"
    ) in lines
    assert r"{[}1] {[}U+7B49] &  &  \\" in lines


def wide_tables():
    tables = made_up.tables(**made_up.PAPER | {"latents": 3, "prms": ("qwen2.5-math-prm-7b", "B")})
    tables["accuracy"] = tables["accuracy"].with_columns(note=pl.lit("W" * 90 + " a note" * 20))
    return [display(name, table.head(120)) for name, table in tables.items()]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_pdflatex_sets_it_within_the_margins(tmp_path, size):
    shown = [display("a_b", TABLE), display("a_b", TABLE.clear()), *wide_tables()]
    preamble = rf"\documentclass[{size}]{{article}}\usepackage{{array,booktabs,longtable}}"
    body = "".join(map(as_latex, shown)) + r"\typeout{tables: \thetable}"
    (tmp_path / "main.tex").write_text(f"{preamble}\\begin{{document}}\n{body}\\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "main.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert r"Overfull \hbox" not in done.stdout
    assert f"tables: {len(shown)}\n" in done.stdout


def test_each_part_of_a_wide_table_names_its_rows_and_no_column_is_lost():
    table = next(each for each in wide_tables() if each.name == "steering")
    names = [[table.columns[column.index] for column in part] for part in parts(table)]
    keys = ["policy", "dataset", "method", "beta"]
    assert len(names) > 1
    assert all(part[:4] == keys for part in names)
    assert [name for part in names for name in part[4:]] == table.columns[4:]
    assert any({"tokens_change", "tokens_change_high"} <= set(part) for part in names)


def test_a_long_table_keeps_its_validated_features_and_says_so():
    rows = pl.DataFrame({"feature": range(MAX_ROWS + 5)})
    features = rows.with_columns(score=0.5, validated=pl.col("feature") == MAX_ROWS + 4)
    shown = display("features", features, ("validated", "score"))
    assert len(shown.rows) == MAX_ROWS
    assert shown.rows[0][0] == str(MAX_ROWS + 4)
    assert "1,000 of 1,005 rows" in as_latex(shown)
