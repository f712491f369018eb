"""From the backend's settings and a trial's request to `sbatch`'s options and the job's script.

Nothing of a trial is in either: not its config, its name or the run's secret.
"""

import json
import math
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import xxhash

from steadytune.errors import did_you_mean
from steadytune.experiment.records import Resources

_TIME = re.compile(r"(\d+-)?\d+(:\d+){0,2}|unlimited|infinite", re.IGNORECASE | re.ASCII)
_KNOWN = ("CPU", "GPU", "memory")
_SHORT = {
    "a": "array", "c": "cpus-per-task", "D": "chdir", "e": "error", "G": "gpus", "J": "job-name",
    "M": "clusters", "n": "ntasks", "N": "nodes", "o": "output", "p": "partition", "t": "time",
    "W": "wait",
}  # fmt: skip
# The options that a user cannot give, with the reason or the fix.
_RESERVED = {
    "job-name": "a run knows its jobs by their names",
    "output": "a trial's output goes to its own folder",
    "error": "a trial's output goes to its own folder",
    "chdir": "jobs start in the driver's working directory",
    "cpus-per-task": 'write with_resources(trainable, {"cpu": N}) instead',
    "ntasks": 'a job has one task. Write with_resources(trainable, {"cpu": N}) instead',
    "nodes": "a trial runs on one node",
    "clusters": "start the search on that cluster",
    **dict.fromkeys(("array", "wait", "wrap", "test-only"), "each job must run by itself"),
}
_MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")

# A line that fails ends the job. `set -e` would do that inside `module` and `conda` too, whose
# functions expect some of their own commands to fail.
_SCRIPT = """#!/bin/bash
trap 'status=$?; echo "$BASH_COMMAND: exit status $status" >&2; exit $status' ERR
{setup}
exec {agent}
"""
_AGENT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from steadytune.backends.slurm.agent import main; main(sys.argv[2])"
)


@dataclass(frozen=True)
class Kind:
    """Jobs of one kind were submitted alike, so any of them can serve the same trials."""

    name: str  # a hash of all that makes them alike. It ends each such job's name
    options: tuple[str, ...]
    request: Resources


class Submitter:
    """Checks the user's settings, and writes what `sbatch` is given."""

    def __init__(self, partition: object, time: object, options: object, setup: object) -> None:
        self._options = _as_options(options)
        self._given = _by_name(self._options)
        for name in self._given.keys() & _RESERVED.keys():
            raise ValueError(f"SlurmBackend's options cannot hold --{name}: {_RESERVED[name]}.")
        if partition is not None and not (isinstance(partition, str) and partition):
            raise TypeError(f"partition must be a name, not {partition!r}.")
        if time is not None and not _TIME.fullmatch(str(time)):
            raise ValueError(
                'time must be in SLURM\'s spelling, as "90" (minutes), "4:00:00" and "2-12" are, '
                f"not {time!r}."
            )
        for name, value in {"partition": partition, "time": time}.items():
            if value is not None and name in self._given:
                raise ValueError(f"SlurmBackend has {name}= and the option --{name}. Give it once.")
            if value is not None:
                self._options.append(f"--{name}={value}")
        self._setup = _as_lines(setup)
        self._kinds: dict[str, Kind] = {}  # by the repr of the request's bundles

    def problem(self, request: Resources) -> str | None:
        """Why no job can hold the request, if none can."""
        for name, amount in request.total.items():
            if amount and name not in _KNOWN:
                return (
                    f"A trial needs {amount:g} {name}, but a SLURM job holds only CPUs, GPUs and "
                    f"memory.{did_you_mean(name, _KNOWN)} Ask for anything else in "
                    'SlurmBackend(options=["--licenses=...", "--gres=..."]).'
                )
        if request.strategy == "STRICT_SPREAD" and len(request.bundles) > 1:
            return "A trial asks for several nodes, but SlurmBackend runs each trial on one."
        if request.total.get("memory") and self._given.keys() & _MEMORY_OPTIONS:
            return "Both with_resources and SlurmBackend's options give the memory. Give it once."
        return None

    def kind_for(self, request: Resources) -> Kind:
        key = repr(request.bundles)
        if key not in self._kinds:
            # Of two --gres the last counts, and ours includes the user's.
            options = (*self._options, *self._resource_options(request))
            alike = json.dumps([options, self._setup, sys.executable])
            self._kinds[key] = Kind(xxhash.xxh32_hexdigest(alike.encode()), options, request)
        return self._kinds[key]

    def _resource_options(self, request: Resources) -> list[str]:
        """SLURM counts whole CPUs and GPUs, so fractions are rounded up."""
        total = request.total
        cpus = max(1, math.ceil(total.get("CPU", 0)))
        options = ["--nodes=1", "--ntasks=1", f"--cpus-per-task={cpus}"]
        if total.get("GPU") and not self._names_gpus():
            # Unlike --gpus, this works with every select plugin.
            others = [self._given["gres"]] if "gres" in self._given else []
            gres = ",".join([f"gpu:{math.ceil(total['GPU'])}", *others])
            options.append(f"--gres={gres}")
        if total.get("memory"):
            options.append(f"--mem={math.ceil(total['memory'] / 2**20)}M")
        return options

    def _names_gpus(self) -> bool:
        """Whether the user's options ask for the GPUs, as they must to name a model."""
        has_gres = "gpu" in self._given.get("gres", "")
        return has_gres or any(name.startswith("gpus") for name in self._given)

    def script(self, job_folder: Path) -> str:
        path = json.dumps([os.path.abspath(place) for place in sys.path])
        agent = [sys.executable, "-P", "-c", _AGENT, path, str(job_folder)]
        return _SCRIPT.format(setup="\n".join(self._setup), agent=shlex.join(agent))


