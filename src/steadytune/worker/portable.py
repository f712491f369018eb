"""Making a checkpoint's folder movable.

TensorFlow writes an index, a file named `checkpoint`, that names its saves by absolute path.
"""

import codecs
import os
import re
from pathlib import Path

from steadytune.experiment.records import Manifest
from steadytune.storage.manifest import digest

_PATH = re.compile(rb'(model_checkpoint_path|all_model_checkpoint_paths): "(.*)"')
_MAX_INDEX_BYTES = 2**20


def make_portable(folder: Path, written_at: Path, manifest: Manifest) -> Manifest:
    """Make the paths in any index relative, in a `folder` that was written at another place."""
    files = dict(manifest.files)
    for name, (size, _) in manifest.files.items():
        if name.rpartition("/")[2] == "checkpoint" and size < _MAX_INDEX_BYTES:
            index = (folder / name).read_bytes()
            if _PATH.match(index):
                index = _relative(index, written_at, (written_at / name).parent)
                (folder / name).write_bytes(index)
                files[name] = digest([index])
    return Manifest(files, manifest.folders, manifest.executables)


def _relative(index: bytes, root: Path, home: Path) -> bytes:
    lines = []
    for line in index.splitlines():
        match = _PATH.fullmatch(line)
        if match:
            path = Path(home, os.fsdecode(codecs.escape_decode(match[2])[0])).resolve()
            if path.is_relative_to(root.resolve()):
                name = os.fsencode(os.path.relpath(path, home.resolve()))
                escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % byte[0][0], name)
                lines.append(b'%b: "%b"\n' % (match[1], escaped))
            elif match[1] == b"model_checkpoint_path":
                return index
        elif not line.startswith(b"all_model_checkpoint_timestamps"):  # they pair with the paths
            lines.append(line + b"\n")
    return b"".join(lines)
