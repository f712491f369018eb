"""What the cluster tests run in drivers and in trials, and how they read the outcome."""

import contextlib
import hashlib
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from support import chain, expected_digest, history, report_with, state_of, wait_for

import steadytune as tune


class Signals:
    """A folder through which a test holds trials at chosen points."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def hold(self, point):
        if not (self.folder / f"{point}.open").exists():
            (self.folder / f"{point}.new").write_text(str(os.getpid()))
            (self.folder / f"{point}.new").rename(self.folder / point)
            wait_for((self.folder / f"{point}.open").exists, point, timeout=600)

    def reached(self, point, driver):
        """Wait until a trial is held there, and return its process id."""
        wait_for(lambda: (self.folder / point).exists() or driver.has_returned(), point, 120)
        assert (self.folder / point).exists(), (driver.result(), driver.output())
        return int((self.folder / point).read_text())

    def open(self, *points):
        for point in points:
            (self.folder / f"{point}.open").touch()


def connect(address):
    import ray

    ray.init(address)


def search(trainable, space, path, *, resources=None, data=None, variables=(), **settings):
    """Run the experiment `path`/exp, sorting keywords into the config classes."""

    def take(cls):
        return {key: settings.pop(key) for key in cls.__dataclass_fields__ if key in settings}

    trainable = tune.with_parameters(trainable, **data) if data else trainable
    trainable = tune.with_resources(trainable, resources) if resources else trainable
    run = {"name": "exp", "storage_path": str(path), "verbose": 0}
    run["checkpoint_config"] = tune.CheckpointConfig(**take(tune.CheckpointConfig))
    run["failure_config"] = tune.FailureConfig(**take(tune.FailureConfig))
    run_config = tune.RunConfig(**run | take(tune.RunConfig))
    backend = settings.pop("backend", None)
    with mock.patch.dict(os.environ, variables):
        tune.Tuner(
            trainable,
            param_space=space,
            tune_config=tune.TuneConfig(**settings),
            run_config=run_config,
            backend=backend,
        ).fit()


def run(trainable, space, path):
    tune.run(trainable, config=space, storage_path=path, name="run", verbose=0)


def load(path, name="exp"):
    return tune.load(f"{path}/{name}")


def by_name(path):
    return {result.config["name"]: result for result in load(path)}


def folder_name(trial):
    return f"trial-{trial.config['name']}"


def assert_whole(result, steps):
    """Check that a trial took each of its steps exactly once, from the right checkpoints."""
    assert result.status == "TERMINATED", (result.reason, result.error)
    assert history(result, "digest") == [expected_digest(n) for n in range(1, steps + 1)]
    assert history(result) == list(range(1, steps + 1))
    assert state_of(result.checkpoint) == [steps, expected_digest(steps)]


def is_alive(pid):
    try:
        os.kill(pid, 0)
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except ProcessLookupError:
        return False
    except FileNotFoundError:
        return not Path("/proc/self").exists()


def modules():
    return sorted(sys.modules)


def where():
    """The id of the node that this process runs on, or "local" outside Ray."""
    ray = sys.modules.get("ray")
    return ray.get_runtime_context().get_node_id() if ray and ray.is_initialized() else "local"


def walk(config):
    """Takes `steps` steps, and is held after those in `holds`, at "<name>-<step>"."""
    name = config.get("name", "trial")
    signals = config.get("signals")
    step, digest = state_of(tune.get_checkpoint(), (0, ""))
    print(f"starts after {step}")
    if config.get("first_node", where()) != where():
        signals.hold(f"{name}-moved")
    if step and config.get("holds_on_resume"):
        signals.hold(f"{name}-resumed")
    while step < config["steps"]:
        step += 1
        digest = chain(digest, step)
        time.sleep(config.get("step_s", 0))
        metrics = {"digest": digest, "node": where(), "pid": os.getpid()}
        metrics["sender"] = os.getpid()  # a result's "pid" is filled in from its attempt
        metrics["loss"] = config.get("x", 0) + abs(step - 2) / 100
        if step in config.get("unsaved", {}).get(name, ()):
            tune.report(metrics)
        else:
            report_with([step, digest], metrics)
        if step in config.get("holds", ()):
            signals.hold(f"{name}-{step}")


def walk_until_moved(config):
    step, digest = state_of(tune.get_checkpoint(), (0, ""))
    while True:
        step += 1
        digest = chain(digest, step)
        report_with([step, digest], {"digest": digest, "node": where()})
        if where() != config["first_node"]:
            return
        config["signals"].hold("running")
        time.sleep(0.1)


class Walker(tune.Trainable):
    def setup(self, config):
        self.count = 0
        self.digest = ""

    def reset_config(self, config):
        self.setup(config)
        return True

    def step(self):
        self.count += 1
        self.digest = chain(self.digest, self.count)
        print("config", self.config["x"])
        return {"digest": self.digest, "pid": os.getpid(), "x": self.config["x"]}

    def save_checkpoint(self, folder):
        Path(folder, "state.json").write_text(json.dumps([self.count, self.digest]))

    def load_checkpoint(self, folder):
        self.count, self.digest = json.loads(Path(folder, "state.json").read_text())

    def cleanup(self):
        (self.config["signals"].folder / f"cleaned-{os.getpid()}").touch()


def misbehave(config):
    print("to stdout")
    print("to stderr", file=sys.stderr)
    os.system("echo from a child")
    if config["name"] == "raises":
        raise KeyError("the user's own")
    if config["name"] == "exits":
        os._exit(3)
    tune.report({"loss": 0})
    if config["name"] == "hangs":
        time.sleep(600)


def big_files():
    return {"big/weights": random.Random(0).randbytes(20 * 2**20 + 1), "empty": b"", "é x": b"1"}


def digests(folder):
    paths = Path(folder).rglob("*")
    return {
        str(path.relative_to(folder)): path.is_dir() or hashlib.md5(path.read_bytes()).hexdigest()
        for path in paths
    }


def fill(folder):
    Path(folder, "big").mkdir()
    Path(folder, "nothing").mkdir()
    for name, data in big_files().items():
        Path(folder, name).write_bytes(data)


def save_big_then_fail(config):
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            Path("artifact.txt").write_text("made on the node")
            return {"got": json.dumps(digests(folder)), "sees": os.path.exists(config["path"])}
    with tempfile.TemporaryDirectory() as folder:
        fill(folder)
        tune.report({}, checkpoint=tune.Checkpoint.from_directory(folder))
    raise RuntimeError("once")


def _square(x):
    import ray

    return x * x, ray.util.get_current_placement_group() is not None


def use_tasks(config):
    import ray

    answers = ray.get([ray.remote(_square).remote(x) for x in range(4)])
    if signals := config.get("signals"):
        signals.hold(config["name"])
    return {"sum": sum(x for x, _ in answers), "in_group": all(inside for _, inside in answers)}


def tell_resources(config):
    import ray

    config["signals"].hold(config["name"])
    assigned = ray.get_runtime_context().get_assigned_resources()
    return {"assigned": json.dumps(assigned), "gpus": os.environ["CUDA_VISIBLE_DEVICES"]}


def actor_states():
    """The states of the living trial actors and file actors in the whole cluster."""
    import ray

    actors = ray._private.state.actors().values()
    return sorted(actor["State"] for actor in actors if actor["State"] != "DEAD")


def placement_groups():
    import ray

    return [group["state"] for group in ray.util.placement_group_table().values()]


def demand(resource):
    """How many waiting requests for it the autoscaler is shown."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    wanted = get_cluster_status(ray.get_runtime_context().gcs_address).resource_demands
    shapes = [shape for each in wanted.ray_task_actor_demand for shape in each.bundles_by_count]
    return sum(shape.count for shape in shapes if resource in shape.bundle)


