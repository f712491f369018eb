"""`Tuner`: the way to start, or to continue, a search."""

import contextlib
import dataclasses
import functools
import itertools
import os
import re
import secrets
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steadytune.backends import LocalBackend
from steadytune.backends.base import Backend
from steadytune.backends.ray import RayBackend, is_ray_in_use
from steadytune.config import (
    DEFAULT_STORAGE_PATH,
    ResumeConfig,
    ResumeType,
    RunConfig,
    TuneConfig,
)
from steadytune.driver import definition
from steadytune.driver.fit import FitCall
from steadytune.driver.methods import TuningMethods
from steadytune.driver.settings import RunSettings
from steadytune.driver.streams import fill_standard_descriptors
from steadytune.errors import TuneError, refuses_unknown_arguments
from steadytune.experiment.objects import Objects
from steadytune.results.grid import ResultGrid
from steadytune.storage.run import Run, find_run, runs_in
from steadytune.storage.stores.base import Disk, Store
from steadytune.storage.stores.locations import open_store
from steadytune.worker.wrappers import wrap


@refuses_unknown_arguments
class Tuner:
    """Runs `trainable` with configs drawn from `param_space`.

    tuner = Tuner(train, param_space={"lr": loguniform(1e-4, 1e-1)},
                  tune_config=TuneConfig(metric="loss", mode="min", num_samples=20))
    best = tuner.fit().get_best_result()
    """

    def __init__(
        self,
        trainable: Any = None,
        *,
        param_space: dict[Any, Any] | None = None,
        tune_config: TuneConfig | None = None,
        run_config: RunConfig | None = None,
        backend: Backend | None = None,
    ) -> None:
        for name, value, kind, wanted in (
            ("tune_config", tune_config, TuneConfig, "TuneConfig"),
            ("run_config", run_config, RunConfig, "RunConfig"),
            ("backend", backend, Backend, "LocalBackend or RayBackend"),
        ):
            if value is not None and not isinstance(value, kind):
                raise TypeError(f"{name} must be a steadytune.{wanted}, not {value!r}.")
        self._trainable = wrap(trainable)
        self._space = {} if param_space is None else param_space
        self._tune_config = tune_config or TuneConfig()
        self._run_config = run_config or RunConfig()
        self._backend = backend
        self._store: Store | None = None
        self._run: Run | None = None
        self._restored: int | None = None
        self._results: ResultGrid | None = None
        plan = self._plan()
        TuningMethods(plan, plan.given_seed() or 0, Objects())  # for its checks

    def _plan(self) -> RunSettings:
        return RunSettings(self._trainable, self._space, self._tune_config, self._run_config)

    def fit(self) -> ResultGrid:
        """Run the search. Trials that fail do not make it raise: see `ResultGrid.errors`."""
        fill_standard_descriptors()
        plan = self._plan()
        if self._restored is not None and self._store:
            find_run(self._store, self._restored)  # or taking the lock would make a folder anew
        with contextlib.ExitStack() as undo:
            return self._fit(plan, self._store or self._new_store(undo))

    def _fit(self, plan: RunSettings, store: Store) -> ResultGrid:
        job = plan.worker_setup(self._run_config.name or os.path.basename(store.locate()), store)
        backend = self._backend or (RayBackend() if is_ray_in_use() else LocalBackend())
        workers = backend._open(job, plan.rules.request)
        fitting = FitCall(plan, store, self._restored)
        try:
            fitting.fit(workers)
        finally:
            workers.close(patient=False)
            if fitting.run:
                self._store = store
                self._run = fitting.run
                self._results = fitting.results
        results = self.get_results()
        failures = self._run_config.failure_config
        if fitting.first_failed and failures and isinstance(failures.fail_fast, str):
            folder = store.locate(fitting.first_failed.created.folder)
            raise next(each.error for each in results if each.error and each.path == folder)
        return results

    def _new_store(self, undo: contextlib.ExitStack) -> Store:
        config = self._run_config
        root = config.storage_path or DEFAULT_STORAGE_PATH
        named = functools.partial(
            open_store, root, config.storage_options, config.storage_filesystem
        )
        if config.name:
            return named(name=config.name)
        stem = re.sub(r"\W", "", self._trainable.__name__)[:50]
        stem += time.strftime("_%Y-%m-%d_%H-%M-%S")
        store = named(name=stem)
        counts = itertools.count(2)
        if not isinstance(store, Disk):  # where no name can be claimed without writing
            return named(name=f"{stem}_{secrets.token_hex(2)}")
        while not _claim(Path(store.locate()), undo):
            store = named(name=f"{stem}_{next(counts)}")
        return store

    def get_results(self) -> ResultGrid:
        """The results so far: after `fit`, even one that raised, or after `restore`."""
        if self._run is None:
            raise RuntimeError("There are no results yet. Call fit(), or use Tuner.restore(path).")
        if self._results is None:
            self._results = ResultGrid(self._run, self._run.read())
        return self._results

    @classmethod
    def restore(
        cls,
        path: str | os.PathLike[str],
        trainable: Any,
        resume_unfinished: bool = True,
        resume_errored: bool = False,
        restart_errored: bool = False,
        param_space: dict[Any, Any] | None = None,
        storage_filesystem: Any = None,
        *,
        run: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        backend: Backend | None = None,
    ) -> "Tuner":
        """A Tuner whose `fit` continues the experiment at `path`, with its stored settings.

        Those are unpickled, so restore only experiments that you trust.

            Tuner.restore("results/digits", train, resume_errored=True).fit()
        """
        found = find_run(open_store(path, storage_options, storage_filesystem), run)
        state = found.read()
        name = wrap(trainable).__name__
        stored_name = state.opened.trainable
        if name != stored_name:
            raise TuneError(
                f"{found.store.locate()} ran the trainable {stored_name!r}, not {name!r}. "
                "Pass that one, or run the script with RunConfig(resume=True) to change it."
            )
        space, tune_config, run_config = definition.load(found, state, param_space)
        errored = ResumeType.RESTART if restart_errored else ResumeType.SKIP
        resume = ResumeConfig(
            unfinished=ResumeType.RESUME if resume_unfinished else ResumeType.SKIP,
            errored=ResumeType.RESUME if resume_errored else errored,
        )
        experiment = "experiment"
        with contextlib.suppress(ValueError):
            experiment = RunConfig(os.path.basename(found.store.locate())).name or experiment
        tuner = cls(
            trainable,
            param_space=space,
            tune_config=tune_config,
            run_config=dataclasses.replace(
                run_config, name=experiment, resume=resume, storage_options=storage_options
            ),
            backend=backend,
        )
        tuner._store = found.store
        tuner._run = found
        tuner._restored = found.number
        tuner._results = ResultGrid(found, state)
        return tuner

    @classmethod
    def can_restore(
        cls,
        path: str | os.PathLike[str],
        storage_filesystem: Any = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> bool:
        """Whether `path` holds an experiment. If that cannot be told, it raises."""
        return bool(runs_in(open_store(path, storage_options, storage_filesystem)))

    def __getattribute__(self, name: str) -> Any:
        if name == "restore":
            raise AttributeError(
                "restore makes a new Tuner, and would ignore this one's settings. "
                "Call Tuner.restore(path, trainable), or use RunConfig(resume=True)."
            )
        return super().__getattribute__(name)


def _claim(folder: Path, undo: contextlib.ExitStack) -> bool:
    """Make the folder unless it exists, as one step, so that two drivers never choose the same."""
    missing = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    # Any other error comes again, and is explained, when the run is opened.
    with contextlib.suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            folder.mkdir()
        except FileExistsError:
            return False
        undo.callback(_remove_if_empty, missing)
    return True


def _remove_if_empty(folders: list[Path]) -> None:
    with contextlib.suppress(OSError):
        for folder in folders:
            folder.rmdir()
