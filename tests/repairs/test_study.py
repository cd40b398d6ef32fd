import polars as pl
import pytest
from calling import Rules
from pydantic import ValidationError

from steplens.config.guidance import Statistics
from steplens.config.models import Checkpoint
from steplens.config.study import Study
from steplens.core.records import Problem
from steplens.core.storage import read_table, write_problems, write_table
from steplens.models.scorers.repairs import Repair, write_repair
from steplens.repairs.figures import draw_repairs
from steplens.repairs.stages.compare import compare_repairs, searched_problems
from steplens.runner.job import Job
from steplens.runner.sampling import requested_samples

AUDIT = {"sae": {"layers": [1]}, "features": {}, "diagnosis": {}}


def settings(**changes):
    values = {
        "study": "s",
        "datasets": {"d": {"synthetic": {}}},
        "corpora": {"labels": {"holds": "steps", "synthetic": {}}},
        "policies": {
            "thinker": {"kind": "reasoning", "model": "a/thinker"},
            "plain": {"kind": "standard", "model": "a/plain"},
            "recorded": {"kind": "reasoning", "traces": {"d": "traces.json"}},
        },
        "prms": {"one": {"model": "a/one", "layers": 3}, "two": {"model": "a/two", "layers": 3}},
        "search": {},
        "repairs": {"prms": ["one"]},
    }
    return values | changes


@pytest.fixture
def study(tmp_path):
    for model in ("thinker", "plain", "one", "two"):
        (tmp_path / "a" / model).mkdir(parents=True)
        (tmp_path / "a" / model / "config.json").write_text('{"num_hidden_layers": 3}')
    (tmp_path / "traces.json").touch()
    return lambda **changes: Rules(tmp_path, **settings(**changes))


def rows_of(rules, table):
    return [part["labels"] for part in rules.names["TABLES"].get(table, [])]


@pytest.mark.parametrize(
    ("changes", "methods"),
    [
        (AUDIT, ["normalise", "ablate", "finetune"]),
        ({}, ["normalise", "finetune"]),
        (AUDIT | {"repairs": {"methods": ["ablate"]}}, ["ablate"]),
        ({"repairs": {"policies": ["recorded"]}}, ["normalise"]),
        (
            {"repairs": {"policies": ["recorded"], "finetune": {"corpora": ["labels"]}}},
            ["normalise", "finetune"],
        ),
        (
            {"diagnosis": {}, "search": False},
            ["normalise", "finetune", "neutralise"],
        ),
        ({"repairs": False}, []),
    ],
)
def test_a_study_has_the_repairs_that_it_has_the_means_for(study, changes, methods):
    assert study(**changes).names["REPAIRED"]["one"] == methods


def test_reasoning_policies_are_tested_by_search_or_selection_and_other_prms_only_listed(study):
    rules = study()
    assert {(row["prm"], row["policy"], row["judged_by"]) for row in rows_of(rules, "repairs")} == {
        (prm, *how)
        for prm in ("one", "two")
        for how in (("thinker", "search"), ("recorded", "selection"))
    }
    listed = rules.arguments("repair_compare", prm="two", policy="thinker", dataset="d")
    assert listed["repaired"] == {}
    assert {row["judged_by"] for row in rows_of(study(search=False), "repairs")} == {"selection"}


def test_each_repaired_prm_has_a_best_repair_over_all_datasets(study):
    both = study(datasets={name: {"synthetic": {}} for name in "de"})
    row = {"prm": "one", "policy": "thinker"}
    assert [each["prm"] for each in rows_of(both, "best_repairs")] == ["one", "one"]
    assert row | {"judged_by": "search"} in rows_of(both, "best_repairs")
    guided = both.arguments("repair_best", **row)["guided"]
    for place, dataset in enumerate("de"):
        compared = both.arguments("repair_compare", **row, dataset=dataset)
        expected = {"none": compared["unrepaired"], **compared["repaired"]}
        assert {name: files[place] for name, files in guided.items()} == expected


