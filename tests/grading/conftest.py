import pytest

from steplens.grading.grader import Grader


@pytest.fixture(scope="session")
def grader():
    with Grader(run_code=True, allow_network=True) as shared:
        yield shared
