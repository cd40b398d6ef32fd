import json
import re
import runpy
from collections import Counter

import pytest
from snippets import DOCS, snippets

import steplens
from steplens.config.load import load_study
from steplens.report.contents import all_tables

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def test_the_configuration_reference_is_current():
    script = runpy.run_path(str(DOCS / "write_configuration.py"))
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["page"](), "run `python docs/write_configuration.py`"
    assert "| `latents` | integer | `32768` | Size of the dictionary. |" in written


def test_the_other_references_are_current():
    pages = runpy.run_path(str(DOCS / "write_references.py"))["pages"]()
    stale = [name for name, text in pages.items() if (DOCS / name).read_text("utf-8") != text]
    assert stale == [], "run `python docs/write_references.py`"
    assert "| `--budget TOKENS` |" in pages["commands.md"]


@pytest.mark.parametrize("table", all_tables().values(), ids=lambda table: table.name)
def test_the_reference_names_every_column(table):
    page = (DOCS / "columns.md").read_text(encoding="utf-8").partition("\n## Tables\n")[2]
    shared, *sections = page.split("\n### ")
    sections = {section.split("`")[1]: section for section in sections}
    inherited = re.findall(r"the columns of \[`(\w+)`", sections[table.name])
    text = "".join([shared, *(sections[name] for name in [table.name, *inherited])])
    assert [name for name in table.meanings if f"`{name}`" not in text] == []


def test_the_example_study_is_valid(tmp_path):
    (tmp_path / "study.yaml").write_text(snippets("configuration.md", "yaml")[0])
    study = load_study([tmp_path / "study.yaml"])
    assert study.search and study.prms["qwen"].model == "Qwen/Qwen2.5-Math-PRM-7B"


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text(encoding="utf-8").partition("## Documentation")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table] == []


def test_every_public_name_is_documented():
    table = (DOCS / "library.md").read_text(encoding="utf-8").partition("## ")[0]
    assert [name for name in steplens.__all__ if f"`{name}" not in table] == []


def markdown(page):
    """The text of a page or notebook, without its blocks of code."""
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown"]
        text = "\n\n".join("".join(cell["source"]) for cell in cells)
    return re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", markdown(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def is_broken(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or bool(anchor and anchor not in anchors(target))


@pytest.mark.parametrize(
    "page",
    [*PAGES, DOCS.parent / "CHANGELOG.md", *DOCS.glob("examples/*.ipynb")],
    ids=lambda page: page.name,
)
def test_links_lead_to_a_file_and_its_heading(page):
    prose = re.sub(r"`[^`\n]*`", "", markdown(page))
    links = re.findall(r'(?:\]\(|<img src=")(?!https?:)([^)"\s]+)', prose)
    assert [link for link in links if is_broken(page, link)] == []
