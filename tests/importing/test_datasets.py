"""From files to grades: look-alike problems, options, own grades, and what is reported."""

import json
from collections import Counter

import polars as pl
import pytest
from report import made_up

from steplens.api.checks import needs_gold
from steplens.cli.doctor.study import check_dataset, check_recorded
from steplens.cli.estimates import trace_counts
from steplens.cli.files import grade_file
from steplens.config.data import Source
from steplens.config.load import load_study
from steplens.core.records import LETTERS, problem_id, split_options
from steplens.core.steps import solution_of
from steplens.core.storage import read_problems, read_table, read_traces
from steplens.errors import InputError
from steplens.grading.stages import grade
from steplens.importing.findings import import_caveats
from steplens.importing.stages import caveats, import_traces, problems
from steplens.runner.job import Job


class Run:
    """The data stages of a study with one dataset, `d`, and one policy of recorded traces."""

    def __init__(self, folder, dataset, traces, **settings):
        policy = {"kind": "standard", "traces": {"d": traces}}
        self.folder, self.source = folder, Source.model_validate(traces)
        study = {"study": "s", "datasets": {"d": dataset}, "policies": {"p": policy}, **settings}
        self.study = load_study([], study)
        self.style = self.study.policies["p"].resolved_style
        self.shared = {
            "dataset": self.study.datasets["d"],
            "seed": self.study.seed,
            "need_gold": needs_gold(self.study, "d"),
        }
        problems.run(self.job("problems"), splits=self.study.splits, **self.shared)
        self.problems = read_problems(folder / "problems")

    def job(self, *names):
        return Job([self.folder / name for name in names], self.folder)

    def grades(self):
        file, traces = self.folder / "problems", self.folder / "traces"
        job = self.job("traces", "unused")
        import_traces.run(job, source=self.source, style=self.style, problems=file)
        grade.run(self.job("grades"), traces=[traces], problems=file, grading=self.study.grading)
        return read_table(self.folder / "grades")["correct"].to_list()

    def caveats(self):
        recorded = {"p": caveats.Recorded(self.source, self.style)}
        caveats.run(self.job("caveats"), recorded=recorded, **self.shared)
        return read_table(self.folder / "caveats").with_columns(dataset=pl.lit("d"))


@pytest.fixture
def run(tmp_path, write):
    def make(rows, traces=None, dataset=None, source=None, **settings):
        own = {"path": str(write(rows)), **(source or {})}
        recorded = str(write(traces, "recorded")) if traces else own
        return Run(tmp_path, {"source": own, **(dataset or {})}, recorded, **settings)

    return make


def answered(*pairs):
    return [{"question": q, "gold": gold, "response": f"\\boxed{{{gold}}}"} for q, gold in pairs]


def test_lookalikes_keep_their_golds_and_other_problems_their_ids(run, tmp_path):
    pairs = [("5² + 1?", 26), ("52 + 1?", 53), ("2 1/4 × 4?", 9), ("21/4 × 4?", 21), ("7²?", 49)]
    study = run(answered(*pairs, ("7² ?", 49)))
    ids = {problem.text: problem.id for problem in study.problems}
    assert len(set(ids.values())) == 5
    assert ids["7²?"] == problem_id("72?")
    assert study.grades() == [True] * 6
    for trace in read_traces([tmp_path / "traces"]):
        assert solution_of(trace).problem_id == ids[trace.problem]
    assert {p.text: p.id for p in run(answered(*pairs[::-1])).problems} == ids


def test_a_trace_does_not_join_a_lookalike_of_its_problem(run):
    study = run(answered(("52 + 1?", 53)), answered(("5² + 1?", 26), ("52+1?", 53)))
    assert study.grades() == [True]
    assert run(answered((r"\log_28?", 3)), answered((r"\log_2 8?", 3))).grades() == [True]


def test_traces_of_a_repeated_question_are_not_graded_against_the_other_gold(run):
    study = run(answered(("Find x.", 30), ("Find x.", 45), ("Find x.", 30)))
    assert study.grades() == [True, True]
    assert ["another gold" in text for text in study.caveats()["caveat"]] == [True, True]


def test_what_responses_answered_is_no_dispute_about_the_gold(run):
    traces = [{"question": "Find x.", "answer": n, "response": f"\\boxed{{{n}}}"} for n in (30, 45)]
    assert run(answered(("Find x.", 30)), traces).grades() == [True, False]


