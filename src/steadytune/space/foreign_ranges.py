"""Other libraries' ranges. They are known by their classes' names, so nothing is imported."""

import functools
import random
from decimal import Decimal
from typing import Any

from steadytune.space.domains import Categorical, Domain, Float, Function, Gaussian, Integer

_RAY = "Ray Tune"
_OPTUNA = "Optuna"
_MAX_STEPS = 2**16

# The keys are a package and its base class of ranges. Only Ray's and Optuna's can be translated.
_LIBRARIES = {
    ("ray", "Domain"): _RAY,
    ("optuna", "BaseDistribution"): _OPTUNA,
    ("scipy", "rv_frozen"): "SciPy",
    ("scipy", "_ProbabilityDistribution"): "SciPy",
    ("hyperopt", "Apply"): "Hyperopt",
    ("skopt", "Dimension"): "scikit-optimize",
    ("skopt", "Space"): "scikit-optimize",
    ("ConfigSpace", "Hyperparameter"): "ConfigSpace",
    ("ConfigSpace", "ConfigurationSpace"): "ConfigSpace",
    ("nevergrad", "Parameter"): "Nevergrad",
    ("flaml", "Domain"): "FLAML",
    ("syne_tune", "Domain"): "Syne Tune",
}


def library_of(value: Any) -> str | None:
    """The name of the library that `value` is a range of, if it is another's."""
    kind: type = type(value)
    return _library_of(kind)


@functools.lru_cache(256)
def _library_of(kind: type) -> str | None:
    bases = ((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)
    return next((_LIBRARIES[base] for base in bases if base in _LIBRARIES), None)


def as_ours(value: Any, name: str) -> Any:
    """One of Ray Tune's or Optuna's ranges as the same range of ours. Other values pass."""
    if isinstance(value, Categorical) and value.is_grid():
        return {"grid_search": value.categories}
    library = library_of(value)
    if library not in (_RAY, _OPTUNA):
        return value
    try:
        return _from_ray(value) if library == _RAY else _from_optuna(value)
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            f"{name!r} is a range of {library}'s that cannot be searched ({error}). "
            "Use one of steadytune's, or sample_from."
        ) from None


def _from_ray(domain: Any) -> Any:
    """A `Domain` of Ray Tune's as a range or a grid of ours."""
    sampler = domain.get_sampler()
    q = getattr(sampler, "q", None)
    if q is not None:
        sampler = sampler.get_sampler()
    for part in (domain, sampler):
        if not type(part).__module__.startswith("ray."):
            raise TypeError(f"{type(part).__name__} draws in a way of its own")
    if domain.is_function():
        return Function(domain.func)
    if hasattr(domain, "categories"):
        options = domain.categories
        return {"grid_search": options} if domain.is_grid() else Categorical(options)
    if hasattr(sampler, "sd"):
        return Gaussian(sampler.mean, sampler.sd, q=q)
    log = str(sampler) == "LogUniform"
    if type(domain).__name__ == "Integer":
        return Integer(domain.lower, domain.upper, log=log, q=q or 1)
    return Float(domain.lower, domain.upper, log=log, q=q)


def _from_optuna(distribution: Any) -> Domain:
    """An Optuna distribution as a range of ours with the same values."""
    if hasattr(distribution, "choices"):
        return Categorical(distribution.choices)
    low = distribution.low
    high = distribution.high
    step = distribution.step
    if step is None:
        return Float(low, high, log=distribution.log)
    # Optuna includes the upper bound, and counts its steps from the lower one.
    if isinstance(low, int) and step == 1:
        return Integer(low, high + 1, log=distribution.log)
    if isinstance(low, int):
        return Categorical(range(low, high + 1, step))
    steps = round((high - low) / step)

    def nth(number: int) -> float:
        # Decimals make three steps of 0.1 exactly 0.3.
        return float(Decimal(str(low)) + number * Decimal(str(step)))

    if steps > _MAX_STEPS:
        return Function(lambda: nth(random.randint(0, steps)))
    return Categorical(map(nth, range(steps + 1)))
