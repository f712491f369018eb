"""`ValuePickler`: pickling for another process of this Python version, with the script's code."""

import importlib
import linecache
import marshal
import os
import pickle
import sys
import types
from typing import Any

import cloudpickle

from steadytune.experiment.references import LocalReference, is_reference
from steadytune.worker.libraries import is_installed_file
from steadytune.worker.script import main_module
from steadytune.worker.script.state import generators
from steadytune.worker.script.state.survey import attributes_of


class ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps where code came from, and sends by name what a process has only one of.

    cloudpickle may drop a code's file, and tracebacks then show no lines.
    """

    references: list[Any] | None = None  # collects references into Ray's object store

    def __init__(self, file: Any, protocol: int, buffer_callback: Any = None) -> None:
        super().__init__(file, protocol=protocol, buffer_callback=buffer_callback)
        # By id: the module and name of each object that is pickled as that name. The global
        # generators are among them, since `from random import shuffle` gives a method of one.
        self._singletons = {
            id(each): place for place, each in generators.global_generators().items()
        }
        self._singletons[id(os.environ)] = "os", "environ"
        self._knows_sentinels = False

    def reducer_override(self, value: Any) -> Any:
        """Pickle Ray's references, singletons, modules and code in our own way."""
        if is_reference(value) and not isinstance(value, LocalReference):
            if self.references is None:
                raise TypeError("it refers to Ray's object store, and this run is not on Ray")
            self.references.append(value)
            return reference, (len(self.references) - 1,)
        if type(value) is object and not self._knows_sentinels:
            self._singletons |= _library_sentinels()
            self._knows_sentinels = True
        place = self._singletons.get(id(value))
        if place:
            return main_module.attribute_of, place
        if _is_disguised_module(value):
            return importlib.import_module, (value.__name__,)
        if not isinstance(value, types.CodeType):
            return super().reducer_override(value)
        # A notebook's cells are in no file, so their text goes along.
        name = value.co_filename
        lines = [] if os.path.exists(name) else linecache.getlines(name)
        return _load_code, (marshal.dumps(value), lines)


def _is_disguised_module(value: Any) -> bool:
    """Whether it is a module with a class of its own, which cloudpickle does not recognise.

    `torch.backends.cudnn` is one.
    """
    kind = type(value)
    if kind is types.ModuleType or not issubclass(kind, types.ModuleType):
        return False
    return sys.modules.get(attributes_of(value).get("__name__", "")) is value


def _library_sentinels() -> dict[int, tuple[str, str]]:
    """By id, where libraries keep each `object()`, which they know by its identity alone."""
    places: dict[int, tuple[str, str]] = {}
    for module, imported in list(sys.modules.items()):
        attributes = attributes_of(imported)
        if is_installed_file(str(attributes.get("__file__"))) and "__main__" not in module:
            for name, value in list(attributes.items()):
                if type(value) is object:
                    places.setdefault(id(value), (module, name))
    return places


def reference(index: int) -> Any:
    """Stands for a reference into Ray's object store. `LinkingUnpickler` replaces it."""
    raise pickle.UnpicklingError(f"Reference {index} did not come with the job.")


def _load_code(data: bytes, lines: list[str]) -> types.CodeType:
    code: types.CodeType = marshal.loads(data)
    if lines:
        size = sum(map(len, lines))
        linecache.cache[code.co_filename] = size, None, lines, code.co_filename
    return code
