"""What a trial asks for: CPUs, GPUs, memory and custom resources."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from steadytune.errors import check_number
from steadytune.experiment.records import Resources

_STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
_SPELLINGS = {"cpu": "CPU", "gpu": "GPU"}


class PlacementGroupFactory:
    """A request in bundles, of which the first runs the trainable.

    On one machine a trial holds the sum of its bundles.

        PlacementGroupFactory([{"CPU": 1}, {"CPU": 2, "GPU": 0.5}])
    """

    def __init__(self, bundles: Sequence[Mapping[str, float]], strategy: str = "PACK") -> None:
        is_list = isinstance(bundles, Sequence)
        if not is_list or not all(isinstance(bundle, Mapping) for bundle in bundles):
            raise ValueError(f'bundles must be a list such as [{{"CPU": 1}}], not {bundles!r}.')
        if strategy not in _STRATEGIES:
            raise ValueError(f"strategy must be one of {', '.join(_STRATEGIES)}, not {strategy!r}.")
        self.bundles = [_bundle(bundle) for bundle in bundles]
        self.strategy = strategy
        if not any(self.bundles):
            raise ValueError('A trial must ask for some resource, such as {"cpu": 1}.')

    @property
    def required_resources(self) -> dict[str, float]:
        """The sum of the bundles."""
        return as_resources(self).total

    @property
    def head_cpus(self) -> float:
        """The CPUs of the first bundle."""
        return self.bundles[0].get("CPU", 0.0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlacementGroupFactory) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(frozenset(self.required_resources.items()))

    def __repr__(self) -> str:
        return f"PlacementGroupFactory({self.bundles}, strategy={self.strategy!r})"


def _bundle(request: Mapping[str, Any]) -> dict[str, float]:
    """Check one bundle, and give it one form: flat, with "CPU" and "GPU", and without zeros."""
    amounts = {**request, **(request.get("custom_resources") or {})}
    amounts.pop("custom_resources", None)
    bundle = {}
    for name, amount in amounts.items():
        check_number(f"The amount of {name!r}", amount, least=0)
        if math.isinf(amount):
            raise ValueError(f"The amount of {name!r} must be finite.")
        if amount:
            bundle[_SPELLINGS.get(name, str(name))] = float(amount)
    gpus = bundle.get("GPU", 0.0)
    if gpus > 1 and not gpus.is_integer():
        raise ValueError(f"Ask for a fraction of one GPU or for whole GPUs, not for {gpus:g}.")
    return bundle


def as_resources(request: object) -> Resources:
    """A user's dict or `PlacementGroupFactory`, as the journal holds it."""
    if isinstance(request, Mapping):
        request = PlacementGroupFactory([request])
    if not isinstance(request, PlacementGroupFactory):
        raise ValueError(
            'Resources must be a dict such as {"cpu": 2, "gpu": 0.5} or a '
            f"PlacementGroupFactory, not {request!r}."
        )
    return Resources(tuple(request.bundles), request.strategy)


def as_factory(resources: Resources) -> PlacementGroupFactory:
    """A request from the journal, as users see it."""
    return PlacementGroupFactory(resources.bundles, resources.strategy)
