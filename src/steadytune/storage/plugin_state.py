"""Saving and restoring a user's own searcher or scheduler."""

import io
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import MemberDescriptorType
from typing import Any

import cloudpickle

from steadytune.errors import log
from steadytune.storage.plugin_handles import Handle, handles_in, is_plumbing

# No trial's id, attribute or saved file has such a name.
_HANDLE = "handle "
_OWN = "/own"
_LOST = "/lost"
_ATTRIBUTES = "/attributes"


class PluginState:
    """Uses the plug-in's `save` and `restore`, or `get_state` and `set_state`, if it has its own.

    Otherwise, or if those save nothing, it saves the attributes that have changed since now. The
    others are its settings, so a resume keeps those that the script gives. `name_of` gives a name,
    or None, for objects that belong to the run, and `by_name` finds them again.
    """

    def __init__(
        self,
        plugin: Any,
        name_of: Callable[[Any], str | None] = lambda value: None,
        by_name: Callable[[str], Any] = str,
    ) -> None:
        self._plugin = plugin
        self._name_of = name_of
        self._by_name = by_name
        self._has_files = is_users(plugin, "save") and is_users(plugin, "restore")
        self._has_state = is_users(plugin, "get_state") and is_users(plugin, "set_state")
        self._own_way = self._has_files or self._has_state
        self._has_run = False
        self._outlasted: list[str] = []  # what a snapshot lost, and this object still has
        self._handles: dict[str, Handle] = {}  # by place, such as "queue['lock']"
        self._places: dict[int, str] = {}  # by id
        self._holders: set[str] = set()  # the attributes that have handles in them
        attributes = _attributes(plugin)
        for name, value in attributes.items():
            for place, part in handles_in(value, name, self._can_pickle, (id(plugin),)):
                self._handles[place] = Handle(part)
                self._places[id(part)] = _HANDLE + place
                self._holders.add(name)
        self._settings = {name: self._try(value) for name, value in attributes.items()}

    def save_settings_too(self) -> None:
        """Save every attribute, whether or not it changes: this very object has run before."""
        self._has_run = True
        self._settings = {}

    def dump(self) -> bytes:
        if self._has_files:
            with tempfile.TemporaryDirectory() as folder:
                self._plugin.save(str(Path(folder, "state")))
                paths = [path for path in Path(folder).rglob("*") if path.is_file()]
                files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
            if files:
                return self._pickle(files)
        elif self._has_state and (state := self._plugin.get_state()) is not None:
            return self._pickle(state)
        return self._dump_attributes()

    def _dump_attributes(self) -> bytes:
        attributes = _attributes(self._plugin)
        for name in list(self._settings):
            if name not in attributes or self._try(attributes[name]) != self._settings[name]:
                del self._settings[name]
        state = {name: value for name, value in attributes.items() if name not in self._settings}
        lost = [place for place, handle in self._handles.items() if handle.has_state]
        lost += self._outlasted
        snapshot = {_ATTRIBUTES: state, _LOST: lost, _OWN: self._own_way}
        if data := self._try(snapshot):
            return data
        for name in list(state):
            try:
                self._pickle(state[name])
            except Exception as error:
                self._check_losing(name, state[name], error)
                if not is_plumbing(state.pop(name)):
                    lost.append(name)
        return self._pickle(snapshot)

    def _check_losing(self, name: str, value: Any, error: Exception) -> None:
        """Stop the run while that costs little, if the state has only now become unpicklable."""
        if not (name in self._holders or self._own_way or is_plumbing(value)):
            raise TypeError(
                f"{type(self._plugin).__name__}.{name} cannot be pickled ({error}), so a resume "
                "would lose it. Implement save(path) and restore(path)."
            ) from None

    def load(self, data: bytes) -> None:
        gone: list[str] = []

        def find(name: str) -> Any:
            if not name.startswith(_HANDLE):
                return self._by_name(name)
            place = name.removeprefix(_HANDLE)
            if place not in self._handles:
                gone.append(place)
                return None
            return self._handles[place].value

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> Any:
                return find(name)

        state = Unpickler(io.BytesIO(data)).load()
        is_attributes = type(state) is dict and _ATTRIBUTES in state
        if is_attributes:
            self._set_attributes(state[_ATTRIBUTES], [*state[_LOST], *gone])
        if is_attributes and not state[_OWN]:
            return  # any methods of its own are new, and have saved nothing yet
        if self._has_files:
            # Even with no files, since it may keep its state somewhere of its own.
            self._restore({} if is_attributes else state)
        elif self._has_state:
            self._plugin.set_state(None if is_attributes else state)
        elif not is_attributes:  # as an earlier version saved them
            lost = [place for place, handle in self._handles.items() if handle.has_state]
            self._set_attributes(state, lost)

    def _restore(self, files: dict[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            self._plugin.restore(str(Path(folder, "state")))

    def _set_attributes(self, state: dict[str, Any], lost: list[str]) -> None:
        slots = _slots(self._plugin)
        for name, value in state.items():
            if name in slots:
                slots[name].__set__(self._plugin, value)
            else:
                vars(self._plugin)[name] = value
        self._settings = {k: v for k, v in self._settings.items() if k not in state}
        if self._has_run:
            self._outlasted = list(dict.fromkeys(lost))
        elif lost:
            owner = type(self._plugin).__name__
            log.warning(
                "%s cannot be pickled, so this resume cannot put it back where it was, and %s may "
                "repeat what it did. To keep such state, implement save(path) and restore(path).",
                ", ".join(f"{owner}.{place}" for place in dict.fromkeys(lost)),
                owner,
            )

    def _pickle(self, value: Any) -> bytes:
        file = io.BytesIO()
        _Pickler(file, lambda part: self._places.get(id(part)) or self._name_of(part)).dump(value)
        return file.getvalue()

    def _can_pickle(self, value: Any) -> bool:
        return self._try(value) is not None

    def _try(self, value: Any) -> bytes | None:
        try:
            return self._pickle(value)
        except Exception:
            return None


def _slots(plugin: Any) -> dict[str, MemberDescriptorType]:
    members = (item for cls in type(plugin).__mro__ for item in vars(cls).items())
    return {name: slot for name, slot in members if isinstance(slot, MemberDescriptorType)}


def _attributes(plugin: Any) -> dict[str, Any]:
    in_slots = {name: getattr(plugin, name) for name in _slots(plugin) if hasattr(plugin, name)}
    return {**vars(plugin), **in_slots}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, name_of: Callable[[Any], str | None]) -> None:
        self._name_of = name_of
        super().__init__(file)

    def persistent_id(self, value: Any) -> str | None:
        return self._name_of(value)


def is_users(plugin: object, method: str) -> bool:
    """Whether the plug-in has this method from somewhere else than steadytune."""
    owner = next((cls for cls in type(plugin).__mro__ if method in vars(cls)), None)
    return owner is not None and owner.__module__.partition(".")[0] != "steadytune"
