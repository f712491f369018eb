"""Spaces and configs in Optuna's terms. Importing this imports Optuna."""

from collections.abc import Callable, Mapping
from statistics import NormalDist
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import RandomSampler
from optuna.trial import FixedTrial

from steadytune.experiment.values import describe, fingerprint, flatten
from steadytune.space.compiled import Space
from steadytune.space.dimensions import dimensions, place
from steadytune.space.domains import Categorical, Domain, Float, Gaussian, Integer
from steadytune.space.matching import value_key, value_keys
from steadytune.space.merging import is_branch, nested
from steadytune.space.quantiles import QuantileDomain

# A trial's values as Optuna knows them, each with its distribution, by name.
Params = dict[str, tuple[Any, BaseDistribution]]

_TAIL = 1e-6  # of a normal distribution, on each side, that is not searched
_MAX_OPTIONS = 2**16


class _Native(Domain):
    """One of Optuna's own ranges of numbers, within a space of ours."""

    def __init__(self, distribution: BaseDistribution) -> None:
        self.distribution = distribution

    def is_valid(self, value: Any) -> bool:
        return _holds(self.distribution, value)

    def __repr__(self) -> str:
        return repr(self.distribution)


def _holds(distribution: BaseDistribution, value: Any) -> bool:
    try:
        inner = distribution.to_internal_repr(value)
    except (TypeError, ValueError):
        return False
    return not isinstance(value, str) and distribution._contains(inner)


def with_domains(space: Any) -> Any:
    """A space with Optuna's distributions in it, as one of ours."""
    if isinstance(space, CategoricalDistribution):
        return Categorical(space.choices)
    if isinstance(space, BaseDistribution):
        return _Native(space)
    if type(space) is dict and is_branch(space):
        return {key: with_domains(item) for key, item in space.items()}
    return space


class Axis:
    """One domain as an Optuna distribution, with the translation of its values both ways.

    A param is a value as Optuna has it. An answer is what a `Chooser` returns: the number itself,
    or the index of an option.
    """

    def __init__(self, name: str, domain: Domain) -> None:
        self._domain = domain
        self.distribution = _distribution(name, domain)

    def answer(self, param: Any) -> Any:
        domain = self._domain
        if isinstance(self.distribution, CategoricalDistribution):
            return int(self.distribution.to_internal_repr(param))
        if isinstance(domain, Gaussian):
            return domain.clip(NormalDist(domain.mean, domain.sd).inv_cdf(param))
        if isinstance(domain, QuantileDomain):
            return domain.value_at(param)
        return domain.clip(param) if isinstance(domain, Float | Integer) else param

    def param(self, answer: Any) -> Any:
        domain = self._domain
        distribution = self.distribution
        if isinstance(distribution, CategoricalDistribution):
            return distribution.choices[answer]
        if isinstance(domain, Gaussian):
            return min(max(NormalDist(domain.mean, domain.sd).cdf(answer), _TAIL), 1 - _TAIL)
        if isinstance(domain, QuantileDomain):
            return min(max(domain.share_of(answer), _TAIL), 1 - _TAIL)
        if isinstance(domain, Float):
            return domain.clip(answer)
        return int(answer) if isinstance(distribution, IntDistribution) else float(answer)

    def shown(self, param: Any) -> tuple[Any, BaseDistribution]:
        """A param for people to read: the value itself, not its quantile or its index."""
        domain = self._domain
        distribution = self.distribution
        if isinstance(domain, Gaussian | QuantileDomain):
            value = self.answer(param)
            ends = (self.answer(_TAIL), self.answer(1 - _TAIL), value)
            return float(value), FloatDistribution(min(ends), max(ends))
        if isinstance(domain, Categorical) and not _stand_for_themselves(list(domain.categories)):
            labels = [f"{index}: {describe(each)}" for index, each in enumerate(domain.categories)]
            return labels[param], CategoricalDistribution(labels)
        return param, distribution


def _distribution(name: str, domain: Domain) -> BaseDistribution:
    """The Optuna distribution that is searched in place of a domain."""
    if isinstance(domain, _Native):
        return domain.distribution
    if isinstance(domain, Categorical):
        if len(domain) > _MAX_OPTIONS:
            raise ValueError(f"{name!r} has too many options for Optuna. Use randint.")
        # Optuna takes 1, 1.0 and True for one option, and only scalars. Where the options are
        # safe they stand for themselves, so that a sampler's own settings can name them.
        options = list(domain.categories)
        is_safe = _stand_for_themselves(options)
        return CategoricalDistribution(options if is_safe else range(len(options)))
    if isinstance(domain, Gaussian | QuantileDomain):
        # Optuna has no such distribution, so it searches the quantiles.
        return FloatDistribution(_TAIL, 1 - _TAIL)
    # Optuna has no steps on a log scale, so there the answer is rounded.
    if isinstance(domain, Float):
        step = None if domain.log else domain.q
        return FloatDistribution(domain.lowest, domain.highest, log=domain.log, step=step)
    if isinstance(domain, Integer):
        stride = 1 if domain.log else domain.q
        return IntDistribution(domain.lowest, domain.highest, log=domain.log, step=stride)
    raise TypeError(f"OptunaSearch cannot search {name!r}, a {describe(domain)}. Use sample_from.")


