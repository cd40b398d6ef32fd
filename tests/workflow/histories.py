"""A tiny study, and everything that may happen to it between two runs.

The model of the workflow is a function from the study and its files to the tables of a fresh run.
"""

import json
import os
import resource
import secrets
import shutil
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import yaml
from forking import PROCESSES

from workflow import scorers

ROOT = Path(__file__).parents[2]
RULES = ["problems", "import_traces", "grade", "compare", "table"]


@dataclass(frozen=True)
class State:
    """Each of these changes the tables, and enters at another job."""

    wrong_golds: int = 0
    limit: int = 8
    samples: int = 3
    tolerance: float = 1e-4
    confidence: float = 0.95
    broken: str | None = None
    # These change what a scorer or the grader does, while the study's file stays as it is.
    scorers: str = ""
    """`function`, `judge` or `model`."""
    file: int = 1
    variable: int = 1
    native: int = 1
    served: int = 1
    commit: int = 1
    weights: int = 1
    dtype: str = "auto"
    grader: int = 1

    def write(self, folder, name, preload=False, url=None):
        golds = [f"What is {n} + 3?,{n + 3 + (n < self.wrong_golds)}\n" for n in range(8)]
        header = "question,glod\n" if self.broken == "golds" else "question,gold\n"
        rows = [
            {"question": f"What is {n} + 3?", "response": f"\\boxed{{{n + 3 + miss}}}"}
            for n in range(8)
            for miss in [0, 0.01 * (n % 2), n % 3][: self.samples]
        ]
        traces = "".join(f"{json.dumps(row)}\n" for row in rows)
        study = {
            "study": name,
            "runtime": {"preload": preload},
            "datasets": {"d": {"source": "golds.csv", "limit": self.limit}},
            "policies": {"p": {"kind": "standard", "traces": {"d": "traces.jsonl"}}},
            "grading": {"rel_tol": self.tolerance},
            "statistics": {"confidence": self.confidence},
        }
        study |= scorers.write(self, folder, url)
        study["runtime"]["dtype"] = self.dtype
        files = {
            "golds.csv": header + "".join(golds),
            "traces.jsonl": traces.replace("What is", "Who is")
            if self.broken == "traces"
            else traces,
            "config.yaml": yaml.safe_dump(study),
        }
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            (folder / file).write_text(text)


OTHER = {"wrong_golds": 3, "limit": 5, "samples": 2, "tolerance": 0.01, "confidence": 0.8}


def _snakemake(folder, arguments, file_limit, variables):
    from huggingface_hub import constants
    from snakemake.cli import main

    os.environ.update(variables)
    # It was imported before the fork.
    constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE = variables["HF_HUB_CACHE"], True
    sys.path.insert(0, str(folder / "libraries"))
    os.setsid()
    os.chdir(folder)
    # Not a file, which the limit would cut off too.
    log = os.open(
        os.devnull if file_limit else "snakemake.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND
    )
    os.dup2(log, 1)
    os.dup2(log, 2)
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    main([f"--snakefile={ROOT / 'Snakefile'}", "--cores=1", *arguments])


class History:
    def __init__(self, folder, fresh, api=None):
        """`fresh` gives the tables of a `State`, and `api` serves its judge."""
        self.api, self.address, self.stops = api, secrets.token_hex(4), 0
        self.folder, self.fresh = folder, fresh
        self.state, self.name, self.events, self.orphans = State(), "s", [], []
        self.comparisons, self.preload = 0, False

    @property
    def results(self):
        return self.folder / "results" / self.name

    def tables(self):
        return {path.name: path.read_text() for path in self.results.glob("tables/[!.]*.csv")}

    def start(self, *arguments, file_limit=None, on_change=""):
        variables = scorers.variables(self.state, self.folder) | {"STEPLENS_ON_CHANGE": on_change}
        process = PROCESSES.Process(
            target=_snakemake, args=(self.folder, arguments, file_limit, variables)
        )
        process.start()
        return process

    def run(self, *arguments, **limits):
        process = self.start(*arguments, **limits)
        process.join(600)
        assert process.exitcode is not None
        return process.exitcode == 0

    def run_and_compare(self, **limits):
        before, log = self.tables(), self.folder / "snakemake.log"
        start = log.stat().st_size if log.exists() else 0
        succeeded = self.run("tables", **limits)
        if log.exists() and b"nothing was run" in log.read_bytes()[start:]:
            assert not succeeded and self.tables() == before
            self.stops += 1
            succeeded = self.run("tables", on_change="redo", **limits)
        story = "\n".join([*self.events, (self.folder / "snakemake.log").read_text()[-3000:]])
        assert limits or succeeded == (not self.state.broken), story
        if succeeded:
            assert not self.state.broken, story
            assert self.tables() == self.fresh(self.state), story
            self.comparisons += 1
        if self.wake_orphans() and succeeded:
            assert self.tables() == self.fresh(self.state), story
            self.run_and_compare()

    def wake_orphans(self):
        orphans, self.orphans = self.orphans, []
        for group in orphans:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGCONT)
            while _is_alive(group):
                time.sleep(0.05)
        return bool(orphans)

    def set(self, **changes):
        self.state = replace(self.state, **changes)
        url = self.api and scorers.serve(self.api, self.address, self.state.served)
        self.state.write(self.folder, self.name, self.preload, url)

    def interrupt(self, rule, *, leaves_job, is_claimed):
        """Kill Snakemake in this rule's job: as it starts, or once it has claimed its output."""
        shutil.rmtree(self.results / "logs", ignore_errors=True)
        for claim in self.results.glob("provenance/**/*.claim"):
            claim.unlink()
        process = self.start("tables")
        signs = [f"logs/{rule}/**/*.log", *["provenance/**/*.claim"] * is_claimed]
        while process.is_alive() and not all(_has(self.results, sign) for sign in signs):
            time.sleep(0.01)
        if process.is_alive():
            os.killpg(process.pid, signal.SIGSTOP if leaves_job else signal.SIGKILL)
            process.kill()
            self.orphans += [process.pid] * leaves_job
        process.join()
        # What `--unlock` does.
        shutil.rmtree(self.folder / ".snakemake/locks", ignore_errors=True)

    def happen(self, random):
        event = random.choice(
            EVENTS + [swap, swap, swap, touch, move_server] * 3 * bool(self.state.scorers)
        )
        self.events.append(f"{event.__name__} {event(self, random)}")

    def files(self):
        found = (path for path in self.results.rglob("*") if path.is_file())
        return sorted(path for path in found if path.suffix in (".parquet", ".csv", ".json"))


