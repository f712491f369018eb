"""`report`, `get_checkpoint` and `get_context`, wherever they are called.

In a worker they go to its session. In a process that a trial has started they go to that worker,
and anywhere else they do nothing.
"""

import contextlib
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from steadytune.checkpoint import Checkpoint
from steadytune.errors import TuneError, old_spelling
from steadytune.experiment.values import copied
from steadytune.resources import PlacementGroupFactory, as_factory
from steadytune.worker import session as sessions
from steadytune.worker.descendants import client, ranks, remote
from steadytune.worker.facts import TrialFacts


def _own_session() -> sessions.Session | None:
    """The attempt that this very process runs. A forked child has only a copy of its parent's."""
    session = sessions.current
    return session if session and session.pid == os.getpid() else None


def is_in_trial() -> bool:
    """Whether this process runs a trial, or was started by one."""
    return _own_session() is not None or client.is_in_trial()


def _warn_of_no_trial(caller: str) -> None:
    warnings.warn(f"{caller} does nothing outside a trial.", stacklevel=3)


def report(
    metrics: Mapping[str, Any] | None = None,
    *,
    checkpoint: Checkpoint | None = None,
    **keyword_metrics: Any,
) -> None:
    """Report a result, and a checkpoint of the trial as it is now. Both are kept once it returns.

    The checkpoint is copied first, so its folder can be reused or deleted. If the trial is to
    stop or pause, this raises `SystemExit` instead of returning. It works in any process that the
    trial has started. Of several ranks only the first reports, and the others return at once.

        tune.report({"loss": loss}, checkpoint=tune.Checkpoint.from_directory(folder))
    """
    if keyword_metrics:
        if metrics is not None:
            raise TypeError(
                f"report has no argument {next(iter(keyword_metrics))!r}. "
                "It takes a dict of metrics and checkpoint=."
            )
        old_spelling("report(loss=...)", 'report({"loss": ...})')
        metrics = keyword_metrics
    session = _own_session()
    if session is None and not client.is_in_trial():
        _warn_of_no_trial("report")
        return
    _check_checkpoint(checkpoint)
    if session is None:
        if ranks.is_first_rank():
            remote.report(sessions.encode_result(metrics), checkpoint)
        else:
            remote.skip_report()
    elif session.is_class:
        raise TuneError(sessions.CLASSES_RETURN_RESULTS)
    else:
        session.report(metrics, checkpoint)


def _check_checkpoint(checkpoint: object) -> None:
    # Ray's own Checkpoint serves as well, since it also has `as_directory`.
    is_from_ray = type(checkpoint).__module__.startswith("ray.")
    if checkpoint is not None and not is_from_ray and not isinstance(checkpoint, Checkpoint):
        raise TypeError(
            f"checkpoint must be a Checkpoint, not {type(checkpoint).__name__}. "
            "Pass Checkpoint.from_directory(folder)."
        )


def get_checkpoint() -> Checkpoint | None:
    """The checkpoint that this trial should continue from, or None if it starts afresh.

    Several ranks all get the same one, as long as each calls this equally often.
    """
    if session := _own_session():
        session.has_unread_checkpoint = False
        return session.checkpoint
    if client.is_in_trial():
        return remote.get_checkpoint()
    _warn_of_no_trial("get_checkpoint")
    return None


@contextlib.contextmanager
def checkpoint_dir(step: int | None = None) -> Iterator[str]:
    """An old way to save: a folder whose files become the checkpoint of the next `report`.

    Checkpoints are numbered in order, so `step` only ever named the folder.
    """
    old_spelling("tune.checkpoint_dir(step)", "report(metrics, checkpoint=...)", stacklevel=4)
    folder = tempfile.TemporaryDirectory(prefix=f"checkpoint_{step}_")
    yield folder.name
    if session := _own_session():
        session.unreported_folder = folder
    elif client.is_in_trial():
        raise TuneError(
            "checkpoint_dir works only in the trial's own process. "
            "Use report(metrics, checkpoint=Checkpoint.from_directory(folder))."
        )


class TuneContext:
    """Facts about the running trial. Outside a trial, each is None, and the config is empty."""

    def __init__(self, facts: TrialFacts | None = None) -> None:
        self._facts = facts

    def get_trial_id(self) -> str | None:
        return self._facts.trial if self._facts else None

    def get_trial_name(self) -> str | None:
        return self._facts.name if self._facts else None

    def get_trial_dir(self) -> str | None:
        """The trial's folder. Its working directory is `files` inside it."""
        return self._facts.folder if self._facts else None

    def get_trial_resources(self) -> PlacementGroupFactory | None:
        return as_factory(self._facts.resources) if self._facts else None

    def get_experiment_name(self) -> str | None:
        return self._facts.experiment if self._facts else None

    def get_seed(self) -> int | None:
        """A seed for the training, which nothing applies by itself.

        With `TuneConfig(repeats=...)`, each repeat of a config has another, and all configs have
        the same ones. It follows from the run's seed, so a retry or a resume keeps it.

            torch.manual_seed(get_context().get_seed())
        """
        return self._facts.seed if self._facts else None

    def get_repeat(self) -> int | None:
        """Which of its config's repeats the trial is, from 0. It can choose a fold of the data."""
        return self._facts.repeat if self._facts else None

    def get_config(self) -> dict[Any, Any]:
        """A copy of the trial's config.

        In a program that the trial has started, a value that is not data, such as a class, is only
        its description.

            options = defaults | get_context().get_config()
        """
        config: dict[Any, Any] = copied(self._facts.config) if self._facts else {}
        return config


def get_context() -> TuneContext:
    """The running trial's id, name, folder, resources, config and seed."""
    if sessions.current:
        return TuneContext(sessions.current.facts())
    return TuneContext(remote.get_facts() if client.is_in_trial() else None)
