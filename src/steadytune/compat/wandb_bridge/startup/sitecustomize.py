"""Runs as a trial's Python program starts, and waits for it to import wandb.

Most such programs never do, so this imports nothing that Python has not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_steadytune_wandb"


def _load(name: str) -> "Any":
    """A module of the folder `script`. The program's interpreter may lack steadytune."""
    import importlib

    if _PACKAGE not in sys.modules:
        package = type(sys)(_PACKAGE)
        bridge = os.path.dirname(_HERE)
        descendants = os.path.normpath(os.path.join(bridge, "../../worker/descendants"))
        package.__path__ = [os.path.join(bridge, "script"), descendants]
        sys.modules[_PACKAGE] = package
    return importlib.import_module(f"{_PACKAGE}.{name}")


class _Finder:
    """Comes first on `sys.meta_path`, and answers only for wandb."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "wandb":
            return None
        return _load("importing").find_wandb(self, _load)


def _run_shadowed_sitecustomize() -> None:
    """Python runs only the first `sitecustomize` on its path, so run the next one from here."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Finder())
    _run_shadowed_sitecustomize()
