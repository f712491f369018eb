"""Trains again with the schedule of configs that Population Based Training found."""

import bisect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from steadytune.errors import StorageError, log, refuses_unknown_arguments
from steadytune.experiment import records as r
from steadytune.experiment.lineage import Ancestry
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.experiment.values import Json, Opaque, decode, describe
from steadytune.schedulers.mutations import config_changes
from steadytune.schedulers.policy import (
    CONTINUE,
    Clone,
    Continue,
    ControllerView,
    Decision,
    Pause,
    Plan,
    Policy,
    PolicyContext,
)
from steadytune.schedulers.trial_scheduler import FIFOScheduler
from steadytune.storage.run import Run, find_trial
from steadytune.storage.stores.locations import open_store

# Each config, by the iteration after which it holds. The first holds after iteration 0.
Schedule: TypeAlias = dict[int, dict[Any, Any]]


@refuses_unknown_arguments
class PopulationBasedTrainingReplay(FIFOScheduler):
    """Trains from the start, and changes the config where a PBT trial's ancestors did.

    `policy_file` is a trial's `Result` or folder, or one of Ray Tune's `pbt_policy_*.txt` files.
    `config` is the first config. Values of `param_space` only fill in what the schedule lacks.

        TuneConfig(scheduler=PopulationBasedTrainingReplay(results.get_best_result()))
    """

    def __init__(self, policy_file: Any) -> None:
        # `results` is a layer above this one, so a `Result` is known by its attributes.
        if view := getattr(policy_file, "_view", None):
            if not hasattr(policy_file, "_trial"):
                raise TypeError("Give one trial to replay, such as results.get_best_result().")
            self.policy_file: str = policy_file.path
            schedule = _of_trial(view.run, view.state, policy_file._trial, view.decode_config)
        elif isinstance(policy_file, str) or hasattr(policy_file, "__fspath__"):
            self.policy_file = str(policy_file)
            schedule = _at_path(policy_file)
        else:
            raise TypeError(f"policy_file must be a path or a Result, not {describe(policy_file)}.")
        self._schedule = schedule
        self.config = schedule.get(0, {})

    def _make_policy(self, context: PolicyContext) -> Policy:
        if context.has_searcher:
            raise ValueError(
                "PopulationBasedTrainingReplay sets the configs itself, so a searcher would learn "
                "from configs that were not run. Leave out search_alg."
            )
        return _Replay(self._schedule, context)


def _at_path(path: Any) -> Schedule:
    if "://" not in str(path):
        path = Path(path).expanduser()
        if path.is_file():
            return _in_policy_file(path)
    try:
        run, state, trial = find_trial(open_store(path))
    except StorageError as error:
        raise ValueError(
            f"There is no policy to replay at {path}. Give a pbt_policy_*.txt file of Ray Tune's, "
            "or a trial's folder: <storage_path>/<name>/<trial>."
        ) from error
    return _of_trial(run, state, trial, decode)


def _of_trial(
    run: Run, state: RunState, trial: TrialState, decode_config: Callable[[Json], Any]
) -> Schedule:
    ancestry = Ancestry()
    if run.read([ancestry], state.entries).entries < state.entries:
        raise StorageError(
            f"The experiment is no longer at {run.store.locate()}, so the trial's ancestors cannot "
            "be read. If it has moved, give the trial's new folder."
        )
    return {after: decode_config(config) for after, config in ancestry.configs(trial)}


def _in_policy_file(path: Path) -> Schedule:
    """Follow the chain of donors back from the file's last clone."""
    try:
        clones = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
        schedule: Schedule = {}
        wanted = clones[-1][0] if clones else None
        for tag, donor, _, donor_iteration, donor_config, config in reversed(clones):
            if tag != wanted:
                break  # a later clone has overwritten this one
            wanted = donor
            # A donor may have been cloned again since the checkpoint that it gave.
            later = [after for after in schedule if after]
            if int(donor_iteration) < min(later, default=int(donor_iteration) + 1):
                schedule[0] = dict(donor_config)
                schedule[max(int(donor_iteration), 0)] = dict(config)
            if donor_iteration <= 0:
                break
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a PBT policy file ({error}). Each line must be JSON: [tag, donor's "
            "tag, iteration, donor's iteration, donor's config, new config]."
        ) from None
    return schedule


def _filled(saved: Any, given: Any, name: str = "") -> Any:
    """A config of the schedule, with the given values for the keys and objects that it lacks."""
    if isinstance(saved, Mapping) and isinstance(given, Mapping):
        own = {key: _filled(saved[key], given.get(key), f"{name}[{key!r}]") for key in saved}
        return {**given, **own}
    if not _has_opaque(saved):
        return saved
    if given is None:
        raise ValueError(
            f"The replayed config{name} holds an object, which is never unpickled from a folder. "
            "Give it in param_space."
        )
    return given


def _has_opaque(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_opaque, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_has_opaque, value))
    return isinstance(value, Opaque)


class _Replay(Policy):
    """Holds a trial where its config is to change, and clones it from its own checkpoint."""

    holds_trials = True

    def __init__(self, schedule: Schedule, context: PolicyContext) -> None:
        self._schedule = schedule
        self._changes = sorted(after for after in schedule if after)
        self._context = context
        self._held: dict[str, TrialState] = {}

    def complete(self, config: dict[Any, Any], index: int) -> dict[Any, Any]:
        if not self._schedule and not config:
            raise ValueError("The policy file is empty. Give the config in param_space.")
        first = self._schedule.get(0, {})
        replaced = [key for key in config if key in first and not _has_opaque(first[key])]
        if replaced and index == 0:
            names = ", ".join(map(repr, replaced))
            log.warning("The replayed schedule sets %s, in place of param_space.", names)
        completed: dict[Any, Any] = _filled(first, config)
        return completed

    def observe(self, record: r.Record, state: RunState) -> None:
        if isinstance(record, (r.Decided, r.Settled)):
            trial = state.trials[record.trial]
            if trial.is_held:
                self._held[trial.id] = trial
            else:
                self._held.pop(trial.id, None)

    def _due(self, trial: TrialState, step: Step) -> int | None:
        """The newest change of the schedule up to this result, unless the trial has had it."""
        count = bisect.bisect_right(self._changes, step.iteration)
        changed_at = trial.clones[-1].donor_step.iteration if trial.clones else 0
        if count and self._changes[count - 1] > changed_at:
            return self._changes[count - 1]
        return None

    def judge(
        self, trial: TrialState, step: Step, resumable: bool, view: ControllerView
    ) -> Decision:
        if self._due(trial, step) is None:
            return CONTINUE
        if not resumable:
            return view.await_checkpoint(trial)
        return Pause("is about to change its config", r.Cause.HELD)

    def plan(self, view: ControllerView) -> Plan:
        for trial in list(self._held.values()):
            yield trial, self._change(trial) or Continue(reason="goes on with its config")

    def _change(self, trial: TrialState) -> Clone | None:
        """None if no change is due, as when the trial has lost the checkpoint that it paused at."""
        point = trial.restore_point
        if point.checkpoint not in trial.checkpoints or not trial.is_saved:
            return None
        step = trial.checkpoints[point.checkpoint].step
        due = self._due(trial, step)
        config = self._context.call(self._config_after, due, trial) if due else None
        if config is None:
            return None
        reason = f"replays the change of config after iteration {due}"
        return Clone(point.checkpoint, config, reason, config_changes(point.config, config))

    def _config_after(self, iteration: int, trial: TrialState) -> Json:
        objects = self._context.objects
        first = objects.decode(trial.created.config)
        return objects.encode(_filled(self._schedule[iteration], first))
