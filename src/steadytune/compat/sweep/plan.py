"""A sweep file and the command's options, checked and put together as a `Tuner`."""

import os
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from steadytune.backends import LocalBackend
from steadytune.backends.ray import is_ray_in_use
from steadytune.compat.sweep.command_line import CommandLine
from steadytune.compat.sweep.document import read_document
from steadytune.compat.sweep.early_terminate import read_early_terminate
from steadytune.compat.sweep.entries import Entry, blaming, quoted, require
from steadytune.compat.sweep.goals import read_goals
from steadytune.compat.sweep.parameters import read_parameters
from steadytune.compat.sweep.searches import (
    BayesSearch,
    FailureStreak,
    GridSearch,
    RandomSearch,
    Target,
)
from steadytune.compat.sweep.section import Section
from steadytune.compat.sweep.trainable import SweepCommand
from steadytune.config import (
    DEFAULT_STORAGE_PATH,
    CheckpointConfig,
    FailureConfig,
    ResumeConfig,
    RunConfig,
    SyncConfig,
    TuneConfig,
    check_file_name,
)
from steadytune.schedulers import TrialScheduler
from steadytune.search.optuna import require_optuna
from steadytune.search.random_source import random_chooser
from steadytune.space.compiled import Space
from steadytune.storage.stores.locations import open_store
from steadytune.tuner import Tuner
from steadytune.worker.command import macros
from steadytune.worker.command.command import Command
from steadytune.worker.wrappers import with_resources

_LABELS = ("name", "description", "project", "entity")
_FOR_LAUNCHER = ("job", "image_uri", "docker_image_uri", "controller", "scheduler")
_KEYS = (
    *("program", "command", "method", "parameters", "metric", "metrics"),
    *("run_cap", "early_terminate", "steadytune", "apiVersion", "kind"),
    *_LABELS,
    *_FOR_LAUNCHER,
)


@dataclass(frozen=True)
class Options:
    """What the command's options say. Each wins over the file, but that `run_cap` is a cap."""

    storage_path: str | None = None
    name: str | None = None
    count: int | None = None
    max_concurrent: int | None = None
    cpus: float | None = None
    gpus: float | None = None
    backend: str | None = None


