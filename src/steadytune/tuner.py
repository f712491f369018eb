"""`Tuner`: the way to start, or to continue, a search."""

import contextlib
import dataclasses
import functools
import itertools
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steadytune.backends import default_backend
from steadytune.backends.base import Backend
from steadytune.config import (
    DEFAULT_STORAGE_PATH,
    ResumeConfig,
    ResumeType,
    RunConfig,
    TuneConfig,
)
from steadytune.driver import definition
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

    `trainable` is a function that takes a config and calls `report`, or a `Trainable` class.
    `tune_config` says what to search for and how, and `run_config` where to store the run and when
    to stop a trial. Without a `backend`, trials run on Ray if it is in use, and otherwise on this
    machine. Settings that are wrong or contradict each other raise here, before anything is stored.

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
        # `fit` and `restore` set these. `_restored` is the number of the run that `restore` found.
        self._store: Store | None = None
        self._run: Run | None = None
        self._restored: int | None = None
        self._results: ResultGrid | None = None
        # These two are made here only for their checks. Each `fit` makes its own.
        settings = self._settings()
        TuningMethods(settings, settings.given_seed() or 0, Objects())

    def _settings(self) -> RunSettings:
        return RunSettings(self._trainable, self._space, self._tune_config, self._run_config)

    def fit(self) -> ResultGrid:
        """Run the search, and return its results.

        A trial that fails does not make it raise, unless `fail_fast="raise"`: see
        `ResultGrid.errors`. It raises `TuneError` if the run itself cannot go on. Ctrl-C stops the
        run in order and then raises `KeyboardInterrupt`. `get_results` has the results so far.
        """
        fill_standard_descriptors()
        settings = self._settings()
        if self._restored is not None and self._store:
            # Raise if the run has vanished. Taking the lock would make its folder anew.
            find_run(self._store, self._restored)
        with contextlib.ExitStack() as undo:
            store = self._store or self._new_store(undo)
            return self._fit(settings, store)

    def _fit(self, settings: RunSettings, store: Store) -> ResultGrid:
        """Get workers from the backend, run one driver, and keep its results even if it raises."""
        experiment = self._run_config.name or os.path.basename(store.locate())
        worker_setup = settings.worker_setup(experiment, store)
        backend = self._backend or default_backend()
        workers = backend._open(worker_setup, settings.controller.request)
        call = None
        try:
            # Only now, so that the driver's imports run beside those of the workers' process.
            from steadytune.driver.fit import FitCall

            call = FitCall(settings, store, self._restored, backend._scratch_folder())
            call.fit(workers)
        finally:
            workers.close(allow_cleanup=False)
            if call and call.run:
                self._store = store
                self._run = call.run
                self._results = call.results
        results = self.get_results()
        failures = self._run_config.failure_config
        should_raise = failures and isinstance(failures.fail_fast, str)  # The only one is "raise".
        if call.first_failed and should_raise:
            folder = store.locate(call.first_failed.created.folder)
            raise next(each.error for each in results if each.error and each.path == folder)
        return results

    def _new_store(self, undo: contextlib.ExitStack) -> Store:
        """The experiment's store. Without a name, it gets one from the trainable and the time.

        A folder that is made for such a name is removed by `undo` if it stays empty.
        """
        config = self._run_config
        root = config.storage_path or DEFAULT_STORAGE_PATH
        open_named = functools.partial(
            open_store, root, config.storage_options, config.storage_filesystem
        )
        if config.name:
            return open_named(name=config.name)
        stem = re.sub(r"\W", "", self._trainable.__name__)[:50]
        stem += time.strftime("_%Y-%m-%d_%H-%M-%S")
        store = open_named(name=stem)
        if not isinstance(store, Disk):
            # In a bucket no name can be claimed without writing, so add random digits.
            return open_named(name=f"{stem}_{os.urandom(2).hex()}")
        counts = itertools.count(2)
        while not _claim(Path(store.locate()), undo):
            store = open_named(name=f"{stem}_{next(counts)}")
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

        Those are unpickled, so restore only experiments that you trust. `trainable` is not stored:
        give it again, under the same name. A `param_space` replaces the stored one, and `run`
        picks a run other than the newest.

        Unfinished trials go on, unless `resume_unfinished` is false. Failed trials stay failed,
        unless `resume_errored` continues them from their checkpoints, or `restart_errored` begins
        them again. If both are given, they are continued.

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
        if resume_errored:
            errored = ResumeType.RESUME
        elif restart_errored:
            errored = ResumeType.RESTART
        else:
            errored = ResumeType.SKIP
        unfinished = ResumeType.RESUME if resume_unfinished else ResumeType.SKIP
        run_config = dataclasses.replace(
            run_config,
            name=_experiment_name(found.store),
            resume=ResumeConfig(unfinished=unfinished, errored=errored),
            storage_options=storage_options,
        )
        tuner = cls(
            trainable,
            param_space=space,
            tune_config=tune_config,
            run_config=run_config,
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
        # Only an instance comes here, so `Tuner.restore` works and `tuner.restore` is refused.
        if name == "restore":
            raise AttributeError(
                "restore makes a new Tuner, and would ignore this one's settings. "
                "Call Tuner.restore(path, trainable), or use RunConfig(resume=True)."
            )
        return super().__getattribute__(name)


def _experiment_name(store: Store) -> str:
    """The name of the store's folder, or a stand-in if `RunConfig` would refuse that name."""
    name = os.path.basename(store.locate())
    try:
        RunConfig(name=name)
    except ValueError:
        return "experiment"
    return name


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
