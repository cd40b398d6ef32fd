"""What a result depends on beside its call. Plans and jobs run in this process, for speed."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from calling import Rules, call_file
from workflow.histories import State

import steplens
from steplens.errors import InputError
from steplens.runner import adoption, code, dependencies
from steplens.runner.dependencies import Pins
from steplens.runner.digests import content_digest
from steplens.runner.freshness import Changes, Freshness
from steplens.runner.launch import run_job
from steplens.runner.records import Folder, Record, set_aside_leftovers, write_manifest
from workflow import scorers


class Study:
    """Scores of eight problems by the PRM `m`."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.root, self._patch = folder, folder / "results/s", monkeypatch
        State().write(folder, "s")
        monkeypatch.chdir(folder)
        self.prm, self.settings = None, {}

    def function(self, source, **files):
        for name, text in {"judge.py": source, **files}.items():
            Path(name).write_text(text)
        self.prm = {"function": "judge.py:score"}

    def plan(self, on_change="", *, saves=True, is_local=True):
        """The stale jobs, in an order in which they can run."""
        self._patch.setenv("STEPLENS_ON_CHANGE", on_change)
        rules = Rules(self.folder, Path("config.yaml"), prms={"m": self.prm}, **self.settings)
        self.runtime, pins = rules.study.runtime, Pins("results/s", saves=saves)
        changes = Changes(pins, self.runtime, None, is_local=is_local, is_conda=False)
        freshness = Freshness(rules._graph, changes, saves=saves, touches=False, compares=False)
        self.target = rules.job("score", prm="m", policy="p", dataset="d")
        freshness.current(self.target)
        changes.refuse_costly(freshness.changed)
        return [node for node in freshness._records if not freshness.current(node)]

    def execute(self, nodes):
        for node in nodes:
            run_job(call_file(node.call, *node.outputs, runtime=self.runtime))

    def run(self, *how, **options):
        """Whether it scored."""
        self.execute(nodes := self.plan(*how, **options))
        return self.target in nodes

    @property
    def rewards(self):
        return pl.read_parquet(self.target.outputs[0])["reward"].round(3).to_list()


@pytest.fixture
def study(tmp_path, monkeypatch):
    return Study(tmp_path, monkeypatch)


LOOKUP = """
import os, sqlite3
def score(problem, steps):
    if "5 +" not in problem:
        return [0.5]
    return [float({read})]
"""


@pytest.mark.parametrize(
    "read",
    [
        "open(problem[8] + '.txt').read()",
        "os.environ['REWARD']",
        "sqlite3.connect(problem[8] + '.db').execute('select * from t').fetchone()[0]",
        "os.popen('cat ' + '5.txt').read()",
    ],
)
def test_a_change_that_touches_one_problem_is_seen_without_running_the_function(
    study, monkeypatch, read
):
    def put(reward):
        Path("5.txt").write_text(str(reward))
        monkeypatch.setenv("REWARD", str(reward))
        with closing(sqlite3.connect("5.db")) as database:
            database.executescript(f"drop table if exists t; create table t as select {reward}")

    study.function(LOOKUP.format(read=read))
    put(0.25)
    assert study.run() and 0.25 in study.rewards
    assert not study.plan(saves=False)
    put(0.75)
    assert study.plan(saves=False)
    assert study.run() and 0.75 in study.rewards


@pytest.mark.parametrize(
    ("read", "changed"),
    [
        ("open(max(glob.glob('new/*.txt'))).read()", "new/2.txt"),
        ("max(pathlib.Path('new').iterdir()).read_text()", "new/2.txt"),
        ("open('new/' + max(os.listdir('new'))).read()", "new/2.txt"),
        ("open('own.txt').read() if os.path.exists('own.txt') else 0.25", "own.txt"),
        ("polars.read_csv(f'new/{1}' + chr(46) + 'txt', has_header=False).item()", "new/1.txt"),
    ],
)
def test_so_is_a_new_file_and_one_that_a_library_reads(study, read, changed):
    Path("new").mkdir()
    source = f"import glob, os, pathlib, polars\nREWARD = {read}{LOOKUP.format(read='REWARD')}"
    study.function(source, **{"new/1.txt": "0.25"})
    assert study.run() and not study.plan(saves=False)
    Path(changed).write_text("0.75")
    assert study.plan(saves=False)