class Plan:
    """All that a sweep will do. Making one raises on whatever is wrong, and writes nothing."""

    def __init__(self, path: str, options: Options) -> None:
        self._options = options
        self._root = root = read_document(path)
        self._fields = fields = _top_fields(root)
        self.section = Section(fields.get("steadytune"))
        self.labels = {key: fields[key].text() for key in _LABELS if key in fields}
        self.method = self._read_method()
        self.goals = read_goals(fields, self.method)
        parameters = require(root, fields, "parameters", "{lr: {values: [0.1, 0.01]}}")
        self.space = read_parameters(parameters, is_grid=self.method == "grid")
        self._compiled = Space(self.space)
        self._limit = self._read_limit()
        self.target = Target(self.goals)
        self.failure_streak = FailureStreak()
        self.scheduler = self._read_scheduler()
        self.backend = self.section.backend(options.backend)
        self.resources = self.section.resources(cpus=options.cpus, gpus=options.gpus)
        self.tune_config = self._tune_config()
        self.run_config = self._run_config(path)
        self._command_line = CommandLine(root, fields)
        trainable = with_resources(self._command(), self.resources)
        with blaming(fields.get("steadytune", root), self.section.fields):
            self.tuner = Tuner(
                trainable,
                param_space=self.space,
                tune_config=self.tune_config,
                run_config=self.run_config,
                backend=self.backend,
            )
        self.notes = root.source.notes

    def _read_method(self) -> str:
        entry = require(self._root, self._fields, "method", "random")
        if entry.text().lower() == "custom":
            raise entry.error(
                "The method 'custom' needs W&B's controller. Use grid, random or bayes."
            )
        return entry.word(("grid", "random", "bayes"))

    @property
    def count(self) -> int | None:
        """How many configs a new experiment gets, or None if they never end."""
        if self.method != "grid":
            return self._limit
        return min(self._limit or self._compiled.size, self._compiled.size)

    @property
    def location(self) -> str:
        """The experiment's folder, or its address in a bucket."""
        config = self.run_config
        root = config.storage_path or DEFAULT_STORAGE_PATH
        return open_store(root, config.storage_options, name=config.name or "").locate()

    def _read_limit(self) -> int | None:
        """The most trials that the experiment may have in all."""
        count = self._options.count
        if entry := self._fields.get("run_cap"):
            cap = entry.whole(above=0)
            if count is not None and count > cap:
                entry.note(f"'run_cap' allows {cap} trials, not the {count} of --count. Raise it.")
            count = cap if count is None else min(count, cap)
        return count

    def _need_metric(self, entry: Entry, user: str) -> None:
        if not self.goals:
            raise entry.error(f"{user} needs a metric, as in `metric: {{name: val_loss}}`.")

    def _read_scheduler(self) -> TrialScheduler | None:
        early = self._fields.get("early_terminate")
        own = self.section.fields.get("scheduler")
        if early and own:
            raise own.error("The sweep has both 'scheduler' and 'early_terminate'. Keep one.")
        if early:
            self._need_metric(early, "'early_terminate'")
            return read_early_terminate(early)
        return self.section.scheduler()

    def _search(self) -> Any:
        search: Any
        if self.method == "grid":
            search = GridSearch(max_trials=self._limit)
        elif self.method == "random":
            search = RandomSearch()
        else:
            entry = self._fields["method"]
            self._need_metric(entry, "The method 'bayes'")
            with blaming(entry):
                require_optuna("The method 'bayes'")
            search = BayesSearch(self.goals)
        if len(self.goals) > 1:
            search._objectives = {goal.metric: goal.mode for goal in self.goals}
        search._search_ends = [self.target]
        if self.count is None:
            search._search_ends.append(self.failure_streak)
        return search

    def _tune_config(self) -> TuneConfig:
        given: dict[str, Any] = {"search_alg": self._search(), "scheduler": self.scheduler}
        if self.method != "grid":  # One sample covers the whole grid.
            given["num_samples"] = -1 if self.count is None else self.count
        if self.goals:
            given |= {"metric": self.goals[0].metric, "mode": self.goals[0].mode}
        if self._options.max_concurrent is not None:
            given["max_concurrent_trials"] = self._options.max_concurrent
        config: TuneConfig = self.section.settings(TuneConfig, **given)
        return config

    def _run_config(self, path: str) -> RunConfig:
        section = self.section
        name = PurePath(path).stem if self._options.name is None else self._options.name
        for part in name.split("/"):
            check_file_name("The experiment's name (--name)", part)
        given = {
            "name": name,
            "resume": section.settings(ResumeConfig),
            "checkpoint_config": section.settings(CheckpointConfig),
            "failure_config": section.settings(FailureConfig),
            "sync_config": section.settings(SyncConfig),
        }
        if self._options.storage_path is not None:
            given["storage_path"] = self._options.storage_path
        config: RunConfig = section.settings(RunConfig, **given)
        return config

    def _command(self) -> SweepCommand:
        section = self.section
        line = self._command_line
        given: dict[str, Any] = {
            "env": section.texts("env"),
            "cwd": section.text("cwd"),
            "metrics": section.texts("metrics"),
        }
        for key in given.keys() & section.fields.keys():
            entry = section.fields[key]
            with blaming(entry, None if key == "cwd" else entry.mapping()):
                Command(line.arguments, **{key: given[key]})
        line.check_config_names(self.space)
        self._check_programs(given["cwd"], given["env"])
        return SweepCommand(
            line.arguments,
            objectives=[goal.metric for goal in self.goals],
            mode=section.wandb_mode(),
            labels={key: text for key, text in self.labels.items() if key != "description"},
            **given,
        )

    def _check_programs(self, cwd: str | None, variables: dict[str, str]) -> None:
        if "${" in (cwd or ""):
            return  # Each trial may have a folder of its own.
        folder = os.path.expanduser(cwd or ".")
        if not os.path.isdir(folder):
            raise self.section.fields["cwd"].error(f"There is no folder {quoted(folder)}.")
        self._command_line.check_files(folder)
        if isinstance(self.backend, LocalBackend) or not (self.backend or is_ray_in_use()):
            self._command_line.check_machine(folder, variables)

    def first_commands(self, limit: int) -> list[list[str]]:
        """The commands of a new experiment's first trials. Without a seed, they are examples."""
        seed = self.tune_config.seed or 0
        commands = []
        for number in range(limit if self.count is None else min(limit, self.count)):
            key = f"{seed}:{number}"
            point = number if self.method == "grid" else 0
            variant = next(self._compiled.variants(point, random_chooser(key), key))
            values = macros.Values(variant.config)
            commands.append(macros.expand(self._command_line.arguments, values))
        return commands


def _top_fields(root: Entry) -> dict[str, Entry]:
    """The file's keys, without those that do nothing here, which get a note."""
    if not isinstance(root.content, dict):
        raise root.error("A sweep file is a mapping, with lines such as `method: random`.")
    holders = [key for key, entry in root.content.items() if entry.has_anchor and key not in _KEYS]
    fields = root.fields([*_KEYS, *holders])
    for key in fields.keys() & holders:
        fields[key].note(f"{quoted(key)} is not a key of a sweep. Only its anchor is used.")
    for key in fields.keys() & _FOR_LAUNCHER:
        advice = " Ours goes in the `steadytune:` section." if key == "scheduler" else ""
        fields[key].note(f"{key!r} is for W&B's own launcher, and is not used.{advice}")
    if "kind" in fields:
        fields["kind"].word(["sweep"])
    if "apiVersion" in fields:
        fields["apiVersion"].note("'apiVersion' is not used.")
    return fields
