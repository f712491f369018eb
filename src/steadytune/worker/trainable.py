"""`Trainable`: a trial as a class, which steadytune steps, saves and restores."""

import json
import os
import pickle
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from steadytune.checkpoint import Checkpoint
from steadytune.experiment.records import Manifest, Process
from steadytune.experiment.steps import Attempt
from steadytune.experiment.values import copied, encode_metrics
from steadytune.resources import PlacementGroupFactory
from steadytune.storage.layout import WORKING
from steadytune.storage.manifest import survey
from steadytune.worker import calls, session
from steadytune.worker.portable import make_portable
from steadytune.worker.progress import Progress

DICT_FILE = "_dict_checkpoint.pkl"  # the dict that save_checkpoint returned
NOTES_FILE = ".trainable.json"  # the counters, and the path that save_checkpoint returned


class SavedState(NamedTuple):
    """What `Trainable.save` returns and `Trainable.restore` takes."""

    checkpoint: Checkpoint
    metrics: dict[str, Any]


class Trainable:
    """Subclass this, and override `setup` and `step`.

    With `save_checkpoint` and `load_checkpoint` too, the trial can be saved after any step.

        class Counter(Trainable):
            def setup(self, config):
                self.total = 0

            def step(self):
                self.total += self.config["by"]
                return {"total": self.total}

            def save_checkpoint(self, checkpoint_dir):
                return {"total": self.total}

            def load_checkpoint(self, checkpoint):
                self.total = checkpoint["total"]
    """

    def __init__(self, config: dict[Any, Any] | None = None) -> None:
        self.config = config or {}
        self.__progress = Progress()
        self.__attempt = Attempt(
            trial=self.trial_id,
            number=1,
            config={},
            checkpoint=None,
            iteration=0,
            total=0.0,
            worker=Process("", os.getpid()),
        )
        self.__last: dict[str, Any] = {}  # the latest result of `train`
        # Another Trainable that the trial makes for itself must not get the trial's parameters.
        trial = session.current
        is_the_trial = trial is not None and type(self) is trial.setup.trainable
        parameters = trial.setup.parameters if trial and is_the_trial else {}
        self.setup(copied(self.config), **parameters)

    def setup(self, config: dict[Any, Any]) -> None:
        """Prepare for training. It also gets the arguments of `with_parameters`."""

    def step(self) -> dict[str, Any]:
        """Train for one iteration, and return its metrics. `"done": True` ends the trial."""
        raise NotImplementedError(f"{type(self).__name__} must implement step().")

    def save_checkpoint(
        self, checkpoint_dir: str
    ) -> dict[Any, Any] | str | os.PathLike[str] | None:
        """Write files into the folder. Return None, a dict, or a path or prefix inside it."""
        raise NotImplementedError(f"{type(self).__name__} must implement save_checkpoint().")

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Take back the dict or the path that `save_checkpoint` returned, or else the folder."""
        raise NotImplementedError(f"{type(self).__name__} must implement load_checkpoint().")

    def reset_config(self, new_config: dict[Any, Any]) -> bool:
        """Become a new trial with this config and return True, so that `reuse_actors` keeps it."""
        return False

    def cleanup(self) -> None:
        """Free what `setup` took."""

    def log_result(self, result: dict[str, Any]) -> None:
        """Called in the trial's process with each result."""

    @classmethod
    def default_resource_request(
        cls, config: dict[Any, Any]
    ) -> PlacementGroupFactory | dict[str, float] | None:
        """The resources for a trial with this config, unless `with_resources` gives others."""
        return None

    @property
    def iteration(self) -> int:
        """How many steps are complete, including those before the checkpoint it started from."""
        return self.__progress.iteration

    @property
    def training_iteration(self) -> int:
        return self.iteration

    @property
    def logdir(self) -> str:
        """A folder for the trial's own files."""
        folder = calls.get_context().get_trial_dir()
        return os.path.join(folder, WORKING) if folder else os.getcwd()

    @property
    def trial_id(self) -> str:
        return calls.get_context().get_trial_id() or "default"

    @property
    def trial_name(self) -> str:
        return calls.get_context().get_trial_name() or "default"

    @property
    def trial_resources(self) -> PlacementGroupFactory | None:
        return calls.get_context().get_trial_resources()

    def get_config(self) -> dict[Any, Any]:
        return self.config

    def train(self) -> dict[str, Any]:
        """Run one step by hand, and return its result with the auto-filled keys."""
        progress = self.__progress
        progress.begin_step()
        metrics = encode_metrics(self.step())
        progress.end_step(metrics)
        step = progress.as_step(metrics, done=False, attempt=self.__attempt)
        self.__last = step.result(lambda _: self.config)
        self.log_result(self.__last)
        return self.__last

    def save(self, checkpoint_dir: str | os.PathLike[str] | None = None) -> SavedState:
        """Save by hand, into the given folder or a new temporary one."""
        folder = Path(checkpoint_dir or tempfile.mkdtemp(prefix="checkpoint_")).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        self._save_into(folder)
        return SavedState(Checkpoint(folder), self.__last)

    def restore(self, checkpoint_path: SavedState | Checkpoint | str | os.PathLike[str]) -> None:
        """Load a checkpoint by hand, counters included."""
        source = checkpoint_path
        if isinstance(source, SavedState):
            source = source.checkpoint
        checkpoint = source if isinstance(source, Checkpoint) else Checkpoint(source)
        with checkpoint.as_directory() as name:
            folder = Path(name)
            has_notes = (folder / NOTES_FILE).exists()
            notes = json.loads((folder / NOTES_FILE).read_bytes()) if has_notes else {}
            progress = Progress(notes.get("iteration", 0), notes.get("total", 0.0), notes)
            self._count_with(progress)
            if (folder / DICT_FILE).exists():
                self.load_checkpoint(pickle.loads((folder / DICT_FILE).read_bytes()))
            else:
                self.load_checkpoint(str(folder / notes.get("path", "")))

    def reset(self, new_config: dict[Any, Any]) -> bool:
        """Become a new trial, if `reset_config` allows it."""
        old_config = self.config
        old_progress = self.__progress
        self.config = new_config
        self._count_with(Progress())
        if self.reset_config(copied(new_config)):
            return True
        self.config = old_config
        self._count_with(old_progress)
        return False

    def stop(self) -> None:
        """Clean up."""
        self.cleanup()

    def _count_with(self, progress: Progress) -> None:
        """Take `iteration` and the times from these counters, such as those of the session."""
        self.__progress = progress
        self.__attempt.iteration = progress.iteration
        self.__attempt.total = progress.total

    def _save_into(self, folder: Path) -> Manifest:
        """Call `save_checkpoint`, and add the files that `restore` needs to undo it."""
        returned = self.save_checkpoint(str(folder))
        progress = self.__progress
        notes = {"iteration": progress.iteration, "total": progress.total, **progress.sums}
        if isinstance(returned, dict):
            import cloudpickle

            with open(folder / DICT_FILE, "wb") as file:
                cloudpickle.dump(returned, file)
        elif returned is not None:
            notes["path"] = self._inside(folder, returned)
        (folder / NOTES_FILE).write_text(json.dumps(notes))
        return make_portable(folder, folder, survey(folder))

    def _inside(self, folder: Path, returned: object) -> str:
        """The path that `save_checkpoint` returned, relative to the checkpoint's folder."""
        if isinstance(returned, str | os.PathLike):
            path = Path(folder, returned)
            as_written = folder, os.path.normpath(path)
            with_links_followed = folder.resolve(), path.resolve()
            for root, inside in (as_written, with_links_followed):
                if Path(inside).is_relative_to(root):
                    return Path(inside).relative_to(root).as_posix()
        raise ValueError(
            f"{type(self).__name__}.save_checkpoint returned {returned!r}. It must return None, "
            f"a dict, or a path inside the folder that it is given, {folder}."
        )


def overrides(cls: type, method: str) -> bool:
    """Whether a subclass of `Trainable` has its own version of the method."""
    return getattr(cls, method) is not getattr(Trainable, method)
