"""Logs each trial as one MLflow run."""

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
from steadytune.integration.mlflow._backlog import Ending, News, Subject
from steadytune.integration.mlflow._runs import Point, Runs
from steadytune.integration.mlflow._sender import FLUSH_S, SILENCE_S, Sender
from steadytune.logger import LoggerCallback
from steadytune.storage.exports.trial_files import RESULTS
from steadytune.storage.stores.base import Store

__all__ = ["MLflowLoggerCallback"]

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

    # Stored callbacks may lack these.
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
        self._withheld: list[str] = []
        self._experiment_name = experiment_name
        self._token = tracking_token
        self._tags = {str(key): str(value) for key, value in (tags or {}).items()}
        self._saves_artifacts = save_artifact
        self._params_at_end = log_params_on_trial_end
        self._flush_timeout = flush_timeout
        self._subjects: dict[str, Subject] = {}  # of the trials whose runs this driver keeps open
        self._heard_of: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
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
        for name in self._withheld:
            if not os.environ.get(variable := f"MLFLOW_{name.upper()}"):
                raise TuneError(
                    f"MLflowLoggerCallback's {name} has a password, so it was not stored. "
                    f"Set {variable}, or run the script again with RunConfig(resume=True)."
                )
        import mlflow

        if self._sender:
            self._sender.abandon()  # its run ended with an exception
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
        # A subclass may leave a trial out on purpose, which the end of the run must not undo.
        self._heard_of.add(trial.trial_id)
        super().on_trial_start(iteration, trials, trial, **info)

    def log_trial_start(self, trial: Trial) -> None:
        self._send(self._news_of(trial))

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        news = self._news_of(trial)
        news.points.append(Point.of(result, time.time()))
        self._send(news)

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        self._send(self._last_news_of(trial, "FAILED" if failed else "FINISHED"))

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        """Close the runs that are open, send what earlier drivers did not, and wait for that."""
        doubtful = []
        for trial in trials:
            status = _STATUSES.get(trial.status, "KILLED")
            if trial.trial_id in self._subjects:
                self._send(self._last_news_of(trial, status))
            elif trial._state.attempts and trial.trial_id not in self._heard_of:
                doubtful.append(self._last_news_of(trial, status))
        assert self._sender is not None
        if self._flush_timeout is not None:
            self._sender.flush(doubtful, self._flush_timeout, silence_s=self._flush_timeout)
        elif all(trial.is_finished() for trial in trials):
            self._sender.flush(doubtful, FLUSH_S, SILENCE_S)
        else:  # a job that is preempted has little time left
            self._sender.flush(doubtful, SILENCE_S, SILENCE_S)

    def _send(self, news: News) -> None:
        assert self._sender is not None
        self._sender.backlog.add(news)

    def _news_of(self, trial: Trial) -> News:
        if subject := self._subjects.get(trial.trial_id):
            return News(subject)
        subject = self._subjects[trial.trial_id] = _subject(trial)
        params = {} if self._params_at_end else _params(trial)
        # An earlier driver may have ended before it had sent all of the trial's results.
        return News(subject, params, has_gaps=trial._state.length > 0)

    def _last_news_of(self, trial: Trial, status: str) -> News:
        news = self._news_of(trial)
        del self._subjects[trial.trial_id]
        self._heard_of.add(trial.trial_id)
        uploads = self._saves_artifacts and status != "KILLED"
        checkpoint = trial.checkpoint if uploads else None
        news.ending = Ending(status, int(1000 * time.time()), uploads, checkpoint)
        if status != "KILLED":
            news.params = _params(trial)
        return news


def _subject(trial: Trial) -> Subject:
    site = getattr(trial._surroundings, "_site", None)  # which a copy of a trial lacks
    stored_points = functools.partial(
        _stored_points,
        Path(trial.local_path, RESULTS),
        site.run.store if site else None,
        f"{trial._state.created.folder}/{RESULTS}",
    )
    return Subject(_key(trial), str(trial), trial.local_path, stored_points)


def _key(trial: Trial) -> str:
    """Names a trial wherever its experiment is moved. Ids alone recur among many searches."""
    born = json.dumps([trial._state.created.folder, trial._state.created.config], sort_keys=True)
    return f"{trial.trial_id}-{hashlib.sha256(born.encode()).hexdigest()[:12]}"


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
            if isinstance(result := json.loads(line), dict):
                yield Point.of(result, result.get("timestamp"))
