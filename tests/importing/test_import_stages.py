"""The stages and the commands that stand on the readers."""

import json

import pytest

from steplens.cli.files import grade_file, import_file
from steplens.config.data import Dataset, Source, Splits
from steplens.config.models import DIRECTIVE, Style
from steplens.core.storage import read_problems, read_provenance, read_table, read_traces
from steplens.errors import InputError
from steplens.importing.stages import import_traces, problems
from steplens.runner.job import Job

PROBLEMS = [{"question": f"What is {n} + {n}?", "answer": 2 * n} for n in range(4)]
TRACES = [
    {"prompt": f"What is 2 + 2?\n{DIRECTIVE}", "output": "\\boxed{4}"},
    {"prompt": "What is 9 + 9?", "output": "\\boxed{18}"},
    {"prompt": "What is 1 + 1?", "output": None},
    {"prompt": "Question: What is 2+2?\nAnswer:", "output": "\\boxed{5}"},
]


@pytest.fixture
def make_problems(tmp_path, write):
    def make(**fields):
        job = Job([tmp_path / "problems.parquet"], tmp_path)
        dataset = Dataset(source=str(write(PROBLEMS, "problems")), **fields)
        problems.run(job, dataset=dataset, splits=Splits(), seed=0)
        return job.output

    return make


def test_problems_are_restricted_before_they_are_limited(make_problems, write):
    path = make_problems(only_in=str(write(TRACES)), limit=2)
    assert {p.gold for p in read_problems(path)} == {"2", "4"}
    assert read_provenance(path, "problems")["import"]["columns"]["gold"] == "answer"


def test_no_problems_is_an_error(make_problems, write):
    with pytest.raises(InputError, match="task: math"):
        make_problems(task="code")
    with pytest.raises(InputError, match="correct `only_in`"):
        make_problems(only_in=str(write(TRACES[1:2])))


def test_traces_are_matched_by_content_and_the_rest_is_listed(make_problems, write, tmp_path):
    job = Job([tmp_path / "traces.parquet", tmp_path / "unused.parquet"], tmp_path)
    settings = {"style": Style(), "problems": make_problems()}
    import_traces.run(job, source=Source(path=str(write(TRACES))), **settings)
    found = [(trace.problem, trace.sample) for trace in read_traces([job.output])]
    assert found == [("What is 2 + 2?", 0), ("What is 2 + 2?", 1)]
    assert read_table(job.outputs[1])["place"].to_list() == ["line 2", "line 3"]
    assert read_provenance(job.output, "traces")["import"]["used"] == 2
    with pytest.raises(InputError, match=r"row 1 asks 'What is 9 \+ 9"):
        import_traces.run(job, source=Source(path=str(write(TRACES[1:2]))), **settings)


def printed(capsys, *keys):
    out, err = capsys.readouterr()
    return [tuple(json.loads(line)[key] for key in keys) for line in out.splitlines()], err


def test_import_prints_responses_in_order_and_notes_apart(write, capsys):
    import_file(write(TRACES), problems=write(PROBLEMS, "problems"))
    rows, notes = printed(capsys, "response", "gold")
    assert rows == [("\\boxed{4}", "4"), ("\\boxed{18}", None), ("\\boxed{5}", "4")]
    assert "response='output'" in notes
    assert "line 3: has no response" in notes


def test_import_shows_step_labels(write, capsys):
    import_file(write([{"problem": "Q?", "steps": ["a", "b"], "label": -1}]), separator="\\n")
    assert printed(capsys, "response", "labels")[0] == [("a\nb", [True, True])]


def test_grade_honours_tolerances_and_thinking_without_questions(write, capsys):
    rows = [
        {"said": "[/T] \\boxed{101}", "gold": 100},
        {"said": "[/T] \\boxed{101}", "gold": 100, "rel_tol": 0.02},
        {"said": "[/T] \\boxed{101}", "gold": 100, "abs_tol": 2},
        {"said": "\\boxed{100}, or", "gold": 100},
        {"said": "[/T] \\boxed{1}", "gold": None},
    ]
    grade_file(write(rows), column=["response=said"], think_close="[/T]")
    graded, notes = printed(capsys, "answer", "correct")
    assert graded == [("101", False), ("101", True), ("101", True), (None, False), ("1", None)]
    assert "2 of 4 correct" in notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "hold the gold.*--problems FILE"),
        ({"column": ["output"]}, "write it as --column ROLE=NAME"),
        ({"column": ["gold=a", "gold=b"]}, "given twice"),
        ({"separator": ""}, "--separator is empty"),
    ],
)
def test_grade_says_what_to_supply(write, options, message):
    with pytest.raises(InputError, match=message):
        grade_file(write(TRACES), **options)


def test_every_grading_case_is_read_as_finished(shared_data, capsys):
    import_file(shared_data / "grading" / "cases.jsonl", column=["problem=source"])
    finishes = printed(capsys, "finish")[0]
    assert len(finishes) == 416 and set(finishes) <= {("recorded",), ("eos",)}