def test_what_native_code_reads_shows_in_the_answers_and_may_be_accepted(study, monkeypatch):
    monkeypatch.setenv("CHECKPOINT", "1")
    study.function(scorers.FUNCTION, **{"weights.json": "1", "weights.bin": "1"})
    study.run()
    before = study.rewards
    Path("weights.bin").write_text("-1")
    assert study.run() and study.rewards == [round(1 - each, 3) for each in before]
    Path("weights.bin").write_text("0")
    assert not study.run("accept") and not study.run()
    assert "other answers" in Record.load(study.target.record_file).accepted[0]
    Path("weights.bin").write_text("1")
    assert study.run() and study.rewards == before


@pytest.mark.parametrize("noise", ["random.random()", "hash(problem + steps[0]) % 97 / 97"])
def test_noise_and_a_functions_own_log_are_no_change_but_new_weights_are(study, monkeypatch, noise):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    study.function(
        "import os, random\nLEVEL = float(os.popen('cat lev' + 'el').read())\n"
        "def score(problem, steps):\n"
        "    print(problem, file=open('calls.log', 'a')); open('calls.log').read()\n"
        f"    return [LEVEL + {noise} / 10] * len(steps)\n",
        level="0.1",
    )
    assert study.run()
    assert not study.run()
    Path("level").write_text("0.8")
    assert study.run() and min(study.rewards) >= 0.8


def test_a_job_refuses_a_file_that_changed_after_the_run_began(study):
    study.function("def score(problem, steps):\n    return [float(open('w').read())]", w="0.2")
    planned = study.plan()
    Path("w").write_text("0.8")
    with pytest.raises(InputError, match="reads w, which changed"):
        study.execute(planned)


@pytest.fixture
def judged(study, api):
    def serve(address, sign):
        study.prm = {"endpoint": {"url": scorers.serve(api, address, sign), "model": "served"}}
        api.seen.clear()

    study.serve = serve
    serve("a", 1)
    study.run()
    return study


def _verdicts_asked(api):
    return sum("boxed" in json.dumps(body) for body in api.seen)


def test_another_served_model_stops_the_run_and_another_address_does_not(judged, api):
    before = judged.rewards
    judged.serve("b", 1)
    assert not judged.run()
    judged.serve("b", -1)
    with pytest.raises(
        InputError, match=r"(?s)served as served .* another model.*--redo.*--accept"
    ):
        judged.run()
    assert judged.run("redo") and judged.rewards == [round(1 - each, 3) for each in before]
    judged.serve("c", 1)
    assert judged.run("redo") and judged.rewards == before and not _verdicts_asked(api)


def test_a_dry_run_asks_no_server_and_one_that_is_off_stops_nothing(judged, api):
    judged.serve("a", -1)
    assert not judged.plan(saves=False) and not api.seen
    api.answer = lambda path, body: (503, "")
    assert not judged.run()


def test_an_accepted_model_keeps_the_saved_verdicts(judged, api):
    judged.serve("a", -1)
    assert not judged.run("accept") and not judged.run()
    judged.target.record_file.unlink()
    Path(judged.target.outputs[0]).unlink()
    assert judged.run() and not _verdicts_asked(api)


def test_verdicts_of_a_job_whose_model_was_replaced_meanwhile_are_not_kept(study, api):
    study.prm = {"endpoint": {"url": scorers.serve(api, "a", 1), "model": "served"}}
    answer = api.answer

    def replaced(path, body):
        api.signs["a"] = -1 if _verdicts_asked(api) > 4 else 1
        return answer(path, body)

    api.answer = replaced
    with pytest.raises(InputError, match="another model"):
        study.run()
    scorers.serve(api, "a", 1)
    study.run()
    assert study.rewards[::3] == [0.99] * 8


@pytest.fixture
def modelled(study, prm_folder):
    study.prm = {"model": str(prm_folder)}
    study.run()
    return study


def test_another_dtype_stops_the_run_unless_it_comes_to_the_same(modelled):
    modelled.settings = {"runtime": {"dtype": "float32"}}
    assert not modelled.run()
    modelled.settings = {"runtime": {"dtype": "bfloat16"}}
    with pytest.raises(InputError, match="dtype was float32 and is now bfloat16"):
        modelled.run()
    assert modelled.run("redo")
    modelled.settings = {}
    with pytest.raises(InputError, match="dtype was bfloat16 and is now float32"):
        modelled.run()


def test_what_only_a_cluster_job_can_tell_stops_that_job_and_then_the_plan_knows(modelled):
    record = Record.load(modelled.target.record_file)
    on_gpu = record.dependencies | {"device": "gpu", "runtime.dtype": "bfloat16"}
    replace(record, dependencies=on_gpu).write(modelled.target.record_file)
    assert not modelled.plan()
    with pytest.raises(InputError, match="dtype was bfloat16 and is now float32"):
        modelled.execute([modelled.target])
    assert modelled.run("redo", is_local=False)


