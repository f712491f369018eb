"""Reports each evaluation of a Hugging Face `Trainer`, with the Trainer's checkpoint.

The Trainer evaluates, updates its best metric and its schedule, and only then saves. So the
callback asks for a save at each evaluation, points that save at a scratch folder of the trial's
own, and reports when it is written.

    _scratch.py   that folder, and the best model that it keeps for `load_best_model_at_end`
    _resume.py    what a resume needs and the Trainer does not restore
    _trainer.py   all that relies on the Trainer's private parts
"""

import dataclasses
import os
import warnings
from typing import Any

from steadytune._imports import refuser
from steadytune.checkpoint import Checkpoint
from steadytune.errors import missing_extra, refuses_unknown_arguments
from steadytune.integration._reporting import (
    Metrics,
    choose_metrics,
    describe_unlogged,
    metric_names,
)
from steadytune.worker.calls import get_context, report
from steadytune.worker.descendants.client import CHECKPOINT_VARIABLE

try:
    from transformers import TrainerCallback
except ModuleNotFoundError:
    raise missing_extra("transformers", __name__, "transformers") from None

from steadytune.integration.transformers import _resume, _trainer
from steadytune.integration.transformers._scratch import Scratch

__all__ = ["TuneReportCheckpointCallback"]

__getattr__ = refuser(__name__, __all__)


@dataclasses.dataclass
class _Training:
    """One call of `Trainer.train` in a trial. It outlasts the call, for the evaluations after."""

    trainer: Any
    scratch: Scratch
    notes: _resume.Notes
    settings: _trainer.Overrides  # hold until the training ends
    saving: _trainer.Overrides  # hold from an evaluation until its report
    has_ended: bool = False
    was_stopping: bool = False  # whether it was to end even before this step's evaluation
    repeats: int = 0  # how many evaluations after the training an earlier attempt has reported


@refuses_unknown_arguments
class TuneReportCheckpointCallback(TrainerCallback):
    """Reports each evaluation with a checkpoint, which `resume_from_checkpoint` takes as it is.

    `metrics` picks some of the evaluation's metrics, and as a dict renames them:
    `{"loss": "eval_loss"}`. In a trial, the Trainer saves at each evaluation and at no other time,
    and leaves no checkpoint in `output_dir`. Outside a trial, this does nothing.

        Trainer(model, args, callbacks=[TuneReportCheckpointCallback()], ...)
    """

    def __init__(self, metrics: Metrics = None) -> None:
        self._names = metric_names(metrics)
        self._training: _Training | None = None
        self._evaluated: dict[str, Any] = {}  # the metrics that wait for their checkpoint

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trial_folder = get_context().get_trial_dir()
        if trial_folder is None:
            return
        _warn_of_settings(args)
        trainer, resumed_from = _trainer.find_training()
        _trainer.call_last(trainer, self)
        earlier = _resume.Notes.read(resumed_from)
        scratch = Scratch(trainer, trial_folder)
        scratch.take_best_from(resumed_from)
        training = _Training(
            trainer=trainer,
            scratch=scratch,
            notes=_resume.Notes(args.learning_rate),
            settings=_trainer.Overrides(),
            saving=_trainer.Overrides(),
        )
        self._training = training
        self._evaluated = {}
        # With a limit, the Trainer would delete what others have put in `output_dir`.
        training.settings.set(args, save_total_limit=None)
        if earlier:
            _resume.restore_callbacks(trainer)
            _resume.change_learning_rate(trainer, earlier.learning_rate)
        if earlier and _is_resumed_attempt():
            _go_on(training, earlier)
        elif _is_resumed_attempt():
            warnings.warn(
                "This trial has a checkpoint, but the Trainer starts without it. "
                "Pass its folder to trainer.train(resume_from_checkpoint=...).",
                stacklevel=1,
            )

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._training:
            self._training.was_stopping = control.should_training_stop
            control.should_save = bool(self._evaluated)  # a checkpoint belongs to a result

    on_epoch_end = on_step_end

    def on_evaluate(
        self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **kwargs: Any
    ) -> None:
        training = self._training
        if training is None and get_context().get_trial_dir() is None:
            return
        self._evaluated |= {**metrics, "step": state.global_step}
        if _trainer.has_more_datasets():
            return
        if training is None or training.trainer.state is not state:
            self._report_untrained(args)
        elif training.has_ended:
            self._report_trained(training)
        else:
            control.should_save = True
            _redirect_saves(training)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        training = self._training
        if training and self._evaluated:
            has_just_stopped = control.should_training_stop and not training.was_stopping
            training.notes.has_stopped_early |= has_just_stopped
            _report_saved(training, self._take_evaluated(), self._names)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Report an evaluation that the Trainer follows with no save, as for `eval_on_start`."""
        if self._training and self._evaluated:
            _save_and_report(self._training, self._take_evaluated(), self._names)
            control.should_save = False

    on_epoch_begin = on_step_begin

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._training:
            self.on_step_begin(args, state, control)
            self._training.trainer.accelerator.wait_for_everyone()  # they may be loading the best
            _end(self._training)

    def _take_evaluated(self) -> dict[str, Any]:
        evaluated = self._evaluated
        self._evaluated = {}
        return evaluated

    def _take_those_logged(self) -> dict[str, Any]:
        """The chosen metrics of a script's own evaluation, which may be on other data."""
        evaluated = self._take_evaluated()
        names = {key: name for key, name in self._names.items() if name in evaluated}
        if self._names and not names:
            warnings.warn(describe_unlogged(min(self._names.values()), evaluated), stacklevel=1)
            return {}
        return choose_metrics(names, evaluated)

    def _report_untrained(self, args: Any) -> None:
        """Report an evaluation before any training, which has nothing to save."""
        metrics = self._take_those_logged()
        # In a resumed trial, the checkpoint is not loaded yet, and the history has this result.
        if metrics and args.process_index == 0 and not _is_resumed_attempt():
            report(metrics)

    def _report_trained(self, training: _Training) -> None:
        """Report an evaluation after the training, with the model as it is now."""
        metrics = self._take_those_logged()
        if not metrics:
            return
        training.notes.later_evaluations += 1
        if training.notes.later_evaluations > training.repeats:
            _save_and_report(training, metrics, names={})
            _end(training)


