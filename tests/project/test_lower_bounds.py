"""The oldest versions that are tested are the oldest that the package allows."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[2]


def declared(project, texts):
    """The requirements in `texts`, and in the extras that they name."""
    for requirement in map(Requirement, texts):
        if requirement.name == project["name"]:
            for extra in requirement.extras:
                yield from declared(project, project["optional-dependencies"][extra])
        else:
            yield requirement


def version_after(operator, requirement):
    (version,) = (each.version for each in requirement.specifier if each.operator == operator)
    return canonicalize_name(requirement.name), Version(version)


def test_the_oldest_pins_are_the_declared_lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = declared(project, [*project["dependencies"], "steadytune[all]"])
    bounds = {version_after(">=", requirement) for requirement in required}
    lines = (ROOT / "constraints-oldest.txt").read_text().splitlines()
    pins = {version_after("==", Requirement(line)) for line in lines if not line.startswith("#")}
    assert {"numpy", "optuna", "ray"} <= {name for name, _ in bounds}
    assert bounds - pins == set()
