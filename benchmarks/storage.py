"""What `report` costs when checkpoints are made faster than the link to a bucket carries them.

Run it with `make bench-storage`. It starts MinIO and a slow proxy on loopback, from `tests/`, and
exits with status 1 if a target is missed.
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

import servers
from faulty_proxy import FaultyProxy

import steadytune as tune

MB = 10**6
CHECKPOINT_BYTES = 32 * MB
LINK_BYTES_PER_S = 20 * MB
MAX_STAGED_BYTES = 4 * CHECKPOINT_BYTES
STEPS = 60
STEP_S = 0.25  # of training
MAX_RATIO = 1.5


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
        for kind in sorted(seconds, reverse=step % 2):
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
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names if "checkpoint_" in parent else ():
            with contextlib.suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(parent, name))
    return total


def watch(pipe, upstream, folder):
    """Serves the link and samples the staging area, in a process that is not the driver's."""
    with FaultyProxy(upstream) as proxy:
        proxy.bytes_per_s = LINK_BYTES_PER_S
        pipe.send(proxy.endpoint)
        peak = 0
        while not pipe.poll(0.01):
            peak = max(peak, staged_bytes(folder))
        pipe.send((peak, sum(request.size for request in proxy.requests)))


def measure(root):
    for name in ("server", "temp", "scratch"):
        (root / name).mkdir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(root / "temp")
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
        return result.metrics, *pipe.recv(), is_last_stored


def main():
    if not servers.find_minio():
        sys.exit("This needs MinIO. Run `make minio`, or name it in STEADYTUNE_TEST_MINIO.")
    load = os.getloadavg()[0]
    with tempfile.TemporaryDirectory() as root:
        seconds, peak, sent, is_last_stored = measure(Path(root))
    print(f"\n{os.cpu_count()} cores; load {load:.1f} before and {os.getloadavg()[0]:.1f} after")
    print(f"{STEPS * CHECKPOINT_BYTES / MB:,.0f} MB reported, {sent / MB:,.0f} MB uploaded")
    claims = {}
    for average in (statistics.median, statistics.mean):
        report, copy = (1000 * average(seconds[kind]) for kind in ("report", "copy"))
        words = f"report {report:.1f} ms, copy {copy:.1f} ms, ratio {report / copy:.2f}"
        claims[f"{average.__name__}: {words} (at most {MAX_RATIO})"] = report <= MAX_RATIO * copy
    staging = f"staging: peak {peak / MB:.0f} MB (at most {MAX_STAGED_BYTES / MB:.0f})"
    claims[staging] = CHECKPOINT_BYTES <= peak <= MAX_STAGED_BYTES
    claims["the last checkpoint comes back from the bucket"] = is_last_stored
    for claim, holds in claims.items():
        print("ok  " if holds else "MISS", claim)
    sys.exit(not all(claims.values()))


if __name__ == "__main__":
    main()
