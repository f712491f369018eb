"""The `WorkerSetup`, pickled once into an unnamed file that every local worker maps.

The file holds, in this order: the setup's pickle, the buffers of its arrays, the script's state,
the `SetupHeader`, and the header's length. Because arrays are outside the pickle, workers share
their pages until they write to them.
"""

import glob
import mmap
import os
import pickle
import site
import struct
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from steadytune.worker.pickling import pickle_setup, unpickle_setup
from steadytune.worker.ray_patch import switch
from steadytune.worker.script.state.survey import attributes_of
from steadytune.worker.setup import WorkerSetup

_LENGTH = struct.Struct("!Q")
_ALIGNMENT = 64

# Libraries that serve the driver alone, or that must not be in a process that forks.
_NOT_FOR_WORKERS = {
    "__main__", "_distutils_hack", "_pytest", "antigravity", "comm", "coverage", "debugpy",
    "execnet", "hypothesis", "ipykernel", "IPython", "jedi", "jupyter_client", "jupyter_core",
    "matplotlib_inline", "obstore", "parso", "pip", "pkg_resources", "pluggy", "prompt_toolkit",
    "py", "pydevd", "pygments", "pytest", "pytest_timeout", "ray", "readline", "rich",
    "setuptools", "steadytune", "this", "xdist", "zmq",
}  # fmt: skip

# What a library imports only once it is used, at a cost of seconds that each trial would pay.
_DEFERRED = {"torch": "torch._dynamo"}  # with the first optimizer
GPU_DEVICES = "/dev/nvidia", "/dev/kfd", "/dev/dxg"


@dataclass(frozen=True)
class SetupHeader:
    """What a process can read without importing anything of the user's."""

    argv: list[str]  # the driver's
    preload: list[str]  # the modules that a template imports before it forks
    log_files: tuple[str, str]
    spans: list[tuple[int, int]]  # where each part of the file starts and ends


def pack(setup: WorkerSetup, fork: bool, file: IO[bytes]) -> None:
    """In the driver: write the setup into an empty file."""
    trainable_package = str(getattr(setup.trainable, "__module__", "")).partition(".")[0]
    preload = imported_libraries([trainable_package]) if fork else []
    # A trainable of ours, such as a `Command`, would cost each worker an import.
    modules = [kind.__module__ for kind in type(setup.trainable).__mro__]
    preload += [name for name in modules if name.startswith("steadytune.")]
    pickled, buffers = pickle_setup(setup)
    spans = []
    for part in (memoryview(pickled), *(buffer.raw() for buffer in buffers)):
        padding = -file.tell() % _ALIGNMENT
        file.write(bytes(padding))
        spans.append((file.tell(), file.tell() + part.nbytes))
        file.write(part)
    header = pickle.dumps(
        SetupHeader(argv=sys.argv, preload=preload, log_files=setup.log_files, spans=spans)
    )
    file.write(header + _LENGTH.pack(len(header)))
    file.flush()


class SetupFile:
    """In a template or a worker: reads the file. Only `load_setup` runs the user's code."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._mapped = self._map()
        self._has_lent_arrays = False  # whether a trial may have written to this mapping
        whole = memoryview(self._mapped)
        (length,) = _LENGTH.unpack(whole[-_LENGTH.size :])
        self.header: SetupHeader = pickle.loads(whole[-_LENGTH.size - length :])
        start, end = self.header.spans[-1]
        self._script_state = pickle.loads(whole[start:end])
        switch.follow_driver(self._script_state.ray_patch)  # a preloaded library may import Ray

    def _map(self) -> mmap.mmap:
        return mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_COPY)

    def load_setup(self) -> WorkerSetup:
        """A new copy of the setup. What a trial writes to its arrays stays in its own mapping."""
        if self._has_lent_arrays:
            self._mapped = self._map()
        arrays = [memoryview(self._mapped)[start:end] for start, end in self.header.spans[1:-1]]
        self._has_lent_arrays = bool(arrays)
        self._mapped.seek(0)  # to the setup's pickle
        return unpickle_setup(self._mapped, arrays, script_state=self._script_state)


def imported_libraries(own: Sequence[str]) -> list[str]:
    """The libraries' modules that this process has imported, for a template to import too.

    The packages in `own` are the user's, and are left out even if they are installed.
    """
    folders = _library_folders()
    # An import that the driver has not made might open a GPU, and so rule out forking.
    has_gpu = any(glob.glob(f"{device}*") for device in GPU_DEVICES)
    deferred = {} if has_gpu else _DEFERRED
    names = []
    for name, module in list(sys.modules.items()):
        file = attributes_of(module).get("__file__")
        package = name.partition(".")[0]
        is_library = isinstance(file, str) and file.startswith(folders)
        if is_library and package not in _NOT_FOR_WORKERS and package not in own:
            names.append(name)
            if name in deferred:
                names.append(deferred[name])
    names = [name for name in names if "__main__" not in name]
    # Packages come first, since one may rely on its own order of importing its modules.
    return sorted(names, key=lambda name: "." in name)


def _library_folders() -> tuple[str, ...]:
    """The folders that this interpreter imports libraries from, each with a final separator.

    `is_library_file` goes by a path's look. A template must also be able to import the module.
    """
    roots = {sysconfig.get_paths()["stdlib"], *site.getsitepackages(), site.getusersitepackages()}
    roots.update(path for path in sys.path if path.endswith(("site-packages", "dist-packages")))
    return tuple(os.path.join(root, "") for root in roots)
