"""Logs each trial as one MLflow run.

The callback's hooks run in the driver, and must not wait for a server. So they only add an `Update`
to a backlog, and a thread sends that. MLflow's runs carry a tag that names their trial, by which a
resumed experiment finds them again and sends what they are missing.

    _backlog.py    the updates that wait to be sent
    _sender.py     the thread, with its retries and warnings
    _runs.py       the requests to MLflow
    _settings.py   gives that thread its own token and timeouts
    _in_trial.py   `setup_mlflow`, which needs none of that: with it the trial itself logs
"""

import contextlib
import functools
import hashlib
import importlib.util
import json
import os
import re
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from steadytune._imports import refuser
from steadytune.errors import TuneError, check_number, missing_extra, refuses_unknown_arguments
from steadytune.experiment.trial import Trial
from steadytune.experiment.values import flatten
from steadytune.integration.mlflow._backlog import Ending, TrialInfo, Update
from steadytune.integration.mlflow._in_trial import setup_mlflow
from steadytune.integration.mlflow._runs import Point, Runs
from steadytune.integration.mlflow._sender import FLUSH_S, SILENCE_S, Sender
from steadytune.logger import LoggerCallback
from steadytune.storage.exports.trial_files import RESULTS
from steadytune.storage.stores.base import Store

__all__ = ["MLflowLoggerCallback", "setup_mlflow"]

__getattr__ = refuser(__name__, __all__)

_HAS_PASSWORD = re.compile(r"://[^/]*:[^/]*@|[?&;](password|pwd)=", re.IGNORECASE)
_STATUSES = {Trial.TERMINATED: "FINISHED", Trial.ERROR: "FAILED"}


