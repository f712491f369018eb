"""The finder that answers for Ray's import paths, and the modules that it makes."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, ClassVar, NoReturn, cast

from steadytune import _imports
from steadytune.worker.ray_patch import paths
from steadytune.worker.ray_patch.placeholders import placeholder, refuse_call

RAY_VERSION = "2.61.0"  # whose API steadytune follows. It is given out where Ray is not installed.
_MISSING = object()


def installed_ray() -> ModuleSpec | None:
    """The spec of the real package. A mere folder named `ray` does not count."""
    spec = PathFinder.find_spec("ray")
    return spec if spec and spec.origin else None


class RayModule(ModuleType):
    """One of Ray's modules, whose names are steadytune's own objects.

    `from ray.util import name` does not say whether it wants a module or a function. So one of
    these also stands for each function that is not offered, and fails when it is called.
    """

    def __getattr__(self, name: str) -> Any:
        found = self._look_up(name)
        setattr(self, name, found)
        return found

    def _look_up(self, name: str) -> Any:
        path = self.__name__
        if name == "__version__" and path == "ray":
            from importlib import metadata

            return metadata.version("ray") if installed_ray() else RAY_VERSION
        if name == "__all__":
            return self._offered()
        # Tools that walk `sys.modules` ask each module for such names, and must import nothing.
        if name.startswith("__"):
            raise AttributeError(name)
        home = paths.home_of(path)
        for module in [home] if home else paths.homes_above(path):
            found = _MISSING
            with contextlib.suppress(_imports.NotOffered):
                found = getattr(module, name, _MISSING)
            if found is not _MISSING and not isinstance(found, ModuleType):
                return found
        is_known = paths.is_rays(path, name)
        if name[:1].isupper():
            # Of a module that is not offered at all, any class may be meant.
            if is_known or not home:
                return placeholder(path, name)
        elif is_known or (name.isidentifier() and paths.has_home(f"{path}.{name}")):
            return module_at(f"{path}.{name}")
        raise AttributeError(paths.refusal(f"{path}.{name}"))

    def _offered(self) -> list[str]:
        home = paths.home_of(self.__name__)
        if home is None:
            return []
        public = [name for name, value in vars(home).items() if not isinstance(value, ModuleType)]
        return [name for name in getattr(home, "__all__", public) if not name.startswith("_")]

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *self._offered()})

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        refuse_call(self.__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        return module_at, (self.__name__,)


def module_at(path: str) -> ModuleType:
    """Ray's module under the patch, or one like it that `import` knows nothing of.

    Stored pickles name this function. With the latter, their code works without the patch.
    """
    return importlib.import_module(path) if Finder in sys.meta_path else RayModule(path)


class Finder:
    """Finds and loads Ray's paths. Being on `sys.meta_path` is what turns the patch on."""

    has_real_core: ClassVar[bool] = False  # whether all but Tune's packages are left to Ray

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        answers_for = paths.TUNE_PACKAGES if cls.has_real_core else ("ray",)
        if not paths.is_within(name, answers_for):
            return None
        parent, _, last = name.rpartition(".")
        if paths.is_users_code(name) and (spec := _spec_in_installed_ray(name)):
            return spec
        if paths.is_users_code(parent):
            return None
        if last.lstrip("_")[:1].isupper():
            # `from module import Class` looks for a submodule when the module has no such name.
            # If there is none either, it asks the module once more.
            setattr(sys.modules[parent], last, placeholder(parent, last))
            return None
        return ModuleSpec(name, cast(Any, cls), origin="steadytune", is_package=True)

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return RayModule(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        """Fail where Ray's module would: if a framework that it is for is not installed."""
        paths.home_of(module.__name__)

    @staticmethod
    def find_distributions(context: Any = None) -> Iterator[Any]:
        """Let `importlib.metadata.version("ray")` answer where Ray is not installed."""
        if getattr(context, "name", None) == "ray" and not installed_ray():
            yield _distribution()


def _spec_in_installed_ray(name: str) -> ModuleSpec | None:
    ray = installed_ray()
    if ray is None:
        return None
    folder = os.path.join(os.path.dirname(str(ray.origin)), *name.split(".")[1:-1])
    return PathFinder.find_spec(name, [folder])


@functools.cache
def _distribution() -> Any:
    from importlib import metadata

    class Distribution(metadata.Distribution):
        def read_text(self, filename: str) -> str | None:
            return f"Name: ray\nVersion: {RAY_VERSION}\n" if filename == "METADATA" else None

        def locate_file(self, path: Any) -> Any:
            return path

    return Distribution()
