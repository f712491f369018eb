"""Reports XGBoost's evaluations, and saves its booster."""

from collections.abc import Iterator
from typing import Any

from steadytune._imports import refuser
from steadytune.checkpoint import Checkpoint
from steadytune.errors import missing_extra, refuses_unknown_arguments
from steadytune.integration._reporting import Boosting, Metrics, Postprocessing, file_in

try:
    from xgboost import Booster
    from xgboost.callback import TrainingCallback
except ModuleNotFoundError as error:
    raise missing_extra("xgboost", __name__, "xgboost") from error

__all__ = ["TuneReportCheckpointCallback"]

__getattr__ = refuser(__name__, __all__)


@refuses_unknown_arguments
class TuneReportCheckpointCallback(TrainingCallback):
    """Reports after each round, under names such as "eval-logloss".

    Under `xgboost.cv` that is the mean over the folds, which also comes with "-mean" at the end of
    its name, beside the deviation with "-std".

    `metrics` picks some of them, and as a dict renames them: `{"loss": "eval-logloss"}`.
    `results_postprocessing_fn` then gets that dict, and returns the one to report.
    The booster is saved every `frequency` rounds. XGBoost does not say which round is its last,
    so `checkpoint_at_end` repeats the last result, unless that has a checkpoint already.
    """

    CHECKPOINT_NAME = "model.ubj"

    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = CHECKPOINT_NAME,
        frequency: int = 0,
        checkpoint_at_end: bool = True,
        results_postprocessing_fn: Postprocessing = None,
    ) -> None:
        super().__init__()
        self._boosting = Boosting(
            metrics,
            filename,
            frequency,
            at_end=checkpoint_at_end,
            postprocess=results_postprocessing_fn,
        )
        self._history: TrainingCallback.EvalsLog = {}
        self._saved_rounds = 0  # how many rounds the last checkpoint holds

    @classmethod
    def get_model(cls, checkpoint: Checkpoint, filename: str = CHECKPOINT_NAME) -> Booster:
        """The booster in a checkpoint that this callback made."""
        with file_in(checkpoint, filename) as path:
            return Booster(model_file=path)

    def before_training(self, model: Any) -> Any:
        if isinstance(model, Booster):
            self._saved_rounds = model.num_boosted_rounds()
        else:
            self._boosting.warn_of_folds()
        return model

    def before_iteration(
        self, model: Any, epoch: int, evals_log: TrainingCallback.EvalsLog
    ) -> bool:
        # XGBoost skips `after_iteration` if an earlier callback stops the training, so keep the
        # log from here. XGBoost fills it in place.
        self._history = evals_log
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: TrainingCallback.EvalsLog) -> bool:
        # Count the booster's own rounds, because `epoch` starts at 0 again after a resume.
        is_due = isinstance(model, Booster) and self._boosting.is_due(model.num_boosted_rounds())
        self._report(model, saves=is_due)
        return False

    def after_training(self, model: Any) -> Any:
        is_unsaved = isinstance(model, Booster) and model.num_boosted_rounds() != self._saved_rounds
        if self._boosting.at_end and is_unsaved:
            self._report(model, saves=True)
        return model

    def _report(self, model: Any, saves: bool) -> None:
        logged: dict[str, float] = {}
        for data, metrics in self._history.items():
            for metric, scores in metrics.items():
                logged |= _named(f"{data}-{metric}", scores[-1])
        self._boosting.report(logged, model.save_model if saves else None)
        if saves:
            self._saved_rounds = model.num_boosted_rounds()


class _FoldMean(float):
    """A mean over folds, which a `results_postprocessing_fn` may also read as XGBoost's pair."""

    deviation: float

    def __getitem__(self, index: int) -> float:
        return (float(self), self.deviation)[index]

    def __iter__(self) -> Iterator[float]:
        return iter((float(self), self.deviation))


def _named(name: str, score: float | tuple[float, float]) -> dict[str, float]:
    """A score as numbers. Those of a cross-validation are named as the columns of its result."""
    if not isinstance(score, tuple):
        return {name: score}
    mean, deviation = score
    fold_mean = _FoldMean(mean)
    fold_mean.deviation = deviation
    return {name: fold_mean, f"{name}-mean": mean, f"{name}-std": deviation}
