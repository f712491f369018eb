"""Patches Ray in a Python that a patched trial has started, before the program's first import.

That Python may be of another environment, with no steadytune. It is then left as it is.
"""

import importlib.util
import os
import sys


def _start() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [place for place in sys.path if place != folder]
    if importlib.util.find_spec("steadytune"):
        from steadytune.worker.ray_patch.switch import patch_ray

        patch_ray()
    # Python imports only the first module of this name, so run the one that this has hidden.
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    _start()
