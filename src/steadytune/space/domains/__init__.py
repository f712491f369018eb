"""The ranges that values are drawn from. Users find them in `steadytune.search.sample`.

Stored definitions hold these objects, so the classes and their attributes keep their names. Older
ones look for the classes in this very module.

- `base`: `Domain`, which every range is.
- `numeric`: `Float`, `Gaussian` and `Integer`.
- `categorical`: `Categorical`, and the options of a choice or a grid.
- `function`: `Function`, which `sample_from` makes.
- `samplers`: the names of distributions, for code that translates a space.
"""

from steadytune.space.domains.base import Domain
from steadytune.space.domains.categorical import Categorical, as_options, count_options
from steadytune.space.domains.function import Function
from steadytune.space.domains.numeric import Float, Gaussian, Integer
from steadytune.space.domains.samplers import Grid, LogUniform, Normal, Quantized, Sampler, Uniform

__all__ = [
    "Categorical",
    "Domain",
    "Float",
    "Function",
    "Gaussian",
    "Grid",
    "Integer",
    "LogUniform",
    "Normal",
    "Quantized",
    "Sampler",
    "Uniform",
    "as_options",
    "count_options",
]
