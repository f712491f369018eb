"""`tune.run`: a whole search in one call."""

import dataclasses
import datetime
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from steadytune.compat.analysis import ExperimentAnalysis
from steadytune.config import (
    DEFAULT_STORAGE_PATH,
    CheckpointConfig,
    FailureConfig,
    ResumeConfig,
    RunConfig,
    SyncConfig,
    TuneConfig,
)
from steadytune.errors import TuneError, did_you_mean, old_spelling
from steadytune.experiment.trial import Trial
from steadytune.storage.run import find_run
from steadytune.storage.stores.locations import open_store
from steadytune.tuner import Tuner
from steadytune.worker.wrappers import with_resources

# The old keywords of `run`, and the fields of `CheckpointConfig` that they stand for.
_OLD_CHECKPOINTING = {
    "keep_checkpoints_num": "num_to_keep",
    "checkpoint_score_attr": "checkpoint_score_attribute",
    "checkpoint_freq": "checkpoint_frequency",
    "checkpoint_at_end": "checkpoint_at_end",
}
# Keywords that `run` refuses, each with what to do instead.
_NOT_OFFERED = {
    "export_formats": "Save the model in a checkpoint.",
    "restore": "Pass the checkpoint's path in config, and load it in the trainable.",
    "storage_options": "Use Tuner, with RunConfig(storage_options=...).",
    "chdir_to_trial_dir": "Use Tuner, with RunConfig(chdir_to_trial_dir=...).",
}
# What may follow the plus in `resume="AUTO+..."`, as arguments for `ResumeConfig`.
_RESUMES = {
    "": {},
    "ERRORED": {"errored": "resume"},
    "RESTART_ERRORED": {"errored": "restart"},
    "ERRORED_ONLY": {"errored": "resume", "unfinished": "skip"},
    "RESTART_ERRORED_ONLY": {"errored": "restart", "unfinished": "skip"},
}


def run(
    run_or_experiment: Any,
    *,
    name: str | None = None,
    metric: str | None = None,
    mode: str | None = None,
    stop: Any = None,
    time_budget_s: float | datetime.timedelta | None = None,
    config: dict[Any, Any] | None = None,
    resources_per_trial: Any = None,
    num_samples: int = 1,
    storage_path: str | os.PathLike[str] | None = None,
    storage_filesystem: Any = None,
    search_alg: Any = None,
    scheduler: Any = None,
    checkpoint_config: CheckpointConfig | Mapping[str, Any] | None = None,
    verbose: int | None = None,
    progress_reporter: Any = None,
    log_to_file: bool | str | Sequence[str] = False,
    trial_name_creator: Callable[[Trial], str] | None = None,
    trial_dirname_creator: Callable[[Trial], str] | None = None,
    sync_config: SyncConfig | None = None,
    max_failures: int = 0,
    fail_fast: bool | str = False,
    resume: bool | str | ResumeConfig | None = None,
    resume_config: ResumeConfig | None = None,
    reuse_actors: bool = False,
    raise_on_failed_trial: bool = True,
    callbacks: Sequence[Any] | None = None,
    max_concurrent_trials: int | None = None,
    **old: Any,
) -> ExperimentAnalysis:
    """Run a search, as `Tuner(...).fit()` does. Unlike it, this raises if a trial fails.

    The keywords are those of `TuneConfig`, `RunConfig` and `FailureConfig`, and `config` is the
    search space. `resume=True` needs a stored run, while "AUTO" starts one if there is none.

        best_config = tune.run(train, config=space, metric="loss", mode="min").best_config
    """
    local_dir = old.pop("local_dir", None)
    if local_dir is not None:
        old_spelling("run(local_dir=...)", "storage_path=")
        if storage_path is not None:
            raise ValueError("Give storage_path alone: local_dir is its old name.")
        storage_path = local_dir
    if (resume or resume_config) and name is None:
        raise ValueError("resume needs a name to find the experiment by: run(name=...).")
    run_config = RunConfig(
        name=name,
        storage_path=storage_path,
        storage_filesystem=storage_filesystem,
        failure_config=FailureConfig(max_failures=max_failures, fail_fast=fail_fast),
        checkpoint_config=_checkpoint_config(checkpoint_config, old),
        sync_config=sync_config,
        verbose=verbose,
        stop=stop,
        callbacks=callbacks,
        progress_reporter=progress_reporter,
        log_to_file=log_to_file,
        resume=_resume_setting(resume, resume_config),
    )
    if resume and not str(resume).startswith("AUTO"):
        # Only "AUTO" may start a new run, so raise if none is stored.
        root = storage_path or DEFAULT_STORAGE_PATH
        find_run(open_store(root, None, storage_filesystem, name=name or ""))
    tune_config = TuneConfig(
        mode=mode,
        metric=metric,
        search_alg=search_alg,
        scheduler=scheduler,
        num_samples=num_samples,
        max_concurrent_trials=max_concurrent_trials,
        time_budget_s=time_budget_s,
        reuse_actors=reuse_actors,
        trial_name_creator=trial_name_creator,
        trial_dirname_creator=trial_dirname_creator,
    )
    trainable = run_or_experiment
    if resources_per_trial:
        trainable = with_resources(trainable, resources_per_trial)
    tuner = Tuner(trainable, param_space=config, tune_config=tune_config, run_config=run_config)
    analysis = ExperimentAnalysis(tuner.fit())
    failed = [trial for trial in analysis.trials if trial.status == Trial.ERROR]
    if failed and raise_on_failed_trial:
        raise TuneError("Trials did not complete", failed)
    return analysis


