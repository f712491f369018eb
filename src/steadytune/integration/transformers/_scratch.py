"""The folder in which a trial's Trainer saves, in place of an `output_dir` that others may share.

A checkpoint stays there only until it is reported. `load_best_model_at_end` needs the best model
for longer, also after a resume on another machine, when retention may have deleted that model's own
checkpoint. So its weights stay until the training ends, and each later checkpoint holds them too.
"""

import dataclasses
import os
import secrets
import shutil
import weakref
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list
from transformers.trainer import TRAINER_STATE_NAME

from steadytune.experiment.checkpoint_names import PARTIAL, checkpoint_name

BEST = "best_model"  # the folder, within a checkpoint, of an earlier and better model
_ONLY_FOR_TRAINING = ("optimizer*", "scheduler.pt", "scaler.pt", "rng_state*", BEST)
_MANY_CHECKPOINTS = 10**9
# Only these numbers, since the checkpoint that ranks resume from may have such a suffix too.
_ANY_SCRATCH = f"checkpoint_1{'[0-9]' * 9}{PARTIAL}"


class Scratch:
    """Every rank has one for the same folder, and only the first rank changes its files."""

    def __init__(self, trainer: Any, trial_folder: str) -> None:
        self._trainer = trainer
        self._is_owner = trainer.args.process_index == 0
        # It has the name of a half-written checkpoint, so that a resume sweeps it after a kill.
        number = _MANY_CHECKPOINTS + secrets.randbelow(_MANY_CHECKPOINTS)
        [name] = broadcast_object_list([checkpoint_name(number, attempt=1) + PARTIAL])
        self.path = Path(trial_folder, name)
        if self._is_owner:
            for earlier in Path(trial_folder).glob(_ANY_SCRATCH):  # after a crash
                shutil.rmtree(earlier, ignore_errors=True)
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def _folder_of(self, step: int) -> Path:
        return self.path / f"checkpoint-{step}"

    def take_best_from(self, checkpoint: str | None) -> None:
        """Copy the best model so far out of the checkpoint that the Trainer resumes from."""
        state = self._trainer.state
        source = state.best_model_checkpoint  # set if the checkpoint is from outside any trial
        state.best_model_checkpoint = None
        if not checkpoint or not self._trainer.args.load_best_model_at_end:
            return
        if state.best_global_step == state.global_step:
            source = checkpoint
        elif os.path.isdir(os.path.join(checkpoint, BEST)):
            source = os.path.join(checkpoint, BEST)
        if source is None:
            return
        target = self._folder_of(state.best_global_step)
        if self._is_owner:
            shutil.copytree(source, target, ignore=shutil.ignore_patterns(*_ONLY_FOR_TRAINING))
        self._trainer.accelerator.wait_for_everyone()
        state.best_model_checkpoint = str(target)

    def complete_latest(self) -> Path:
        """Make the checkpoint of this step stand on its own, and return its folder."""
        state = self._trainer.state
        latest = self._folder_of(state.global_step)
        best = self._best()
        if best and best != latest:
            (latest / BEST).symlink_to(best)  # `report` copies what a link leads to
        portable = dataclasses.replace(state, best_model_checkpoint=None)
        portable.save_to_json(str(latest / TRAINER_STATE_NAME))
        return latest

    def keep_only_best(self) -> None:
        """Delete all but the weights that `load_best_model_at_end` will need."""
        best = self._best()
        if best is None:
            self.remove()
        elif self._is_owner:
            for folder in self.path.iterdir():
                if folder != best:
                    shutil.rmtree(folder)
            for pattern in _ONLY_FOR_TRAINING:
                for file in filter(Path.is_file, list(best.glob(pattern))):
                    file.unlink()

    def remove(self) -> None:
        self._trainer.state.best_model_checkpoint = None
        if self._is_owner:
            shutil.rmtree(self.path, ignore_errors=True)

    def _best(self) -> Path | None:
        best = self._trainer.state.best_model_checkpoint
        return Path(best) if best and self._trainer.args.load_best_model_at_end else None