def _save_and_report(training: _Training, evaluated: dict[str, Any], names: dict[str, str]) -> None:
    _redirect_saves(training)
    _trainer.save_checkpoint(training.trainer)
    _report_saved(training, evaluated, names)


def _report_saved(training: _Training, evaluated: dict[str, Any], names: dict[str, str]) -> None:
    """Report the checkpoint that the Trainer has just written, and delete the Trainer's copy."""
    trainer = training.trainer
    training.saving.undo()
    try:
        trainer.accelerator.wait_for_everyone()  # each rank writes its own random state
        metrics = choose_metrics(names, evaluated)
        if trainer.args.process_index == 0:
            folder = training.scratch.complete_latest()
            training.notes.write(folder)
            report(metrics, checkpoint=Checkpoint.from_directory(folder))
        training.scratch.keep_only_best()
    except BaseException:
        _end(training)
        raise


def _is_resumed_attempt() -> bool:
    # `get_checkpoint` would also give one that this very attempt has reported.
    return bool(os.environ.get(CHECKPOINT_VARIABLE))


def _warn_of_settings(args: Any) -> None:
    if args.eval_strategy == "no":
        warnings.warn(
            "A trial saves when it evaluates, so with eval_strategy='no' an interrupted training "
            "starts over. Set eval_strategy to 'epoch' or 'steps'.",
            stacklevel=1,
        )
    if args.save_only_model:
        warnings.warn(
            "save_only_model does not apply in a trial, which needs its optimizer to continue. "
            "To save space, set CheckpointConfig(num_to_keep=1).",
            stacklevel=1,
        )


def _go_on(training: _Training, earlier: _resume.Notes) -> None:
    """Keep the Trainer from doing again what the trial had done before its checkpoint."""
    trainer = training.trainer
    training.settings.set(trainer.args, eval_on_start=False)
    if earlier.has_stopped_early or trainer.state.global_step >= trainer.state.max_steps:
        training.notes.has_stopped_early = earlier.has_stopped_early
        training.repeats = earlier.later_evaluations
        _trainer.skip_training(trainer, training.settings)


def _redirect_saves(training: _Training) -> None:
    """Make the Trainer's next save a whole checkpoint, in the scratch folder."""
    args = training.trainer.args
    training.saving.set(
        args, output_dir=str(training.scratch.path), save_only_model=False, push_to_hub=False
    )
    if args.save_strategy == "best":  # which would skip the save unless the metric has improved
        training.saving.set(args, save_strategy=type(args.save_strategy).STEPS)


def _end(training: _Training) -> None:
    training.has_ended = True
    training.saving.undo()
    training.settings.undo()
    training.scratch.remove()
