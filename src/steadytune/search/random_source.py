"""The default search: every grid point, with the other values drawn at random."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from steadytune.errors import log
from steadytune.experiment.records import Record
from steadytune.experiment.state import RunState
from steadytune.experiment.values import Encoded
from steadytune.search.source import NoSuggestion, Suggestion
from steadytune.space.compiled import Chooser, Space, Variant
from steadytune.space.domains import Categorical, Domain
from steadytune.space.grid_order import GridPlan, Slot
from steadytune.space.matching import as_matchable
from steadytune.space.seeds import KeyedRandom


def random_chooser(key: str, rng: KeyedRandom | None = None) -> Chooser:
    """Draws that depend on `key` and the value's name alone."""
    source = rng or KeyedRandom()

    def choose(name: str, domain: Domain) -> Any:
        source.seed(f"{key}:{name}")
        return domain.draw_index(source) if isinstance(domain, Categorical) else domain.draw(source)

    return choose


class RandomSource:
    """A source whose draws depend on the seed, the trial's number and the value's name alone.

    Restarts are not numbered, so the configs of a run do not depend on which trials failed.

    Where a draw reveals a grid, one slot makes a group of trials, which all use the number of the
    first. Only they have an `origin`: that number, their branch, and whether more are to come.
    """

    def __init__(self, space: Space, plan: GridPlan, seed: int, *, constant_grid: bool) -> None:
        self._plan = plan
        self._seed = seed
        self._constant_grid = constant_grid
        self._hides_grid = space.hides_grid
        self._rng = KeyedRandom()
        self._made = 0
        self._group = 0
        self._variants: Iterator[Variant] = iter(())
        self._made_branches: Counter[str] = Counter()  # by earlier drivers, in the current group
        self.is_quick = not space.has_function
        self.planned: int | None = None

    def begin(self, state: RunState) -> None:
        made = [trial.created for trial in state.trials.values() if not trial.created.replaces]
        is_pinned = self._plan.is_pinned
        self.take_up(
            [(as_matchable(each.config) if is_pinned else None, each.origin) for each in made]
        )

    def take_up(self, made: Sequence[tuple[Any, Encoded]]) -> None:
        """Take account of the config and the origin of each suggestion that was made before."""
        for warning in self._plan.warnings:
            log.warning("%s", warning)
        origins = [origin for _, origin in made]
        slot = None
        for number, (config, origin) in enumerate(made):
            if origin.get("group", number) == number:
                slot = self._plan.claim(config)
        self._made = len(made)
        if slot and origins[-1].get("more"):
            self._reopen(slot, origins[origins[-1]["group"] :])
        left = self._plan.unclaimed
        has_groups = self._hides_grid or any("group" in origin for origin in origins)
        self.planned = None if left is None or has_groups else len(made) + left

    def _reopen(self, slot: Slot, origins: list[Encoded]) -> None:
        self._open(slot, origins[0]["group"])
        self._made_branches.update(origin["branch"] for origin in origins)

    def _open(self, slot: Slot, number: int) -> None:
        key = f"{self._seed}:{slot.sample if self._constant_grid else number}"
        self._group = number
        self._variants = slot.space.variants(slot.point, random_chooser(key, self._rng), key)
        self._made_branches.clear()

    def observe(self, record: Record, state: RunState) -> None:
        """Results change nothing here."""

    def suggest(self, trial_id: str) -> Suggestion | NoSuggestion:
        while (variant := self._next_in_group()) is None:
            if (slot := self._plan.next()) is None:
                return NoSuggestion.FINISHED
            self._open(slot, self._made)
        self._made += 1
        origin: Encoded = {}
        if variant.branch is not None:
            origin = {"group": self._group, "branch": variant.branch, "more": variant.has_more}
            self.planned = None
        return Suggestion(variant.config, variant.varied, origin)

    def _next_in_group(self) -> Variant | None:
        for variant in self._variants:
            if variant.branch is None:
                # An edited space may have no grid where a reopened group had one.
                return None if self._made_branches else variant
            if not self._made_branches[variant.branch]:
                return variant
            self._made_branches[variant.branch] -= 1
        return None
