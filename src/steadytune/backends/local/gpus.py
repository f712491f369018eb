"""Which GPUs this machine offers, and the variables that give some of them to a trial.

AMD's runtime has two layers. ROCR_VISIBLE_DEVICES picks devices first. HIP_VISIBLE_DEVICES, or in
its absence CUDA_VISIBLE_DEVICES, then counts among those from 0.
"""

import contextlib
import itertools
import os
import re
import subprocess
from collections.abc import Sequence

_CUDA = "CUDA_VISIBLE_DEVICES"
_HIP = "HIP_VISIBLE_DEVICES"
_ROCR = "ROCR_VISIBLE_DEVICES"


def find_gpus(count: int | None) -> list[str]:
    """The names of the GPUs to hand out: the first `count`, or all."""
    variable = _naming_variable()
    if variable is None:
        listed = _listed_by_nvidia()
        if count is not None and count > len(listed):
            return [str(index) for index in range(count)]
        return listed[:count]
    gpus = _names_in(variable)
    if count is not None and count > len(gpus):
        raise ValueError(
            f"num_gpus is {count}, but {variable}={os.environ[variable]!r} shows {len(gpus)}. "
            "Lower the one or widen the other."
        )
    return gpus[:count]


def environment_for(gpus: Sequence[str]) -> dict[str, str]:
    """The variables by which a trial sees just these GPUs, as `find_gpus` named them."""
    if not gpus:
        return {}
    names = ",".join(gpus)
    variable = _naming_variable()
    if variable == _ROCR:
        # The inner variables count among the devices that ROCR picks, so they start from 0.
        indices = ",".join(str(index) for index in range(len(gpus)))
        inner = {name: indices for name in (_HIP, _CUDA) if name in os.environ}
        return {_ROCR: names} | inner
    if variable == _HIP:
        return {_CUDA: names, _HIP: names}
    return {_CUDA: names}


def _naming_variable() -> str | None:
    """The variable that lists the GPUs to hand out, or None if none of the three is set."""
    inner = next((name for name in (_HIP, _CUDA) if os.environ.get(name)), None)
    if inner is None:
        for name in (_CUDA, _HIP):
            if name in os.environ:  # it is empty, which hides every GPU
                return name
        return _ROCR if _ROCR in os.environ else None
    # SLURM sets the variables of all vendors to the same list. The inner list then holds no
    # indices into ROCR's, and only AMD's device file tells which vendor's variable counts.
    is_copied = os.environ.get(_ROCR) == os.environ[inner]
    return _ROCR if is_copied and os.path.exists("/dev/kfd") else inner


def _names_in(variable: str) -> list[str]:
    """The indices, UUIDs or MIG ids in a variable, without repeats.

    Like the GPU runtimes, this reads no further than the first invalid one.
    """
    names = (name.strip() for name in os.environ[variable].split(","))
    valid = itertools.takewhile(lambda name: name not in ("", "-1", "NoDevFiles"), names)
    return list(dict.fromkeys(valid))


def _listed_by_nvidia() -> list[str]:
    """The GPUs that `nvidia-smi` lists, or none if it is not installed.

    A GPU that is split by MIG cannot be used whole, so each of its instances counts as one.
    """
    listing = ""
    with contextlib.suppress(FileNotFoundError, PermissionError):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    sections = re.split(r"^GPU ", listing, flags=re.MULTILINE)[1:]
    if "UUID: MIG-" not in listing:
        return [str(index) for index in range(len(sections))]
    gpus = []
    for section in sections:
        whole, *instances = re.findall(r"UUID: ([^)\s]+)", section)
        gpus += instances or [whole]
    return gpus
