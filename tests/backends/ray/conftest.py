"""One cluster for all these tests. Under xdist each worker has its own, and they share nothing."""

import importlib.util
import tempfile
from dataclasses import dataclass
from pathlib import Path

import cluster_jobs as jobs
import clusters
import pytest

HERE = Path(__file__).parent
NODE = {"num_cpus": 4, "num_gpus": 1, "memory": 2**30, "resources": {"licence": 2}}


@pytest.fixture(scope="session")
def hidden(tmp_path_factory):
    """A folder that no node sees, where this machine permits that."""
    return tmp_path_factory.mktemp("hidden")


@pytest.fixture(scope="session")
def cluster(s3_server):
    if not importlib.util.find_spec("ray"):
        pytest.skip("Ray is not installed")
    with clusters.Cluster(s3_server.endpoint, [HERE]) as cluster:
        yield cluster


@pytest.fixture
def add_node(cluster, hidden):
    hide = None if clusters.why_folders_cannot_be_hidden() else hidden
    return lambda **options: cluster.add_node(hide=hide, **NODE | options)


@pytest.fixture
def node(cluster, add_node):
    """The only worker node. What a test leaves in its place serves the next."""
    return cluster.nodes[0] if cluster.nodes else add_node()


@pytest.fixture
def odd_node(cluster, add_node):
    """Adds nodes that go when the test ends."""
    added = []

    def add(**options):
        added.append(add_node(**options))
        return added[-1]

    yield add
    for node in added:
        cluster.kill(node)


@pytest.fixture(scope="session")
def _connected():
    return {}


def _driver(name, cluster, connected):
    if name not in connected:
        connected[name] = cluster.driver(with_address=False)
        cluster.keep_on_head(connected[name])
        connected[name].call(jobs.connect, cluster.address)
    yield connected[name]
    print(connected[name].output())
    if connected[name].is_busy:
        connected.pop(name).close()


@pytest.fixture
def driver(cluster, _connected):
    """A process that has called `ray.init`, so its searches choose the cluster by themselves."""
    yield from _driver("first", cluster, _connected)


@pytest.fixture
def other_driver(cluster, _connected):
    yield from _driver("second", cluster, _connected)


@pytest.fixture
def signals(tmp_path):
    return jobs.Signals(tempfile.mkdtemp(dir=tmp_path))


@dataclass
class Storage:
    kind: str
    path: str


@pytest.fixture(params=["shared", "bucket", "driver-only"])
def storage(request, tmp_path, hidden):
    if request.param == "shared":
        return Storage("shared", str(tmp_path))
    if reason := clusters.why_folders_cannot_be_hidden():
        pytest.skip(reason)
    if request.param == "bucket":
        return Storage("bucket", request.getfixturevalue("bucket").uri)
    return Storage("driver-only", tempfile.mkdtemp(dir=hidden))
