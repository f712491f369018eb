"""Logs each trial as one MLflow run."""

import contextlib
import hashlib
import importlib.util
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadytune.errors import TuneError, missing_extra, refuses_unknown_arguments
from steadytune.experiment.trial import Trial
from steadytune.experiment.values import flatten
from steadytune.logger import LoggerCallback
from steadytune.not_offered import refuser
from steadytune.storage.exports import RESULTS
from steadytune.storage.manifest import CHECKPOINT_NAME
from steadytune.storage.site import FETCHED
from steadytune.storage.tensorboard import numbers, step_of

__all__ = ["MLflowLoggerCallback"]

__getattr__ = refuser(__name__, __all__)

_TAG = "steadytune.trial"
_TOKEN = "MLFLOW_TRACKING_TOKEN"
_MARK = "training_iteration"  # is in every result, so its history tells which steps are logged
_HAS_PASSWORD = re.compile(r"://[^/]*:[^/]*@|[?&;](password|pwd)=", re.IGNORECASE)


@dataclass
class _Run:
    id: str
    steps: set[int]
    params: set[str]


@refuses_unknown_arguments
class MLflowLoggerCallback(LoggerCallback):
    """Logs each trial's config and numbers to one MLflow run, however often it is resumed.

    `experiment_name` is made if it is new, and `tags` go on every run. `save_artifact` uploads a
    trial's files and its last checkpoint when it ends. MLflow cannot change a parameter, so with
    PBT pass `log_params_on_trial_end=True`.

    `tracking_token` is never stored with the experiment, and nor is a URI with a password.
    `Tuner.restore` takes them from MLflow's environment variables.
    """

    def __init__(
        self,
        tracking_uri: str | None = None,
        *,
        registry_uri: str | None = None,
        experiment_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
        tracking_token: str | None = None,
        save_artifact: bool = False,
        log_params_on_trial_end: bool = False,
    ) -> None:
        if importlib.util.find_spec("mlflow") is None:
            raise missing_extra("mlflow", "MLflowLoggerCallback", "mlflow")
        if not isinstance(tags, Mapping | None):
            raise TypeError(f'tags must be a dict, such as {{"team": "vision"}}, not {tags!r}.')
        given = {"tracking_uri": tracking_uri, "registry_uri": registry_uri}
        self._uris = {name: os.fspath(uri) for name, uri in given.items() if uri}
        self._withheld: list[str] = []
        self._experiment_name, self._token = experiment_name, tracking_token
        self._tags = {str(key): str(value) for key, value in (tags or {}).items()}
        self._saves_artifacts, self._params_at_end = save_artifact, log_params_on_trial_end
        self._client: Any = None
        self._runs: dict[str, _Run] = {}

    def __getstate__(self) -> dict[str, Any]:
        secret = [name for name, uri in self._uris.items() if _HAS_PASSWORD.search(uri)]
        return vars(self) | {
            "_uris": {name: uri for name, uri in self._uris.items() if name not in secret},
            "_withheld": self._withheld + secret,
            "_token": None,
            "_client": None,
            "_runs": {},
        }

    @contextlib.contextmanager
    def _authorised(self) -> Iterator[None]:
        """MLflow reads a token only from the environment, where it should not stay."""
        if not self._token:
            yield
            return
        before, os.environ[_TOKEN] = os.environ.get(_TOKEN), self._token
        try:
            yield
        finally:
            del os.environ[_TOKEN]
            if before is not None:
                os.environ[_TOKEN] = before

    def setup(self, *args: Any, **info: Any) -> None:
        for name in self._withheld:
            if not os.environ.get(variable := f"MLFLOW_{name.upper()}"):
                raise TuneError(
                    f"MLflowLoggerCallback's {name} has a password, so it was not stored. "
                    f"Set {variable}, or run the script again with RunConfig(resume=True)."
                )
        from mlflow import MlflowClient

        with self._authorised():
            self._client, self._runs = MlflowClient(**self._uris), {}
            self._experiment = self._find_experiment()

    def _find_experiment(self) -> str:
        name = self._experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name:
            found = self._client.get_experiment(os.environ.get("MLFLOW_EXPERIMENT_ID", "0"))
        elif (found := self._client.get_experiment_by_name(name)) is None:
            return str(self._client.create_experiment(name))
        if found.lifecycle_stage != "active":
            raise TuneError(
                f"MLflow's experiment {found.name!r} is deleted. "
                "Restore it, or choose another experiment_name."
            )
        return str(found.experiment_id)

    def log_trial_start(self, trial: Trial) -> None:
        with self._authorised():
            self._run_of(trial)

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        with self._authorised():
            self._log_result(self._run_of(trial), result, time.time())

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        with self._authorised():
            run = self._run_of(trial)
            self._log_params(run, trial)
            if self._saves_artifacts:
                self._upload(run, trial)
            self._client.set_terminated(run.id, "FAILED" if failed else "FINISHED")
            del self._runs[trial.trial_id]

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        """Close the runs of unfinished trials, and of those whose end a killed driver missed."""
        by_key = {_key(trial): trial for trial in trials}
        with self._authorised():
            for found in list(self._search("attributes.status = 'RUNNING'")):
                trial = by_key.get(found.data.tags.get(_TAG))
                if trial and trial.is_finished():
                    self.log_trial_end(trial, failed=trial.status == Trial.ERROR)
                elif trial:
                    self._client.set_terminated(found.info.run_id, "KILLED")

    def _search(self, condition: str) -> Iterator[Any]:
        token = None
        while True:
            page = self._client.search_runs([self._experiment], condition, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _run_of(self, trial: Trial) -> _Run:
        if run := self._runs.get(trial.trial_id):
            return run
        client, key = self._client, _key(trial)
        if found := next(self._search(f"tags.`{_TAG}` = '{key}'"), None):
            client.update_run(found.info.run_id, status="RUNNING")
            steps = {metric.step for metric in client.get_metric_history(found.info.run_id, _MARK)}
        else:
            tags = self._tags | {"trial_name": str(trial), _TAG: key}
            name = tags.get("mlflow.runName", str(trial))
            found, steps = client.create_run(self._experiment, tags=tags, run_name=name), set()
        run = self._runs[trial.trial_id] = _Run(found.info.run_id, steps, set(found.data.params))
        if not self._params_at_end:
            self._log_params(run, trial)
        for result in _exported(trial):  # a driver may die between the journal and its callbacks
            self._log_result(run, result, result.get("timestamp"))
        return run

    def _log_params(self, run: _Run, trial: Trial) -> None:
        from mlflow.entities import Param

        config = {_name(key): str(value) for key, value in flatten(trial.config).items()}
        if new := [Param(key, value) for key, value in config.items() if key not in run.params]:
            self._client.log_batch(run.id, params=new, synchronous=True)
            run.params.update(config)

    def _log_result(self, run: _Run, result: dict[str, Any], when: object) -> None:
        from mlflow.entities import Metric

        # MLflow cannot withdraw a value, so a step that a rollback repeats keeps its first.
        if (step := step_of(result)) in run.steps:
            return
        millis = int(1000 * (when if isinstance(when, int | float) else time.time()))
        metrics = [Metric(_name(key), value, millis, step) for key, value in numbers(result)]
        metrics.sort(key=lambda metric: metric.key == _MARK)  # last, as a batch may be cut short
        self._client.log_batch(run.id, metrics=metrics, synchronous=True)
        run.steps.add(step)

    def _upload(self, run: _Run, trial: Trial) -> None:
        # Checkpoints in the folder may be on their way out, or only in the bucket.
        for path in sorted(Path(trial.local_path).iterdir()):
            if CHECKPOINT_NAME.match(path.name) or path.name.startswith(FETCHED):
                continue
            if path.is_dir():
                self._client.log_artifacts(run.id, str(path), path.name)
            elif path.is_file():
                self._client.log_artifact(run.id, str(path))
        if checkpoint := trial.checkpoint:
            with checkpoint.as_directory() as folder:
                self._client.log_artifacts(run.id, folder, os.path.basename(checkpoint.path))


def _key(trial: Trial) -> str:
    """Names a trial wherever its experiment is moved. Ids alone recur among many searches."""
    born = json.dumps([trial._state.created.folder, trial._state.created.config], sort_keys=True)
    return f"{trial.trial_id}-{hashlib.sha256(born.encode()).hexdigest()[:12]}"


def _name(key: str) -> str:
    """`key` in the characters that MLflow allows. It also refuses names that are odd paths."""
    parts = re.sub(r"[^\w\-. /]", "_", key)[:240].split("/")
    return "/".join(re.sub(r"^\.+|^$", "_", part) for part in parts)


def _exported(trial: Trial) -> Iterator[dict[str, Any]]:
    with contextlib.suppress(OSError), open(Path(trial.local_path, RESULTS), "rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):
                if isinstance(result := json.loads(line), dict):
                    yield result
