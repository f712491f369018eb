"""What `report` costs when checkpoints are made faster than the link to a bucket carries them.

Run it with `make bench-storage`. It starts MinIO and a slow proxy on loopback, from `tests/`. It
fails only if the last checkpoint does not come back, or if staging does not keep to its bound.
"""

import contextlib
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import servers
from faulty_proxy import FaultyProxy

import steadytune as tune

MB = 10**6
CHECKPOINT_BYTES = 32 * MB
LINK_BYTES_PER_S = 20 * MB
MAX_STAGED_BYTES = 4 * CHECKPOINT_BYTES
STEPS = 60
STEP_S = 0.25  # of training


def train(config):
    """Each step times a `report` and a plain copy of its checkpoint, taking turns to go first."""
    weights = bytearray(os.urandom(CHECKPOINT_BYTES))
    source = Path(config["scratch"], "source")
    copy = Path(config["scratch"], "copy")
    source.mkdir()
    seconds = {"report": [], "copy": []}
    for step in range(STEPS):
        weights[0] = step
        (source / "weights").write_bytes(weights)
        order = ("report", "copy") if step % 2 else ("copy", "report")
        for kind in order:
            time.sleep(STEP_S / 2)
            began = time.perf_counter()
            if kind == "copy":
                shutil.copytree(source, copy)
            else:
                tune.report({"step": step}, checkpoint=tune.Checkpoint.from_directory(source))
            seconds[kind].append(time.perf_counter() - began)
        shutil.rmtree(copy)
    return seconds


def staged_bytes(folder):
    """The size of all checkpoints below `folder`, some of which are being deleted."""
    total = 0
    for parent, _, names in os.walk(folder):
        if "checkpoint_" not in parent:
            continue
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(parent, name))
    return total


def watch(pipe, upstream, folder):
    """Serves the link and samples the staging area, in a process that is not the driver's.

    It sends the link's endpoint down the pipe. Once it is told to stop, it sends the peak of the
    staged bytes and the number of bytes that were uploaded.
    """
    with FaultyProxy(upstream) as proxy:
        proxy.bytes_per_s = LINK_BYTES_PER_S
        pipe.send(proxy.endpoint)
        peak = 0
        while not pipe.poll(0.01):
            peak = max(peak, staged_bytes(folder))
        pipe.send((peak, sum(request.size for request in proxy.requests)))


class Measurement(NamedTuple):
    """What one run of the benchmark found."""

    seconds: dict[str, list[float]]  # of each step's "report" and of its "copy"
    peak_staged_bytes: int
    uploaded_bytes: int
    is_last_stored: bool


def measure(root):
    """Run the trial against a MinIO and a slow link of its own, with all files below `root`."""
    for name in ("server", "temp", "scratch"):
        (root / name).mkdir()
    os.environ["TMPDIR"] = str(root / "temp")  # the staging area is below it
    tempfile.tempdir = str(root / "temp")
    for name in filter(servers.is_outside_setting, list(os.environ)):
        del os.environ[name]
    with servers.s3_server(root / "server") as server:
        os.environ.update(servers.loopback_settings(root, server.endpoint))
        bucket = server.new_bucket()
        context = multiprocessing.get_context("spawn")
        pipe, theirs = context.Pipe()
        arguments = theirs, server.endpoint, root / "temp"
        context.Process(target=watch, args=arguments, daemon=True).start()
        theirs.close()
        run_config = tune.RunConfig(
            name="bench",
            storage_path=bucket.uri,
            storage_options=bucket.storage_options | {"endpoint": pipe.recv()},
            checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
            sync_config=tune.SyncConfig(max_staged_bytes=MAX_STAGED_BYTES),
            failure_config=tune.FailureConfig(fail_fast="raise"),
        )
        space = {"scratch": str(root / "scratch")}
        (result,) = tune.Tuner(train, param_space=space, run_config=run_config).fit()
        with result.checkpoint.as_directory() as folder:
            is_last_stored = Path(folder, "weights").read_bytes()[0] == STEPS - 1
        pipe.send("stop")
        peak_staged_bytes, uploaded_bytes = pipe.recv()
        return Measurement(result.metrics, peak_staged_bytes, uploaded_bytes, is_last_stored)


def print_figures(found):
    reported_bytes = STEPS * CHECKPOINT_BYTES
    print(f"{reported_bytes / MB:,.0f} MB reported, {found.uploaded_bytes / MB:,.0f} MB uploaded")
    for average in (statistics.median, statistics.mean):
        report = 1000 * average(found.seconds["report"])
        copy = 1000 * average(found.seconds["copy"])
        times = f"report {report:.1f} ms, copy {copy:.1f} ms"
        print(f"{average.__name__}: {times}, ratio {report / copy:.2f}")
    peak = found.peak_staged_bytes
    print(f"staging: peak {peak / MB:.0f} MB, with a bound of {MAX_STAGED_BYTES / MB:.0f} MB")


def main():
    if not servers.find_minio():
        sys.exit("This needs MinIO. Run `make minio`, or name it in STEADYTUNE_TEST_MINIO.")
    load = os.getloadavg()[0]
    with tempfile.TemporaryDirectory() as root:
        found = measure(Path(root))
    print(f"\n{os.cpu_count()} cores; load {load:.1f} before and {os.getloadavg()[0]:.1f} after")
    print_figures(found)
    if not found.is_last_stored:
        sys.exit("The last checkpoint did not come back from the bucket.")
    if found.peak_staged_bytes > MAX_STAGED_BYTES:
        sys.exit("Staging outgrew its bound.")
    if found.peak_staged_bytes < CHECKPOINT_BYTES:
        sys.exit("No whole checkpoint was seen in staging, so the wrong folder was watched.")


if __name__ == "__main__":
    main()