def _as_options(given: object) -> list[str]:
    """The arguments for a list, a string or a dict such as {"qos": "low", "exclusive": True}."""
    if given is None:
        return []
    if isinstance(given, Mapping):
        return [
            _option(str(name), value)
            for name, value in given.items()
            if value is not None and value is not False
        ]
    words = shlex.split(given) if isinstance(given, str) else given
    if not isinstance(words, Sequence) or not all(isinstance(word, str) for word in words):
        raise TypeError(f'options must be a list such as ["--account=lab"], not {given!r}.')
    arguments: list[str] = []
    for word in words:
        # As in a line of a script, "--qos low" is an option and its value.
        is_pair = re.match(r"--?[\w-]+\s", word)
        arguments += shlex.split(word) if is_pair else [word]
    return arguments


def _option(name: str, value: object) -> str:
    name = name.lstrip("-").replace("_", "-")
    name = _SHORT.get(name, name)
    if len(name) == 1:
        return f"-{name}" if value is True else f"-{name}{value}"
    return f"--{name}" if value is True else f"--{name}={value}"


def _by_name(arguments: list[str]) -> dict[str, str]:
    """Each option's value, by its long name. `sbatch` would run any other word as the script."""
    values: dict[str, str] = {}
    lacks_value = ""  # the name of the option before, if this argument may be its value
    for argument in arguments:
        if argument.startswith("--"):
            name, _, value = argument[2:].partition("=")
        elif argument.startswith("-") and len(argument) > 1:
            name = _SHORT.get(argument[1], argument[1])
            value = argument[2:]
        elif lacks_value:
            name = lacks_value
            value = argument
        else:
            raise ValueError(f"Each of options must begin with a dash, as --{argument} would.")
        values[name] = value
        lacks_value = "" if value else name
    return values


def _as_lines(setup: object) -> list[str]:
    lines = [setup] if isinstance(setup, str) else setup or []
    if not isinstance(lines, Sequence) or not all(isinstance(line, str) for line in lines):
        raise TypeError(
            f'setup must be a list of shell lines, as ["module load x"], not {setup!r}.'
        )
    # `sbatch` reads these only before a script's first command.
    if directive := re.search(r"^\s*#SBATCH\s+(.*)", "\n".join(lines), re.MULTILINE):
        raise ValueError(f"setup cannot hold #SBATCH. Write options=[{directive[1]!r}] instead.")
    return [line.replace("\r\n", "\n") for line in lines]
