"""`WandbLoggerCallback`, which turns the driver's events into messages for the sender."""

import inspect
import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from steadytune.errors import check_number, did_you_mean, old_spelling
from steadytune.experiment.keys import TRAINING_ITERATION
from steadytune.experiment.trial import Trial
from steadytune.experiment.values import flatten
from steadytune.integration.wandb import _runs
from steadytune.integration.wandb._sender import Sender
from steadytune.logger import LoggerCallback

_MAX_IDLE_RUNS = 8  # those of paused trials that stay open, since reopening one takes a while
_INTERRUPTED_S = 10.0  # a preempted job has little time left
_NEVER_LOGGED = ("done", "should_checkpoint")
_PER_TRIAL = ("id", "reinit", "resume_from", "fork_from")


class WandbLoggerCallback(LoggerCallback):
    """Logs each trial's config and results to one W&B run, however often it is resumed.

    `excludes` names metrics and parameters to leave out, and `log_config` also logs the parameters
    with each result. `upload_checkpoints` makes an artifact of each checkpoint. Arrays become
    images and videos, with `image_kwargs` and `video_kwargs`. `kwargs` go to `wandb.init`.

    Another process does the sending, so a server that is down or slow holds up no trial. The end
    of `fit` waits for it at most `upload_timeout` seconds. `api_key` is never stored with the
    experiment, so `Tuner.restore` takes it from WANDB_API_KEY or from `wandb login`.

        RunConfig(callbacks=[WandbLoggerCallback(project="widths")])
    """

    # The keys of a result that go to the run's config.
    AUTO_CONFIG_KEYS: Sequence[str] = (
        *("trial_id", "experiment_tag", "node_ip", "hostname", "pid", "date"),
    )

    _sender: Sender | None = None

    def __init__(
        self,
        project: str | None = None,
        group: str | None = None,
        api_key_file: str | os.PathLike[str] | None = None,
        api_key: str | None = None,
        excludes: Sequence[str] | None = None,
        log_config: bool = False,
        upload_checkpoints: bool = False,
        save_checkpoints: bool = False,
        upload_timeout: float = 1800,
        video_kwargs: Mapping[str, Any] | None = None,
        image_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        _runs.require_wandb("WandbLoggerCallback")
        _check_init_arguments(kwargs)
        check_number("upload_timeout", upload_timeout, least=0)
        if isinstance(excludes, str):
            raise TypeError(f"excludes must be a list of names, such as [{excludes!r}].")
        if save_checkpoints:
            old_spelling("save_checkpoints", "upload_checkpoints")
        self.project = project
        self.group = group
        self.excludes = list(excludes or ())
        self.log_config = log_config
        self.upload_checkpoints = upload_checkpoints or save_checkpoints
        settings = _as_dict(kwargs.pop("settings", None))
        key_in_settings = settings.pop("api_key", None)
        self._api_key = api_key or key_in_settings
        self._api_key_file = api_key_file
        self._upload_timeout = upload_timeout
        self._media = {"Image": dict(image_kwargs or {}), "Video": dict(video_kwargs or {})}
        # The output of the process that sends is none of a trial's.
        self.kwargs = kwargs | {"settings": {"console": "off", **settings}}
        # The trials whose runs are open, with the one that started last at the end.
        self._open: dict[str, Trial] = {}
        self._facts: dict[str, dict[str, Any]] = {}  # what each run has of `AUTO_CONFIG_KEYS`

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the key, and all that belongs to one driver."""
        return vars(self) | {"_api_key": None, "_sender": None, "_open": {}, "_facts": {}}

    def setup(self, *args: Any, **info: Any) -> None:
        variables = (_runs.PROJECT_VARIABLE, "WANDB_PROJECT")
        self.project = self.project or next(filter(None, map(os.environ.get, variables)), None)
        if not self.project:
            raise ValueError(
                f"WandbLoggerCallback needs a project. Pass project=, or set {variables[0]}."
            )
        key = _runs.read_key(self._api_key, self._api_key_file)
        if self._sender:
            self._sender.abandon()  # an earlier `fit` may have raised before it could flush
        self._open = {}
        self._facts = {}
        self._sender = Sender(key)
        weakref.finalize(self, self._sender.abandon)

    def log_trial_start(self, trial: Trial) -> None:
        config = self._without_excluded(_runs.plain(trial.config))
        if self._open.pop(trial.trial_id, None) is None:
            self._send("open", trial.trial_id, self._init_arguments(trial))
        self._open[trial.trial_id] = trial
        self._send("configure", trial.trial_id, config)  # which PBT may have changed
        idle = [each for each in self._open.values() if each.status != Trial.RUNNING]
        for each in idle[:-_MAX_IDLE_RUNS]:
            self._close(each, failed=False)

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        self._ensure_open(trial)
        values = {name: value for name, value in result.items() if name not in _NEVER_LOGGED}
        config = values.pop("config", {})
        if self.log_config:
            values["config"] = self._without_excluded(_runs.plain(config))
        values = self._without_excluded(flatten(values))
        facts = {name: values.pop(name) for name in self.AUTO_CONFIG_KEYS if name in values}
        # The date alone is not worth a change of the config with each result.
        lasting_facts = facts | {"date": None}
        if self._facts.get(trial.trial_id) != lasting_facts:
            self._facts[trial.trial_id] = lasting_facts
            self._send("configure", trial.trial_id, facts)
        self._send("log", trial.trial_id, int(result[TRAINING_ITERATION]), values, self._media)

    def log_trial_save(self, trial: Trial) -> None:
        if self.upload_checkpoints and (checkpoint := trial.checkpoint):
            self._ensure_open(trial)
            self._send("upload", trial.trial_id, f"checkpoint_{trial}", checkpoint)

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        if trial.trial_id in self._open:
            self._close(trial, failed)

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        """Close the runs that are open, and wait until all is sent."""
        assert self._sender is not None
        timeout_s = self._upload_timeout
        if not all(trial.is_finished() for trial in trials):
            timeout_s = min(timeout_s, _INTERRUPTED_S)
        self._sender.flush(timeout_s)

    def _init_arguments(self, trial: Trial) -> dict[str, Any]:
        arguments = {
            "id": trial.trial_id,
            "name": str(trial),
            "project": self.project,
            "group": self.group or _runs.default_group(PurePath(trial.path).parent.name),
            "resume": "allow",
        }
        if trial.path == trial.local_path:  # with a bucket, the local folder does not last
            arguments["dir"] = trial.local_path
        return arguments | self.kwargs

    def _without_excluded(self, values: dict[str, Any], path: str = "") -> dict[str, Any]:
        excluded = tuple(f"{name}/" for name in self.excludes)
        kept = {}
        for name, value in values.items():
            inner = f"{path}{name}/"
            if not inner.startswith(excluded):
                is_nested = isinstance(value, dict)
                kept[name] = self._without_excluded(value, inner) if is_nested else value
        return kept

    def _ensure_open(self, trial: Trial) -> None:
        if trial.trial_id not in self._open:
            self.log_trial_start(trial)

    def _close(self, trial: Trial, failed: bool) -> None:
        del self._open[trial.trial_id]
        self._facts.pop(trial.trial_id, None)
        self._send("close", trial.trial_id, int(failed))

    def _send(self, method: str, *arguments: Any) -> None:
        assert self._sender is not None
        self._sender.send(method, *arguments)


def _check_init_arguments(given: Mapping[str, Any]) -> None:
    if not given:
        return
    import wandb

    known = inspect.signature(wandb.init).parameters
    for name in given:
        if name in _PER_TRIAL:
            raise TypeError(
                f"WandbLoggerCallback keeps one run for each trial, so it takes no {name}. "
                "To choose that, call setup_wandb in the trainable."
            )
        if name not in known:
            own = inspect.signature(WandbLoggerCallback).parameters
            raise TypeError(
                f"Neither WandbLoggerCallback nor wandb.init has an argument {name!r}."
                f"{did_you_mean(name, [*own, *known])}"
            )


def _as_dict(settings: Any) -> dict[str, Any]:
    """What is set in a `wandb.Settings`, or a copy of a dict."""
    if settings is None or isinstance(settings, Mapping):
        return dict(settings or {})
    return {name: getattr(settings, name) for name in settings.model_fields_set}