def test_fine_tuning_holds_out_no_problem_of_a_dataset_that_is_not_evaluated(study):
    datasets = {"d": {"synthetic": {}}, "for-saes": {"synthetic": {}, "evaluate": False}}
    tuned = study(datasets=datasets, repairs={"finetune": {"corpora": ["labels"]}})
    problems = tuned.arguments("repair_finetune", prm="one")["problems"]
    assert [file.stem for file in problems] == ["d"]


def test_unknown_names_are_refused_before_any_job():
    with pytest.raises(ValidationError, match=r"repairs\.prms: unknown PRM 'on'; did you mean"):
        Study.model_validate(settings(repairs={"prms": ["on"]}))


@pytest.mark.parametrize("limit", [None, 4])
def test_a_repair_searches_the_test_part_of_the_original_search(
    study, tmp_path, monkeypatch, limit
):
    monkeypatch.chdir(tmp_path)
    limited = study(search={"problems": limit})
    names = {"prm": "one", "policy": "thinker", "dataset": "d", "shard": 0}
    original = limited.arguments("search", **names)
    again = limited.arguments("repair_search", **names, repair="normalise")
    assert {key for key in original if original[key] != again[key]} == {"selection", "prm"}
    for arguments in (original, again):
        arguments["selection"].problems.parent.mkdir(parents=True, exist_ok=True)
    problems = [Problem(str(n), split="test" if n % 2 else "train") for n in range(10)]
    write_problems(original["selection"].problems, problems, {})
    if limit:
        job = Job([again["selection"].problems], tmp_path)
        searched_problems(job, **limited.arguments("repair_problems", dataset="d"))
    tested = [draw for draw in requested_samples(original["selection"]) if draw[0].split == "test"]
    assert requested_samples(again["selection"]) == tested


def compare(tmp_path, split):
    def grades(name, correct):
        ids = [str(n) for n in range(len(correct))]
        table = pl.DataFrame({"problem_id": ids, "sample": 0, "answer": "1", "correct": correct})
        splits = pl.Series(["train", *[split] * (len(ids) - 1)])
        write_table(tmp_path / f"{name}.parquet", table.with_columns(split=splits), {})
        return tmp_path / f"{name}.parquet"

    for name, note in (("normalise", None), ("ablate", "Nothing to ablate.")):
        (tmp_path / name).mkdir()
        write_repair(tmp_path / name, Repair(note=note), {})
    repaired = grades("repaired", [False, True, True, True, True, None])
    compare_repairs(
        Job([tmp_path / "out.parquet"], tmp_path),
        grades=grades("sampled", [True, True, True, False, False, True]),
        unrepaired=grades("guided", [True, True, False, False, False, True]),
        repaired={"normalise": repaired, "ablate": repaired},
        models={name: Checkpoint(name=str(tmp_path / name)) for name in ("normalise", "ablate")},
        statistics=Statistics(resamples=200),
    )
    labels = {"prm": "one", "policy": "thinker", "dataset": "d", "kind": "reasoning"}
    table = read_table(tmp_path / "out.parquet")
    return table.with_columns(**{name: pl.lit(value) for name, value in labels.items()})


def test_gains_are_paired_on_the_test_problems_that_all_searches_share(tmp_path):
    """The ungraded trace of the repaired search stays, and counts as wrong."""
    table = compare(tmp_path, "test")
    assert table.select("repair", "problems", "gain", "gain_over_unrepaired", "note").rows() == [
        ("none", 5, pytest.approx(-0.2), None, None),
        ("normalise", 5, pytest.approx(0.2), pytest.approx(0.4), None),
        ("ablate", 0, None, None, "Nothing to ablate."),
    ]
    assert table["unrepaired_ci_low"][1] < 0.4 < table["unrepaired_ci_high"][1]
    (ax,) = draw_repairs.draw(table).axes
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([-20, 20])
    assert [text.get_text() for text in ax.texts] == ["+40", "unknown"]


def test_without_test_problems_the_table_and_the_figure_say_so(tmp_path):
    table = compare(tmp_path, "validation")
    assert table["gain"].count() == 0
    assert draw_repairs.draw(table).axes[0].texts[0].get_text().startswith("No test problem")
