"""Saving and restoring a user's own searcher or scheduler."""

import io
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle


class PluginState:
    """Uses the plug-in's `save` and `restore`, or `get_state` and `set_state`, if it has its own.

    Otherwise it saves the attributes that have changed since now. The others are its settings,
    so a resume keeps those that the script gives. `name_of` gives a name, or None, for objects that
    belong to the run, and `by_name` finds them again.
    """

    def __init__(
        self,
        plugin: Any,
        name_of: Callable[[Any], str | None] = lambda value: None,
        by_name: Callable[[str], Any] = str,
    ) -> None:
        self._plugin, self._name_of, self._by_name = plugin, name_of, by_name
        self._has_files = is_users(plugin, "save") and is_users(plugin, "restore")
        self._has_state = is_users(plugin, "get_state") and is_users(plugin, "set_state")
        attributes = {} if self._has_files or self._has_state else vars(plugin)
        self._settings = {name: self._try(value) for name, value in attributes.items()}

    def save_settings_too(self) -> None:
        """Save every attribute that can be pickled, whether or not it changes."""
        self._settings = {name: data for name, data in self._settings.items() if data is None}

    def dump(self) -> bytes:
        if self._has_files:
            with tempfile.TemporaryDirectory() as folder:
                self._plugin.save(str(Path(folder, "state")))
                files = [path for path in Path(folder).rglob("*") if path.is_file()]
                return self._pickle({str(f.relative_to(folder)): f.read_bytes() for f in files})
        if self._has_state:
            return self._pickle(self._plugin.get_state())
        attributes = vars(self._plugin)
        for name in list(self._settings):
            if name not in attributes or self._try(attributes[name]) != self._settings[name]:
                del self._settings[name]
        state = {name: value for name, value in attributes.items() if name not in self._settings}
        try:
            return self._pickle(state)
        except Exception as error:
            name = next((name for name in state if self._try(state[name]) is None), "")
            raise TypeError(
                f"{type(self._plugin).__name__}.{name} cannot be pickled ({error}), so a resume "
                "would lose it. Implement save(path) and restore(path)."
            ) from None

    def load(self, data: bytes) -> None:
        by_name = self._by_name

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> Any:
                return by_name(name)

        state = Unpickler(io.BytesIO(data)).load()
        if self._has_files:
            with tempfile.TemporaryDirectory() as folder:
                for name, content in state.items():
                    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, name).write_bytes(content)
                self._plugin.restore(str(Path(folder, "state")))
        elif self._has_state:
            self._plugin.set_state(state)
        else:
            vars(self._plugin).update(state)
            self._settings = {k: v for k, v in self._settings.items() if k not in state}

    def _pickle(self, value: Any) -> bytes:
        file = io.BytesIO()
        _Pickler(file, self._name_of).dump(value)
        return file.getvalue()

    def _try(self, value: Any) -> bytes | None:
        try:
            return self._pickle(value)
        except Exception:
            return None  # such as a client for some service, which the script will make again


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
