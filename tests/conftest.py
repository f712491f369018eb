import contextlib
import gc
import os
import signal
import subprocess
import sys
import types

import numpy.random  # noqa: F401, so that `unseeded` covers it from the first test on
import pytest
import servers
import slurm_cluster
from faulty_proxy import FaultyProxy
from warm_parent import PRELOAD, WarmParent

import steadytune as tune
from steadytune.backends.local import template_handle
from steadytune.worker import setup_file
from steadytune.worker.script.state import generators


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would every process that the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and under nohup they would ignore this one


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    # Tests often wait for other processes, so one for each core would leave cores idle.
    return min((os.cpu_count() or 1) + 2, 12)


def pytest_collection_finish():
    # Or each full collection would visit every test and every library, for a tenth of a second.
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    if not servers.find_minio():
        terminalreporter.write_line(
            "No MinIO: any bucket tests ran on moto's server, which checks no keys. "
            "Put minio on PATH, or name it in STEADYTUNE_TEST_MINIO."
        )


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def loopback_only(s3_server, monkeypatch, tmp_path_factory):
    """Clients here and in scripts find the test server and its keys, and nothing of the user's."""
    for name in filter(servers.is_outside_setting, list(os.environ)):
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    for name, value in servers.loopback_settings(home, s3_server.endpoint).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def bucket(s3_server, loopback_only):
    """A new, empty bucket: `.uri`, `.endpoint`, `.storage_options`, `.keys()`, `.client()`."""
    return s3_server.new_bucket()


@pytest.fixture
def proxy(bucket):
    """A `FaultyProxy` before the bucket. Use it with `bucket.through(proxy).storage_options`."""
    with FaultyProxy(bucket.endpoint) as proxy:
        yield proxy


@pytest.fixture(autouse=True)
def two_cpus(monkeypatch):
    """The same slots and no GPUs on any machine, in this process and in scripts."""
    monkeypatch.setenv("STEADYTUNE_NUM_CPUS", "2")
    for name in ("STEADYTUNE_NUM_GPUS", "OMP_NUM_THREADS", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def unseeded():
    """No earlier test's seed reaches this one's trials."""
    generators.reseed_globals()


@pytest.fixture(scope="session")
def warm_subprocess():
    """The module `subprocess`, but that its `Popen` forks a template that has its imports."""
    with contextlib.closing(WarmParent()) as parent:
        yield types.SimpleNamespace(**vars(subprocess) | {"Popen": parent.popen})


@pytest.fixture(autouse=True)
def light_template(request, monkeypatch):
    """Spare each search a new interpreter, and every library that earlier tests have imported.

    Scripts, and tests with the mark `real_preload`, start and preload as they really would.
    """
    if request.node.get_closest_marker("real_preload"):
        return
    monkeypatch.setattr(setup_file, "imported_libraries", lambda own: PRELOAD)
    # To learn that NumPy has no seed takes a tenth of a second, unless the search stops early.
    monkeypatch.setattr(generators, "FAR_BLOCKS", generators.NEAR_BLOCKS)
    if sys.platform == "linux":  # Elsewhere a process with these imports may not fork.
        warm_subprocess = request.getfixturevalue("warm_subprocess")
        monkeypatch.setattr(template_handle, "subprocess", warm_subprocess)


@pytest.fixture
def slurm():
    """A real SLURM of its own for each test."""
    if reason := slurm_cluster.why_unavailable():
        pytest.skip(reason)
    with contextlib.closing(slurm_cluster.Slurm()) as started:
        started.wait_until_up()
        yield started
        print(started.log)


@pytest.fixture
def cheap_resumes(monkeypatch):
    """Keep AutoScheduler's decisions from depending on how busy the machine is."""
    monkeypatch.setattr("steadytune.schedulers.auto.timing._CHEAP_S", float("inf"))


@pytest.fixture
def make_tuner(tmp_path):
    """Builds a silent Tuner for `tmp_path / "exp"`, sorting keywords into the config classes."""

    def make(trainable, space=None, *, backend=None, **settings):
        def take(cls):
            return {key: settings.pop(key) for key in cls.__dataclass_fields__ if key in settings}

        run = {"name": "exp", "storage_path": tmp_path, "verbose": 0}
        run["checkpoint_config"] = tune.CheckpointConfig(**take(tune.CheckpointConfig))
        run["failure_config"] = tune.FailureConfig(**take(tune.FailureConfig))
        run_config = tune.RunConfig(**run | take(tune.RunConfig))
        return tune.Tuner(
            trainable,
            param_space=space,
            tune_config=tune.TuneConfig(**settings),
            run_config=run_config,
            backend=backend,
        )

    return make


@pytest.fixture
def fit(make_tuner):
    """`fit(trainable, space, metric="loss", num_to_keep=1, ...)` runs a search."""
    return lambda *args, **settings: make_tuner(*args, **settings).fit()
