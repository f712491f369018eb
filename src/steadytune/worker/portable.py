"""Makes a checkpoint's folder movable.

TensorFlow writes an index, a file named `checkpoint`, that names its saves by absolute path.
Those paths would be wrong in a copy of the folder.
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
    """Make the paths in each index in `folder` relative, and return the updated manifest.

    `written_at` is where the files were when TensorFlow wrote the index.
    """
    files = dict(manifest.files)
    for name, (size, _) in manifest.files.items():
        if name.rpartition("/")[2] == "checkpoint" and size < _MAX_INDEX_BYTES:
            index = (folder / name).read_bytes()
            if _PATH.match(index):
                index = _with_relative_paths(
                    index, root=written_at, home=(written_at / name).parent
                )
                (folder / name).write_bytes(index)
                files[name] = digest([index])
    return Manifest(files, manifest.folders, manifest.executables)


def _with_relative_paths(index: bytes, root: Path, home: Path) -> bytes:
    """Rewrite an index that was in the folder `home`, and drop the saves outside `root`.

    If the latest save is outside `root`, the index is left as it is.
    """
    lines = []
    for line in index.splitlines():
        match = _PATH.fullmatch(line)
        if match:
            key, quoted = match.groups()
            path = Path(home, _unescape(quoted)).resolve()
            if path.is_relative_to(root.resolve()):
                relative = os.path.relpath(path, home.resolve())
                lines.append(b'%b: "%b"\n' % (key, _escape(relative)))
            elif key == b"model_checkpoint_path":
                return index
        # There is one timestamp for each path, and some paths may have been dropped.
        elif not line.startswith(b"all_model_checkpoint_timestamps"):
            lines.append(line + b"\n")
    return b"".join(lines)


def _unescape(quoted: bytes) -> str:
    return os.fsdecode(codecs.escape_decode(quoted)[0])


def _escape(path: str) -> bytes:
    """Write quotes, backslashes and all but printable ASCII in octal, as protobuf's text does."""
    return re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(path))
