import contextlib

import pytest
from interruption.jobs import Job


@pytest.fixture
def job(tmp_path):
    with contextlib.closing(Job(tmp_path)) as made:
        yield made
