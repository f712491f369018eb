"""Whole-process times of the same scripts on steadytune, on its rival, and on a bare floor.

Run it with `make bench`, on an otherwise idle machine. It fails only if a script fails, or makes
the wrong number of results.
"""

import argparse
import compileall
import contextlib
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import servers
from work import WORKS

HERE = Path(__file__).parent
CPUS = 2


def environment(root, endpoint):
    """For every timed process: two CPUs, and nothing reached beyond loopback."""
    return servers.ray_environment(root, endpoint) | {
        "PYTHONPATH": os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")]),
        "STEADYTUNE_NUM_CPUS": str(CPUS),
        "RAY_OVERRIDE_RESOURCES": f'{{"CPU": {CPUS}}}',
    }


def script_for(library, name):
    if WORKS[name].reports is None:
        return HERE / f"{name}.py"
    if library == "floor":
        return HERE / "floor.py"
    if library == "optuna":
        return HERE / "optuna_search.py"
    return HERE / "search.py"


def run_once(library, name, root):
    """Seconds from the start of the process to its exit, and the number that it printed last."""
    work = WORKS[name]
    with contextlib.ExitStack() as stack:
        storage = stack.enter_context(tempfile.TemporaryDirectory(dir=root))
        endpoint = f"http://127.0.0.1:{servers.free_port()}"  # nothing listens there
        if work.bucket and library != "floor":
            server = stack.enter_context(servers.s3_server(Path(storage)))
            endpoint = server.endpoint
            storage = f"{server.new_bucket().uri}/results?endpoint_override={endpoint}"
        command = [script_for(library, name), library, name, storage]
        os.sync()  # so that no run pays for the writes and deletes of the one before
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *command], env=environment(root, endpoint), capture_output=True
        )
        seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(f"{library} failed on {name}:\n{done.stderr[-3000:].decode(errors='replace')}")
    printed = float(done.stdout.split()[-1])
    if work.reports and printed != work.trials * work.reports:
        sys.exit(f"{library} made {printed:g} results on {name}, not {work.trials * work.reports}.")
    return seconds, printed


def compare(name, repeats, with_rival, root):
    """Time one piece of work on each library, and print a row for each."""
    work = WORKS[name]
    libraries = ["steadytune"]
    if work.reports:
        libraries.append("floor")
    if with_rival:
        libraries.append(work.rival)
    runs = {library: [] for library in libraries}
    for _ in range(repeats):
        for library in libraries:  # in turns, so that the machine's drift falls on all alike
            runs[library].append(run_once(library, name, root))
    seconds = {key: statistics.median(took for took, _ in runs[key]) for key in libraries}
    ours = seconds["steadytune"]
    print(work.title)
    for library in libraries:
        times, printed = zip(*runs[library], strict=True)
        row = f"  {library:<10} {seconds[library]:7.2f} s  ({min(times):.2f} to {max(times):.2f})"
        if not work.reports:
            row += f"  held-out accuracy {statistics.median(printed):.3f}"
        if library == "floor":
            row += f"  steadytune takes {ours / seconds[library]:.1f} times as long"
        elif library == work.rival:
            row += f"  steadytune is {seconds[library] / ours:.1f} times as fast"
        print(row, flush=True)


def compile_bytecode():
    """Compile every library beforehand, so that no timed process pays for that."""
    for package in ("steadytune", "ray", "optuna"):
        compileall.compile_dir(Path(importlib.util.find_spec(package).origin).parent, quiet=2)
    compileall.compile_dir(HERE, quiet=2)


def main():
    """Keep to two CPUs, and compare the chosen parts on them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(WORKS)}; by default all")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="leave out Ray Tune and Optuna")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in WORKS]:
        parser.error(f"there is no part {unknown[0]!r}")
    if not servers.find_minio():
        sys.exit("This needs MinIO. Run `make minio`, or name it in STEADYTUNE_TEST_MINIO.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CPUS])
    compile_bytecode()
    print(f"Medians of {options.repeats} runs on {CPUS} CPUs; load {os.getloadavg()[0]:.1f} before")
    with tempfile.TemporaryDirectory(dir="/tmp") as root:  # Ray's sockets need short paths
        for name in options.parts or WORKS:
            compare(name, options.repeats, with_rival=not options.alone, root=Path(root))


main()
