import pytest
from snakemake.cli import parse_config

from steplens.config.load import load_study
from steplens.errors import InputError

STUDY = """\
study: demo
datasets:
  sums: gsm8k
policies:
  small: smollm2-135m-instruct
prms:
  judge: qwen2.5-math-prm-7b
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **overrides):
        (tmp_path / "study.yaml").write_bytes(text.encode(encoding))
        return load_study([tmp_path / "study.yaml"], overrides)

    return load


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("serach: {}", r"study.yaml:8: serach: unknown key; did you mean 'search'"),
        (
            "search:\n  candidate: 3",
            r"study.yaml:9: search.candidate: .* did you mean 'candidates'",
        ),
        ("  other: {modle: x}", r"study.yaml:8: prms.other.modle: .* did you mean 'model'"),
        ("  other: qwen2.5-prm-7b", r"study.yaml:8: prms.other: unknown preset .* did you mean"),
        ("study: again", r"study.yaml:8: study is already set on line 1"),
        ("seed: many", r"study.yaml:8: seed: .*integer.*'many'"),
        ("probes: {layers: [-1]}", r"study.yaml:8: probes.layers"),
        ("sae: {policies: [smal]}", r"study.yaml:8: sae.policies: unknown policy 'smal'"),
        ("features: {}", r"study.yaml:8: features: needs a `sae` section"),
        ("reflection: {}\nsteering: {betas: [1, 1.0]}", r"steering.betas: 1.0 is listed twice"),
        ("reflection: {}\nsteering: {betas: [.nan]}", r"steering.betas.0"),
        ("  ../up: qwen2.5-math-prm-7b", r"the name '../up' .* use 'up'"),
        ("  my prm: qwen2.5-math-prm-7b", r"use 'my-prm'"),
        (
            "reflection: {}\nsteering: {positions: generated}\nruntime: {engine: vllm}",
            r"study.yaml:9: steering.positions: vLLM steers at all positions only",
        ),
        ("\tseed: 1", r"study.yaml:8: not valid YAML"),
    ],
)
def test_a_fault_is_named_with_its_line(load, addition, message):
    with pytest.raises(InputError, match=message):
        load(STUDY + addition)


def test_a_fault_on_the_command_line_says_so(load):
    with pytest.raises(InputError, match="--config: sed: unknown key; did you mean 'seed'"):
        load(STUDY, sed=1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_study(load, encoding):
    assert load(STUDY.replace("\n", "\r\n"), encoding) == load(STUDY)


def test_numbers_are_read_as_people_write_them(load):
    study = load(STUDY + "sae: {learning_rate: 7e-5, tokens: 8e8, latents: 32_768}")
    assert (study.sae.learning_rate, study.sae.tokens, study.sae.latents) == (
        7e-5,
        8 * 10**8,
        32768,
    )


def test_overrides_reach_into_sections_and_presets(load):
    policies = {"small": {"preset": "smollm2-135m-instruct", "sampling": {"temperature": "0.3"}}}
    study = load(STUDY + "search: {candidates: 3}", search={"samples": "2"}, policies=policies)
    assert (study.search.candidates, study.search.samples) == (3, 2)
    sampling = study.policies["small"].sampling
    assert (sampling.temperature, sampling.top_p) == (0.3, 0.9)


def test_an_override_keeps_a_preset_that_was_named_in_short(load):
    study = load(STUDY, datasets={"sums": {"limit": "5"}})
    assert (study.datasets["sums"].limit, study.datasets["sums"].source.hub) == (5, "openai/gsm8k")


def test_a_branch_is_switched_by_its_section(load):
    assert load(STUDY).search is None
    assert load(STUDY + "search:").search.candidates == 5
    assert load(STUDY + "search: {candidates: 3}", search=False).search is None


def test_code_is_not_run_without_consent(load):
    with pytest.raises(InputError, match="run_code: true"):
        load(STUDY.replace("gsm8k", "mbpp"))
    assert load(STUDY.replace("gsm8k", "mbpp") + "grading: {run_code: true}").grading.run_code


def test_text_in_another_encoding_is_named_by_its_line(load):
    with pytest.raises(InputError, match=r"study.yaml:8: not UTF-8"):
        load(STUDY + "# café\n", "cp1252")


_MENTIONED = """\
study: demo
datasets: {a: gsm8k, b: math500}
policies:
  one: {preset: smollm2-135m-instruct, datasets: [a, b]}
  two: {preset: smollm2-135m-instruct, traces: {b: t.jsonl}}
prms: {x: qwen2.5-math-prm-7b, y: qwen2.5-math-prm-7b}
sae: {policies: [one, two], datasets: [a], load: {y: {3: folder}}}
scaling: {prms: [x, y]}
"""


def _overridden(tmp_path, text):
    (tmp_path / "study.yaml").write_text(_MENTIONED)
    (tmp_path / "later.yaml").write_text(text)
    return load_study([tmp_path / "study.yaml", tmp_path / "later.yaml"])


def test_null_drops_an_entry_and_its_mentions(tmp_path, load):
    study = _overridden(tmp_path, "policies: {one: null}\nprms:\n  y:\n")
    assert ([*study.policies], study.sae.policies) == (["two"], ["two"])
    assert ([*study.prms], study.scaling.prms, study.sae.load) == (["x"], ["x"], {})
    study = _overridden(tmp_path, "datasets: {b: null}")
    assert [*study.datasets] == study.policies["one"].datasets == ["a"]
    assert not study.policies["two"].traces
    # As `--config 'policies={one: null}'` gives it.
    assert [*load(_MENTIONED, policies={"one": "null"}).policies] == ["two"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("policies: {onee: null}", "later.yaml:1: policies.onee: .* did you mean 'one'"),
        ("datasets: {a: null}", "later.yaml:1: datasets.a: .* sae.datasets names no other"),
        ("sae: null", "later.yaml:1: sae: is empty, .* `false` to leave a branch out"),
    ],
)
def test_null_refuses_a_misspelt_name_and_one_that_is_needed(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        _overridden(tmp_path, text)


@pytest.mark.parametrize(
    "entry",
    [
        "{preset: qwen3-8b, revision: null, prompt: {system: null}}",
        "{preset: qwen3-8b, prompt: {system: '', options: {enable_thinking: false, effort: low}}}",
        "{kind: standard, endpoint: {url: 'http://a/v1', model: m, options: {a: 20, b: [0.5]}}}",
    ],
)
def test_an_override_means_what_the_same_text_means_in_a_file(tmp_path, load, entry):
    in_a_file = _overridden(tmp_path, f"policies: {{new: {entry}}}")
    assert load(_MENTIONED, **parse_config([f"policies={{new: {entry}}}"])) == in_a_file