def gpqa(count):
    wrong = {f"Incorrect Answer {n}": f"wrong {n}\n" for n in (1, 2, 3)}
    return [{"Question": f"Which, {n}?", "Correct Answer": "right", **wrong} for n in range(count)]


def always_first(count):
    options = ["right", "wrong 1", "wrong 2", "wrong 3"]
    return [{"question": f"Which, {n}?", "choices": options, "answer": 0} for n in range(count)]


@pytest.mark.parametrize("rows", [gpqa(200), always_first(200)], ids=["GPQA", "listed"])
def test_options_are_shuffled_by_seed_if_the_right_one_comes_first(run, rows):
    first = run(rows).problems
    for problem in first:
        options = split_options(problem.text)[1]
        assert len(set(options)) == 4 and options[LETTERS.index(problem.gold)] == "right"
    assert min(Counter(problem.gold for problem in first)[letter] for letter in "ABCD") > 30
    assert run(rows[::-1]).problems == first
    assert {p.text for p in run(rows, seed=1).problems} != {p.text for p in first}
    assert {p.gold for p in run(rows, dataset={"shuffle_options": False}).problems} == {"A"}


def test_a_lettered_list_in_the_question_is_not_its_options(run):
    [problem] = run([{**gpqa(1)[0], "Question": "Given:\nA. one\nB. two\nWhich holds?"}]).problems
    assert split_options(problem.text)[1][LETTERS.index(problem.gold)] == "right"


def test_the_hint_about_a_models_own_answer_works(run):
    rows = [{"question": "Why?", "response": "\\boxed{5}", "answer": "5", "correct": False}]
    assert "columns: {gold: ''}" in run(rows).caveats()["caveat"][0]
    assert run(rows, source={"columns": {"gold": ""}}).grades() == [False]


def test_recorded_letters_are_never_graded_against_another_order(run):
    [problem] = run(gpqa(1)).problems
    options = split_options(problem.text)[1]

    def asked(order):
        lines = (f"({letter}) {text}" for letter, text in zip("ABCD", order, strict=False))
        prompt = "\n".join(["Answer the following.\nWhich, 0?", *lines])
        return {"prompt": prompt, "response": f"Answer: {problem.gold}"}

    study = run(gpqa(1), [asked(options), asked(options[::-1]), asked([])])
    assert study.grades() == [True]
    assert "another order" in study.caveats()["caveat"][0]
    recorded = [{**row, "response": "Answer: A"} for row in always_first(4)]
    assert run(recorded).grades() == [True] * 4


def test_one_question_with_other_options_is_another_problem(run):
    rows = [
        {"question": "Which is odd?", "options": options, "answer": "7", "response": "\\boxed{7}"}
        for options in (["2", "7"], ["7", "4", "6", "8", "N/A"])
    ]
    study = run(rows)
    found = {(p.gold, len(split_options(p.text)[1])) for p in study.problems}
    assert found == {("B", 2), ("A", 4)}
    assert study.grades() == [True, True]


@pytest.mark.parametrize(
    ("golds", "source", "letters", "doubted"),
    [
        ([0, 2], {}, "AC", False),
        ([1, 3], {}, "AC", False),
        ([1, 2], {}, "BC", True),
        ([1, 2], {"counts_from": 1}, "AB", False),
    ],
)
def test_positions_count_from_what_the_file_shows(run, golds, source, letters, doubted):
    rows = [
        {"question": f"Q{n}?", "options": ["x", "y", "z"], "label": gold, "response": "A"}
        for n, gold in enumerate(golds)
    ]
    study = run(rows, source=source)
    assert "".join(gold for _, gold in sorted((p.text, p.gold) for p in study.problems)) == letters
    assert any("--counts-from" in text for text in study.caveats()["caveat"]) == doubted


@pytest.mark.parametrize("preset", ["mmlu-pro", "gpqa", "gpqa-diamond"])
def test_presets_with_options(tmp_path, preset):
    row = {"question": "Q?", "options": ["x", "y"], "answer": "B", "answer_index": 1}
    row = gpqa(1)[0] if "gpqa" in preset else {**row, "cot_content": "", "question_id": 70}
    policies = {"p": {"preset": "qwq-32b"}}
    settings = {"study": "s", "datasets": {"d": {"preset": preset}}, "policies": policies}
    study = load_study([], settings | {"data_dir": str(tmp_path)})
    mirror = tmp_path / study.datasets["d"].source.mirror
    mirror.parent.mkdir()
    mirror.write_text(json.dumps(row))
    assert [each.text for each in check_dataset(study, "d", {})] == [
        "1 problems, with their options"
    ]


