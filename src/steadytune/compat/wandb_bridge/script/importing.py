"""Finds wandb, and has it hooked once it has loaded."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

SETTINGS_VARIABLE = "STEADYTUNE_WANDB"  # names a JSON file
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def find_wandb(own_finder: object, load: Callable[[str], Any]) -> ModuleSpec | None:
    """The spec for `import wandb`. `load` gives a module of this package by its name."""
    if SETTINGS_VARIABLE not in os.environ:
        return None
    with open(os.environ[SETTINGS_VARIABLE], encoding="utf-8") as file:
        settings = json.load(file)
    spec = _installed(own_finder)
    if spec is None and settings["mode"] == "disabled" and not _is_library_asking():
        stand_in = os.path.join(os.path.dirname(__file__), "stand_in.py")
        spec = importlib.util.spec_from_file_location("wandb", stand_in)
    if spec is None:
        return None
    loader: Any = spec.loader
    execute = loader.exec_module

    def execute_and_hook(module: Any) -> None:
        execute(module)
        if module.__name__ == "wandb":  # the loader of a zip file serves many modules
            link = load("link").Link(load("client"), load("ranks").is_first_rank)
            load("hooks").Hooks(module, settings, link).install()

    loader.exec_module = execute_and_hook
    return spec


def _installed(own_finder: object) -> ModuleSpec | None:
    for finder in sys.meta_path:
        if finder is not own_finder and hasattr(finder, "find_spec"):
            spec = finder.find_spec("wandb", None)
            # Without an origin it is a mere folder, such as the one that holds W&B's runs.
            if spec and spec.origin:
                return spec
    return None


def _is_library_asking() -> bool:
    """Whether an installed library looks for wandb. It would expect more than the stand-in has."""
    bridge = os.path.dirname(os.path.dirname(__file__))
    frame: FrameType | None = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(bridge) and "importlib" not in file:
            return not _LIBRARY_FOLDERS.isdisjoint(file.split(os.sep))
        frame = frame.f_back
    return False
