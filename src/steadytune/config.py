"""The settings of a run. Each class checks its own fields when it is made."""

import datetime
import enum
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from steadytune.errors import check_mode, check_number, refuses_unknown_arguments
from steadytune.experiment.goal import parse_constraints

if TYPE_CHECKING:
    from steadytune.experiment.trial import Trial

DEFAULT_STORAGE_PATH = "~/steadytune_results"

Columns = Sequence[str] | Mapping[str, str] | None


def seconds(name: str, duration: float | datetime.timedelta) -> float:
    """A positive duration in seconds."""
    if isinstance(duration, datetime.timedelta):
        duration = duration.total_seconds()
    check_number(name, duration, above=0)
    return float(duration)


def _check_type(name: str, value: object, kind: Any, wanted: str) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {value!r}.")


def _check_count(name: str, value: object, least: int) -> None:
    if value is not None:
        check_number(name, value, least=least, whole=True)


def _is_texts(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def _check_goal(metric: Any, mode: Any) -> None:
    """Check TuneConfig's metric and mode, which are one of each, or lists of the same length."""
    if not _is_texts(metric):
        _check_type("TuneConfig.metric", metric, str, "the name of a metric, or a list of names")
    metrics = metric if isinstance(metric, list | tuple) else [metric]
    modes = mode if isinstance(mode, list | tuple) else [mode]
    for each in modes:
        check_mode("TuneConfig.mode", each)
    if not metrics or len(set(metrics)) < len(metrics):
        raise ValueError(f"TuneConfig.metric must name each metric once, not {metric!r}.")
    if len(modes) != len(metrics) or (len(modes) > 1 and None in modes):
        raise ValueError(
            f"TuneConfig needs one mode for each metric, not mode={mode!r} for metric={metric!r}. "
            'For example: metric=["accuracy", "latency"], mode=["max", "min"].'
        )


def check_file_name(what: str, name: object) -> None:
    """Raise ValueError unless `name` names something directly inside a folder."""
    is_valid = (
        isinstance(name, str)
        and name not in ("", ".", "..")
        and name.isprintable()
        and "/" not in name
        and "\\" not in name
        and len(name.encode()) <= 200
    )
    if not is_valid:
        raise ValueError(
            f"{what} must be a name of at most 200 bytes with no path separator, not {name!r}."
        )


@refuses_unknown_arguments
@dataclass
class TuneConfig:
    """What to search for, and how.

    `metric` and `mode` ("min" or "max") say which result is best. `search_alg` chooses configs, and
    `scheduler` stops or pauses poor trials. Each is an instance or a name. By default configs are
    drawn at random and every trial runs to its end.

    `num_samples` is how often the space is sampled. Each sample covers the whole grid, and -1 sets
    no limit. `max_concurrent_trials` counts paused trials too. `time_budget_s` counts over all of a
    run's resumes. `warm_start` names earlier experiments for the search to learn from.

    Lists as `metric` and `mode` ask for a trade-off: see `ResultGrid.get_pareto_front`. The best
    result must meet the `constraints`, such as `["latency <= 20"]`. With `repeats`, each config
    runs under that many seeds, and ranks by their mean. With `skip_duplicates`, no config is
    tried twice.

        TuneConfig(metric="loss", mode="min", num_samples=50, scheduler=ASHAScheduler())
    """

    mode: str | Sequence[str] | None = None
    metric: str | Sequence[str] | None = None
    search_alg: Any = None
    scheduler: Any = None
    num_samples: int = 1
    max_concurrent_trials: int | None = None
    time_budget_s: float | datetime.timedelta | None = None
    reuse_actors: bool = False
    trial_name_creator: "Callable[[Trial], str] | None" = None
    trial_dirname_creator: "Callable[[Trial], str] | None" = None
    _: KW_ONLY
    seed: int | None = None
    warm_start: Any = None
    constraints: Sequence[str] | None = None
    repeats: int = 1
    skip_duplicates: bool = False

    def __post_init__(self) -> None:
        _check_goal(self.metric, self.mode)
        if self.constraints is not None:
            if not _is_texts(self.constraints):
                raise TypeError(
                    'constraints must be a list of texts, such as ["latency <= 20"], '
                    f"not {self.constraints!r}."
                )
            parse_constraints(tuple(self.constraints))
        check_number("repeats", self.repeats, least=1, whole=True)
        if not isinstance(self.skip_duplicates, bool):
            raise TypeError(f"skip_duplicates must be True or False, not {self.skip_duplicates!r}.")
        if self.num_samples != -1:
            check_number("num_samples (-1 for no limit)", self.num_samples, least=0, whole=True)
        _check_count("max_concurrent_trials", self.max_concurrent_trials, 0)
        _check_count("seed", self.seed, 0)
        if self.time_budget_s is not None:
            seconds("time_budget_s", self.time_budget_s)
        for name in ("trial_name_creator", "trial_dirname_creator"):
            _check_type(name, getattr(self, name), Callable, "a function of a Trial")


@refuses_unknown_arguments
@dataclass
class CheckpointConfig:
    """Which checkpoints to keep, and when a `Trainable` class saves one.

    A trial keeps its latest checkpoint, and its best `num_to_keep` by `checkpoint_score_attribute`.
    Without that attribute the newest count as the best. With `keep_best_trials`, TERMINATED trials
    outside the best so many give theirs up. The run's best checkpoint is kept in any case.

    `checkpoint_frequency` and `checkpoint_at_end` are for classes. A function saves its own, with
    `report(metrics, checkpoint=...)`. With `upload="blocking"`, a report returns only once its
    checkpoint is stored.

        CheckpointConfig(num_to_keep=2, checkpoint_score_attribute="accuracy")
    """

    num_to_keep: int | None = None
    checkpoint_score_attribute: str | None = None
    checkpoint_score_order: str | None = None
    checkpoint_frequency: int = 0
    checkpoint_at_end: bool | None = None
    _: KW_ONLY
    keep_best_trials: int | None = None
    upload: str = "background"

    def __post_init__(self) -> None:
        if self.upload not in ("background", "blocking"):
            raise ValueError(f'upload must be "background" or "blocking", not {self.upload!r}.')
        _check_count("num_to_keep (None keeps all)", self.num_to_keep, 1)
        _check_type("checkpoint_score_attribute", self.checkpoint_score_attribute, str, "a name")
        check_mode("checkpoint_score_order", self.checkpoint_score_order)
        _check_count("checkpoint_frequency", self.checkpoint_frequency, 0)
        _check_count("keep_best_trials", self.keep_best_trials, 0)


@refuses_unknown_arguments
@dataclass
class FailureConfig:
    """What happens when a trial fails.

    It is retried from its last checkpoint up to `max_failures` times, or without end for -1.
    `fail_fast=True` stops the run at the first failure instead, and "raise" also makes `fit` raise
    the trial's error. A trial that stays silent for `stall_timeout_s` counts as failed.

        FailureConfig(max_failures=3, stall_timeout_s=600)
    """

    max_failures: int = 0
    fail_fast: bool | str = False
    _: KW_ONLY
    stall_timeout_s: float | datetime.timedelta | None = None

    def __post_init__(self) -> None:
        check_number("max_failures (-1 for no limit)", self.max_failures, least=-1, whole=True)
        if not isinstance(self.fail_fast, bool) and str(self.fail_fast).lower() != "raise":
            raise ValueError(f'fail_fast must be True, False or "raise", not {self.fail_fast!r}.')
        if self.fail_fast and self.max_failures:
            raise ValueError("fail_fast stops at the first failure, so max_failures must be 0.")
        if self.stall_timeout_s is not None:
            seconds("stall_timeout_s", self.stall_timeout_s)


@refuses_unknown_arguments
@dataclass
class SyncConfig:
    """How a run reaches an object store. In a folder, everything is in place as it is written.

    A running trial's logs and exported results are uploaded every `sync_period` seconds, and with
    `sync_artifacts` so is its working folder. `sync_timeout` is how long an outage may last.
    `max_staged_bytes` limits the checkpoints that wait on the local disk for their upload. By
    default that is half of the free space.

        SyncConfig(sync_timeout=3600, sync_artifacts=True, max_staged_bytes=20 * 2**30)
    """

    sync_period: float = 300
    sync_timeout: float = 1800
    sync_artifacts: bool = False
    sync_artifacts_on_checkpoint: bool = True
    _: KW_ONLY
    max_staged_bytes: int | None = None

    def __post_init__(self) -> None:
        check_number("sync_period", self.sync_period, least=0)
        check_number("sync_timeout", self.sync_timeout, above=0)
        if self.max_staged_bytes is not None:
            check_number("max_staged_bytes", self.max_staged_bytes, least=1)

    # `refuses_unknown_arguments` warns of these keywords, and passes them to `_take_old`.
    _OLD_SPELLINGS: ClassVar = {
        "upload_dir": "RunConfig(storage_path=...)",
        "sync_to_driver": "RunConfig(storage_path=...) alone: results always reach it",
    }
    # An instance may have its own, for `RunConfig` to read. As a ClassVar it is not a field.
    _upload_dir: ClassVar[str | None] = None

    def _take_old(self, name: str, value: Any) -> None:
        if name == "upload_dir":
            vars(self)["_upload_dir"] = value

    def __getstate__(self) -> dict[str, Any]:
        # A run's location may hold credentials, so it is left out of the stored definition.
        return {name: value for name, value in vars(self).items() if name != "_upload_dir"}


class ResumeType(enum.Enum):
    """Whether a resume continues a trial, runs its config as a new trial, or leaves it."""

    RESUME = "resume"
    RESTART = "restart"
    SKIP = "skip"


@refuses_unknown_arguments
@dataclass
class ResumeConfig:
    """What a resume does with each kind of trial: continue it, restart it or leave it.

    RunConfig(name="search", resume=ResumeConfig(errored=ResumeConfig.ResumeType.RESUME))
    """

    finished: ResumeType | str = ResumeType.SKIP
    unfinished: ResumeType | str = ResumeType.RESUME
    errored: ResumeType | str = ResumeType.SKIP

    ResumeType: ClassVar = ResumeType

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            lowered = value.lower() if isinstance(value, str) else value
            try:
                setattr(self, name, ResumeType(lowered))
            except ValueError:
                raise ValueError(
                    f'ResumeConfig.{name} must be "resume", "restart" or "skip", not {value!r}.'
                ) from None


@refuses_unknown_arguments
@dataclass
class CLIReporter:
    """Chooses what the table shows. With one, a log gets the table too.

    Columns are flat names, or a dict from each name to its title.

        RunConfig(progress_reporter=CLIReporter(metric_columns=["loss"], parameter_columns=["lr"]))
    """

    _: KW_ONLY
    metric_columns: Columns = None
    parameter_columns: Columns = None
    max_progress_rows: int = 20
    max_column_length: int = 40
    max_report_frequency: float = 5
    infer_limit: int = 4
    print_intermediate_tables: bool | None = None
    metric: str | None = None
    mode: str | None = None
    sort_by_metric: bool = False

    def __post_init__(self) -> None:
        for name in ("metric_columns", "parameter_columns"):
            given = getattr(self, name)
            is_names = isinstance(given, list | tuple | Mapping) and set(map(type, given)) <= {str}
            if given is not None and not is_names:
                raise TypeError(f"{name} must be a list of names, or a dict from names to titles.")
        check_number("max_progress_rows", self.max_progress_rows, least=0, whole=True)
        check_number("max_column_length", self.max_column_length, least=4, whole=True)
        check_number("max_report_frequency", self.max_report_frequency, above=0)
        check_number("infer_limit", self.infer_limit, least=0, whole=True)
        check_mode("mode", self.mode)

    def add_metric_column(self, metric: str, representation: str | None = None) -> None:
        """Show this metric too, under the title `representation` if that is given."""
        self.metric_columns = titles(self.metric_columns) | {metric: representation or metric}

    def add_parameter_column(self, parameter: str, representation: str | None = None) -> None:
        """Show this parameter too, under the title `representation` if that is given."""
        added = {parameter: representation or parameter}
        self.parameter_columns = titles(self.parameter_columns) | added


JupyterNotebookReporter = CLIReporter  # The display finds out by itself if it is in a notebook.


def titles(columns: Columns) -> dict[str, str]:
    """Each column's title, by its name."""
    if isinstance(columns, Mapping):
        return dict(columns)
    return {name: name for name in columns or ()}


@refuses_unknown_arguments
@dataclass
class RunConfig:
    """Where a run is stored, when its trials stop, and who hears of them.

    The experiment is the folder `name` in `storage_path`, which is a local path or a bucket's URI.
    With `resume`, the newest run there is continued if there is one. Otherwise a new run starts
    beside the earlier ones.

    `stop` is a dict of limits on metrics, a function of a trial's id and a result, a `Stopper`, or
    a list of stoppers. `callbacks` are `Callback` instances. `verbose=0` turns the display off.

        RunConfig(name="digits", storage_path="results", stop={"training_iteration": 20})
    """

    name: str | None = None
    storage_path: str | os.PathLike[str] | None = None
    storage_filesystem: Any = None
    failure_config: FailureConfig | None = None
    checkpoint_config: CheckpointConfig | None = None
    sync_config: SyncConfig | None = None
    verbose: int | None = None
    stop: Mapping[str, float] | Callable[..., bool] | Sequence[Any] | None = None
    callbacks: Sequence[Any] | None = None
    progress_reporter: CLIReporter | None = None
    log_to_file: bool | str | Sequence[str] = False
    _: KW_ONLY
    resume: bool | ResumeConfig = False
    chdir_to_trial_dir: bool = True
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.failure_config = self.failure_config or FailureConfig()
        self.checkpoint_config = self.checkpoint_config or CheckpointConfig()
        _check_type("failure_config", self.failure_config, FailureConfig, "a FailureConfig")
        _check_type(
            "checkpoint_config", self.checkpoint_config, CheckpointConfig, "a CheckpointConfig"
        )
        _check_type("storage_path", self.storage_path, str | os.PathLike, "a path")
        _check_type("callbacks", self.callbacks, list | tuple, "a list of Callbacks")
        _check_type("resume", self.resume, bool | ResumeConfig, "True, False or a ResumeConfig")
        if self.name is not None:
            # A name may lead into subfolders, as "team/digits" does.
            parts = self.name.split("/") if isinstance(self.name, str) else [self.name]
            for part in parts:
                check_file_name("RunConfig.name", part)
        if self.resume and self.name is None:
            raise ValueError("resume needs a name to find the experiment by: RunConfig(name=...).")
        if self.verbose not in (None, 0, 1, 2, 3):
            raise ValueError(f"verbose must be 0, 1, 2 or 3, not {self.verbose!r}.")
        self.sync_config = self.sync_config or SyncConfig()
        _check_type("sync_config", self.sync_config, SyncConfig, "a SyncConfig")
        # `_check_type` would show the value, which may hold credentials.
        if not isinstance(self.storage_options, Mapping | None):
            raise TypeError("storage_options must be a dict.")
        _check_type("progress_reporter", self.progress_reporter, CLIReporter, "a CLIReporter")
        log_files(self.log_to_file)  # only for its checks
        if self.sync_config._upload_dir:
            self._store_at("SyncConfig(upload_dir=...)", self.sync_config._upload_dir)

    _OLD_SPELLINGS: ClassVar = {"local_dir": "storage_path="}

    def _take_old(self, name: str, value: Any) -> None:
        if value is not None:
            self._store_at(name, value)

    def _store_at(self, old_name: str, path: str) -> None:
        if self.storage_path not in (None, path):
            raise ValueError(
                f"A run is stored in one place, and {old_name} names a second. "
                "Give storage_path alone."
            )
        self.storage_path = path


def log_files(log_to_file: bool | str | Sequence[str]) -> tuple[str, str]:
    """The files in a trial's folder that take its standard output and its standard error."""
    if isinstance(log_to_file, bool):
        return ("stdout", "stderr") if log_to_file else ("output.log", "output.log")
    names = [log_to_file] * 2 if isinstance(log_to_file, str) else log_to_file
    if not isinstance(names, list | tuple) or len(names) != 2:
        raise ValueError(f"log_to_file must be True, a file name or two, not {log_to_file!r}.")
    for name in names:
        check_file_name("Each file of log_to_file", name)
        # "files" is `storage.layout.WORKING`. The controller imports this module, and must not
        # reach the storage package.
        if name in ("params.json", "result.json", "progress.csv", "error.txt", "files"):
            raise ValueError(f"steadytune writes {name!r} itself. Give log_to_file another name.")
    return names[0], names[1]
