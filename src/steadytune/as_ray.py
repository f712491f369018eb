"""`python -m steadytune.as_ray SCRIPT [ARG...]`: `python SCRIPT [ARG...]`, after `patch_ray()`."""

import builtins
import os
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

from steadytune.worker.ray_patch.switch import patch_ray

_USAGE = """usage: python -m steadytune.as_ray SCRIPT [ARG...]

Runs SCRIPT as Python would, with steadytune in place of Ray Tune."""


def _main(arguments: list[str]) -> int:
    """Run the script. Returns an exit status, unless the script raises or exits by itself."""
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    if not arguments or arguments[0].startswith("-"):
        print(_USAGE, file=sys.stderr)
        return 2
    file = os.path.join(os.getcwd(), arguments[0])
    if os.path.isdir(file):
        file = os.path.join(file, "__main__.py")
    try:
        with open(file, "rb") as stream:
            source = stream.read()
    except OSError as error:
        print(f"steadytune.as_ray: cannot open {file!r}: {error.strerror}.", file=sys.stderr)
        return 2
    sys.argv[:] = arguments
    if not sys.flags.safe_path:  # the first entry is then the launch directory, which `-m` adds
        sys.path[0] = os.path.dirname(os.path.realpath(file))
    patch_ray()
    _run(source, file)
    return 0


def _run(source: bytes, file: str) -> None:
    """Unlike `runpy`, this leaves the script as `__main__` for its threads and exit handlers."""
    script = ModuleType("__main__")
    script.__file__ = file
    script.__loader__ = SourceFileLoader("__main__", file)
    vars(script).update(__builtins__=builtins, __cached__=None, __annotations__={})
    sys.modules["__main__"] = script
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(script))
    except SystemExit:
        raise
    except BaseException as error:
        scripts_frames = error.__traceback__.tb_next if error.__traceback__ else None
        sys.excepthook(type(error), error.with_traceback(scripts_frames), scripts_frames)
        # Python still chooses how to exit, which after Ctrl-C is by that signal.
        sys.excepthook = lambda *_: None
        raise


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
