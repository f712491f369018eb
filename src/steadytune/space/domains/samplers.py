"""The names of distributions. The ranges draw their own values, and only describe them by these."""

from dataclasses import dataclass
from typing import Any


class Sampler:
    """Names a domain's distribution, for searchers that translate a space.

    As in Ray Tune, each kind of range has subclasses of its own, such as `Float._Uniform`, by which
    libraries tell the ranges apart. A sampler equals any other of the same distribution.
    """

    def sample(
        self, domain: Any, config: Any = None, size: int = 1, random_state: Any = None
    ) -> Any:
        """`domain.sample`, for the domain that this sampler came from."""
        return domain.sample(config, size, random_state)

    def __str__(self) -> str:
        return type(self).__name__.lstrip("_")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sampler) and (str(self), vars(self)) == (str(other), vars(other))

    def __hash__(self) -> int:
        return hash(str(self))


@dataclass(frozen=True, eq=False)
class Grid(Sampler):
    """Every value is tried."""


@dataclass(frozen=True, eq=False)
class Uniform(Sampler):
    """All values of the range are equally likely."""


@dataclass(frozen=True, eq=False)
class LogUniform(Sampler):
    """The logarithm of the value is uniform."""


@dataclass(frozen=True, eq=False)
class Normal(Sampler):
    """The normal distribution, with its mean and standard deviation."""

    mean: float = 0.0
    sd: float = 1.0


@dataclass(frozen=True, eq=False)
class Quantized(Sampler):
    """Another distribution, rounded to multiples of `q`."""

    sampler: Sampler
    q: float

    def get_sampler(self) -> Sampler:
        return self.sampler