def test_the_hubs_cache_may_not_move_under_a_study(study, prm_folder, monkeypatch):
    repository = study.folder / "hub/models--me--prm"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for commit in ("a" * 40, "b" * 40):
        shutil.copytree(prm_folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    study.prm = {"model": "me/prm"}
    study.run()
    (repository / "refs/main").write_text("b" * 40)
    with pytest.raises(InputError, match=r"commit of me/prm was a+ and is now b+"):
        study.plan(saves=False)
    assert not study.run("accept") and not study.run()


def test_a_new_version_of_the_graders_library_grades_again(study, monkeypatch):
    rules = Rules(study.folder, Path("config.yaml"))
    rules.make("grade", policy="p", dataset="d")

    def is_current():
        changes = Changes(
            Pins("results/s"), rules.study.runtime, None, is_local=True, is_conda=False
        )
        freshness = Freshness(rules._graph, changes, saves=True, touches=False, compares=False)
        current = freshness.current(rules.job("grade", policy="p", dataset="d"))
        changes.refuse_costly(freshness.changed)
        return bool(current)

    assert is_current()
    monkeypatch.setattr(dependencies, "library_version", lambda name: "99")
    assert not is_current()


def test_one_byte_of_a_large_file_counts(tmp_path):
    with (file := tmp_path / "weights").open("wb") as handle:
        handle.truncate(65 * 2**20)
    before = content_digest(file), adoption.sampled_digest(file)
    with file.open("r+b") as handle:
        handle.seek(100_000)
        handle.write(b"x")
    assert content_digest(file) != before[0] and adoption.sampled_digest(file) == before[1]


def test_two_files_that_swap_their_roles_change_a_call(study):
    def call():
        dataset = {"source": "a.csv", "only_in": "b.csv"}
        return (
            Rules(study.folder, Path("config.yaml"), datasets={"d": dataset})
            .job("problems", dataset="d")
            .call.id
        )

    Path("a.csv").write_text("1"), Path("b.csv").write_text("2")
    before = call()
    Path("a.csv").write_text("2"), Path("b.csv").write_text("1")
    assert call() != before


@pytest.mark.parametrize(
    ("module", "old", "new", "counts"),
    [
        ("endpoints", "Check it briefly", "Check it", True),
        ("models", 'return self.layout == "sequence"', "return False", True),
        ("endpoints", "max_tokens: PositiveInt = 4096", "max_tokens: PositiveInt = 9", False),
        ("endpoints", 'if "api_key" in options', 'if "key" in options', False),
        ("audit", "2**20", "2**21", False),
    ],
)
def test_the_constants_and_methods_of_settings_count_as_code(module, old, new, counts, monkeypatch):
    file, read = code.PACKAGE / f"config/{module}.py", Path.read_bytes

    def scoring_code():
        code._config_module.cache_clear()
        return code.code_digest.__wrapped__("steplens.selection.stages.score")

    before = scoring_code()
    assert old in file.read_text()
    with monkeypatch.context() as edited:
        edited.setattr(
            Path,
            "read_bytes",
            lambda p: read(p).replace(old.encode(), new.encode()) if p == file else read(p),
        )
        assert (scoring_code() != before) == counts
    assert scoring_code() == before


def test_a_reader_gets_neither_removed_nor_stale_results(study):
    rules = Rules(study.folder, Path("config.yaml"))
    table = rules.make("table", table="accuracy")
    name, grades = "tables/parquet/accuracy.parquet", study.root / "grades/p/d/sampled.parquet"
    assert "accuracy" in steplens.load_tables(study.root)
    write_manifest(
        study.root, {name: Record.load(rules.job("table", table="accuracy").record_file).finished}
    )
    with pytest.raises(InputError, match="no current tables"):
        steplens.load_tables(study.root)
    assert not Folder(study.root).is_current(grades)

    # Without a manifest, as an earlier release left it, the records still tell.
    (study.root / "manifest.json").unlink()
    State(samples=2).write(study.folder, "s")
    (study.root / "traces/p/d/imported.parquet").unlink()
    Rules(study.folder, Path("config.yaml")).make("import_traces", policy="p", dataset="d")
    assert not Folder(study.root).is_current(grades) and not Folder(study.root).is_current(table)

    set_aside_leftovers(study.root, {"verdicts"})
    assert not table.exists() and (study.root / "removed/tables/accuracy.csv").exists()
