"""The papers' numbers: that they are the papers', and that ours land beside the right ones."""

import os
import re
import tempfile
from functools import cache
from itertools import product
from pathlib import Path

import pytest
from calling import Rules
from report.made_up import accuracy, results, texts

from steplens.config.load import load_study
from steplens.report.page import paper_file
from steplens.report.published import beside_ours, draw

ROOT = Path(__file__).parents[2]
TEXTS = {"prm-ood": "prm-out-of-distribution.txt", "reflection": "self-reflection-features.txt"}
PRM = "qwen2.5-math-prm-7b"


@cache
def report_arguments(name):
    with tempfile.TemporaryDirectory() as folder:
        rules = Rules(folder, ROOT / "studies" / f"{name}.yaml")
        return rules.arguments("report")


def compared(name, **tables):
    call = report_arguments(name)
    return beside_ours(paper_file(call["published"]), results(**tables), call["hub_names"])


def text_of(name):
    file = Path(os.environ.get("STEPLENS_DATA_DIR", "data")).parent / "papers" / TEXTS[name]
    if not file.exists():
        pytest.skip("the papers are not in `papers`, beside STEPLENS_DATA_DIR")
    return file.read_text("utf-8")


def printed(line):
    return [pair.published for pair in line.pairs.values()]


def test_the_tables_of_paper_1_are_copied_exactly():
    text, (table_2, table_3) = text_of("prm-ood"), compared("prm-ood").charts
    rows = re.findall(r"^(\S+)((?:\t[\d./]+){6})$", text, re.MULTILINE)
    expected = {
        (policy, dataset): re.findall(r"[\d.]+", cells)[4 * place :][:4]
        for policy, cells in rows
        for place, dataset in enumerate(["olympiadbench", "math500", "minerva"])
    }
    assert {(line.name, line.group): printed(line) for line in table_2.lines} == expected
    layers = re.findall(r"^(\d+)\t([\d.]+)$", text, re.MULTILINE)
    assert [(line.name, *printed(line)) for line in table_3.lines] == layers


def test_the_tables_of_paper_2_are_copied_exactly():
    text, (table_1, table_3) = text_of("reflection"), compared("reflection").charts
    pattern = r"^(\S+)\t\\mathbf\{v\}_\{(\d+)\}\^\{(\d+)\}.*\t([\d.]+)\t([\d.]+) .*\t([\d.]+) "
    assert [(line.name, *printed(line)) for line in table_1.lines] == [
        (f"{policy}, layer {layer}, number {neuron}", *values)
        for policy, neuron, layer, *values in re.findall(pattern, text, re.MULTILINE)
    ]
    rows = re.findall(r"^(\S+)\t([\d.]+)\t([\d.]+)$", text, re.MULTILINE)
    expected = {(name.lower().replace("-", ""), *values) for name, *values in rows}
    assert {(line.group, *printed(line)) for line in table_3.lines} == expected


@pytest.mark.parametrize("name", TEXTS)
def test_quotes_are_the_papers_words(name):
    text = text_of(name).replace("$", "").replace("R^2", "R²").replace(r"\beta", "β")
    for quote in compared(name).quotes.values():
        assert all(piece in text for piece in quote["text"].split(" […] "))


def test_every_run_of_the_paper_study_finds_its_published_number():
    study = load_study([ROOT / "studies" / "prm-ood.yaml"])
    runs = product(study.policies, study.datasets_of("qwen3-8b"), ("pass@1", "guided"))
    rows = [accuracy(m, n / 100, prm=PRM, policy=p, dataset=d) for n, (p, d, m) in enumerate(runs)]
    rows[3]["truncated"] = 0.25
    stranger = rows[3] | {"prm": "another", "accuracy": 0.99}
    table_2, _ = compared("prm-ood", accuracy=[stranger, *rows]).charts
    found = [pair.ours for line in table_2.lines for pair in line.pairs.values()]
    assert sorted(x for x in found if x is not None) == [row["accuracy"] for row in rows]
    line = next(x for x in table_2.lines if (x.name, x.group) == ("Qwen3-8B", "minerva"))
    assert (line.pairs["guided"].published, line.pairs["guided"].ours) == ("0.298", 0.03)
    assert texts(line.caveats) == ["25.0% of the guided traces were cut off and count as wrong."]
    published, ours = draw(table_2).axes[-1].lines
    assert (published.get_xdata()[2], ours.get_xdata()[2]) == (0.298, 0.03)


def test_the_papers_accuracy_stands_beside_ours_under_each_cap_that_cuts():
    run = {"prm": PRM, "policy": "qwen3-8b", "dataset": "math500"}
    rows = [
        accuracy("pass@1", 0.5, **run) | {"cap": 4096, "truncated": 0.4},
        accuracy("pass@1", 0.8, **run) | {"cap": 8192, "truncated": 0.0},
    ]
    (line,) = compared("prm-ood", caps=rows).charts[1].lines
    pair = line.pairs["pass@1"]
    assert (line.name, pair.published, pair.ours) == ("Qwen3-8B, 4,096 tokens", "0.74", 0.5)


def test_the_study_of_paper_2_names_the_neurons_of_its_table_1():
    named = load_study([ROOT / "studies" / "reflection.yaml"]).reflection.named_neurons
    rows = [{"policy": p, "layer": own[0][0], "neuron": own[0][1]} for p, own in named.items()]
    lines = (
        compared("reflection", neurons=[row | {"checkpoint": 1.0} for row in rows]).charts[0].lines
    )
    assert [(line.pairs["At check-points"].ours, line.caveats) for line in lines] == [(1.0, [])] * 2


def test_another_value_vector_stands_in_only_with_a_caveat():
    def neuron(policy, layer, number, value):
        return {"policy": policy, "layer": layer, "neuron": number, "checkpoint": value}

    rows = [
        neuron("r1-distill-llama-8b", 5, 6, 9.0),
        neuron("r1-distill-llama-8b", 31, 10644, 2.0),
        neuron("r1-distill-qwen-7b", 7, 8, 3.0),
    ]
    same, other = compared("reflection", neurons=rows).charts[0].lines
    assert (same.pairs["At check-points"].ours, same.caveats) == (2.0, [])
    assert other.pairs["At check-points"].ours == 3.0
    assert other.caveats[0].text.endswith("layer 7, number 8.")


def test_a_model_that_only_bears_the_papers_name_is_not_set_beside_it():
    call = report_arguments("prm-ood")
    tables = results(accuracy=[accuracy("pass@1", 0.5, policy="qwen3-8b", dataset="minerva")])

    def ours(model):
        names = call["hub_names"] | {"policy": {"qwen3-8b": model}}
        lines = beside_ours(paper_file("prm-ood"), tables, names).charts[0].lines
        return {pair.ours for line in lines for pair in line.pairs.values()} - {None}

    assert ours("Qwen/Qwen3-8B") == {0.5}
    assert not ours("Qwen/Qwen3-0.6B") and not ours(None)


def test_a_model_that_the_study_runs_twice_is_owned_up_to():
    rows = (accuracy("pass@1", 0.5, policy=name, dataset="minerva") for name in ("a", "b", "c"))
    names = {"policy": {"a": "Qwen/Qwen3-8B", "b": "Qwen/Qwen3-8B", "c": "Qwen/QwQ-32B"}, "prm": {}}
    table_2, table_3 = beside_ours(paper_file("prm-ood"), results(accuracy=[*rows]), names).charts
    assert "Our a and b are the same model" in table_2.remark
    assert "same model" not in table_3.remark
