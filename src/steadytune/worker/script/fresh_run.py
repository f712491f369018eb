"""`FreshRun`: makes a worker's process like a fresh run of the script, for each of its attempts."""

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any

from steadytune.experiment.objects import pickled_nodes
from steadytune.experiment.values import decode
from steadytune.worker import notices
from steadytune.worker.messages import Start
from steadytune.worker.script import ending, main_module
from steadytune.worker.session import Link, Session
from steadytune.worker.setup import WorkerSetup
from steadytune.worker.trainable import overrides


class FreshRun:
    """Gives each attempt a new copy of the script's objects, and cleans up after it.

    It also decides whether the process is clean enough to be reused.
    """

    def __init__(self, load_setup: Callable[[], WorkerSetup], link: Link) -> None:
        """Each call of `load_setup` gives new copies of the trainable and its data."""
        self._load_setup = load_setup
        self._link = link
        self._setup: WorkerSetup | None = None
        self._trial_folder = ""
        self._other_threads: set[threading.Thread] = set()  # those that are not the trial's
        self._is_spent = False  # whether its pools were shut down, which rules out reuse

    def begin_attempt(
        self, start: Start, has_instance: bool = False
    ) -> tuple[WorkerSetup, dict[Any, Any]]:
        """Load an attempt's setup and config. An instance that lives on keeps its setup."""
        self._trial_folder = start.folder
        if self._setup is None or not has_instance:
            ending.collect_exit_handlers()
            self._other_threads = set(threading.enumerate())
            if self._setup:
                os.chdir(self._setup.launch_dir)
            self._setup = self._load_setup()
            # Daemons that modules start on import serve every trial of this process.
            self._other_threads.update(thread for thread in threading.enumerate() if thread.daemon)
        config = _config_of(start)
        notices.deliver(self._link.send)
        return self._setup, config

    def reload_setup(self, session: Session) -> dict[Any, Any]:
        """Give a running attempt a fresh setup, as its instance is gone. Returns the new config."""
        with contextlib.chdir(os.getcwd()):
            session.setup, config = self.begin_attempt(session.start)
        return config

    @property
    def keeps_instance(self) -> bool:
        """Whether the trainable is a class whose instance may become the next trial."""
        setup = self._setup
        if setup is None or not setup.reuse or not isinstance(setup.trainable, type):
            return False
        return overrides(setup.trainable, "reset_config") or overrides(setup.trainable, "reset")

    def wait_for_threads(self, session: Session) -> None:
        """Let the threads of a function that has returned go on, since they may still report."""
        if not session.is_class:
            self._join_threads(
                progress=lambda: session.progress.iteration, was_stopped=not session.has_returned
            )

    def end_attempt(self, has_failed: bool = False) -> bool:
        """End an attempt as a script ends. Returns whether this process may take another."""
        is_reusable = bool(self._setup and self._setup.reuse and not has_failed)
        if not (is_reusable and self.keeps_instance):
            is_reusable = self._end_script(is_reusable)
        if is_reusable:
            ending.close_log_files(self._trial_folder)
        notices.deliver(self._link.send)
        return is_reusable

    def _end_script(self, wants_reuse: bool) -> bool:
        """Join threads, run exit handlers and close files. Returns whether reuse is still safe."""
        self._join_threads(progress=lambda: 0)
        is_reusable = wants_reuse and not self._is_spent and not ending.may_have_registered()
        ending.run_exit_handlers(is_last=False)
        if is_reusable and ending.could_disturb(ending.started_since(self._other_threads)):
            is_reusable = False
        if not is_reusable:
            ending.run_exit_handlers(is_last=True)
        ending.close_files(list(main_module.namespace().values()), is_last=not is_reusable)
        return is_reusable

    def _join_threads(self, progress: Callable[[], int], was_stopped: bool = False) -> None:
        threads = ending.started_since(self._other_threads)
        if not self._is_spent and not all(thread.daemon for thread in threads):
            self._is_spent = True
            ending.join_threads(self._other_threads, progress, was_stopped)


def _config_of(start: Start) -> dict[Any, Any]:
    """Decode the config. The classes and functions in it join the script's module."""
    nodes = pickled_nodes(start.config) if start.pickles else ()
    names = {node["key"]: node.get("names", ()) for node in nodes}
    objects = {key: main_module.loads(start.pickles[key], names=names[key]) for key in names}
    config: dict[Any, Any] = decode(start.config, objects.__getitem__)
    return config
