import socket
import sys

import pytest

from steplens.core.records import Problem
from steplens.errors import InputError
from steplens.grading.grader import Grade, Grader
from steplens.grading.programs import extract_program
from steplens.grading.worker import isolation

TESTS = ["assert double(2) == 4", "assert double(3) == 6"]
PROBLEM = Problem("Double a number.", tests=TESTS)
RIGHT = "def double(x):\n    return 2 * x"


def _passes(grader, program):
    return grader.grade(PROBLEM, f"```python\n{program}\n```").correct


@pytest.mark.parametrize(
    ("text", "program"),
    [
        (f"```python\n{RIGHT}\n```\nUse it:\n```python\nprint(double(1))\n```", RIGHT),
        (f"```py\ndef double(x):\n    return x\n```\nFixed:\n```\n{RIGHT}\n```", RIGHT),
        (f"```python\nimport re\n```\nThen:\n```python\n{RIGHT}\n```", f"import re\n\n{RIGHT}"),
        ("1. Code:\n   ```python\n   def double(x):\n       return 2 * x\n   ```", RIGHT),
        (f"[BEGIN]\n{RIGHT}\n[DONE]", RIGHT),
        (f"Here it is.\n\n{RIGHT}\n\nThis function doubles.", RIGHT),
        (f"```python\n{RIGHT}", RIGHT),
        (f"```python\n{RIGHT}```\nDone.", RIGHT),
        ("```bash\nls\n```", None),
    ],
)
def test_extraction(text, program):
    assert extract_program(text, TESTS) == program


def test_helpers_from_earlier_blocks_are_kept(grader):
    blocks = ["def two():\n    return 2", "def double(x):\n    return two() * x"]
    text = "".join(f"```python\n{block}\n```\n" for block in blocks)
    assert grader.grade(PROBLEM, text).correct is True


def test_an_open_block_in_a_cut_off_response_is_no_answer(grader):
    assert grader.grade(PROBLEM, f"```python\n{RIGHT}", finished=False) == Grade(None, False)


def test_code_runs_only_after_opting_in():
    with Grader() as grader, pytest.raises(InputError, match=r"grading\.run_code"):
        grader.grade(PROBLEM, RIGHT)


@pytest.mark.parametrize(
    ("program", "correct"),
    [
        (RIGHT, True),
        (f"{RIGHT}\nif __name__ == '__main__':\n    input()", True),
        (f"{RIGHT}\nopen('notes.txt', 'w').write('x')\nprint('done')", True),
        ("def double(x):\n    return x + 2", False),
        ("def double(x):\n    return (", False),
        (f"{RIGHT}\nraise SystemExit(0)", False),
        ("import os\ndef double(x):\n    os._exit(0)", False),
        (f"{RIGHT}\nprint('x' * 2**21)", False),
        (f"{RIGHT}\nopen('big', 'w').write('x' * 2**21)", False),
        (f"{RIGHT}\nfor n in range(100):\n    open(str(n), 'w').close()", False),
        (f"{RIGHT}\nimport subprocess\nsubprocess.run(['true'])", False),
    ],
)
def test_outcomes(grader, program, correct):
    assert _passes(grader, program) is correct


def test_an_endless_program_is_wrong():
    with Grader(run_code=True, allow_network=True, seconds=1.5) as grader:
        assert _passes(grader, f"{RIGHT}\nimport time\ntime.sleep(600)") is False


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_memory_is_limited():
    with Grader(run_code=True, allow_network=True, memory_mb=200) as grader:
        assert _passes(grader, f"{RIGHT}\nblock = bytes(2**20)") is True
        assert _passes(grader, f"{RIGHT}\nblock = bytes(2**29)") is False


def test_files_outside_the_working_folder_stay_as_they_are(grader, tmp_path):
    kept = tmp_path / "kept.txt"
    kept.write_text("mine")
    assert _passes(grader, f"{RIGHT}\nopen({str(kept)!r}, 'w')") is False
    assert _passes(grader, f"{RIGHT}\nimport os\nos.remove({str(kept)!r})") is False
    assert kept.read_text() == "mine"


def test_the_environment_is_not_inherited(grader, monkeypatch):
    monkeypatch.setenv("MADE_UP_KEY", "value")
    check = "import os\nassert 'MADE_UP_KEY' not in os.environ\nassert not os.listdir()"
    assert _passes(grader, f"{RIGHT}\n{check}") is True


def test_a_program_cannot_reach_this_tests_own_server(grader):
    if not isolation():
        pytest.skip("this system does not allow network namespaces")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        socket.create_connection(address, 2).close()
        check = f"import socket\nassert socket.socket().connect_ex({address!r}) != 0"
        assert _passes(grader, f"{RIGHT}\n{check}") is True


def test_where_the_network_cannot_be_cut_off_code_runs_only_if_that_is_allowed(monkeypatch):
    monkeypatch.setattr("steplens.grading.worker.isolation", tuple)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        program = f"{RIGHT}\nimport socket\nsocket.create_connection({server.getsockname()!r})"
        with Grader(run_code=True) as grader, pytest.raises(InputError, match="allow_network"):
            _passes(grader, program)
        with pytest.raises(BlockingIOError):
            server.accept()
        with Grader(run_code=True, allow_network=True) as grader:
            assert _passes(grader, program) is True
        server.accept()[0].close()
