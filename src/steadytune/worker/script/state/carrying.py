"""`ScriptState`, which travels with the setup, and the pickling that keeps modules' objects.

An object that belongs to a module is pickled as a link: a copy of it, and where the module keeps
it. A trial that loads the link gets its own module's object, with the copy's state put into it.
"""

import contextlib
import functools
import io
from collections.abc import Callable, Collection, Sequence
from types import FunctionType
from typing import Any

import cloudpickle

from steadytune.worker.ray_patch import switch
from steadytune.worker.script import ending, main_module
from steadytune.worker.script.imports import when_imported
from steadytune.worker.script.state import generators, module_objects, restoring
from steadytune.worker.script.state.by_value import ValuePickler, reference
from steadytune.worker.script.state.log_setup import LogSetup
from steadytune.worker.script.state.module_objects import Home, ModuleObjects
from steadytune.worker.script.state.settings import Settings, tell_not_carried
from steadytune.worker.script.state.survey import Survey

# Limits, in bytes, on the pickles of things that a trial may well not need.
_SMALL = 2**17
_LARGE = 2**25

_restored: set[tuple[str, str]] = set()  # the places of the modules' objects that are up to date


class _TooLarge(Exception):
    """A pickle has outgrown its limit."""


class _LimitedFile(io.BytesIO):
    """Raises `_TooLarge` instead of growing past `limit` bytes."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._limit:
            raise _TooLarge
        return super().write(data)


class _Later:
    """Pickles as what `make` returns once all that comes before it has been pickled."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self._make(),)


def _itself(value: Any) -> Any:
    return value


class Packer:
    """The driver's side: makes the pickles of one run."""

    def __init__(self, trainable: Any) -> None:
        self.survey = Survey(trainable)
        self.objects = ModuleObjects(self.survey)
        self._whole: dict[int, bool] = {}  # by id: whether a module's object can be pickled

    def pack(self, value: Any, limit: int = _SMALL) -> bytes | None:
        """A pickle for `unpack`, or None if there can be none within the limit."""
        with contextlib.suppress(Exception):
            file = _LimitedFile(limit)
            LinkingPickler(file, self, limit=limit).dump_whole(value)
            return file.getvalue()
        return None

    def pack_plainly(self, value: Any) -> bytes | None:
        """The same for `main_module.loads`, with copies of modules' objects."""
        with contextlib.suppress(Exception):
            return _dumps_within_limit(value)
        return None

    def can_pickle(self, value: Any) -> bool:
        """Whether it can be pickled. One that is only too large to try in full counts as able."""
        try:
            _dumps_within_limit(value)
        except Exception as error:
            return isinstance(error, _TooLarge)
        return True

    def is_whole(self, value: Any) -> bool:
        """Whether a module's object can be sent whole, and not only in parts."""
        if id(value) not in self._whole:
            self._whole[id(value)] = self.can_pickle(value)
        return self._whole[id(value)]

    def companions(self, ids: Collection[int]) -> list[Any]:
        """What must be in one pickle with the modules' objects of these ids, and can be."""
        found = []
        for value, shared_bytes in self.objects.companions(ids):
            with contextlib.suppress(Exception):
                # An optimizer keeps a few numbers for each of a model's.
                _dumps_within_limit(value, _LARGE + 4 * shared_bytes)
                found.append(value)
        return found


def _check_size(value: Any, limit: int) -> None:
    """Refuse a large tensor early. Pickling would first copy it whole, perhaps from a GPU."""
    if hasattr(type(value), "nbytes") and not isinstance(value, type) and value.nbytes > limit:
        raise _TooLarge


class _LimitedPickler(ValuePickler):
    """Gives up on an array that is larger than `limit`, before it copies the array."""

    limit = _SMALL

    def reducer_override(self, value: Any) -> Any:
        _check_size(value, self.limit)
        return super().reducer_override(value)


def _dumps_within_limit(value: Any, limit: int = _SMALL) -> bytes:
    file = _LimitedFile(limit)
    pickler = _LimitedPickler(file, protocol=5)
    pickler.limit = limit
    pickler.dump(value)
    return file.getvalue()