def _checkpoint_config(given: Any, old: dict[str, Any]) -> CheckpointConfig:
    """Merge the old checkpoint keywords into `given`. Any other keyword in `old` is refused."""
    is_config = isinstance(given, CheckpointConfig)
    settings = dataclasses.asdict(given) if is_config else dict(given or {})
    for name, value in old.items():
        if name in _NOT_OFFERED and value is not None:
            raise TypeError(f"run({name}=...) is not offered. {_NOT_OFFERED[name]}")
        if name in _OLD_CHECKPOINTING and value is not None:
            new = _OLD_CHECKPOINTING[name]
            old_spelling(
                f"run({name}=...)", f"checkpoint_config=CheckpointConfig({new}=...)", stacklevel=4
            )
            if name == "checkpoint_score_attr":
                settings["checkpoint_score_order"] = "min" if value.startswith("min-") else "max"
                value = value.removeprefix("min-")
            settings[new] = value
        elif name not in _NOT_OFFERED | _OLD_CHECKPOINTING:
            known = run.__code__.co_varnames[: 1 + run.__code__.co_kwonlyargcount]
            raise TypeError(f"run has no argument {name!r}.{did_you_mean(name, known)}")
    # Unlike a Tuner, `run` saves a class at its end only if it is asked to.
    settings["checkpoint_at_end"] = bool(settings.get("checkpoint_at_end"))
    return CheckpointConfig(**settings)


def _resume_setting(
    resume: bool | str | ResumeConfig | None, config: ResumeConfig | None
) -> ResumeConfig | bool:
    """The value for `RunConfig.resume`, from the two keywords that `run` has for it."""
    if isinstance(resume, ResumeConfig):  # A run's summary advises this form.
        if config:
            raise ValueError("Both resume and resume_config say what to resume. Give one.")
        return resume
    if not isinstance(resume, str):
        return config or bool(resume)
    start, _, option = resume.partition("+")
    if start != "AUTO" or option not in _RESUMES:
        options = ", ".join(f'"AUTO+{option}"' for option in _RESUMES if option)
        raise ValueError(f'resume must be True, False, "AUTO", {options}, not {resume!r}.')
    if config and option:
        raise ValueError(f"Both resume={resume!r} and resume_config say what to resume. Give one.")
    return config or ResumeConfig(**_RESUMES[option])
