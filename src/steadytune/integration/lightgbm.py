"""Reports LightGBM's evaluations, and saves its booster."""

from steadytune._imports import refuser
from steadytune.checkpoint import Checkpoint
from steadytune.errors import missing_extra, refuses_unknown_arguments
from steadytune.integration._reporting import Boosting, Metrics, Postprocessing, file_in

try:
    from lightgbm import Booster
    from lightgbm.callback import CallbackEnv
except ModuleNotFoundError as error:
    raise missing_extra("lightgbm", __name__, "lightgbm") from error

__all__ = ["TuneReportCheckpointCallback"]

__getattr__ = refuser(__name__, __all__)


@refuses_unknown_arguments
class TuneReportCheckpointCallback:
    """Reports after each round, under names such as "eval-binary_error".

    `metrics` picks some of them, and as a dict renames them: `{"error": "eval-binary_error"}`.
    `results_postprocessing_fn` then gets that dict, and returns the one to report.
    The booster is saved every `frequency` rounds, and with `checkpoint_at_end` after the last
    of `num_boost_round`.
    """

    CHECKPOINT_NAME = "model.txt"

    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = CHECKPOINT_NAME,
        frequency: int = 0,
        checkpoint_at_end: bool = True,
        results_postprocessing_fn: Postprocessing = None,
    ) -> None:
        self._boosting = Boosting(
            metrics,
            filename,
            frequency,
            at_end=checkpoint_at_end,
            postprocess=results_postprocessing_fn,
        )

    @classmethod
    def get_model(cls, checkpoint: Checkpoint, filename: str = CHECKPOINT_NAME) -> Booster:
        """The booster in a checkpoint that this callback made."""
        with file_in(checkpoint, filename) as path:
            return Booster(model_file=path)

    def __call__(self, env: CallbackEnv) -> None:
        logged = _logged_in(env)
        boosting = self._boosting
        if isinstance(env.model, Booster):
            rounds = env.iteration + 1
            is_last = rounds == env.end_iteration
            saves = boosting.is_due(rounds) or (boosting.at_end and is_last)
            boosting.report(logged, env.model.save_model if saves else None)
        else:  # `lightgbm.cv` has a booster for each fold
            boosting.warn_of_folds()
            boosting.report(logged, None)


def _logged_in(env: CallbackEnv) -> dict[str, float | None]:
    """The evaluations of a round. Those of a cross-validation come with their deviation."""
    logged: dict[str, float | None] = {}
    for data, metric, value, _, *deviation in env.evaluation_result_list or ():
        if deviation:
            logged[f"{data}-{metric}-mean"] = value
            logged[f"{data}-{metric}-stdv"] = deviation[0]
        else:
            logged[f"{data}-{metric}"] = value
    return logged