class LinkingPickler(ValuePickler):
    """Notes modules' objects, unseeded generators and the script's definitions as it meets them."""

    def __init__(
        self, file: Any, packer: Packer, buffer_callback: Any = None, limit: int | None = None
    ) -> None:
        self._packer = packer
        self._limit = limit
        self._places = packer.objects.places
        self._is_inside_link = False
        self._generator_kinds = generators.kinds()
        self._unseeded: list[Any] = []
        self._parts: dict[int, module_objects.Parts] = {}
        self.linked: set[int] = set()  # the ids of the modules' objects in this pickle
        self.definitions: dict[str, Any] = {}  # the script's classes and functions in it, by name
        if self._places:  # pickle calls this hook for every value, which is slow
            self.persistent_id = self._link
        super().__init__(file, protocol=5, buffer_callback=buffer_callback)
        self.globals_ref[id(packer.survey.script)] = {main_module.MARK: True}

    def dump_whole(self, value: Any) -> None:
        """Pickle the value, its companions, and what `load_whole` must know about them."""
        companions = _Later(lambda: self._packer.companions(self.linked))
        notes = _Later(lambda: (self._unseeded[:], dict(self.definitions)))
        self.dump((value, companions, notes))

    def _link(self, value: Any) -> Any:
        """Pickle's `persistent_id`: (copy, home, is_whole) for a module's object, or else None."""
        if id(value) not in self._places:
            return None
        if self._is_inside_link:
            # Pickle has come to the object inside its own link, where it must be copied.
            self._is_inside_link = False
            return None
        self.linked.add(id(value))
        home = self._packer.objects.home_of(value)
        if home.is_worth_importing:
            self._keep_functions_in(home.module)
        if self._packer.is_whole(value):
            self._is_inside_link = True
            return value, home, True
        if id(value) not in self._parts:
            self._parts[id(value)] = module_objects.in_parts(value, self._packer.can_pickle)
        return self._parts[id(value)], home, False

    def _keep_functions_in(self, module: str) -> None:
        """Have its lambdas and closures, which go by value, use the trial's module's globals."""
        by_value = cloudpickle.list_registry_pickle_by_value()
        attributes = self._packer.survey.own_modules.get(module)
        if not attributes or any(f"{module}.".startswith(f"{name}.") for name in by_value):
            return
        names = attributes.keys() & {"__name__", "__package__", "__path__", "__file__"}
        scope = {name: attributes[name] for name in names}
        self.globals_ref.setdefault(id(attributes), scope | {main_module.MODULE_MARK: True})

    def reducer_override(self, value: Any) -> Any:
        if self._limit:
            _check_size(value, self._limit)
        kind = type(value)
        if issubclass(kind, self._generator_kinds):
            if not generators.is_seeded(
                value, self._packer.survey.spells_out, generators.FAR_BLOCKS
            ):
                self._unseeded.append(value)
        elif issubclass(kind, type | FunctionType) and main_module.is_named(value):
            self.definitions[value.__qualname__] = value
        return super().reducer_override(value)


class LinkingUnpickler(main_module.ScriptUnpickler):
    """Reads what a `LinkingPickler` wrote."""

    references: Sequence[Any] = ()

    def load_whole(self) -> Any:
        """Load the value, and update the generators, script and modules that it touches."""
        # By the id of each copy: the trial's own object, the copy, its home, and if it is whole.
        self._links: dict[int, tuple[Any, Any, Home, bool]] = {}
        value, _companions, notes = self.load()
        unseeded, definitions = notes
        shared = list(generators.global_generators().values())
        for generator in unseeded:
            if not any(generator is each for each in shared):
                generators.reseed(generator)
        for name, definition in definitions.items():
            definition.__qualname__ = name  # cloudpickle forgets what a class was nested in
            if name.isidentifier():
                main_module.namespace().setdefault(name, definition)
        self._restore_linked()
        return value

    def _restore_linked(self) -> None:
        """Give each module's object its copy's state, once in a trial."""
        for own, copy, home, is_whole in self._links.values():
            if home.origin in _restored:
                continue
            _restored.add(home.origin)
            if is_whole:
                restoring.restore(own, copy)
            else:
                restoring.restore_parts(own, copy, home)
            ending.watch_for_registrations(own, home.module)

    def persistent_load(self, link: tuple[Any, Home, bool]) -> Any:
        """The object that a link stands for in this process."""
        copy, home, is_whole = link
        if id(copy) not in self._links:
            if not is_whole:
                own = restoring.object_for_parts(copy, home)
            elif home.origin not in _restored:
                own = restoring.object_for(copy, home)
            else:
                own = main_module.attribute_of(*home.origin)
            self._links[id(copy)] = own, copy, home, is_whole
        return self._links[id(copy)][0]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.references.__getitem__ if found is reference else found


