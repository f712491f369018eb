"""A real Ray cluster of several nodes on loopback, for tests, soaks and benchmarks.

    with Cluster() as cluster:
        node = cluster.add_node(num_cpus=2, hide=folder)
        subprocess.run([sys.executable, "script.py"], env=cluster.environment())
        cluster.kill(node)

The nodes belong to a keeper process, so the process that uses this module never imports Ray.
"""

import contextlib
import functools
import inspect
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from importlib import metadata
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import servers
from packaging.version import Version

OBJECT_STORE_BYTES = 80 * 2**20
# A dead node refuses at once, and is known in about 3 s. A busy one has 10 s for each answer.
SYSTEM_CONFIG = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 10_000,
    "health_check_failure_threshold": 3,
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
}


class Process:
    """Another Python process, which calls the module-level functions that it is sent."""

    def __init__(self, environment, folder):
        self._pipe, theirs = Pipe()
        descriptor, self._log = tempfile.mkstemp(".log", dir=folder)
        with theirs, open(descriptor, "ab") as log:
            self.popen = subprocess.Popen(
                [sys.executable, "-c", f"import clusters; clusters._serve({theirs.fileno()})"],
                env=environment,
                cwd=folder,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.is_busy = False
        self._output_from = 0

    def start(self, function, *args, **keywords):
        """Begin a call, and return at once. `result` waits for it."""
        self.is_busy = True
        self._output_from = os.path.getsize(self._log)
        self._pipe.send((function, args, keywords))

    def has_returned(self):
        return self._pipe.poll()

    def result(self, timeout=150):
        """The call's value. Raises what it raised."""
        assert self._pipe.poll(timeout), f"no answer in {timeout} s:\n{self.output()}"
        try:
            value, error = self._pipe.recv()
        except EOFError:
            raise RuntimeError(f"The process died:\n{self.output()}") from None
        self.is_busy = False
        if error:
            raise error
        return value

    def call(self, function, *args, **keywords):
        self.start(function, *args, **keywords)
        return self.result()

    def output(self):
        """What it has printed since its last call began."""
        return Path(self._log).read_bytes()[self._output_from :].decode(errors="replace")

    def close(self):
        self._pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(0 if self.is_busy else 30)
        self.popen.kill()
        self.popen.wait()


def _serve(descriptor):
    """The loop of a `Process`: make each call, and send back its value or its error."""
    os.set_inheritable(descriptor, False)
    with Connection(descriptor) as pipe, contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, args, keywords = pipe.recv()
            try:
                answer = pickle.dumps((function(*args, **keywords), None))
            except Exception as error:
                error.add_note(traceback.format_exc())
                answer = pickle.dumps((None, error))
            pipe.send_bytes(answer)


def _join_only(node_id):
    """In a driver, make `ray.init` attach to this node and no other."""
    from ray._private import services

    def find_node(gcs_address, *args, **keywords):
        return services.get_node(gcs_address, node_id) | {"node_id": node_id}

    services.get_node_to_connect_for_driver = find_node


def _hiding(folder):
    """The start of a command that sees an empty file system in place of `folder`."""
    as_root = [] if os.getuid() == 0 else ["--map-root-user"]
    script = 'mount -t tmpfs hidden "$0" && exec "$@"'
    return ["unshare", "--mount", *as_root, "sh", "-c", script, str(folder)]


@functools.cache
def why_folders_cannot_be_hidden():
    """The reason to skip a test that hides a folder from a node, or None if that works here."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            tried = subprocess.run([*_hiding(folder), "true"], capture_output=True, text=True)
        except OSError as error:
            return f"no mount namespaces here: {error}"
    return f"no mount namespaces here: {tried.stderr.strip()}" if tried.returncode else None


@dataclass(frozen=True)
class Node:
    id: str
    scratch: Path  # its TMPDIR, which is lost with it


class Cluster:
    """A cluster that starts as a head without CPUs, so trials run only on the nodes added to it.

    `s3_endpoint` is the test server that its nodes and drivers have the keys of, `python_path`
    the folders that they import from, and `dashboard` is needed for `ray job submit`.
    """

    def __init__(self, s3_endpoint=None, python_path=(), system_config=None, dashboard=False):
        self.folder = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # sockets need short paths
        self.nodes = []
        self._drivers = []
        (self.folder / "ray").mkdir()
        endpoint = s3_endpoint or f"http://127.0.0.1:{servers.free_port()}"
        paths = [*python_path, Path(__file__).parent, os.environ.get("PYTHONPATH")]
        self._environment = {
            **servers.ray_environment(self.folder, endpoint),
            "AWS_ALLOW_HTTP": "true",
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "RAY_AUTH_MODE": "disabled",
            "RAY_worker_niceness": "0",  # or other work on this machine starves the trials
        }
        self._keeper = Process(self._environment, self.folder)
        try:
            config = SYSTEM_CONFIG | (system_config or {})
            self.address, self.dashboard = self._keeper.call(_start_head, config, dashboard)
        except BaseException:
            self.close()
            raise

    def environment(self, with_address=True):
        """All the variables that a driver of this cluster should have."""
        return self._environment | ({"RAY_ADDRESS": self.address} if with_address else {})

    def driver(self, with_address=True, **variables):
        """A `Process` with that environment, which ends with the cluster at the latest."""
        self._drivers.append(Process(self.environment(with_address) | variables, self.folder))
        if with_address:
            self.keep_on_head(self._drivers[-1])
        return self._drivers[-1]

    def keep_on_head(self, driver):
        """An old Ray joins a driver to any node that has its address, which here all nodes have."""
        if Version(metadata.version("ray")) < Version("2.61"):
            driver.call(_join_only, self._keeper.call(_head_id))

    def add_node(self, num_cpus=1, hide=None, variables=None, **options):
        """`hide` is a folder that the node cannot see. `options` are `ray.cluster_utils`'s."""
        scratch = Path(tempfile.mkdtemp(prefix="node", dir=self.folder))
        variables = {"TMPDIR": str(scratch), **(variables or {})}
        node_id = self._keeper.call(_add_node, hide, variables, num_cpus=num_cpus, **options)
        self.nodes.append(Node(node_id, scratch))
        return self.nodes[-1]

    def kill(self, node):
        """End all its processes at once and without warning, and lose its disk."""
        self._keeper.call(_kill, node.id)
        self.nodes.remove(node)
        shutil.rmtree(node.scratch, ignore_errors=True)

    def drain(self, node, seconds=600):
        """Announce its preemption, as a cloud would. To kill it is up to the caller."""
        self._keeper.call(_drain, node.id, seconds)

    def close(self):
        """Lose the whole cluster, and its drivers."""
        for driver in self._drivers:
            driver.close()
        with contextlib.suppress(Exception):
            self._keeper.call(_kill, None)
        self._keeper.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


# The rest runs in the keeper.
_cluster = None
_raylet = {"prefix": []}  # what the command line of the next node's raylet begins with


def _start_head(system_config, dashboard):
    global _cluster
    from ray import cluster_utils
    from ray._private import services

    start = services.start_ray_process

    def start_process(command, process_type, *args, **keywords):
        if process_type == "raylet":
            command = _raylet["prefix"] + command
        return start(command, process_type, *args, **keywords)

    services.start_ray_process = start_process
    has_tokens = "enable_token_auth" in inspect.signature(cluster_utils.Cluster).parameters
    options = {"enable_token_auth": False} if has_tokens else {}
    _cluster = cluster_utils.Cluster(**options)
    _cluster.add_node(
        num_cpus=0,
        object_store_memory=OBJECT_STORE_BYTES,
        include_dashboard=dashboard,
        dashboard_port=servers.free_port(),
        dashboard_agent_listen_port=servers.free_port(),
        _system_config=system_config,
    )
    return _cluster.address, f"http://{_cluster.webui_url}"


def _head_id():
    return _cluster.head_node.node_id


def _add_node(hide, variables, **options):
    before = dict(os.environ)
    _raylet["prefix"] = _hiding(hide) if hide else []
    os.environ.update(variables)
    try:
        return _cluster.add_node(**{"object_store_memory": OBJECT_STORE_BYTES} | options).node_id
    finally:
        os.environ.clear()
        os.environ.update(before)


def _kill(node_id):
    """Kill all processes of one node, or of every node if `node_id` is None."""
    import psutil  # Ray's own copy

    nodes = [node for node in _cluster.list_all_nodes() if node_id in (None, node.node_id)]
    for node in nodes:
        started = [info.process for infos in node.all_processes.values() for info in infos]
        doomed = []
        # All stop before any dies, so that none can tell of another's death.
        for popen in started:
            if popen.poll() is None:
                popen.send_signal(signal.SIGSTOP)
                parent = psutil.Process(popen.pid)
                doomed += [parent, *parent.children(recursive=True)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in doomed:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
        node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
        _cluster.worker_nodes.discard(node)


def _drain(node_id, seconds):
    from ray._raylet import GcsClient
    from ray.core.generated.autoscaler_pb2 import DrainNodeReason

    reason = DrainNodeReason.Value("DRAIN_NODE_REASON_PREEMPTION")
    deadline_ms = int((time.time() + seconds) * 1000)
    client = GcsClient(address=_cluster.address)
    is_accepted, why_not = client.drain_node(node_id, reason, "preempted", deadline_ms)
    assert is_accepted, why_not
