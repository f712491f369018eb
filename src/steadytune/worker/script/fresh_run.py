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
    def __init__(self, load_job: Callable[[], WorkerSetup], link: Link) -> None:
        """Each call of `load_job` gives new copies of the trainable and its data."""
        self._load_job = load_job
        self._link = link
        self._job: WorkerSetup | None = None
        self._folder = ""  # the trial's
        self._threads: set[threading.Thread] = set()  # those that are not the trial's
        self._is_spent = False  # whether the process has ended what another trial would need

    def set(self, start: Start, has_instance: bool = False) -> tuple[WorkerSetup, dict[Any, Any]]:
        """An attempt's job and config. A class's instance that lives on keeps the job it has."""
        self._folder = start.folder
        if self._job is None or not has_instance:
            ending.collect_exit_handlers()
            self._threads = set(threading.enumerate())
            if self._job:
                os.chdir(self._job.launch_dir)
            self._job = self._load_job()
            # Daemons that modules start on import serve every trial of this process.
            self._threads.update(thread for thread in threading.enumerate() if thread.daemon)
        config = _config_of(start)
        notices.deliver(self._link.send)
        return self._job, config

    def set_anew(self, session: Session) -> dict[Any, Any]:
        """Give a running attempt a fresh job, as its instance is gone. Returns the new config."""
        with contextlib.chdir(os.getcwd()):
            session.job, config = self.set(session.start)
        return config

    @property
    def keeps_instance(self) -> bool:
        """Whether the trainable is a class whose instance may become the next trial."""
        job = self._job
        if job is None or not job.reuse or not isinstance(job.trainable, type):
            return False
        return overrides(job.trainable, "reset_config") or overrides(job.trainable, "reset")

    def wait_for_threads(self, session: Session) -> None:
        """Let the threads of a function that has returned go on, since they may still report."""
        if not session.is_class:
            self._join_threads(
                progress=lambda: session.progress.iteration, was_stopped=not session.has_returned
            )

    def clear(self, has_failed: bool = False) -> bool:
        """End an attempt as a script ends. Returns whether this process may take another."""
        is_reusable = bool(self._job and self._job.reuse and not has_failed)
        if not (is_reusable and self.keeps_instance):
            self._join_threads(progress=lambda: 0)
            is_reusable = is_reusable and not self._is_spent and not ending.may_have_registered()
            ending.run_exit_handlers(is_last=False)
            if is_reusable and ending.could_disturb(ending.started_since(self._threads)):
                is_reusable = False
            if not is_reusable:
                ending.run_exit_handlers(is_last=True)
            ending.close_files(list(main_module.namespace().values()), is_last=not is_reusable)
        if is_reusable:
            ending.close_log_files(self._folder)
        notices.deliver(self._link.send)
        return is_reusable

    def _join_threads(self, progress: Callable[[], int], was_stopped: bool = False) -> None:
        threads = ending.started_since(self._threads)
        if not self._is_spent and not all(thread.daemon for thread in threads):
            self._is_spent = True
            ending.join_threads(self._threads, progress, was_stopped)


def _config_of(start: Start) -> dict[Any, Any]:
    nodes = pickled_nodes(start.config) if start.pickles else ()
    names = {node["key"]: node.get("names", ()) for node in nodes}
    objects = {key: main_module.loads(start.pickles[key], names=names[key]) for key in names}
    config: dict[Any, Any] = decode(start.config, objects.__getitem__)
    return config
