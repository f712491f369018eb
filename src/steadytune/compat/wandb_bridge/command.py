"""`WandbCommand`: a `Command` whose program may configure itself and report through wandb."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from steadytune.compat.wandb_bridge.results import Results
from steadytune.compat.wandb_bridge.script.importing import SETTINGS_VARIABLE
from steadytune.errors import did_you_mean
from steadytune.worker import session as sessions
from steadytune.worker.command import spellings
from steadytune.worker.command.command import Command, Word

MODES = ("disabled", "offline", "online")

_STARTUP = str(Path(__file__).with_name("startup"))
_SETTINGS_FILE = "wandb-bridge.json"
_PARAMETERS_FILE = "wandb-config.yaml"
_LABEL_VARIABLES = {"project": "WANDB_PROJECT", "entity": "WANDB_ENTITY", "name": "WANDB_RUN_GROUP"}


class WandbCommand(Command):
    """The trainable of a sweep file.

    `objectives` are the names of the sweep's metrics, `mode` is the one that wandb runs in, and
    `labels` may hold the sweep's "project", "entity" and "name".
    """

    def __init__(
        self,
        args: str | Sequence[Word],
        *,
        env: Mapping[str, Word | None] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        metrics: Mapping[str, str | re.Pattern[str]] | None = None,
        objectives: Sequence[str] = (),
        mode: str = "disabled",
        labels: Mapping[str, str | None] | None = None,
    ) -> None:
        super().__init__(args, env=env, cwd=cwd, metrics=metrics)
        if mode not in MODES:
            raise ValueError(
                f"W&B's mode is disabled, offline or online, not {mode!r}."
                f"{did_you_mean(str(mode), MODES)}"
            )
        self._objectives = list(objectives)
        self._mode = mode
        self._labels = {name: str(text) for name, text in (labels or {}).items() if text}

    def __call__(self, config: Mapping[Any, Any]) -> None:
        session = sessions.current
        if session is None:
            return super().__call__(config)
        results = Results(session, self._objectives, read=list(self._patterns))
        session.report = results.report  # type: ignore[method-assign]
        super().__call__(config)
        if not session.is_over:
            results.close()

    def _prepare(self, config: Mapping[Any, Any], files: Path, environment: dict[str, str]) -> None:
        import yaml

        plain_config = json.loads(spellings.as_json(config))
        parameters = {name: {"value": value} for name, value in plain_config.items()}
        text = yaml.safe_dump({"wandb_version": 1, **parameters}, sort_keys=False)
        (files / _PARAMETERS_FILE).write_text(text)

        # As under W&B's agent, these win over the arguments that the script gives to `init`.
        init = {name: text for name, text in self._labels.items() if name in ("project", "entity")}
        settings = {
            "objectives": self._objectives,
            "mode": self._mode,
            "config": plain_config,
            "init": {**init, "dir": str(files)},
        }
        (files / _SETTINGS_FILE).write_text(json.dumps(settings))

        paths = [_STARTUP, environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        environment[SETTINGS_VARIABLE] = str(files / _SETTINGS_FILE)
        environment.update(self._wandb_variables(files))

    def _wandb_variables(self, files: Path) -> dict[str, str]:
        """W&B's own settings. They also hold in a process that the hooks do not reach."""
        variables = {
            "WANDB_MODE": self._mode,
            "WANDB_DIR": str(files),
            "WANDB_SWEEP_PARAM_PATH": str(files / _PARAMETERS_FILE),
        }
        for name, variable in _LABEL_VARIABLES.items():
            if name in self._labels:
                variables[variable] = self._labels[name]
        if session := sessions.current:
            variables["WANDB_RUN_ID"] = session.start.trial
            variables["WANDB_NAME"] = session.start.name
        if self._mode == "online":
            variables["WANDB_RESUME"] = "allow"
        else:
            variables["WANDB_ERROR_REPORTING"] = "false"
        return variables