def _has(folder, pattern):
    with suppress(OSError):
        return any(folder.glob(pattern))
    return False


def _is_alive(group):
    import psutil

    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def change(history, random):
    """A setting or a data file, which may well go back to what it was."""
    key = random.choice(sorted(OTHER))
    usual = getattr(State(), key)
    history.set(**{key: OTHER[key] if getattr(history.state, key) == usual else usual})
    return history.state


def fail(history, random):
    """A bad file fails a job, perhaps twice. It is then mended."""
    change(history, random)
    history.set(broken=random.choice(["golds", "traces"]))
    for _ in range(random.choice([1, 1, 2])):
        history.run_and_compare()
    history.set(broken=None)
    return history.state


def fill_disk(history, random):
    change(history, random)
    history.run_and_compare(file_limit=(limit := random.randrange(2000, 9000)))
    shutil.rmtree(history.folder / ".snakemake/locks", ignore_errors=True)
    return history.state, limit


def kill(history, random):
    change(history, random)
    how = {"leaves_job": random.random() < 0.7, "is_claimed": random.random() < 0.6}
    history.interrupt(rule := random.choice(RULES), **how)
    change(history, random)
    return rule, how, history.state


def run_in_part(history, random):
    change(history, random)
    rule = random.choice(RULES[:-1])
    assert history.run("tables", "--until", rule, on_change="redo")
    return rule, history.state


def swap(history, random):
    """Something outside the study's file changes, or changes back."""
    key = random.choice(scorers.KEYS[history.state.scorers])
    usual = getattr(State(), key)
    other = "bfloat16" if key == "dtype" else -1
    history.set(**{key: other if getattr(history.state, key) == usual else usual})
    return history.state


def touch(history, random):
    """It accepts neither settings nor data nor dependencies."""
    random.choice([change, swap])(history, random)
    history.run("tables", "--touch")
    return history.state


def move_server(history, random):
    history.address = secrets.token_hex(4)
    history.set()


def delete(history, random):
    folders = [history.folder / ".snakemake", *sorted(history.results.glob("[!.]*/"))]
    path = random.choice(random.choice([folders, history.files() or folders]))
    shutil.rmtree(path, ignore_errors=True) if path in folders else path.unlink()
    return path


def flip_bit(history, random):
    if not history.files():
        return None
    path = random.choice(history.files())
    content, times = bytearray(path.read_bytes() or b" "), path.stat()
    content[(at := random.randrange(len(content)))] ^= 1 << random.randrange(8)
    path.write_bytes(content)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    return path, at


def rename(history, random):
    before, history.name = history.results, f"s{random.randrange(10**6)}"
    if before.exists():
        before.rename(history.results)
    history.set()
    return history.name


def copy(history, random):
    """Without `.snakemake`, and with times in any order."""
    before = history.folder
    history.folder = before.with_name(f"{before.name}+")
    shutil.copytree(before, history.folder, ignore=shutil.ignore_patterns(".snakemake"))
    for path in sorted(history.folder.rglob("*")):
        os.utime(path, (when := time.time() - random.uniform(0, 1000), when))
    return history.folder


def restore_backup(history, random):
    """One file of an earlier state comes back."""
    if not history.files():
        return None
    path = random.choice(history.files())
    content = path.read_bytes()
    change(history, random)
    history.run_and_compare()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path, history.state


EVENTS = [change, change, fail, fill_disk, kill, kill, run_in_part, delete, flip_bit, rename, copy]
EVENTS.append(restore_backup)