PROOFS = [{"question": "Prove it.", "response": ["Done.", "No."], "correct": [True, 0]}]


def test_own_grades_stand_in_for_golds(run, write, capsys):
    assert run(PROOFS).grades() == [True, False]
    grade_file(write(PROOFS))
    assert "1 of 2 correct" in capsys.readouterr().err


def test_own_grades_go_before_golds_only_when_named(run):
    rows = [{**answered(("1 + 1?", 2))[0], "correct": "FALSE"}]
    assert run(rows).grades() == [True]
    assert run(rows, source={"columns": {"correct": "correct"}}).grades() == [False]


def test_grades_of_several_models_do_not_stop_a_file_with_golds(run):
    runs = {name: {"solution": "\\boxed{2}", "is_correct": name == "a"} for name in "ab"}
    rows = [{"question": "1 + 1?", "gold": "2", **runs}]
    assert run(rows, source={"columns": {"response": "b.solution"}}).grades() == [True]


def test_one_unreadable_grade_spoils_only_its_row(run):
    study = run([{"question": "Why?", "response": "So.", "correct": c} for c in ("Y", "?", "n")])
    assert study.grades() == [True, False]
    assert "neither true nor false" in study.caveats()["caveat"][0]


def test_unusable_labels_stand_beside_the_step_quality(write, tmp_path):
    rows = [{"problem": "Q?", "steps": ["a"], "label": label} for label in (-1, 0, 7)]
    job = Job([tmp_path / "caveats"], tmp_path)
    caveats.corpus_caveats(job, source=Source(path=str(write(rows))))
    found = read_table(job.output).with_columns(corpus=pl.lit("c"))
    quality = [{"prm": "p", "corpus": "c"}]
    (answer,) = made_up.findings("quality", step_quality=quality, corpus_caveats=found)
    assert "1 of 3 records are not used" in answer.caveats[0].text


def test_a_checker_needs_no_golds(run, write):
    rows = [{"question": "Prove it.", "response": ["Done.", "No."]}]
    with pytest.raises(InputError, match=r"grading\.function"):
        run(rows)
    checker = write("def check(problem, response, gold): return response == 'No.'", "mine.py")
    grading = {"function": f"{checker}:check"}
    assert run(rows, grading=grading).grades() == [False, True]
    assert run(answered(("1 + 1?", 2)), grading=grading).shared["need_gold"]
    assert len(run(answered(("1 + 1?", 2), ("Why?", "n/a")), grading=grading).grades()) == 2


def test_what_is_dropped_stands_in_doctor_the_plan_and_the_report(run):
    rows = answered(*((f"{n} + 1?", n + 1) for n in range(4)), ("Why?", "n/a"))
    rows += [{**rows[0], "model": "a"}, {**rows[0], "model": "b"}, {**rows[1], "response": ""}]
    study = run(rows)
    read = {}
    findings = [*check_dataset(study.study, "d", read)]
    findings += check_recorded(study.study, study.source, study.style, read["d"])
    warnings = " ".join(each.text for each in findings if each.status == "warn")
    results = made_up.results(caveats=study.caveats())
    report = " ".join(map(str, import_caveats(results, "p", "d")))
    for caveat in ("'n/a' for a gold", "2 of 8 records are not used", "names 2 models"):
        assert caveat in warnings and caveat in report
    assert "models" not in " ".join(map(str, import_caveats(results, "other", "d")))
    assert trace_counts(study.study) == {("p", "d"): len(study.grades())} == {("p", "d"): 6}


def test_the_graders_failures_are_told_once_and_listed_in_the_log(run, caplog, capsys):
    endless = "\\boxed{" + "1 + " * 600 + "1}"
    rows = [
        {"problem": "2 + 3?", "response": text, "answer": 5} for text in ("5", endless, endless)
    ]
    assert run(rows).grades() == [True, None, None]
    (told,) = caplog.messages
    assert told.startswith("The grader failed on 2 of 3 samples, which count as wrong.")
    assert capsys.readouterr().out.count("longer than 2000 characters") == 2
