"""The job, pickled once into an unnamed file that every worker maps into its memory.

Arrays are stored out of band, so workers share their pages until they write to them.
"""

import glob
import mmap
import os
import pickle
import site
import struct
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from steadytune.worker.pickling import pickle_setup, unpickle_setup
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

    argv: list[str]
    preload: list[str]
    log_files: tuple[str, str]
    spans: list[tuple[int, int]]  # of the job's pickle, then of its buffers


def pack(job: WorkerSetup, preload: list[str]) -> IO[bytes]:
    pickled, buffers = pickle_setup(job)
    file = tempfile.TemporaryFile()  # noqa: SIM115
    spans = []
    for part in (memoryview(pickled), *(buffer.raw() for buffer in buffers)):
        file.write(bytes(-file.tell() % _ALIGNMENT))
        spans.append((file.tell(), file.tell() + part.nbytes))
        file.write(part)
    label = pickle.dumps(SetupHeader(sys.argv, preload, job.log_files, spans))
    file.write(label + _LENGTH.pack(len(label)))
    file.flush()
    return file


class SetupFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._mapped = self._map()
        self._has_lent_arrays = False
        whole = memoryview(self._mapped)
        (length,) = _LENGTH.unpack(whole[-_LENGTH.size :])
        self.header: SetupHeader = pickle.loads(whole[-_LENGTH.size - length :])
        start, end = self.header.spans[-1]
        self._script_state = pickle.loads(whole[start:end])

    def _map(self) -> mmap.mmap:
        return mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_COPY)

    def job(self) -> WorkerSetup:
        """A new copy each time. What one writes to its arrays stays in its own mapping."""
        if self._has_lent_arrays:
            self._mapped = self._map()
        arrays = [memoryview(self._mapped)[start:end] for start, end in self.header.spans[1:-1]]
        self._has_lent_arrays = bool(arrays)
        self._mapped.seek(0)  # to the job's pickle
        return unpickle_setup(self._mapped, arrays, script_state=self._script_state)


def imported_libraries(own: Sequence[str]) -> list[str]:
    """The modules of installed libraries that this process has imported, but for `own` packages."""
    paths = sysconfig.get_paths()
    roots = {paths["stdlib"], *site.getsitepackages(), site.getusersitepackages()}
    roots.update(path for path in sys.path if path.endswith(("site-packages", "dist-packages")))
    prefixes = tuple(os.path.join(root, "") for root in roots)
    # An import that the driver has not made might open a GPU, and so rule out forking.
    deferred = {} if any(glob.glob(f"{device}*") for device in GPU_DEVICES) else _DEFERRED
    names = []
    for name, module in list(sys.modules.items()):
        file = attributes_of(module).get("__file__")
        package = name.partition(".")[0]
        is_library = isinstance(file, str) and file.startswith(prefixes)
        if is_library and package not in _NOT_FOR_WORKERS and package not in own:
            names += [name, deferred[name]] if name in deferred else [name]
    # Packages first: a package may rely on its own order of importing its modules.
    return sorted((name for name in names if "__main__" not in name), key=lambda name: "." in name)
