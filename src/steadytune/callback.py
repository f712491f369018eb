"""`Callback`: hooks that the driver calls as a run goes on."""

from typing import Any

from steadytune.checkpoint import Checkpoint
from steadytune.experiment.trial import Trial


class Callback:
    """Subclass this and override the hooks you need. They are called by keyword.

    A hook runs after its event is in the journal, and trials wait while it runs. `iteration`
    counts the turns of the driver's loop, and `trials` lists all trials so far.

        class Printer(Callback):
            def on_trial_result(self, iteration, trials, trial, result, **info):
                print(trial, result["loss"])
    """

    def setup(
        self,
        stop: Any = None,
        num_samples: int | None = None,
        total_num_samples: int | None = None,
        **info: Any,
    ) -> None:
        """Before any trial starts."""

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """At the start of each turn of the driver's loop."""

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """At the end of each turn of the driver's loop."""

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        """At every start of a trial, also after a pause or a failure."""

    def on_trial_restore(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        """After `on_trial_start`, if the trial starts from a checkpoint."""

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        """After each result. Changes to `result` are stored with it."""

    def on_trial_save(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """After each checkpoint."""

    def on_checkpoint(
        self, iteration: int, trials: list[Trial], trial: Trial, checkpoint: Checkpoint, **info: Any
    ) -> None:
        """After each checkpoint, which can be read during the call."""

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        """When a trial has become TERMINATED."""

    def on_trial_recover(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        """When a trial has failed and will be retried."""

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        """When a trial has become ERROR."""

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        """When the run ends or is stopped in order."""

    def get_state(self) -> dict[str, Any] | None:
        """What `set_state` should get after a resume. Asked about once a second, and at the end."""
        return None

    def set_state(self, state: dict[str, Any]) -> None:
        """Take back what `get_state` returned, before `setup`."""