def mapping_of(array):
    """The file and the offset in it that hold an array's memory."""
    address = array.ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, offset, _, inode, *name = line.split()
        start, end = (int(part, 16) for part in span.split("-"))
        if start <= address < end:
            return f"{' '.join(name)} {inode} {int(offset, 16) + address - start}"


def use_data(config, array):
    return {"sum": int(array.sum()), "mapping": mapping_of(array), "pid": os.getpid()}


def tell_modules(config):
    return {"modules": " ".join(sys.modules), "node": where()}


def memory_use():
    """Used and total, as Ray counts them."""
    import ray

    utils = ray._private.utils
    # Newer versions of Ray have moved this one.
    get_total = getattr(utils, "get_system_memory", None) or ray._common.utils.get_system_memory
    return utils.get_used_memory(), get_total()


def hoard(config):
    print("hoarding")
    kept = []
    for _ in range(config["bytes"] // 2**26):
        kept.append(b"x" * 2**26)
        time.sleep(0.05)
    time.sleep(20)


def search_with_module(folder, path):
    sys.path.append(str(folder))
    try:
        import only_on_the_driver

        search(only_on_the_driver.train, {}, path)
    finally:
        sys.path.remove(str(folder))


def file_actor_pids():
    import ray

    actors = ray._private.state.actors().values()
    return [a["Pid"] for a in actors if (a["ActorClassName"], a["State"]) == ("FileActor", "ALIVE")]


def save_big(config):
    report_with(1, {})
    with tempfile.TemporaryDirectory() as folder:
        fill(folder)
        tune.report({}, checkpoint=tune.Checkpoint.from_directory(folder))


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def leave_children(config):
    command = [sys.executable, "-c", "import time; time.sleep(120)"]
    children = [subprocess.Popen(command, start_new_session=alone) for alone in (False, True)]
    tune.report({"child": children[0].pid, "in_own_session": children[1].pid})
    if config["name"] == "exits":
        os._exit(1)


def search_with(changes, *arguments, **settings):
    """`search`, with the attributes that `changes` names replaced meanwhile."""
    with contextlib.ExitStack() as stack:
        for name, value in changes.items():
            stack.enter_context(mock.patch(name, value))
        search(*arguments, **settings)


def nothing(*_):
    pass
