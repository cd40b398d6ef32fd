"""What must hold of every report in a real browser, whichever study made it."""

from report import chromium
from report.chromium import click, enter, open_everything, settle, texts

_OVERPRINTED = """[...document.querySelectorAll('thead tr')].filter(row => {
    const range = document.createRange();
    const boxes = [...row.querySelectorAll('button')].flatMap(button => {
        range.selectNodeContents(button);
        const cell = button.closest('th').getBoundingClientRect();
        return [...range.getClientRects()].map(box => ({box, cell}));
    });
    return boxes.some(({box, cell}) => box.left < cell.left - 1 || box.right > cell.right + 1);
}).map(row => row.closest('[id]').id)"""
_LINKS = "[...document.querySelectorAll('a[href^=\"#\"]')].map(a => a.getAttribute('href'))"


def checked_text(report, profile):
    """The text of a report that passes `check_page`."""
    with chromium.tab(profile) as tab:
        check_page(tab, report)
        return tab.run("document.querySelector('main').innerText")


def check_page(tab, report):
    for width in (375, 1280):
        tab.open(report, width=width)
        open_everything(tab)
        assert tab.run("document.documentElement.scrollWidth") <= width
        assert tab.run(_OVERPRINTED) == []
    assert tab.run(f"{_LINKS}.filter(href => !document.getElementById(href.slice(1)))") == []
    assert len(texts(tab, "#tables details .download")) == len(texts(tab, "#tables details")) > 0
    for figure in tab.run("[...document.querySelectorAll('#figures figure')].map(f => f.id)"):
        (command,) = texts(tab, f"#{figure} .made code")
        assert command == f"steplens redraw . fig_{figure.removeprefix('figure-')}"
        assert texts(tab, f"#{figure} .made :is(a, .download)")
    _check_a_link_to_a_table(tab)
    assert not tab.seen("Runtime.exceptionThrown")
    assert not tab.seen("Log.entryAdded")


def _check_a_link_to_a_table(tab):
    """It opens the whole table every time, and Back restores the order of its rows."""
    link = "#answers a[href^='#table-']"
    table = tab.run(f'document.querySelector("{link}").hash')
    click(tab, link)
    rows = texts(tab, f"{table} tbody tr")
    enter(tab, f"{table} input", value="no row has this")
    assert rows and not texts(tab, f"{table} tbody tr")
    click(tab, f"{table} summary")
    click(tab, link)
    assert texts(tab, f"{table}[open] tbody tr") == rows
    click(tab, f"{table} thead .number button")
    order = texts(tab, f"{table} tbody tr"), texts(tab, f"{table} [data-sort]")
    click(tab, "nav a")
    click(tab, f"{table} thead button")
    tab.run("new Promise(done => { addEventListener('popstate', done); history.back(); })")
    settle(tab)
    assert (texts(tab, f"{table} tbody tr"), texts(tab, f"{table} [data-sort]")) == order
