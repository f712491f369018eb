"""`setup_mlflow`, for a trainable that calls MLflow itself."""

import atexit
import os
from collections.abc import Mapping
from typing import Any

from steadytune.errors import TuneError, missing_extra
from steadytune.experiment.values import describe, flatten
from steadytune.worker.calls import get_context
from steadytune.worker.descendants import ranks

_TAG = "steadytune.trial_id"


class _Silent:
    """Stands for the module `mlflow` in all ranks but the first, and does nothing."""

    def __getattr__(self, name: str) -> "_Silent":
        return self

    def __call__(self, *arguments: Any, **keywords: Any) -> "_Silent":
        return self


def setup_mlflow(
    config: Mapping[Any, Any] | None = None,
    tracking_uri: str | None = None,
    registry_uri: str | None = None,
    experiment_id: str | None = None,
    experiment_name: str | None = None,
    tracking_token: str | None = None,
    artifact_location: str | None = None,
    run_name: str | None = None,
    create_experiment_if_not_exists: bool = False,
    tags: Mapping[str, Any] | None = None,
    rank_zero_only: bool = True,
) -> Any:
    """Make the trial's MLflow run the active one, log `config` to it, and return `mlflow`.

    A trial that is retried or resumed gets its earlier run again.

        mlflow = setup_mlflow(config, experiment_name="widths")
        mlflow.log_metric("loss", loss, step=epoch)
    """
    try:
        import mlflow
    except ImportError:
        raise missing_extra("mlflow", "setup_mlflow", "mlflow") from None
    if rank_zero_only and not ranks.is_first_rank():
        return _Silent()
    if tracking_token:
        os.environ["MLFLOW_TRACKING_TOKEN"] = tracking_token
    if tracking_uri:
        mlflow.set_tracking_uri(tracking_uri)
    if registry_uri:
        mlflow.set_registry_uri(registry_uri)
    if experiment_id:
        mlflow.set_experiment(experiment_id=experiment_id)
    elif experiment_name:
        _choose_experiment(experiment_name, artifact_location, create_experiment_if_not_exists)
    run = mlflow.active_run() or _start_run(run_name)
    if tags:
        mlflow.set_tags(dict(tags))
    settings = flatten({key: value for key, value in (config or {}).items() if key != "mlflow"})
    # MLflow cannot change a parameter, so after a clone the first value stays.
    new = {name: value for name, value in settings.items() if name not in run.data.params}
    mlflow.log_params({name: _as_text(value) for name, value in new.items()})
    return mlflow


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else describe(value)


def _choose_experiment(name: str, artifact_location: str | None, may_create: bool) -> None:
    import mlflow

    if mlflow.get_experiment_by_name(name) is None:
        if not may_create:
            raise TuneError(
                f"MLflow has no experiment {name!r}. Make it before the search, or pass "
                "create_experiment_if_not_exists=True."
            )
        try:
            mlflow.create_experiment(name, artifact_location)
        except mlflow.MlflowException:
            if mlflow.get_experiment_by_name(name) is None:  # else another trial was first
                raise
    mlflow.set_experiment(name)


def _start_run(name: str | None) -> Any:
    """Start the trial's run, or continue the one that an earlier attempt has started."""
    import mlflow

    # MLflow's own exit handler may date from the template, whose handlers a trial does not run.
    atexit.register(mlflow.end_run)
    context = get_context()
    trial = context.get_trial_id()
    if trial is None:
        return mlflow.start_run(run_name=name)
    earlier = mlflow.search_runs(filter_string=f"tags.`{_TAG}` = '{trial}'", output_format="list")
    if earlier:
        return mlflow.start_run(earlier[0].info.run_id)
    return mlflow.start_run(run_name=name or context.get_trial_name(), tags={_TAG: trial})
