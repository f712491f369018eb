"""The default search: every grid point, with the other values drawn at random."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from steadytune.errors import log
from steadytune.experiment.records import Record
from steadytune.experiment.repeats import repeat_of
from steadytune.experiment.requests import is_added
from steadytune.experiment.state import RunState
from steadytune.experiment.values import Encoded
from steadytune.search.added import check_new, fill_in
from steadytune.search.distinct import Tried
from steadytune.search.source import SUGGESTED, Addition, NoSuggestion, Suggestion
from steadytune.space.compiled import Chooser, Space, Variant
from steadytune.space.domains import Categorical, Domain
from steadytune.space.grid_order import GridPlan, Slot
from steadytune.space.matching import as_matchable
from steadytune.space.seeds import KeyedRandom


def random_chooser(key: str, rng: KeyedRandom | None = None) -> Chooser:
    """A chooser whose draws depend on `key` and the value's name alone. It reseeds `rng`."""
    source = rng or KeyedRandom()

    def choose(name: str, domain: Domain) -> Any:
        source.seed(f"{key}:{name}")
        return domain.draw_index(source) if isinstance(domain, Categorical) else domain.draw(source)

    return choose


class RandomSource:
    """A source whose draws depend on the seed, the trial's number and the value's name alone.

    A trial that restarts a failed one gets no number, so the configs of a run do not depend on
    which trials failed.

    Usually each slot of the `GridPlan` makes one trial. But a draw may reveal a grid, as in a
    `choice` with a `grid_search` among its options. Then the slot makes a group of trials, which
    all draw with the number of the first. Only these trials have an `origin`. It holds that number
    as "group", the values of the revealed grids as "branch", and as "more" whether the group goes
    on.
    """

    _max_trials: int | None = None
    _distinct: Tried | None = None  # only with `skip_duplicates`

    def __init__(
        self,
        space: Space,
        plan: GridPlan,
        seed: int,
        *,
        constant_grid: bool,
        max_trials: int | None = None,
    ) -> None:
        self._max_trials = max_trials
        self._counts_trials = max_trials is not None  # and not passes over the grid
        self._whole_space = space
        self._slot: Slot | None = None  # the current one
        self._plan = plan
        self._seed = seed
        self._constant_grid = constant_grid
        self._hides_grid = space.hides_grid
        self._has_groups = False  # whether a slot may make several trials
        self._rng = KeyedRandom()
        self._made = 0  # how many trials the run has, which is also the next one's number
        self._group = 0  # the number of the current slot's first trial
        self._variants: Iterator[Variant] = iter(())  # the configs left in the current slot
        # The branches of the current group that earlier drivers have made trials for.
        self._made_branches: Counter[str] = Counter()
        self.is_quick = not space.has_function
        self.planned: int | None = None

    def skip_duplicates(self) -> Tried:
        """Give a slot another config at its grid point if the run has its own, or else none."""
        self._distinct = Tried(self._whole_space, self._seed)
        self.is_quick = False
        return self._distinct

    def begin(self, state: RunState) -> None:
        if self._distinct:
            self._distinct.take_up(state)
        made = []
        for trial in state.trials.values():
            created = trial.created
            if not (created.replaces or repeat_of(created) or is_added(created)):
                suggested = created.origin.get(SUGGESTED, created.config)
                # Decoding is spared where the plan would not look at the config.
                config = as_matchable(suggested) if self._plan.is_pinned else None
                made.append((config, created.origin))
        self.take_up(made)

    def take_up(self, made: Sequence[tuple[Any, Encoded]]) -> None:
        """Take account of the config and the origin of each suggestion that was made before."""
        for warning in self._plan.warnings:
            log.warning("%s", warning)
        origins = [origin for _, origin in made]
        slot = None
        for number, (config, origin) in enumerate(made):
            is_first_in_slot = origin.get("group", number) == number
            if is_first_in_slot:
                slot = self._plan.claim(config)
        self._made = len(made)
        if slot and origins[-1].get("more"):
            first_of_group = origins[-1]["group"]
            self._reopen(slot, origins[first_of_group:])
        self._has_groups = self._hides_grid or any("group" in origin for origin in origins)
        self._count_trials()

    def set_num_samples(self, num_samples: int) -> None:
        if self._counts_trials:
            self._max_trials = None if num_samples == -1 else num_samples
        else:
            self._plan.set_num_samples(num_samples)
        self._count_trials()

    def _count_trials(self) -> None:
        left = self._plan.unclaimed
        self.planned = None if left is None or self._has_groups else self._made + left
        if self._distinct:
            self.planned = self._distinct.cap(self.planned)
        if self.planned is not None and self._max_trials is not None:
            self.planned = max(min(self.planned, self._max_trials), self._made)

    def _reopen(self, slot: Slot, origins: list[Encoded]) -> None:
        """Go on with a group that an earlier driver began. `origins` are those of its trials."""
        self._open(slot, origins[0]["group"])
        self._made_branches.update(origin["branch"] for origin in origins)

    def _open(self, slot: Slot, number: int) -> None:
        """Begin a slot, whose first trial has this number."""
        key = f"{self._seed}:{slot.sample if self._constant_grid else number}"
        self._slot = slot
        self._group = number
        self._variants = slot.space.variants(slot.point, self._chooser(slot, key), key)
        self._made_branches.clear()

    def _chooser(self, slot: Slot, key: str) -> Chooser:
        """What gives a slot's ranges and choices their values."""
        return random_chooser(key, self._rng)

    def observe(self, record: Record, state: RunState) -> None:
        """Results change nothing here."""

    def suggest(self, trial_id: str) -> Suggestion | NoSuggestion:
        if self._max_trials is not None and self._made >= self._max_trials:
            return NoSuggestion.FINISHED
        variant = self._next_new()
        while variant is None:
            slot = self._plan.next()
            if slot is None or (self._distinct and self._distinct.is_used_up):
                return NoSuggestion.FINISHED
            self._open(slot, self._made)
            variant = self._next_new()
        self._made += 1
        origin: Encoded = {}
        if variant.branch is not None:
            origin = {"group": self._group, "branch": variant.branch, "more": variant.has_more}
            self._has_groups = True
            self.planned = None
        return Suggestion(variant.config, variant.varied, origin)

    def suggest_added(self, addition: Addition) -> list[Suggestion]:
        suggestion = fill_in(self._whole_space, addition, random_chooser(addition.key))
        check_new(self._distinct, suggestion)
        return [suggestion]

    def _next_new(self) -> Variant | None:
        """Like `_next_in_group`, but without duplicates if those are skipped."""
        tried = self._distinct
        if tried is None:
            return self._next_in_group()
        duplicate = None
        for variant in iter(self._next_in_group, None):
            if tried.add(variant.varied):
                return variant
            duplicate = variant
        slot = self._slot
        is_slot_empty = self._group == self._made
        if not (duplicate and slot and is_slot_empty) or slot.space is not self._whole_space:
            return None
        other = tried.another(slot.point)
        # It stands alone, even where it is one of a grid that a draw reveals.
        return other._replace(branch=None) if other else None

    def _next_in_group(self) -> Variant | None:
        """The current slot's next config that no earlier driver has made a trial for."""
        for variant in self._variants:
            if variant.branch is None:
                # An edited space may have no grid where a reopened group had one.
                return None if self._made_branches else variant
            if not self._made_branches[variant.branch]:
                return variant
            self._made_branches[variant.branch] -= 1
        return None
