"""The requests that keep an MLflow experiment's runs. Each may wait or fail, and be made again."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadytune.checkpoint import Checkpoint
from steadytune.errors import TuneError
from steadytune.experiment.checkpoint_names import CHECKPOINT_NAME
from steadytune.storage.exports.tensorboard import numbers, step_of
from steadytune.storage.layout import FETCHED

_TAG = "steadytune.trial"  # holds the key of the trial that a run belongs to
_MARK = "training_iteration"  # every result has it, so its history tells which steps are logged
_BATCH_VALUES = 1000  # the most that MLflow takes in one request


@dataclass(frozen=True)
class Point:
    """What MLflow gets of one result."""

    step: int
    millis: int
    values: dict[str, float]

    @classmethod
    def of(cls, result: dict[str, Any], when: object) -> "Point":
        """`when` is the result's time in seconds. If it is not a number, the present is used."""
        seconds = when if isinstance(when, int | float) else time.time()
        return cls(step_of(result), int(1000 * seconds), dict(numbers(result)))


@dataclass
class Run:
    """One of MLflow's runs, and what it is known to hold."""

    id: str
    steps: set[int]
    params: set[str]


class Runs:
    """The runs of one MLflow experiment. The constructor connects, and finds or makes that."""

    def __init__(self, uris: Mapping[str, str], name: str | None, tags: dict[str, str]) -> None:
        from mlflow import MlflowClient

        self._client = MlflowClient(**uris)
        self._name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._tags = tags
        self._experiment = self._find_experiment()

    def _find_experiment(self) -> str:
        if not self._name:
            found = self._client.get_experiment(os.environ.get("MLFLOW_EXPERIMENT_ID", "0"))
        else:
            found = self._client.get_experiment_by_name(self._name)
            if found is None:
                return str(self._client.create_experiment(self._name))
        if found.lifecycle_stage != "active":
            raise TuneError(
                f"MLflow's experiment {found.name!r} is deleted. "
                "Restore it, or choose another experiment_name."
            )
        return str(found.experiment_id)

    def check(self) -> None:
        """Raise unless the store answers."""
        self._client.get_experiment(self._experiment)

    def statuses(self, keys: Iterable[str]) -> dict[str, str]:
        """The status of the run of each trial that has one, which may be "DELETED"."""
        from mlflow.entities import ViewType

        prefix = os.path.commonprefix(list(keys))  # noqa: RUF071 - these are not paths
        statuses: dict[str, str] = {}
        for run in self._search(f"tags.`{_TAG}` LIKE '{prefix}%'", ViewType.ALL):
            status = run.info.status if run.info.lifecycle_stage == "active" else "DELETED"
            statuses.setdefault(run.data.tags.get(_TAG), status)
        return statuses

    def _search(self, condition: str, view: int) -> Iterator[Any]:
        token = None
        while True:
            page = self._client.search_runs([self._experiment], condition, view, page_token=token)
            yield from page
            token = page.token
            if not token:
                return

    def open(self, key: str, trial_name: str) -> Run:
        """Find or make a trial's run. An earlier driver or a failed request may have made it."""
        from mlflow.entities import ViewType

        found = next(self._search(f"tags.`{_TAG}` = '{key}'", ViewType.ACTIVE_ONLY), None)
        if found:
            run_id = found.info.run_id
            self._client.update_run(run_id, status="RUNNING")
            marks = self._client.get_metric_history(run_id, _MARK)
            return Run(run_id, steps={mark.step for mark in marks}, params=set(found.data.params))
        tags = self._tags | {"trial_name": trial_name, _TAG: key}
        name = tags.get("mlflow.runName", trial_name)
        made = self._client.create_run(self._experiment, tags=tags, run_name=name)
        return Run(made.info.run_id, steps=set(), params=set())

    def log_params(self, run: Run, params: Mapping[str, str]) -> None:
        from mlflow.entities import Param

        named = {_allowed_name(key): value for key, value in params.items()}
        new = [Param(key, value) for key, value in named.items() if key not in run.params]
        if new:
            self._client.log_batch(run.id, params=new, synchronous=True)
            run.params.update(named)

    def log_points(self, run: Run, points: Iterable[Point]) -> None:
        from mlflow.entities import Metric

        metrics = []
        for point in points:
            # The mark goes last, as a large result takes several requests and may be cut short.
            for key in sorted(point.values, key=lambda key: key == _MARK):
                metrics.append(
                    Metric(_allowed_name(key), point.values[key], point.millis, point.step)
                )
        self._client.log_batch(run.id, metrics=metrics, synchronous=True)
        run.steps.update(metric.step for metric in metrics)

    def upload(self, run: Run, folder: str, checkpoint: Checkpoint | None) -> None:
        """Send the files in a trial's folder, and one checkpoint, as the run's artifacts."""
        # Skip the checkpoints in the folder: they may be about to be deleted, and the one that is
        # wanted may be only in the bucket.
        for path in sorted(Path(folder).glob("*")):
            if CHECKPOINT_NAME.match(path.name) or path.name.startswith(FETCHED):
                continue
            if path.is_dir():
                self._client.log_artifacts(run.id, str(path), path.name)
            elif path.is_file():
                self._client.log_artifact(run.id, str(path))
        if checkpoint:
            with checkpoint.as_directory() as files:
                self._client.log_artifacts(run.id, files, os.path.basename(checkpoint.path))

    def close(self, run: Run, status: str, millis: int) -> None:
        self._client.set_terminated(run.id, status, millis)


def batches(run: Run, points: Iterable[Point]) -> Iterator[list[Point]]:
    """The points that a run lacks, as many at a time as fill one request."""
    batch: dict[int, Point] = {}
    size = 0
    for point in points:
        # MLflow cannot withdraw a value, so a step that a rollback repeats keeps its first.
        if point.step in run.steps or point.step in batch:
            continue
        if batch and size + len(point.values) > _BATCH_VALUES:
            yield list(batch.values())
            batch.clear()
            size = 0
        batch[point.step] = point
        size += len(point.values)
    if batch:
        yield list(batch.values())


def _allowed_name(key: str) -> str:
    """`key` as a name that MLflow accepts: no odd characters, and no empty or dotted folders."""
    parts = re.sub(r"[^\w\-. /]", "_", key)[:240].split("/")
    return "/".join(re.sub(r"^\.+|^$", "_", part) for part in parts)