@refuses_unknown_arguments
class MLflowLoggerCallback(LoggerCallback):
    """Logs each trial's config and numbers to one MLflow run, however often it is resumed.

    `experiment_name` is made if it is new, and `tags` go on every run. `save_artifact` uploads a
    trial's files and its last checkpoint when it ends. MLflow cannot change a parameter, so with
    PBT pass `log_params_on_trial_end=True`.

    A thread does the sending, so a server that is down or slow holds up no trial. The end of `fit`
    waits for it at most `flush_timeout` seconds. By default that is 60, or 10 if the server does
    not answer or the run was interrupted. A resume sends what is still missing.

    `tracking_token` is never stored with the experiment, and nor is a URI with a password.
    `Tuner.restore` takes them from MLflow's environment variables.
    """

    # Defaults for a callback that an earlier version has pickled without these attributes.
    _flush_timeout: float | None = None
    _sender: Sender | None = None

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
        flush_timeout: float | None = None,
    ) -> None:
        if importlib.util.find_spec("mlflow") is None:
            raise missing_extra("mlflow", "MLflowLoggerCallback", "mlflow")
        if not isinstance(tags, Mapping | None):
            raise TypeError(f'tags must be a dict, such as {{"team": "vision"}}, not {tags!r}.')
        if flush_timeout is not None:
            check_number("flush_timeout", flush_timeout, least=0)
        given = {"tracking_uri": tracking_uri, "registry_uri": registry_uri}
        self._uris = {name: os.fspath(uri) for name, uri in given.items() if uri}
        self._withheld: list[str] = []  # the names of the URIs that were left out of its pickle
        self._experiment_name = experiment_name
        self._token = tracking_token
        self._tags = {str(key): str(value) for key, value in (tags or {}).items()}
        self._saves_artifacts = save_artifact
        self._params_at_end = log_params_on_trial_end
        self._flush_timeout = flush_timeout
        # By their ids, the trials whose runs this driver keeps open.
        self._subjects: dict[str, TrialInfo] = {}
        # The ids of the trials that this driver has seen start or end.
        self._heard_of: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the secrets, and all that belongs to one driver."""
        secret = [name for name, uri in self._uris.items() if _HAS_PASSWORD.search(uri)]
        return vars(self) | {
            "_uris": {name: uri for name, uri in self._uris.items() if name not in secret},
            "_withheld": self._withheld + secret,
            "_token": None,
            "_sender": None,
            "_subjects": {},
            "_heard_of": set(),
        }

    def setup(self, *args: Any, **info: Any) -> None:
        """Start the sender. Raises `TuneError` if a setting is missing or soon proves wrong."""
        for name in self._withheld:
            variable = f"MLFLOW_{name.upper()}"
            if not os.environ.get(variable):
                raise TuneError(
                    f"MLflowLoggerCallback's {name} has a password, so it was not stored. "
                    f"Set {variable}, or run the script again with RunConfig(resume=True)."
                )
        import mlflow

        if self._sender:
            self._sender.abandon()  # an earlier `fit` may have raised before it could flush
        uri = self._uris.get("tracking_uri") or mlflow.get_tracking_uri()
        connect = functools.partial(Runs, self._uris, self._experiment_name, self._tags)
        self._subjects = {}
        self._heard_of = set()
        self._sender = Sender(connect, uri, self._token)
        weakref.finalize(self, self._sender.abandon)
        self._sender.start()

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        # Note the trial here, since a subclass's `log_trial_start` may skip it on purpose. The end
        # of the run must not then take it for one that an earlier driver failed to send.
        self._heard_of.add(trial.trial_id)
        super().on_trial_start(iteration, trials, trial, **info)

    def log_trial_start(self, trial: Trial) -> None:
        self._send(self._update_for(trial))

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        update = self._update_for(trial)
        update.points.append(Point.of(result, time.time()))
        self._send(update)

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        self._send(self._last_update_for(trial, "FAILED" if failed else "FINISHED"))

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        """Close the runs that are open, send what earlier drivers did not, and wait for that."""
        unconfirmed = []  # trials of earlier drivers, which MLflow may or may not have in full
        for trial in trials:
            status = _STATUSES.get(trial.status, "KILLED")
            if trial.trial_id in self._subjects:
                self._send(self._last_update_for(trial, status))
            elif trial._state.attempts and trial.trial_id not in self._heard_of:
                unconfirmed.append(self._last_update_for(trial, status))
        assert self._sender is not None
        if self._flush_timeout is not None:
            self._sender.flush(unconfirmed, self._flush_timeout, silence_s=self._flush_timeout)
        elif all(trial.is_finished() for trial in trials):
            self._sender.flush(unconfirmed, timeout_s=FLUSH_S, silence_s=SILENCE_S)
        else:  # the run was interrupted, and a preempted job has little time left
            self._sender.flush(unconfirmed, timeout_s=SILENCE_S, silence_s=SILENCE_S)

    def _send(self, update: Update) -> None:
        assert self._sender is not None
        self._sender.backlog.add(update)

    def _update_for(self, trial: Trial) -> Update:
        """An empty update for a trial. The first one in this driver also carries its config."""
        trial_info = self._subjects.get(trial.trial_id)
        if trial_info:
            return Update(trial_info)
        trial_info = _trial_info(trial)
        self._subjects[trial.trial_id] = trial_info
        params = {} if self._params_at_end else _params(trial)
        # An earlier driver may have ended before it had sent all of the trial's results.
        return Update(trial_info, params, has_gaps=trial._state.length > 0)

    def _last_update_for(self, trial: Trial, status: str) -> Update:
        """The update that closes a trial's run. "KILLED" is for a trial that may yet resume."""
        update = self._update_for(trial)
        del self._subjects[trial.trial_id]
        self._heard_of.add(trial.trial_id)
        uploads = self._saves_artifacts and status != "KILLED"
        checkpoint = trial.checkpoint if uploads else None
        update.ending = Ending(
            status, millis=int(1000 * time.time()), uploads=uploads, checkpoint=checkpoint
        )
        if status != "KILLED":
            update.params = _params(trial)
        return update


def _trial_info(trial: Trial) -> TrialInfo:
    writer = getattr(trial._surroundings, "_writer", None)  # a copied trial has none
    stored_points = functools.partial(
        _stored_points,
        path=Path(trial.local_path, RESULTS),
        store=writer.run.store if writer else None,
        key=f"{trial._state.created.folder}/{RESULTS}",
    )
    return TrialInfo(
        key=_key(trial), name=str(trial), folder=trial.local_path, stored_points=stored_points
    )


def _key(trial: Trial) -> str:
    """A name for a trial that stays if its experiment moves. Its id alone may recur in others."""
    created = trial._state.created
    origin = json.dumps([created.folder, created.config], sort_keys=True)
    digest = hashlib.sha256(origin.encode()).hexdigest()
    return f"{trial.trial_id}-{digest[:12]}"


def _params(trial: Trial) -> dict[str, str]:
    return {key: str(value) for key, value in flatten(trial.config).items()}


def _stored_points(path: Path, store: Store | None, key: str) -> Iterator[Point]:
    """A trial's exported results. Those that an earlier driver finished may be in a bucket only."""
    with contextlib.suppress(OSError):
        if path.exists():
            with open(path, "rb") as file:
                yield from _parsed(file)
        elif store:
            yield from _parsed(store.get(key).splitlines())


def _parsed(lines: Iterable[bytes]) -> Iterator[Point]:
    for line in lines:
        with contextlib.suppress(ValueError):  # the last line may be half written
            result = json.loads(line)
            if isinstance(result, dict):
                yield Point.of(result, result.get("timestamp"))
