"""The testbed's report in a real browser. `make test-testbed` runs this on `$STEPLENS_RESULTS`."""

import os
import re
from pathlib import Path

import polars as pl
import pytest
from report import chromium
from report.chromium import click, enter, texts
from report.page_checks import check_page

import steplens
from steplens.cli.redraw import redraw
from steplens.report.stages import report

RESULTS = Path(os.environ["STEPLENS_RESULTS"]).resolve()
PAGE = RESULTS / "report.html"


@pytest.fixture(scope="module")
def tables():
    return steplens.load_tables(RESULTS)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium.tab(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def tab(browser):
    browser.open(PAGE)
    yield browser
    assert not browser.seen("Runtime.exceptionThrown")


def test_the_page_passes_the_checks_of_every_report(tab):
    check_page(tab, PAGE)


@pytest.mark.parametrize(
    ("query", "token"),
    [("Wait", "Wait"), ('"wait"', "Wait"), ("“Wait”", "Wait"), ("U+202F", "\u202f")],
)
def test_the_first_hits_fire_on_the_token_and_show_it(tab, tables, query, token):
    contexts = tables["feature_contexts"].explode("tokens", "activations")
    firing = contexts.filter(pl.col("tokens").str.contains(token), pl.col("activations") > 0)
    best = firing.group_by("prm", "layer", "feature").agg(pl.max("activations"))["activations"]
    enter(tab, "#features input", value=query)
    assert best.len()
    for row, activation in enumerate(best.sort(descending=True)[:10], 1):
        click(tab, f"#features tbody tr:nth-child({row})")
        marked = texts(tab, "#features .context .peak[style*=background]")
        assert marked and all(token in text for text in marked)
        shown = re.search(r"([\d.]+) on what", texts(tab, "#features .context .muted")[0])[1]
        assert float(shown) == pytest.approx(activation, rel=1e-3)


def test_the_pages_own_examples_and_a_pasted_cue_find_features(tab, tables):
    cue = tables["shortcuts"].filter("confirmed", prm="shortcut")["cue"][0]
    assert any(cue in text for text in texts(tab, "#answers"))
    for query in (*texts(tab, "#features > p code"), cue):
        enter(tab, "#features input", value=query)
        assert texts(tab, "#features .context"), query


def test_a_sample_is_shown_at_its_lowest_step_and_no_step_is_called_right(tab):
    found = tab.run(
        "[...document.querySelectorAll('.mistake')].map(each => each.textContent)"
        ".filter(text => text.includes('ranked above'))"
    )
    assert found
    for text in found:
        assert "right alternative" not in text
        scores = re.search(r"scored ([\d.e-]+) and ([\d.e-]+),", text).groups()
        rewards = re.findall(r"reward ([\d.]+)", text)
        assert [*map(float, rewards)] == pytest.approx([*map(float, scores)], abs=1e-3)


def test_the_directions_scatter_downloads(tab, tables):
    tab.run("URL.createObjectURL = (file) => { window.saved = file.text(); return '#'; }")
    tab.run("HTMLAnchorElement.prototype.click = () => {}")
    click(tab, "[data-download=reflection_pca] button")
    tab.run("new Promise(done => setInterval(() => window.saved && done(), 20))")
    assert pl.read_csv(tab.run("window.saved").encode()).shape == tables["reflection_pca"].shape


def test_steering_leads_to_the_advice_and_lists_its_betas_in_order(tab):
    (target,) = tab.run(
        "[...document.querySelectorAll('nav a')].filter(a => a.text == 'Steering').map(a => a.hash)"
    )
    assert "recommended for reasoning-a" in texts(tab, f"{target} + .answer")[0].lower()
    options = " ".join(texts(tab, "#steered [name=Setting] option")).replace("−", "-")
    betas = [float(beta) for beta in re.findall(r"Direction, β = ([-\d.]+)", options)]
    assert len(betas) > 1 and betas == sorted(betas)


def test_a_table_too_large_to_embed_links_to_its_file(tab, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_DOWNLOAD_BYTES", 20_000)
    redraw(RESULTS, ["report"], tmp_path)
    tab.open(tmp_path / "report.html")
    links = tab.run("[...document.querySelectorAll('a.download')].map(a => a.getAttribute('href'))")
    assert "tables/strategies.csv" in links and all((RESULTS / link).is_file() for link in links)
