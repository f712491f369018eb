"""`ray.air.session`, where older scripts report and ask about their trial."""

from steadytune.resources import PlacementGroupFactory
from steadytune.worker.calls import get_checkpoint as get_checkpoint
from steadytune.worker.calls import get_context
from steadytune.worker.calls import report as report


def get_trial_id() -> str | None:
    return get_context().get_trial_id()


def get_trial_name() -> str | None:
    return get_context().get_trial_name()


def get_trial_dir() -> str | None:
    return get_context().get_trial_dir()


def get_trial_resources() -> PlacementGroupFactory | None:
    return get_context().get_trial_resources()


def get_experiment_name() -> str | None:
    return get_context().get_experiment_name()
