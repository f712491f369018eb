"""Population Based Training (Jaderberg et al. 2017)."""

import functools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from steadytune.errors import check_number, refuses_unknown_arguments
from steadytune.experiment import records as r
from steadytune.experiment.goal import Question
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step, rank
from steadytune.experiment.transitions import FINISHED
from steadytune.experiment.values import Json
from steadytune.schedulers.config_copy import ConfigCopy
from steadytune.schedulers.mutations import Mutations, config_changes
from steadytune.schedulers.pbt_replay import (
    PopulationBasedTrainingReplay as PopulationBasedTrainingReplay,  # Ray Tune has it here
)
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
    out_of_reach,
)
from steadytune.schedulers.trial_scheduler import Ranking
from steadytune.space.seeds import call_seeded


@refuses_unknown_arguments
class PopulationBasedTraining(Ranking):
    """At each interval, the worst trials go on from the best ones' checkpoints, with new configs.

    A trial is compared at its first result with a checkpoint after the interval has passed. With
    `synch`, all trials wait for each other there. `Result.lineage` tells what was cloned.

        PopulationBasedTraining(
            time_attr="training_iteration",
            perturbation_interval=5,
            hyperparam_mutations={"lr": loguniform(1e-4, 1), "batch": [32, 64, 128]},
        )
    """

    def __init__(
        self,
        time_attr: str = "time_total_s",
        metric: str | None = None,
        mode: str | None = None,
        perturbation_interval: float = 60.0,
        burn_in_period: float = 0.0,
        hyperparam_mutations: Mapping[Any, Any] | None = None,
        quantile_fraction: float = 0.25,
        resample_probability: float = 0.25,
        perturbation_factors: Sequence[float] = (1.2, 0.8),
        custom_explore_fn: Callable[[dict[Any, Any]], dict[Any, Any]] | None = None,
        log_config: bool = True,
        require_attrs: bool = True,
        synch: bool = False,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        check_number("perturbation_interval", perturbation_interval, above=0)
        check_number("burn_in_period", burn_in_period, least=0)
        check_number("quantile_fraction", quantile_fraction, least=0, most=0.5)
        check_number("resample_probability", resample_probability, least=0, most=1)
        if not isinstance(perturbation_factors, Sequence) or not perturbation_factors:
            raise ValueError("perturbation_factors must be some numbers, such as (1.2, 0.8).")
        for factor in perturbation_factors:
            check_number("Each of perturbation_factors", factor, above=0)
        if custom_explore_fn is not None and not callable(custom_explore_fn):
            raise TypeError("custom_explore_fn must be a function from a config to a new one.")
        if not hyperparam_mutations and not custom_explore_fn:
            raise ValueError("Say what PBT may change: hyperparam_mutations or custom_explore_fn.")
        self._mutations = Mutations(
            hyperparam_mutations or {}, resample_probability, tuple(perturbation_factors)
        )
        self._interval = perturbation_interval
        self._burn_in = burn_in_period
        self._fraction = quantile_fraction
        self._explore = custom_explore_fn
        self._log_config = log_config
        self._require_attrs = require_attrs
        self._synch = synch

    def _make_policy(self, context: PolicyContext) -> Policy:
        self._check_run(context)
        return _Population(self, context)

    def _check_run(self, context: PolicyContext) -> None:
        if context.has_searcher:
            raise ValueError(
                f"{type(self).__name__} changes configs itself, so a searcher would learn from "
                "configs that were not run. Leave out search_alg."
            )
        if context.is_unbounded:
            raise ValueError(
                f"{type(self).__name__} needs a population's size. With num_samples=-1, "
                "give it as max_concurrent_trials."
            )


class _Mark(NamedTuple):
    """Where a trial was last compared."""

    length: int  # how many results the trial had then
    time: float
    score: float | None
    clones: int  # how many times it had been cloned
    start_score: float | None  # of the weights that it goes on with, which may be a donor's


class _Population(Policy):
    """PBT's policy: remembers each trial's score at its last comparison, and clones the best.

    Without `synch`, `judge` compares a trial as soon as it is due. With it, `judge` holds the
    trial, and `plan` compares all of them once the whole population is held.
    """

    _honours = (Question.CONSTRAINTS,)
    lookahead = math.inf  # The whole population is made at once.
    compares_groups = True

    def __init__(self, scheduler: PopulationBasedTraining, context: PolicyContext) -> None:
        self._pbt = scheduler
        self._context = context
        self._metric, self._mode = scheduler._goal(context)
        self.metrics = (self._metric, scheduler._time_attr) if scheduler._require_attrs else ()
        self.holds_trials = scheduler._synch
        self._marks: dict[str, list[_Mark]] = {}  # by trial; a rewind returns to an earlier one
        self._living: dict[
            str, TrialState
        ] = {}  # the trials that are not finished, ending or parked
        self._held: set[str] = set()

    def _rng(self, *key: object) -> random.Random:
        return random.Random(f"{self._context.seed}/pbt/{key}")

    def complete(self, config: dict[Any, Any], index: int) -> dict[Any, Any]:
        return self._pbt._mutations.complete(config, self._rng(index))

    def _is_due(self, trial: TrialState, step: Step) -> bool:
        """Whether the burn-in is over, and an interval has passed since the last comparison."""
        pbt = self._pbt
        marks = self._marks[trial.id]
        time = step.number(pbt._time_attr)
        if time is None or step.number(self._metric) is None:
            return False
        last_compared = marks[-1].time if marks else 0
        return time >= pbt._burn_in and time - last_compared >= pbt._interval

    def _score(self, step: Step) -> float | None:
        return self._context.constraints.score(step, self._metric, self._mode)

    def _mark(self, trial: TrialState, timed: Step) -> None:
        """Note a comparison, with the trial's last score and the time of the result `timed`."""
        score = self._score(trial.last) if trial.last else None
        time = timed.number(self._pbt._time_attr) or 0
        mark = _Mark(trial.length, time, score, len(trial.clones), timed.number(self._metric))
        self._marks[trial.id].append(mark)

    def observe(self, record: r.Record, state: RunState) -> None:
        """Follow the population. A result that is due counts once its checkpoint is staged."""
        if type(record) is r.Reported or not isinstance(record, r.TrialRecord):
            return
        trial = state.trials[record.trial]
        marks = self._marks.setdefault(trial.id, [])
        if type(record) is r.Staged and trial.last and self._is_due(trial, trial.last):
            self._mark(trial, trial.last)
        elif type(record) is r.Cloned:
            self._mark(trial, trial.clones[-1].donor_step)  # its clock is now the donor's
        elif type(record) is r.Rewound:
            while marks and (
                marks[-1].length > trial.length or marks[-1].clones > len(trial.clones)
            ):
                marks.pop()
        elif isinstance(record, (r.Created, r.Decided, r.Settled)):
            if trial.next_status in FINISHED or trial.is_parked:
                self._living.pop(trial.id, None)
            else:
                self._living[trial.id] = trial
            if trial.is_held:
                self._held.add(trial.id)
            else:
                self._held.discard(trial.id)

    def judge(
        self, trial: TrialState, step: Step, resumable: bool, view: ControllerView
    ) -> Decision:
        """When a trial is due, hold it, clone another into it, or let it or a waiting one go on."""
        if not self._is_due(trial, step):
            return CONTINUE
        if not resumable:
            return view.await_checkpoint(trial)
        if self._pbt._synch:
            return Pause("waits for the rest of the population", r.Cause.HELD)
        scores = self._scores() | {trial.id: self._score(step)}
        worst, donors = self._quantiles(scores)
        if trial.id in worst and (clone := self._clone(trial, donors, scores, step)):
            return clone
        if view.others_wait:
            return Pause("gives its slot to another member of the population")
        return Continue(save=True)

    def plan(self, view: ControllerView) -> Plan:
        if not self._held or len(self._held) < len(self._living) or view.more_may_come:
            return
        scores = self._scores()
        worst, donors = self._quantiles(scores)
        for trial in sorted(self._living.values(), key=lambda trial: trial.index):
            clone = self._clone(trial, donors, scores) if trial.id in worst else None
            yield trial, clone or Continue(reason="goes on to the next perturbation")

    def why_idle(self, state: RunState) -> str | None:
        pbt = self._pbt
        if len(state.trials) == 1:
            return "a population of one has no trial to clone. Raise num_samples."
        argument = "burn_in_period" if pbt._burn_in > pbt._interval else "perturbation_interval"
        return out_of_reach(state, pbt._time_attr, argument, max(pbt._burn_in, pbt._interval))

    def _scores(self) -> dict[str, float | None]:
        """The score of each living trial at its last comparison, if it has had one."""
        return {name: self._marks[name][-1].score for name in self._living if self._marks[name]}

    def _quantiles(self, scores: dict[str, float | None]) -> tuple[set[str], list[TrialState]]:
        """The worst trials, and those of the best that have a checkpoint of their own to give."""
        living = self._living
        mode = self._mode
        ranked = sorted(scores, key=lambda name: (rank(scores[name], mode), -living[name].index))
        size = min(math.ceil(len(ranked) * self._pbt._fraction), len(ranked) // 2)
        best = [living[name] for name in ranked[len(ranked) - size :]]
        donors = []
        for trial in best:
            has_number, _ = rank(scores[trial.id], mode)
            if has_number and trial.restore_point.checkpoint in trial.checkpoints:
                donors.append(trial)
        return set(ranked[:size]), donors

    def _clone(
        self,
        trial: TrialState,
        donors: list[TrialState],
        scores: dict[str, float | None],
        step: Step | None = None,
    ) -> Clone | None:
        """The decision to clone one of the donors, or None if there is none or exploring failed.

        `step` is the trial's result that is being judged, and so is not recorded yet.
        """
        if not donors:
            return None
        rng = self._rng(trial.index, trial.length)
        donor = rng.choice(donors)
        point = donor.restore_point
        config = self._context.call(self._explore, trial, step, donor, rng)
        if config is None or point.checkpoint is None or point.last is None:
            return None
        own = scores[trial.id]
        theirs = scores[donor.id]
        assert theirs is not None  # as it is of a donor
        show = self._context.constraints.describe_score
        reason = (
            f"cloned from {donor.created.name} at iteration {point.last.iteration}: "
            f"{self._metric} {show(math.nan if own is None else own)} against {show(theirs)}"
        )
        changes = config_changes(point.config, config) if self._pbt._log_config else {}
        return Clone(point.checkpoint, config, reason, changes)

    def _mutated(
        self, trial: TrialState, step: Step | None, donor: TrialState, rng: random.Random
    ) -> dict[Any, Any]:
        """The donor's config after the mutations. PB2 overrides this."""
        config = self._context.objects.decode(donor.restore_point.config)
        return self._pbt._mutations.explore(config, rng)

    def _explore(
        self, trial: TrialState, step: Step | None, donor: TrialState, rng: random.Random
    ) -> Json:
        """The donor's config after the mutations and then `custom_explore_fn`, encoded again."""
        objects = self._context.objects
        config = self._mutated(trial, step, donor, rng)
        if self._pbt._explore:
            lent = ConfigCopy(config)
            explore = functools.partial(self._pbt._explore, lent.config)
            config = call_seeded(explore, rng.getrandbits(56))
            if not isinstance(config, dict):
                raise TypeError(f"custom_explore_fn must return the new config, not {config!r}.")
            config = lent.with_originals(config)
        return objects.encode(config)