def unpack(data: Any) -> Any:
    return LinkingUnpickler(io.BytesIO(data)).load_whole()


def begin() -> None:
    """Prepare a worker for a setup's pickle."""
    main_module.begin()
    _restored.clear()
    ending.forget_watched()


class ScriptState:
    """All that a trial takes from the script besides its setup, which `setup_pickler` has pickled.

    It is plain data and pickles, so a template can read it without running the user's code.
    """

    def __init__(self, packer: Packer, setup_pickler: LinkingPickler) -> None:
        survey = packer.survey
        self.ray_patch = switch.for_trials()  # which must be on before anything imports `ray`
        names = ("__file__", "__package__", "__doc__")
        self._module_attributes = {
            name: survey.script[name] for name in names if name in survey.script
        }
        self._seeds = generators.GlobalSeeds(survey.spells_out, lambda: survey.names_a_seed)
        self._settings = Settings()
        self._logging = LogSetup(survey, packer.pack_plainly)
        # The script's other classes, whose objects a trial may find in a file.
        self._classes: dict[str, Any] = {}
        # The script's names for modules' objects, which code in a config may use.
        self._imported: dict[str, tuple[str, str]] = {}
        for name, value in list(survey.script.items()):
            if id(value) in packer.objects.places:
                self._imported[name] = packer.objects.places[id(value)][0]
            is_scripts_class = issubclass(type(value), type) and value.__module__ == "__main__"
            is_spare = is_scripts_class and name not in setup_pickler.definitions
            packed = packer.pack(value) if is_spare else None
            if packed:
                self._classes[name] = packed
        # What the script may have changed in modules, though the setup does not hold it. Each is
        # a module's name, followed by the first three arguments of `_repeat_change`.
        self._changes: list[tuple[str, tuple[str, ...] | None, str, Any]] = []
        for key, value in packer.objects.named.items():
            is_left_out = key in packer.objects.places and key not in setup_pickler.linked
            packed = packer.pack(value, _LARGE) if is_left_out else None
            if packed:
                module, name = packer.objects.places[key][0]
                self._changes.append((module, None, name, packed))
        for module, path, value in packer.objects.assignments():
            packed = packer.pack(value, _LARGE)
            self._changes.append((module, path, ".".join(path), packed))

    def apply(self) -> None:
        """In a worker: repeat the script's state, now or as the trial imports each module."""
        main_module.namespace().update(self._module_attributes)
        for name, packed in self._classes.items():
            main_module.spare[name] = functools.partial(unpack, packed)
        for name, place in self._imported.items():
            main_module.spare[name] = functools.partial(main_module.attribute_of, *place)
        for module, path, name, packed in self._changes:
            when_imported(module, functools.partial(_repeat_change, path, name, packed))
        try:
            self._logging.apply()
        except Exception as error:
            tell_not_carried("logging", error)
        self._settings.apply()
        self._seeds.apply()


def _repeat_change(path: tuple[str, ...] | None, name: str, packed: Any, module: Any) -> None:
    """Repeat an assignment in a module, and warn if that cannot be done.

    Without a `path`, the pickle links to a module's object, and unpacking it restores that object.
    """
    try:
        if packed is None:
            raise ValueError("it is too large to send, or cannot be pickled")
        value = unpack(packed)
        if path:
            restoring.assign(path, value, module)
    except Exception as error:
        tell_not_carried(f"value of {module.__name__}.{name}", error)
