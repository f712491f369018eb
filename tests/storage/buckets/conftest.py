import contextlib
import functools
import itertools
import tempfile
import textwrap

import pytest
from interruption.jobs import Job
from storage.short_waits import SHORTEN_WAITS


class BucketJob(Job):
    """A job whose script has short waits, and is given its keys, which spares it boto3's import."""

    def __init__(self, side, bucket):
        super().__init__(side, bucket.uri)
        self._options = bucket.storage_options

    def write(self, *arguments, prelude="", run="", **settings):
        prelude = SHORTEN_WAITS + textwrap.dedent(prelude)
        run = f"storage_options={self._options!r}, {run}"
        super().write(*arguments, prelude=prelude, run=run, **settings)


@pytest.fixture(autouse=True)
def new_machine(tmp_path_factory, monkeypatch):
    """Each call moves this process, and the scripts that it starts, to an empty TMPDIR."""

    def move():
        folder = tmp_path_factory.mktemp("machine")
        monkeypatch.setenv("TMPDIR", str(folder))
        monkeypatch.setattr(tempfile, "tempdir", str(folder))
        return folder

    move()
    return move


@pytest.fixture
def make_tuner(make_tuner, bucket, proxy):
    """The experiment is `exp` in the bucket. Drivers use the proxy; `load` goes straight there."""
    options = bucket.through(proxy).storage_options
    return functools.partial(make_tuner, storage_path=bucket.uri, storage_options=options)


@pytest.fixture
def new_job(tmp_path, bucket, proxy):
    """Makes scripts for `exp` in the bucket, which reach it through the proxy."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def make():
            job = BucketJob(tmp_path / f"job-{next(numbers)}", bucket.through(proxy))
            return stack.enter_context(contextlib.closing(job))

        yield make
