"""The report, written by its stage and read in a real browser."""

import platform
import re

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imsave
from report import chromium, made_up
from report.chromium import enter, open_everything, texts
from report.made_up import MARKUP
from report.page_checks import check_page

from steplens.config.guidance import Statistics
from steplens.core.activations import write_activations
from steplens.core.findings import read_findings
from steplens.core.records import Candidate, Trace
from steplens.core.steps import step_ends
from steplens.core.storage import as_csv, read_table, write_table, write_traces
from steplens.reflection.stages.direction import fit_reflection
from steplens.report.contents import Boundaries, Run
from steplens.report.stages import report
from steplens.report.wording import as_text
from steplens.runner.job import Job
from steplens.runner.records import Record, machine

STAMP = {"stage": "generate", "code": "c0de", "packages": {"torch": "9.9"}}
STEPS = [f"{MARKUP}\n\n", "Wait,\u202f" + "x" * 300 + "\u200b\n\n", "</think>\\boxed{4}"]
UNLISTED = ("feature_contexts", "reflection_pca")
PROBLEM = f"What is {MARKUP}?"


def write_run(folder, name, steps=STEPS, candidates=(), **others):
    def table(kind, **columns):
        rows = pl.DataFrame(columns).with_columns(problem_id=pl.lit(trace.problem_id), sample=0)
        write_table(folder / f"{name}.{kind}", rows, STAMP)
        return folder / f"{name}.{kind}"

    text = "".join(steps)
    trace = Trace(PROBLEM, 0, text, "eos", step_ends(text), candidates=list(candidates))
    write_traces(folder / name, [trace], STAMP)
    grades = table("grades", correct=[True], answer=[MARKUP], finish="eos", tokens=9, split="test")
    if name == "unguided":
        scores = table("scores", step=[0, 1, 2], reward=[0.9, 0.25, 0.5], logit=0.0, overflow=False)
        others["scores"] = {"prm": scores}
        labels = ["checkpoint", "termination", "rest"]
        others["segments"] = table("segments", end=trace.step_ends, label=labels)
        others["boundaries"] = Boundaries(
            *write_direction(folder, trace.problem_id),
            points=table("points", layer=[1]),
            steering_layers=table("layers", layer=[0, 1], chosen=[True, False]),
        )
    return Run("p", "d", [folder / name], grades, reflects=True, **others)


