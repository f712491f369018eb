"""`rerun`: one stored trial, in this process."""

import contextlib
import os
import tempfile
import time
from typing import Any, Literal

from steadytune.checkpoint import Checkpoint
from steadytune.errors import check_number
from steadytune.experiment.objects import Objects
from steadytune.experiment.state import Point
from steadytune.experiment.steps import Attempt, Step
from steadytune.results.result import Result
from steadytune.worker import session as sessions
from steadytune.worker.messages import Answer, Report, Reserve, Start
from steadytune.worker.runner import Runner
from steadytune.worker.setup import WorkerSetup
from steadytune.worker.wrappers import wrap


class _StandIn:
    """Answers as a driver would, and keeps the reports instead of storing them."""

    def __init__(self, until: int) -> None:
        self.reports: list[tuple[Report, float]] = []
        self._until = until
        self._answer = Answer.CONTINUE

    def send(self, message: object) -> None:
        self._answer = Answer.ROOM if isinstance(message, Reserve) else Answer.CONTINUE
        if isinstance(message, Report):
            self.reports.append((message, time.time()))
            if message.is_last or message.iteration >= self._until:
                self._answer = Answer.STOP

    def receive(self) -> Answer:
        return self._answer


def rerun(
    trainable: Any,
    result: Result,
    *,
    checkpoint: Checkpoint | Literal["latest"] | None = "latest",
    until: int | None = None,
    chdir_to_trial_dir: bool = True,
) -> list[dict[str, Any]]:
    """Run a stored trial again in this process, where `breakpoint()` works, and return its results.

    It starts where a resume would, from one of the trial's checkpoints, or with `checkpoint=None`
    from the beginning. It ends at iteration `until`: by default one past the trial's last, which
    is where a failed trial failed. Its exception is raised as it is. It works in a temporary
    folder, and writes nothing to the experiment. Objects in the config are unpickled.

        failed = next(result for result in tune.load("results/digits") if result.error)
        tune.rerun(train, failed)
    """
    if not isinstance(result, Result):
        raise TypeError("rerun takes a trainable and then a Result, such as load(path)[3].")
    if until is not None:
        check_number("until", until, least=1, whole=True)
    wrapped = wrap(trainable)
    view = result._view
    trial = result._trial
    wrapped.check_signature()
    point = _starting_point(result, checkpoint)
    stored = view.state.checkpoints.get(point.checkpoint or "")
    base = (stored.step.iteration, stored.step.total) if stored else (0, 0.0)
    objects = Objects(view.run.read_object)
    launch_dir = os.getcwd()
    job = WorkerSetup(
        wrapped.trainable,
        os.path.basename(view.run.store.locate()),
        launch_dir,
        wrapped.parameters,
        takes_checkpoint_dir=wrapped.takes_checkpoint_dir,
    )
    driver = _StandIn(until or max(trial.last.iteration if trial.last else 0, base[0]) + 1)
    with tempfile.TemporaryDirectory(prefix="steadytune-rerun-") as folder:
        os.mkdir(files := os.path.join(folder, "files"))
        # A copy, since code that is being debugged may well write into it.
        copy = view.checkpoint(stored).to_directory(f"{folder}/restored") if stored else None
        names = trial.id, 1, trial.created.name, folder
        metrics = stored.step.metrics if stored else {}
        start = Start(*names, point.config, {}, trial.resources, 0, copy, *base, metrics)
        runner = Runner(lambda: job, driver, job.log_files, "")
        outer = sessions.current
        with contextlib.chdir(files if chdir_to_trial_dir else launch_dir):
            try:
                runner.train(sessions.Session(job, start, driver), objects.decode(point.config))
                runner.close()
            finally:
                sessions.current = outer
    attempt = Attempt(trial.id, 1, point.config, None, *base, runner.process)
    return [
        Step(each.metrics, each.iteration, each.took, each.total, at, each.is_last, attempt).result(
            objects.decode
        )
        for each, at in driver.reports
    ]


def _starting_point(result: Result, checkpoint: object) -> Point:
    view = result._view
    trial = result._trial
    kept = view.readable(view.state.checkpoints[key] for key in trial.points)
    if checkpoint is None or (checkpoint == "latest" and not kept):
        return Point(None, trial.created.config, 0, None)
    for each in reversed(kept):
        if checkpoint in ("latest", view.checkpoint(each)):
            return trial.points[each.key]
    raise ValueError(
        f'checkpoint must be "latest", None or one that {trial.created.name} has kept, such as '
        f"result.get_best_checkpoint(), not {checkpoint!r}."
    )
