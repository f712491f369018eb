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

# These names are stored in snapshots. No trial's id, attribute or saved file has such a name.
_HANDLE = "handle "  # before a handle's place, in the name that stands for it in a pickle
# The keys of a snapshot that is made of the plug-in's attributes:
_ATTRIBUTES = "/attributes"  # the attributes that have changed
_LOST = "/lost"  # the places of state that could not be pickled
_OWN = "/own"  # whether the plug-in had methods of its own for saving


class PluginState:
    """Takes snapshots of a plug-in, and loads them into it.

    It uses the plug-in's `save` and `restore`, or `get_state` and `set_state`, if it has its own.
    Otherwise, or if those save nothing, it saves the attributes that have changed since this object
    was made. The others are the plug-in's settings, so a resume keeps those that the script gives.

    Objects that belong to the run, such as trials, are saved by name. `name_of` gives that name, or
    None for any other object, and `by_name` finds the object again.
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
        self._saves_itself = self._has_files or self._has_state
        self._has_run = False  # whether this very object was used by an earlier `fit`
        self._outlasted: list[str] = []  # what a snapshot lost, and this object still has
        self._handles: dict[str, Handle] = {}  # by place, such as "queue['lock']"
        self._places: dict[int, str] = {}  # each handle's name in a pickle, by its `id`
        self._holders: set[str] = set()  # the attributes that have handles in them
        attributes = _attributes(plugin)
        for name, value in attributes.items():
            for place, part in handles_in(value, name, self._can_pickle, (id(plugin),)):
                self._handles[place] = Handle(part)
                self._places[id(part)] = _HANDLE + place
                self._holders.add(name)
        # The first pickle of each attribute that has not changed since.
        self._settings = {name: self._try_pickle(value) for name, value in attributes.items()}

    def save_settings_too(self) -> None:
        """Save every attribute, whether or not it changes: this very object has run before."""
        self._has_run = True
        self._settings = {}

    def dump(self) -> bytes:
        """A snapshot of the plug-in as it is now."""
        if self._has_files:
            files = self._save_files()
            if files:
                return self._pickle(files)
        elif self._has_state:
            state = self._plugin.get_state()
            if state is not None:
                return self._pickle(state)
        return self._dump_attributes()

    def _save_files(self) -> dict[str, bytes]:
        """The files that the plug-in's own `save` writes, by relative name."""
        with tempfile.TemporaryDirectory() as folder:
            self._plugin.save(str(Path(folder, "state")))
            paths = [path for path in Path(folder).rglob("*") if path.is_file()]
            return {str(path.relative_to(folder)): path.read_bytes() for path in paths}

    def _dump_attributes(self) -> bytes:
        """A snapshot of the attributes that have changed, without those that cannot be pickled."""
        attributes = _attributes(self._plugin)
        for name in list(self._settings):
            if name not in attributes or self._try_pickle(attributes[name]) != self._settings[name]:
                del self._settings[name]
        state = {name: value for name, value in attributes.items() if name not in self._settings}
        lost = [place for place, handle in self._handles.items() if handle.has_state]
        lost += self._outlasted
        snapshot = {_ATTRIBUTES: state, _LOST: lost, _OWN: self._saves_itself}
        if data := self._try_pickle(snapshot):
            return data
        # Find the attributes that are at fault, and take them out of the snapshot.
        for name in list(state):
            try:
                self._pickle(state[name])
            except Exception as error:
                self._check_losing(name, state[name], error)
                value = state.pop(name)
                if not is_plumbing(value):
                    lost.append(name)
        return self._pickle(snapshot)

    def _check_losing(self, name: str, value: Any, error: Exception) -> None:
        """Stop the run while that costs little, if the state has only now become unpicklable."""
        if not (name in self._holders or self._saves_itself or is_plumbing(value)):
            raise TypeError(
                f"{type(self._plugin).__name__}.{name} cannot be pickled ({error}), so a resume "
                "would lose it. Implement save(path) and restore(path)."
            ) from None

    def load(self, data: bytes) -> None:
        """Put a snapshot back into the plug-in."""
        gone: list[str] = []  # the places of handles that the script no longer makes

        def find(name: str) -> Any:
            if not name.startswith(_HANDLE):
                return self._by_name(name)
            place = name.removeprefix(_HANDLE)
            if place not in self._handles:
                gone.append(place)
                return None
            return self._handles[place].value

        state = _Unpickler(io.BytesIO(data), find).load()
        is_attributes = type(state) is dict and _ATTRIBUTES in state
        if is_attributes:
            self._set_attributes(state[_ATTRIBUTES], [*state[_LOST], *gone])
        if is_attributes and not state[_OWN]:
            return  # if it has methods of its own now, they are new and have saved nothing yet
        if self._has_files:
            # `restore` is called even with no files, since the state may be kept elsewhere.
            self._restore_files({} if is_attributes else state)
        elif self._has_state:
            self._plugin.set_state(None if is_attributes else state)
        elif not is_attributes:  # the bare attributes, as an earlier release saved them
            lost = [place for place, handle in self._handles.items() if handle.has_state]
            self._set_attributes(state, lost)

    def _restore_files(self, files: dict[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            self._plugin.restore(str(Path(folder, "state")))

    def _set_attributes(self, state: dict[str, Any], lost: list[str]) -> None:
        """Set the attributes, and warn of the state that is `lost` unless the object has it."""
        slots = _slots(self._plugin)
        for name, value in state.items():
            if name in slots:
                slots[name].__set__(self._plugin, value)
            else:
                vars(self._plugin)[name] = value
        self._settings = {name: data for name, data in self._settings.items() if name not in state}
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
        _Pickler(file, self._name_in_pickle).dump(value)
        return file.getvalue()

    def _name_in_pickle(self, value: Any) -> str | None:
        return self._places.get(id(value)) or self._name_of(value)

    def _can_pickle(self, value: Any) -> bool:
        return self._try_pickle(value) is not None

    def _try_pickle(self, value: Any) -> bytes | None:
        try:
            return self._pickle(value)
        except Exception:
            return None


def _slots(plugin: Any) -> dict[str, MemberDescriptorType]:
    """The `__slots__` of the plug-in's class and its bases."""
    members = (item for cls in type(plugin).__mro__ for item in vars(cls).items())
    return {name: slot for name, slot in members if isinstance(slot, MemberDescriptorType)}


def _attributes(plugin: Any) -> dict[str, Any]:
    in_slots = {name: getattr(plugin, name) for name in _slots(plugin) if hasattr(plugin, name)}
    return {**vars(plugin), **in_slots}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes only a name for each object that `name_of` has one for."""

    def __init__(self, file: io.BytesIO, name_of: Callable[[Any], str | None]) -> None:
        self._name_of = name_of
        super().__init__(file)

    def persistent_id(self, value: Any) -> str | None:
        return self._name_of(value)


class _Unpickler(pickle.Unpickler):
    """Asks `by_name` for each object that `_Pickler` wrote as a name."""

    def __init__(self, file: io.BytesIO, by_name: Callable[[str], Any]) -> None:
        self._by_name = by_name
        super().__init__(file)

    def persistent_load(self, name: str) -> Any:
        return self._by_name(name)


def is_users(plugin: object, method: str) -> bool:
    """Whether the plug-in has this method from somewhere else than steadytune."""
    owner = next((cls for cls in type(plugin).__mro__ if method in vars(cls)), None)
    return owner is not None and owner.__module__.partition(".")[0] != "steadytune"