def write_direction(folder, problem_id):
    """In layer 0 the classes differ along x, from 1 to 5; in layer 1 along y, from 2 to 0."""
    rows = pl.DataFrame(
        {
            "problem_id": ["other", "other", problem_id, problem_id],
            "split": ["train", "train", "test", "test"],
            "segment": [0, 1, 0, 1],
            "checkpoint": [True, False, True, False],
        }
    ).with_columns(sample=0)
    states = np.float32([[[5, 7], [3, 0]], [[1, 7], [3, 2]], [[4, 9], [8, -1]], [[0, 0], [0, 1.5]]])
    write_activations(folder / "dump", [(rows, states)], STAMP)
    fit_reflection(Job([folder / "direction"], folder), dump=folder / "dump")
    return folder / "dump", folder / "direction"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    tables = made_up.tables(**made_up.ODD | {"layers": 2, "standard": [MARKUP]})
    features, contexts = tables["features"], tables["feature_contexts"]
    unseen = pl.when(layer=1, feature=0).then(pl.lit(["a", "b", "c", "d", "e", " Wait", "\u202f"]))
    tables["features"] = features.with_columns(top_tokens=unseen.otherwise("top_tokens"))
    tables["feature_contexts"] = pl.concat([contexts, contexts])
    for name, table in tables.items():
        write_table(folder / name, table, STAMP)
    imsave(folder / "figure.png", [[0] * 2000] * 10)
    candidates = [[Candidate(s, 2.0, True), Candidate(f"no {s}", -2.0, False)] for s in STEPS]
    unguided = write_run(folder, "unguided")
    record = Record("call", "1", {}, {}, 86_400, machine=machine() | {"commit": "abc"})
    record.write(folder / "provenance/a.json")
    report.run(
        Job(
            [folder / "report.html", folder / "answers.txt", folder / "f.json"],
            folder,
            root=str(folder),
        ),
        settings={"study": "s", "seed": 0, "prompt": MARKUP},
        statistics=Statistics(),
        tables=[(name, folder / name) for name in tables if name not in UNLISTED],
        unlisted_tables={name: folder / name for name in UNLISTED},
        figures=[report.FigureFile("guidance", folder / "figure.png")],
        runs=[write_run(folder, "guided", candidates=candidates, guide="prm"), unguided],
        sweeps=[[unguided, write_run(folder, "steered", ["Short."], beta=0.5)]],
        published="prm-ood",
        hub_names={"policy": {}, "prm": {"prm": "Qwen/Qwen2.5-Math-PRM-7B"}},
    )
    return folder / "report.html"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium.tab(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def tab(browser, page):
    browser.open(page)
    yield browser
    assert not browser.seen("Runtime.exceptionThrown")
    # A script or request that the page's policy blocked would be logged here.
    assert not browser.seen("Log.entryAdded")


def test_markup_stays_out_of_the_file(page):
    html = page.read_text("utf-8")
    assert "<think>" not in html
    assert html.count("<script") == 2
    assert "Guidance by prm" in page.with_name("answers.txt").read_text("utf-8")


def test_the_findings_file_holds_what_the_answers_say(page):
    found = read_findings(page.with_name("f.json"))
    assert f"{as_text(found)}\n" == page.with_name("answers.txt").read_text("utf-8")
    assert [*dict.fromkeys(each.topic for each in found)] == [
        "decision",
        "deployment",
        "trust",
        "inside",
        "reflection",
    ]


def test_model_text_stays_text_and_nothing_is_fetched(tab, page):
    open_everything(tab)
    assert tab.run("window.ran") is None
    assert len(texts(tab, "think, img, script")) == 3 + 2
    assert texts(tab, "#traces .problem") == [PROBLEM]
    assert texts(tab, "#traces .step .text")[:2] == [MARKUP, f"no {MARKUP}"]
    for selector in ("#answers h3", "#tables th", "#provenance pre"):
        assert any("<think></script>" in text for text in texts(tab, selector))
    urls = [each["request"]["url"] for each in tab.seen("Network.requestWillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [page.as_uri()]


def test_traces_show_rewards_rejected_candidates_and_segments(tab):
    assert texts(tab, "#traces .rewards")[0] == "chosen · prm 0.881"
    assert texts(tab, "#traces .candidate .reward") == ["rejected 0.119"] * 3
    enter(tab, "#traces [name=Run]", selectedIndex=1)
    assert texts(tab, "#traces .rewards") == ["prm 0.900", "prm 0.250", "prm 0.500"]
    assert texts(tab, "#traces .step:first-child + .boundary")[0].startswith("Check-point")


def test_characters_that_cannot_be_seen_are_named(tab):
    names = "[...document.querySelectorAll('#traces .unseen')].map(each => each.title)"
    assert tab.run(names) == ["U+202F", "U+200B"] * 2


def test_a_guided_trace_is_divided_by_the_rules(tab):
    assert [text.split(":")[0] for text in texts(tab, "#traces .boundary")] == [
        "Check-point",
        "Termination",
    ]
    assert not texts(tab, "#traces .projection")


def test_boundaries_show_their_place_between_terminations_and_checkpoints(tab):
    enter(tab, "#traces [name=Run]", selectedIndex=1)
    assert texts(tab, "#traces .checkpoint .projection") == [
        "projection at layer 0 (for steering): 0.75",
        "projection at layer 1: 1.50",
    ]
    assert texts(tab, "#traces .termination .projection") == [
        "projection at layer 0 (for steering): −0.25",
        "projection at layer 1: 0.25",
    ]


def test_the_papers_numbers_and_words_stand_beside_ours(tab, page):
    ours = read_table(page.with_name("sae"))["explained_variance"]
    cells = texts(tab, "#published figure:last-child td")
    assert cells[:6] == ["0", "0.79", f"{ours[0]:.3f}", "1", "0.89", f"{ours[1]:.3f}"]
    assert cells[6:9] == ["2", "0.91", "–"]
    assert "(up to 70%)" in texts(tab, "#figure-guidance blockquote")[0]


def test_steered_and_unsteered_stand_side_by_side(tab):
    assert texts(tab, "#steered .sides h3") == ["Unsteered", "Direction, β = 0.5"]
    assert texts(tab, "#steered .step .text") == [*map(str.rstrip, STEPS), "Short."]


def test_features_are_searched_sorted_and_highlighted(tab):
    def scores():
        return list(map(float, texts(tab, "#features td:nth-child(3)")))

    everything = scores()
    for descending in (True, False):
        tab.run("document.querySelector('#features thead th:nth-child(3) button').click()")
        assert scores() == sorted(everything, reverse=descending)
    enter(tab, "#features input", value="feature 0")
    assert scores() == [0.99, 0.99]
    assert texts(tab, "#features h3")[0].endswith("feature 0")
    assert len(texts(tab, "#features .context .peak[style*=background]")) == 5
    enter(tab, "#features input", value="absent")
    assert not scores()
    assert not texts(tab, "#features .context")


def test_a_phone_keeps_the_links_and_the_first_columns_in_sight(tab, page):
    tab.open(page, width=375)
    for selector in ("nav a", "#features tbody td"):
        assert tab.run(f"document.querySelector('{selector}').getBoundingClientRect().left") < 200
    tab.run("scrollTo(0, 3000)")
    assert tab.run("document.querySelector('nav').getBoundingClientRect().top") == 0


def test_the_first_screen_of_a_phone_holds_the_decision(tab, page):
    tab.open(page, width=375, height=667)
    assert tab.run("document.querySelector('.opening li').getBoundingClientRect().bottom") < 667
    assert "prm" in texts(tab, ".opening code")
    shown = [text.removesuffix("Evidence").split() for text in texts(tab, ".opening li")]
    printed = page.with_name("answers.txt").read_text("utf-8").partition("\n\n")[0]
    assert shown == [line.replace("`", "").split() for line in printed.splitlines()]


def test_terms_and_columns_explain_themselves_on_a_tap(tab):
    open_everything(tab)
    for selector, word in (
        (".opening .term", "commonest final answer"),
        ("#table-sae button[title^=l0]", "fire"),
    ):
        tab.run(f"document.querySelector('{selector}').click()")
        assert re.search(word, texts(tab, "#meaning:not([hidden])")[0])


def test_a_table_downloads_whole(tab, page):
    open_everything(tab)
    tab.run("URL.createObjectURL = (file) => { window.saved = file.text(); return '#'; }")
    tab.run("HTMLAnchorElement.prototype.click = () => {}; download('features')")
    assert tab.run("window.saved") == as_csv(read_table(page.with_name("features")))


@pytest.mark.parametrize("query", ["U+202F", "\u202f", "\\u202f", "1/0", "layer 1 feature 0"])
def test_a_feature_is_found_by_its_token_or_its_place(tab, query):
    enter(tab, "#features input", value=query)
    assert texts(tab, "#features tbody th") == ["prm10"]
    assert texts(tab, "#features mark") == ([] if query[0] in "1l" else ["“<U+202F>”"])


def test_contexts_do_not_repeat_and_a_search_shows_those_in_which_the_word_fires(tab):
    contexts = texts(tab, "#features .context .text")
    assert len(set(contexts)) == len(contexts) == 5
    enter(tab, "#features input", value="frac")
    assert {"frac" in text for text in texts(tab, "#features .peak[style*=background]")} == {True}


def test_the_page_passes_the_checks_of_every_report(tab, page):
    check_page(tab, page)


def test_back_and_a_sent_link_restore_the_view(tab, page):
    def view():
        chosen = "document.querySelector('#traces [name=Run]').selectedIndex"
        return tab.run(chosen), texts(tab, "#traces .rewards")[0]

    first = view()
    enter(tab, "#traces [name=Run]", selectedIndex=1)
    second, query = view(), tab.run("location.search")
    tab.run("new Promise(done => { addEventListener('popstate', done); history.back(); })")
    assert view() == first != second
    tab.open(page, query=query)
    assert view() == second


def test_a_focused_row_takes_only_enter(tab):
    def press(key):
        event = f"new KeyboardEvent('keydown', {{key: '{key}', cancelable: true}})"
        return tab.run(f"document.querySelectorAll('#features tbody tr')[1].dispatchEvent({event})")

    before = texts(tab, "#features h3")
    assert press("ArrowDown") and press("f") and texts(tab, "#features h3") == before
    assert press("Enter") and texts(tab, "#features h3") != before


def test_sorting_goes_to_the_top_and_a_row_keeps_its_name_in_sight(tab, page):
    tab.open(page, width=375)
    open_everything(tab)
    grid = "document.querySelector('#table-features .grid')"
    assert tab.run(f"{grid}.scrollTo(400, 400), {grid}.scrollTop") > 0
    assert 0 < tab.run(f"{grid}.querySelector('tbody th').getBoundingClientRect().left") < 30
    assert tab.run(f"{grid}.querySelector('.number button').click(), {grid}.scrollTop") == 0


def test_the_chosen_reward_stands_above_the_rejected_candidates_on_a_phone(tab, page):
    tab.open(page, width=375)
    open_everything(tab)
    top = "document.querySelector('#traces .step {}').getBoundingClientRect().top".format
    assert tab.run(top(".rewards")) < tab.run(top("summary"))


def test_captions_hold_no_backticks_or_paths(tab):
    assert not re.search(r"`|figures/", " ".join(texts(tab, "figcaption, #answers .muted")))


def test_the_provenance_gives_date_commit_python_and_hardware(tab):
    facts = dict(zip(texts(tab, "#provenance dt"), texts(tab, "#provenance dd"), strict=True))
    assert (facts["date (UTC)"], facts["commit"]) == ("1970-01-02", "abc")
    assert facts["Python"] == platform.python_version() and facts["processor"]
