"""The config of a trial that a user adds: the given values, with the rest drawn at random."""

import random
from collections.abc import Collection
from typing import Any

from steadytune.errors import did_you_mean
from steadytune.experiment.values import flatten
from steadytune.search.distinct import Tried
from steadytune.search.source import Addition, Suggestion
from steadytune.space.compiled import Chooser, Space
from steadytune.space.merging import nested
from steadytune.space.nodes import Container

LABEL = "The request"


def fill_in(space: Space, addition: Addition, choose: Chooser) -> Suggestion:
    """The space's config with the given values. A grid that they leave open is a choice here."""
    root = space._root
    if not isinstance(root, Container):
        raise ValueError(
            "param_space is a grid or a choice of whole configs, so none can be added."
        )
    fixed = space.fixing(nested(addition.values, root.items), LABEL, addition.notes)
    point = random.Random(addition.key).randrange(fixed.size)
    variant = next(fixed.variants(point, choose, addition.key))
    return Suggestion(variant.config, variant.varied)


def is_within(name: str, names: Collection[str]) -> bool:
    """Whether a flat name is one of `names`, or lies below one."""
    return any(f"{name}/".startswith(f"{each}/") for each in names)


def check_names(values: dict[str, Any], known: Collection[str], whose: str) -> None:
    """Refuse a value that a space of flat names has no place for."""
    for name in flatten(values):
        if not is_within(name, known):
            advice = did_you_mean(name, known) or f" It has: {', '.join(known)}."
            raise ValueError(f"{LABEL} sets {name!r}, which is not in {whose}.{advice}")


def check_new(tried: Tried | None, suggestion: Suggestion) -> None:
    """With `skip_duplicates`, note the config as tried, or refuse it if it has been."""
    if tried and not tried.add(suggestion.varied):
        raise ValueError("The run already has this config, and it skips duplicates.")
