"""`when_imported`: acting on a module as soon as a trial has it, without importing it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[Any], object]

_waiting: dict[str, list[Action]] = {}  # by the name of the module that they wait for


def when_imported(name: str, action: Action) -> None:
    """Call `action` with the module now, or else right after the module has run."""
    module = sys.modules.get(name)
    if module:
        action(module)
        return
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    _waiting.setdefault(name, []).append(action)


def forget_waiting() -> None:
    """Drop the actions that wait for their modules, as the next trial brings its own."""
    _waiting.clear()


class _Finder:
    """Lets the other finders find an awaited module, and steps in before its loader."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """The spec that the other finders give, with a `_Loader` in place of its loader."""
        # Take the actions out during the search. The loop below asks this finder too, as may
        # another library's finder, and it must then pass.
        actions = _waiting.pop(name, None)
        if actions is None:
            return None
        try:
            for finder in sys.meta_path:
                if not hasattr(finder, "find_spec"):
                    continue
                spec = finder.find_spec(name, path, target)
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            _waiting[name] = actions


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = self._loader
        module.__loader__ = self._loader
        self._loader.exec_module(module)
        for action in _waiting.pop(self._spec.name, ()):
            action(sys.modules.get(self._spec.name, module))
