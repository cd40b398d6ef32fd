from itertools import combinations

import matplotlib as mpl
import numpy as np
import polars as pl
import pytest
from matplotlib.colors import to_hex, to_rgba
from matplotlib.text import Annotation, Text
from report import made_up

from steplens.report import style
from steplens.report.contents import all_figures


@pytest.fixture(scope="module")
def odd():
    return made_up.tables(**made_up.ODD) | made_up.further_tables("$p_{", "$a_{$-模型")


@pytest.fixture(scope="module")
def paper():
    return made_up.tables(**made_up.PAPER | {"latents": 20})


def draw(name, tables):
    figure = all_figures()[name]
    return figure.draw(*(tables[table] for table in figure.tables))


def words(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", all_figures())
def test_dollars_and_unknown_glyphs_are_drawn_without_a_warning(name, odd):
    with style._styled(lambda: draw(name, odd)) as figure:
        shown = [ax for ax in figure.axes if ax.axison]
        assert shown and all(ax.has_data() for ax in shown)
        assert figure.get_figwidth() <= style.WIDTH


@pytest.mark.parametrize("name", all_figures())
def test_a_panel_without_numbers_shows_the_note(name, odd):
    figure = draw(name, {key: made_up.emptied(table, "Too few.") for key, table in odd.items()})
    assert "Too few." in [text.get_text() for text in figure.axes[0].texts]
    assert not any(ax.axison for ax in figure.axes)


def test_bytes_depend_on_neither_the_date_nor_the_users_style(odd, tmp_path, monkeypatch):
    files = []
    for epoch, colour in (("0", "white"), ("99999999", "red")):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", epoch)
        paths = tmp_path / "png", tmp_path / "pdf"
        with mpl.rc_context({"axes.facecolor": colour}):
            style.render(lambda: draw("guidance", odd), *paths)
        files.append([path.read_bytes() for path in paths])
    assert files[0] == files[1]
    assert files[0][0].startswith(b"\x89PNG") and b"/Type3" not in files[0][1]


def test_guidance_bars_are_the_gains_coloured_by_kind():
    verdicts = made_up.frame(
        "verdicts",
        made_up.verdict(0.2, 0.1, 0.35, policy="a"),
        made_up.verdict(-0.1, -0.15, -0.02, policy="z", kind="reasoning"),
        made_up.verdict(0, 0, 0, policy="m", note="Nothing was graded.") | {"gain": None},
    )
    figure = draw("guidance", {"verdicts": verdicts})
    (ax,) = figure.axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["z", "a", "m"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([-10, 20])
    assert [to_hex(bar.get_facecolor()) for bar in ax.patches] == ["#e69f00", "#ffffff"]
    np.testing.assert_allclose([line.get_xdata() for line in ax.lines[:2]], [[-15, -2], [10, 35]])
    assert [t.get_text() for t in ax.texts] == ["harms (−20%)", "helps (+40%)", "not estimable"]
    assert "Nothing was graded." in words(figure)


def test_seven_policies_each_have_their_own_colour_and_their_kinds_marker(paper):
    lines = {line.get_label(): line for line in draw("probes", paper).axes[0].lines}
    assert len({line.get_color() for line in lines.values()}) == 7
    for kind, marker in (("reasoning", "o"), ("standard", "D")):
        for policy in made_up.PAPER[kind]:
            assert lines[policy].get_marker() == marker
            assert list(lines[policy].get_ydata()) == list(
                paper["probes"].filter(policy=policy)["r2"]
            )


def test_a_clipped_r2_is_owned_up_to(odd):
    assert "drawn at" not in words(draw("probes", odd))
    failed = odd["probes"].with_columns(r2=pl.lit(-40.0))
    assert "Values below -0.5 are drawn at -0.5." in words(draw("probes", {"probes": failed}))


def test_the_boundary_and_the_arrow_are_the_tables(odd):
    points = odd["reflection_pca"].with_columns(intercept=pl.lit(1.5))
    ax = draw("reflection_pca", odd | {"reflection_pca": points}).axes[0]
    (boundary,) = ax.lines
    for point in (boundary.get_xy1(), boundary.get_xy2()):
        assert np.dot(point, [1.0, 0.4]) + 1.5 == pytest.approx(0)
    (arrow,) = ax.findobj(Annotation)
    np.testing.assert_allclose(np.subtract(arrow.xy, arrow.xyann), [5, 2])


def test_the_sweep_is_the_tables(odd):
    tokens = {line.get_label(): line for line in draw("steering", odd).axes[1].lines}
    sweep = odd["steering"].filter(method="direction").select("beta", "tokens")
    np.testing.assert_allclose(tokens["direction"].get_xydata(), sweep.to_numpy())


def test_no_labels_of_the_frontier_overlap(odd):
    with style._styled(lambda: draw("frontier", odd)) as figure:
        boxes = [each.get_window_extent() for each in figure.findobj(Annotation)]
    assert len(boxes) >= 6 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_the_deployment_figure_names_its_recipes(odd):
    assert "best: a majority vote of 4 samples" in words(draw("deployment", odd))


def test_an_exploit_is_drawn_once_at_its_worst_policy():
    row = {"prm": "a", "exploit": "filler", "aggregate": "min", "control_rate": 0.02}
    rows = [
        row | {"policy": p, "win_rate": r, "exploitable": r > 0.5}
        for p, r in (("p", 0.1), ("q", 0.9))
    ]
    (ax,) = draw("exploits", {"exploits": made_up.frame("exploits", *rows)}).axes
    assert [text.get_text() for text in ax.texts] == ["2", "90"]
    assert [bar.get_facecolor() == to_rgba(style.VERMILION) for bar in ax.patches] == [False, True]


def test_of_many_scorers_the_selection_figure_shows_the_most_accurate():
    tables = [made_up.selection(f"s{n}", "p", signal=0.01 * n**1.5 - 0.1) for n in range(8)]
    figure = draw("selection", {"selection": pl.concat(tables)})
    (ax,) = figure.axes
    assert [line.get_label() for line in ax.lines[:6]] == [f"s{n}" for n in range(2, 8)]
    assert "the 6 most accurate of 8 PRMs" in words(figure)
