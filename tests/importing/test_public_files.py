"""The public files, checked against the counts that their publishers give."""

from importlib.resources import files

import pytest
import yaml

from steplens.config.data import Dataset, Source
from steplens.config.models import Style
from steplens.errors import InputError
from steplens.importing.labels import load_solutions
from steplens.importing.problems import load_problems
from steplens.importing.report import ImportReport
from steplens.importing.traces import load_traces

PRESETS = yaml.safe_load(files("steplens.config").joinpath("presets/datasets.yaml").read_text())
FIRST_GOLDS = {
    "math500": (500, "\\left( 3, \\frac{\\pi}{2} \\right)"),
    "minerva": (272, "1.6"),
    "olympiadbench": (675, "2"),
    "gsm8k": (1319, "18"),
    "gsm8k-train": (7473, "72"),
    "mbpp": (499, None),  # Two of its 500 tasks have the same text.
    "aime24": (30, "204"),
}


@pytest.mark.parametrize("name", [name for name in PRESETS if PRESETS[name]["task"] != "choice"])
def test_presets(shared_data, name):
    source = Dataset(**PRESETS[name]).source
    assert (shared_data / source.mirror).is_file()
    problems = list(load_problems(source, shared_data, ImportReport()))
    assert (len(problems), problems[0].gold) == FIRST_GOLDS[name]
    assert not any("reason step by step" in problem.text for problem in problems)


R1 = {"columns": {"response": "deepseek-reasoner (question)"}}
IN_ORDER = {"problems": "traces/reasoning/mip_math500_deepseek-r1.json"}
VERIFIED = {"columns": {"response": "175b_verification.solution"}}


@pytest.mark.parametrize(
    ("name", "settings", "used", "unusable", "unfinished"),
    [
        ("reasoning/mip_gsm8k_deepseek-r1.json.gz", R1, 581, 1, 0),
        ("reasoning/mip_gsm8k_qwq-32b.json.gz", {}, 582, 0, 0),
        ("reasoning/mip_math500_qwq-32b.json", IN_ORDER, 52, 0, 0),
        ("reasoning/topology_math500_r1-distill-qwen-7b.jsonl", {}, 20, 0, 1),
        ("reasoning/tokeneconomy_gpt-oss.json", {}, 190, 0, 0),
        ("reasoning/tokeneconomy_qwen3-235b-thinking-2507.json.gz", {}, 93, 2, 0),
        ("non_reasoning/mip_math500_qwen2.5-32b-instruct.json", IN_ORDER, 52, 0, 0),
        ("non_reasoning/gsm8k_example_model_solutions.jsonl.gz", VERIFIED, 1319, 0, 0),
        ("non_reasoning/qwen_math_cot_100x8.jsonl.gz", {}, 800, 0, 0),
        ("non_reasoning/slm_math500_qwen2.5-1.5b-instruct.csv.gz", {}, 500, 0, 0),
        ("non_reasoning/slm_math500_phi-4-mini-instruct.csv.gz", {}, 500, 0, 0),
        ("non_reasoning/zeroeval_math-l5_llama-3.1-8b-instruct.json.gz", {}, 721, 0, 0),
    ],
)
def test_traces(shared_data, name, settings, used, unusable, unfinished):
    def load(**fields):
        source, report = Source(path=f"traces/{name}", **fields), ImportReport()
        return list(load_traces(source, shared_data, Style(thinking="tags"), report)), report

    traces, report = load(**settings)
    assert (len(traces), len(report.unusable)) == (used, unusable)
    assert sum(trace.truncated for trace in traces) == unfinished
    assert all(bool(t.thinking_end) == name.startswith("reasoning") for t in traces)
    assert not any("You are Qwen" in trace.text for trace in traces)
    if settings:
        with pytest.raises(InputError) as refusal:
            load()
        assert settings.get("columns", {}).get("response", "--problems") in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "solutions", "labelled", "clean"),
    [
        ("processbench_gsm8k.json", 400, 1568, 193),
        ("processbench_math.json.gz", 1000, 4366, 406),
        ("mr-gsm8k_processbench_layout.json.gz", 1418, 6922, 693),
    ],
)
def test_first_error_labels(shared_data, name, solutions, labelled, clean):
    found = list(load_solutions(Source(path=f"steps/{name}"), shared_data, ImportReport()))
    assert len(found) == solutions
    assert sum(label is not None for one in found for label in one.labels) == labelled
    assert sum(all(one.labels) for one in found) == clean


@pytest.mark.parametrize(
    ("name", "used", "unusable"),
    [
        ("prmbench_subset400.jsonl.gz", 383, 11),
        ("prm800k_sample.jsonl", 6, 0),
        ("math-shepherd_sample.jsonl", 7, 0),
    ],
)
def test_other_labels(shared_data, name, used, unusable):
    report = ImportReport()
    found = list(load_solutions(Source(path=f"steps/{name}"), shared_data, report))
    assert (len(found), len(report.unusable)) == (used, unusable)
