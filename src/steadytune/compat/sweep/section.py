"""Reads the `steadytune:` section, whose keys are the arguments of the API."""

from collections.abc import Callable
from typing import Any

from steadytune.backends import LocalBackend, SlurmBackend
from steadytune.backends.base import Backend
from steadytune.backends.ray import RayBackend
from steadytune.compat.sweep.entries import Entry, blaming, require
from steadytune.compat.sweep.parameters import read_parameter
from steadytune.config import (
    CheckpointConfig,
    FailureConfig,
    ResumeConfig,
    RunConfig,
    SyncConfig,
    TuneConfig,
)
from steadytune.errors import check_number, did_you_mean
from steadytune.resources import as_resources
from steadytune.schedulers import TrialScheduler, create_scheduler

_BACKENDS: dict[str, Callable[..., Backend]] = {
    "local": LocalBackend,
    "ray": RayBackend,
    "slurm": SlurmBackend,
}


def _texts(entry: Entry) -> dict[str, str]:
    return {key: item.text() for key, item in entry.mapping().items()}


def _list_of_texts(entry: Entry) -> list[str]:
    return [item.text() for item in entry.items()]


def _numbers(entry: Entry) -> dict[str, float]:
    return {key: item.number() for key, item in entry.mapping().items()}


def _values(entry: Entry) -> dict[str, Any]:
    return {key: item.value() for key, item in entry.mapping().items()}


def _one_of(*words: str) -> Callable[[Entry], str]:
    return lambda entry: entry.word(words)


def _retries(entry: Entry) -> int:
    return entry.whole(above=-1)  # Without a limit, a broken script would run for ever.


# The keys that go to each class of settings, with what reads their values.
_ARGUMENTS: dict[type, dict[str, Callable[[Entry], Any]]] = {
    TuneConfig: {
        "seed": Entry.whole,
        "time_budget_s": Entry.number,
        "max_concurrent_trials": Entry.whole,
        "warm_start": Entry.value,
        "constraints": _list_of_texts,
        "repeats": Entry.whole,
        "skip_duplicates": Entry.flag,
    },
    RunConfig: {
        "stop": _numbers,
        "verbose": Entry.whole,
        "log_to_file": Entry.value,
        "storage_path": Entry.text,
        "storage_options": _values,
    },
    CheckpointConfig: {
        "num_to_keep": Entry.whole,
        "checkpoint_score_attribute": Entry.text,
        "checkpoint_score_order": _one_of("min", "max"),
        "keep_best_trials": Entry.whole,
        "upload": _one_of("background", "blocking"),
    },
    FailureConfig: {
        "max_failures": _retries,
        "fail_fast": Entry.flag,
        "stall_timeout_s": Entry.number,
    },
    SyncConfig: {
        "sync_period": Entry.number,
        "sync_timeout": Entry.number,
        "sync_artifacts": Entry.flag,
        "max_staged_bytes": Entry.whole,
    },
    ResumeConfig: {"errored": _one_of("skip", "resume", "restart")},
}
KEYS = (
    *("scheduler", "backend", "resources", "metrics", "env", "cwd", "wandb"),
    *(key for readers in _ARGUMENTS.values() for key in readers),
)
# Words that people may try, which are too far from the key for a guess by spelling.
_OTHER_WORDS = {
    "retries": "max_failures",
    "retention": "num_to_keep",
    "patterns": "metrics",
    "output_patterns": "metrics",
    "cpus": "resources",
    "gpus": "resources",
}


class Section:
    """The section's settings. Those that it leaves out have the API's defaults."""

    def __init__(self, entry: Entry | None) -> None:
        for word, given in (entry.mapping() if entry else {}).items():
            if word in _OTHER_WORDS:
                raise given.error(f"There is no key {word!r}. Did you mean {_OTHER_WORDS[word]!r}?")
        self.fields = entry.fields(KEYS) if entry else {}

    def settings(self, kind: type, **others: Any) -> Any:
        """An instance of one of the classes of settings. `others` win over the section's keys."""
        readers = _ARGUMENTS[kind]
        fields = {key: entry for key, entry in self.fields.items() if key in readers}
        arguments = {key: readers[key](entry) for key, entry in fields.items()}
        if fields:
            with blaming(next(iter(fields.values())), fields):
                kind(**arguments)
        return kind(**arguments | others)

    def text(self, key: str) -> str | None:
        return self.fields[key].text() if key in self.fields else None

    def texts(self, key: str) -> dict[str, str]:
        return _texts(self.fields[key]) if key in self.fields else {}

    def wandb_mode(self) -> str:
        entry = self.fields.get("wandb")
        return entry.word(("disabled", "offline", "online")) if entry else "disabled"

    def resources(self, *, cpus: float | None, gpus: float | None) -> dict[str, float]:
        """What each trial holds. The two arguments come from the command's options, and win."""
        resources: dict[str, float] = {"cpu": 1}
        if entry := self.fields.get("resources"):
            for name, amount in _numbers(entry).items():
                is_plural = name.lower() in ("cpus", "gpus")
                resources[name[:3].lower() if is_plural or name in ("CPU", "GPU") else name] = (
                    amount
                )
            with blaming(entry, entry.mapping()):
                as_resources(resources)
        for name, given in (("cpu", cpus), ("gpu", gpus)):
            if given is not None:
                check_number(f"--{name}s", given, least=0)
                resources[name] = given
        as_resources(resources)
        return resources

    def scheduler(self) -> TrialScheduler | None:
        entry = self.fields.get("scheduler")
        if entry is None:
            return None
        name, fields = _name_and_fields(entry, example="asha")
        arguments = {key: given.value() for key, given in fields.items()}
        if mutations := fields.get("hyperparam_mutations"):
            arguments["hyperparam_mutations"] = {
                key: _mutation(given) for key, given in mutations.mapping().items()
            }
        with blaming(name, fields):
            return create_scheduler(name.text(), **arguments)

    def backend(self, chosen: str | None) -> Backend | None:
        """`chosen` is the command's option. The file's settings apply if it names the same."""
        if chosen is not None and chosen not in _BACKENDS:
            guess = did_you_mean(chosen, _BACKENDS)
            raise ValueError(f"--backend must be local, ray or slurm, not {chosen!r}.{guess}")
        entry = self.fields.get("backend")
        if entry is None:
            return _BACKENDS[chosen]() if chosen else None
        name, fields = _name_and_fields(entry, example="ray")
        make = _BACKENDS[name.word(_BACKENDS)]
        if chosen and _BACKENDS[chosen] is not make:
            return _BACKENDS[chosen]()
        if resources := fields.get("resources"):
            _numbers(resources)
        with blaming(name, fields):
            return make(**{key: given.value() for key, given in fields.items()})


def _name_and_fields(entry: Entry, example: str) -> tuple[Entry, dict[str, Entry]]:
    """Read a bare name, or a mapping of `name` and arguments."""
    if isinstance(entry.content, str):
        return entry, {}
    fields = entry.mapping()
    name = require(entry, fields, "name", example)
    return name, {key: given for key, given in fields.items() if key != "name"}


def _mutation(entry: Entry) -> Any:
    """What PBT may change a parameter to: a list, or a distribution as in `parameters`."""
    return (
        entry.value() if isinstance(entry.content, list) else read_parameter(entry, is_grid=False)
    )
