"""`rerun`: one stored trial, in this process."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import structs

from steadytune.checkpoint import Checkpoint
from steadytune.errors import check_number
from steadytune.experiment.objects import Objects
from steadytune.experiment.repeats import repeat_of, seed_of
from steadytune.experiment.state import CheckpointState, Point
from steadytune.experiment.steps import Attempt, Step
from steadytune.results.result import Result
from steadytune.storage.layout import WORKING
from steadytune.worker import session
from steadytune.worker.descendants.listener import Listener
from steadytune.worker.messages import Answer, Report, Reserve, Start
from steadytune.worker.runner import Runner
from steadytune.worker.setup import WorkerSetup
from steadytune.worker.wrappers import wrap


class _StandInDriver:
    """Answers as a driver would, and keeps the reports instead of storing them."""

    def __init__(self, until: int) -> None:
        self.reports: list[tuple[Report, float]] = []  # each with the time when it came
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
    wrapped.check_signature()
    view = result._view
    trial = result._trial
    point = _starting_point(result, checkpoint)
    stored = view.state.checkpoints.get(point.checkpoint or "")
    if until is None:
        last_iteration = trial.last.iteration if trial.last else 0
        until = max(last_iteration, stored.step.iteration if stored else 0) + 1
    objects = Objects(view.run.read_object)
    setup = WorkerSetup(
        trainable=wrapped.trainable,
        experiment=os.path.basename(view.run.store.locate()),
        launch_dir=os.getcwd(),
        parameters=wrapped.parameters,
        takes_checkpoint_dir=wrapped.takes_checkpoint_dir,
    )
    driver = _StandInDriver(until)
    with tempfile.TemporaryDirectory(prefix="steadytune-rerun-") as folder:
        working_folder = os.path.join(folder, WORKING)
        os.mkdir(working_folder)
        start = _start_message(result, point, stored, folder)
        runner = Runner(lambda: setup, driver, setup.log_files, "")
        directory = working_folder if chdir_to_trial_dir else setup.launch_dir
        with _as_a_worker(start), contextlib.chdir(directory):
            runner.train(session.Session(setup, start, driver), objects.decode(point.config))
            runner.close()
    attempt = Attempt(
        trial=trial.id,
        number=start.attempt,
        config=point.config,
        checkpoint=None,
        iteration=start.iteration,
        total=start.total,
        worker=runner.process,
    )
    steps = [_as_step(report, received_at, attempt) for report, received_at in driver.reports]
    return [step.result(objects.decode) for step in steps]


@contextlib.contextmanager
def _as_a_worker(start: Start) -> Iterator[None]:
    """Let this process and what it starts report for the attempt, and then undo that."""
    outer_session = session.current
    before = dict(os.environ)
    admitted = before
    listener = Listener(ends_processes=False)
    try:
        listener.admit(start)
        admitted = dict(os.environ)
        yield
    finally:
        listener.close()
        session.current = outer_session
        for name, _ in before.items() ^ admitted.items():
            os.environ.pop(name, None)
            if name in before:
                os.environ[name] = before[name]


def _start_message(
    result: Result, point: Point, stored: CheckpointState | None, folder: str
) -> Start:
    """What a driver would send a worker, to run the trial in `folder` from `stored`."""
    trial = result._trial
    opened = result._view.state.opened
    start = Start(
        trial=trial.id,
        attempt=1,
        name=trial.created.name,
        folder=folder,
        config=point.config,
        pickles={},
        resources=trial.resources,
        next_checkpoint=0,
        seed=seed_of(opened.seed, repeat_of(trial.created)),
        repeat=repeat_of(trial.created) if opened.repeats > 1 else None,
    )
    if not stored:
        return start
    # Start from a copy, since code that is being debugged may well write into its checkpoint.
    copy = result._view.checkpoint(stored).to_directory(f"{folder}/restored")
    step = stored.step
    return structs.replace(
        start, checkpoint=copy, iteration=step.iteration, total=step.total, metrics=step.metrics
    )


def _as_step(report: Report, received_at: float, attempt: Attempt) -> Step:
    return Step(
        metrics=report.metrics,
        iteration=report.iteration,
        took=report.took,
        total=report.total,
        time=received_at,
        done=report.is_last,
        attempt=attempt,
    )


def _starting_point(result: Result, checkpoint: object) -> Point:
    """The place in the trial's history that `rerun`'s `checkpoint` argument stands for."""
    view = result._view
    trial = result._trial
    kept = view.readable(view.state.checkpoints[key] for key in trial.points)
    if checkpoint is None or (checkpoint == "latest" and not kept):
        return Point(checkpoint=None, config=trial.created.config, length=0, last=None)
    for candidate in reversed(kept):
        if checkpoint in ("latest", view.checkpoint(candidate)):
            return trial.points[candidate.key]
    raise ValueError(
        f'checkpoint must be "latest", None or one that {trial.created.name} has kept, such as '
        f"result.get_best_checkpoint(), not {checkpoint!r}."
    )
