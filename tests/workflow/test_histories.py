"""Whatever happened before, a run that exits 0 gives the tables of a fresh run.

STEPLENS_HISTORIES=100 tries more sequences, and STEPLENS_HISTORIES=100:200 other ones.
"""

import os
import shutil
from functools import cache
from random import Random

import mock_api
import pytest
from workflow.histories import OTHER, History, State, swap

from workflow import scorers

SEEDS = range(*map(int, os.environ.get("STEPLENS_HISTORIES", "2").split(":")))


@pytest.fixture(scope="module")
def api():
    with mock_api.serving() as served:
        yield served


@pytest.fixture(scope="module")
def finished(tmp_path_factory, api):
    @cache
    def finished(state):
        history = History(tmp_path_factory.mktemp("fresh"), None, api)
        history.preload = True
        history.set(**vars(state))
        assert history.run("tables") and history.tables()
        return history

    return finished


@pytest.fixture
def history(tmp_path, finished, api, request):
    state = State(scorers=getattr(request, "param", ""))
    shutil.copytree(finished(state).folder, tmp_path / "study")
    history = History(tmp_path / "study", lambda state: finished(state).tables(), api)
    history.set(**vars(state))
    yield history
    history.wake_orphans()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_that_succeeds_equals_a_fresh_one(history, seed):
    random = Random(seed)
    # Jobs run in workers, or each in a process of its own.
    history.preload = bool(seed % 2)
    for _ in range(3):
        history.happen(random)
    history.run_and_compare()
    assert history.comparisons


@pytest.mark.parametrize("history", scorers.KEYS, indirect=True)
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_that_holds_when_scorers_change_behind_the_studys_back(history, seed):
    random = Random(f"{seed} {history.state.scorers}")
    history.preload = True
    history.events.append(f"swap {swap(history, random)}")
    for _ in range(2):
        history.happen(random)
    history.run_and_compare()
    assert history.comparisons


def test_a_job_that_outlived_its_run_leaves_the_newer_result_alone(history, finished):
    history.set(tolerance=OTHER["tolerance"])
    history.interrupt("grade", leaves_job=True, is_claimed=True)
    assert history.orphans
    history.set(tolerance=State.tolerance, confidence=OTHER["confidence"])
    assert history.run("tables")
    grades = history.results / "grades/p/d/sampled.parquet"
    newer = grades.read_bytes()
    history.wake_orphans()
    assert grades.read_bytes() == newer
    assert history.tables() == finished(history.state).tables() != finished(State()).tables()
