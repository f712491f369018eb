"""What the frameworks' callbacks share: choosing metrics and hooks, and reporting with a file."""

import contextlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from steadytune.checkpoint import Checkpoint
from steadytune.errors import check_number, did_you_mean
from steadytune.worker.calls import report

Metrics: TypeAlias = str | Sequence[str] | Mapping[str, str] | None
Hooks: TypeAlias = str | Sequence[str] | None
Postprocessing: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]] | None


def metric_names(metrics: Metrics) -> dict[str, str]:
    """Map each name to report to the framework's name for it. An empty map stands for all."""
    if isinstance(metrics, Mapping):
        return dict(metrics)
    return {name: name for name in _listed("metrics", metrics)}


def hook_names(argument: str, hooks: Hooks, known: Sequence[str]) -> list[str]:
    """The hooks as a list, once checked. `argument` names the setting in an error."""
    names = _listed(argument, hooks)
    for name in names:
        if name not in known:
            fix = did_you_mean(name, known) or f" Choose from: {', '.join(known)}."
            raise ValueError(f"{argument} has {name!r}, which is not a hook.{fix}")
    return names


def _listed(argument: str, names: Hooks) -> list[str]:
    if names is None:
        return []
    if isinstance(names, str):
        return [names]
    is_collection = isinstance(names, list | tuple | set)
    if not is_collection or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be a name or a list of names, not {names!r}.")
    return list(names)


def check_filename(filename: str) -> str:
    """Return `filename`, unless it could lead out of a checkpoint's folder."""
    if not isinstance(filename, str) or os.path.basename(filename) != filename.strip(". "):
        raise ValueError(f"filename must be a file's name, without a folder, not {filename!r}.")
    if not filename:
        raise ValueError("filename must not be empty.")
    return filename


def describe_unlogged(name: str, logged: Mapping[str, Any]) -> str:
    """The message for a metric that the user asked for, and that the framework has not logged."""
    available = ", ".join(logged) or "nothing"
    return f"metrics names {name!r}, but the training has logged: {available}."


def choose_metrics(names: Mapping[str, str], logged: Mapping[str, Any]) -> dict[str, Any]:
    """Pick and rename what the framework has logged, by a map from `metric_names`."""
    if not names:
        return dict(logged)
    for name in names.values():
        if name not in logged:
            raise ValueError(describe_unlogged(name, logged) + did_you_mean(name, logged))
    return {key: logged[name] for key, name in names.items()}


def report_saving(
    metrics: Mapping[str, Any], filename: str, save: Callable[[str], object] | None
) -> None:
    """Report the metrics. If `save` is given, the file that it writes is their checkpoint."""
    if save is None:
        report(metrics)
        return
    with tempfile.TemporaryDirectory() as folder:
        save(os.path.join(folder, filename))
        report(metrics, checkpoint=Checkpoint.from_directory(folder))


@contextlib.contextmanager
def file_in(checkpoint: Checkpoint, filename: str) -> Iterator[str]:
    """Give a local path to a checkpoint's file, which is valid inside the block."""
    if not isinstance(checkpoint, Checkpoint):
        raise TypeError(
            f"get_model needs a Checkpoint, not {checkpoint!r}. A trial that is stopped early "
            "has one only if its callback has a frequency."
        )
    with checkpoint.as_directory() as folder:
        path = os.path.join(folder, filename)
        if not os.path.isfile(path):
            raise FileNotFoundError(
                f"The checkpoint has no {filename!r}. Pass the filename that the callback had. "
                f"It holds: {', '.join(sorted(os.listdir(folder)))}."
            )
        yield path


class Boosting:
    """The settings that the callbacks for XGBoost and LightGBM have in common."""

    def __init__(
        self,
        metrics: Metrics,
        filename: str,
        frequency: int,
        at_end: bool,
        postprocess: Postprocessing,
    ) -> None:
        check_number("frequency", frequency, least=0, whole=True)
        if postprocess is not None and not callable(postprocess):
            raise TypeError(f"results_postprocessing_fn must be a function, not {postprocess!r}.")
        self._names = metric_names(metrics)
        self._filename = check_filename(filename)
        self._frequency = frequency
        self.at_end = at_end
        self._postprocess = postprocess

    def is_due(self, rounds: int) -> bool:
        """Whether to save after so many rounds.

        `rounds` includes those before a resume, so that checkpoints keep their rhythm.
        """
        return bool(self._frequency) and rounds % self._frequency == 0

    def warn_of_folds(self) -> None:
        """In a cross-validation, warn if the user has asked for checkpoints."""
        if self._frequency or self.at_end:
            warnings.warn(
                "A cross-validation cannot be continued, so it gets no checkpoints. "
                "Pass frequency=0 and checkpoint_at_end=False.",
                stacklevel=2,
            )

    def report(self, logged: Mapping[str, Any], save: Callable[[str], object] | None) -> None:
        metrics = choose_metrics(self._names, logged)
        if self._postprocess:
            metrics = self._postprocess(metrics)
        report_saving(metrics, self._filename, save)