def _stand_for_themselves(options: list[Any]) -> bool:
    is_plain = all(_is_plain_option(option) for option in options)
    return is_plain and len(set(options)) == len(options)


def _is_plain_option(option: Any) -> bool:
    """Whether it is a scalar other than NaN."""
    return type(option) in (str, int, float, bool, type(None)) and option == option


class Axes:
    """All dimensions of a space. `signature` changes if any of their names or ranges does."""

    def __init__(self, space: Space) -> None:
        if space.hides_grid:
            raise ValueError(
                "OptunaSearch cannot search a grid_search within a choice. Make both the same kind."
            )
        self._space = space
        domains = dimensions(space)
        self.by_name = {name: Axis(name, domain) for name, domain in domains.items()}
        self.signature = fingerprint({name: _shape(domain) for name, domain in domains.items()})

    def params(self, config: Any) -> tuple[Params, bool]:
        """The params that give a config, and whether all of it fits."""
        answers, fits = place(self._space, config)
        params: Params = {}
        for name, answer in answers.items():
            axis = self.by_name[name]
            params[name] = axis.param(answer), axis.distribution
        return params, fits


def _shape(domain: Domain) -> Any:
    return value_key(list(domain.categories)) if isinstance(domain, Categorical) else repr(domain)


class _Misfit(Exception):
    """Ends a define-by-run function that asks for something the earlier trial cannot answer."""


class _Rerun(FixedTrial):
    """Answers a define-by-run function with an earlier trial's values, while they fit."""

    def __init__(self, values: Mapping[str, Any], number: int) -> None:
        super().__init__({}, number)
        self._values = values
        self.found: Params = {}

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        """The earlier value under this name. Each of Optuna's `suggest_` methods calls this."""
        if name not in self._values:
            raise _Misfit
        value = self._values[name]
        if isinstance(distribution, CategoricalDistribution):
            options = {value_key(option): option for option in distribution.choices}
            same = [options[key] for key in value_keys(value) if key in options]
            if not same:
                raise _Misfit
            value = same[0]
        elif _holds(distribution, value):
            value = distribution.to_external_repr(distribution.to_internal_repr(value))
        else:
            raise _Misfit
        self.found[name] = value, distribution
        self._suggested_params[name] = value
        self._distributions[name] = distribution
        return value


def rerun(define: Callable[[Any], Any], values: Mapping[str, Any], number: int) -> Params | None:
    """The params that today's define-by-run function has for these values, if it can give them."""
    trial = _Rerun(values, number)
    try:
        define(trial)
    except _Misfit:
        return None
    return trial.found


def returned_for(
    define: Callable[[Any], Any], values: Mapping[str, Any], number: int
) -> dict[str, Any] | None:
    """What the function returns today besides its params, by flat name, if these values fit."""
    trial = _Rerun(values, number)
    try:
        returned = define(trial)
    except _Misfit:
        return None
    flat = flatten(returned) if isinstance(returned, dict) else {}
    return {name: value for name, value in flat.items() if name not in trial.found}


def run_definition(
    define: Callable[[Any], Any], trial: Any, like: dict[Any, Any]
) -> dict[Any, Any]:
    """The values that a define-by-run function suggests and returns."""
    returned = define(trial)
    if returned is not None and not isinstance(returned, dict):
        raise TypeError(
            f"A define-by-run function must return a dict or None, not {describe(returned)}."
        )
    return nested({**trial.params, **(returned or {})}, like)


class RandomTrial(_Rerun):
    """Answers with the given values, and draws the others at random, apart from any study."""

    def __init__(self, given: Mapping[str, Any], key: str) -> None:
        self._answers = dict(given)
        super().__init__(self._answers, number=0)
        self._sampler = RandomSampler(seed=int(fingerprint(key), 16) % 2**32)

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        if name not in self._answers:
            unused: Any = None  # This sampler looks at neither a study nor a trial.
            draw = self._sampler.sample_independent(unused, unused, name, distribution)
            self._answers[name] = draw
        try:
            return super()._suggest(name, distribution)
        except _Misfit:
            value = describe(self._answers[name])
            raise ValueError(f"{name!r} cannot be {value} in {distribution}.") from None
