"""What the tests that use wandb share: settings that keep it on this machine, and a reader."""

import contextlib
import json
import os
import socket
import struct
import threading
from dataclasses import dataclass, field
from pathlib import Path

API_KEY = "0123456789" * 4


class SilentServer:
    """Stands where W&B's server would. It counts connections, and never answers."""

    def __init__(self):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.connections = []
        self.on_connection = lambda: None
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self.connections.append(self._socket.accept()[0])
                self.on_connection()

    def close(self):
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        for each in (self._socket, *self.connections):
            each.close()


@contextlib.contextmanager
def local_wandb(monkeypatch, home):
    """Hide the user's own W&B account, and point wandb at a `SilentServer`."""
    for name in list(os.environ):
        if name.startswith("WANDB_"):
            monkeypatch.delenv(name)
    with contextlib.closing(SilentServer()) as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC"):
            monkeypatch.setenv(name, str(home / name.lower()))
        yield server


@dataclass
class StoredRun:
    id: str = ""
    name: str = ""
    project: str = ""
    group: str = ""
    tags: list = field(default_factory=list)
    config: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)
    artifacts: list = field(default_factory=list)  # each as its name and the names of its files
    exit_code: int | None = None

    def column(self, key):
        return [row[key] for row in self.rows if key in row]


def stored_runs(folder):
    """The offline runs below `folder`, oldest first."""
    files = {file.resolve() for file in Path(folder).rglob("run-*.wandb")}
    return [_read_run(file) for file in sorted(files, key=os.path.getmtime)]


def _read_run(file):
    from wandb.proto.wandb_internal_pb2 import Record

    run = StoredRun()
    for record in map(Record.FromString, _records(file.read_bytes())):
        match record.WhichOneof("record_type"):
            case "run":
                run.id, run.name = record.run.run_id, record.run.display_name
                run.project, run.group = record.run.project, record.run.run_group
                run.tags = list(record.run.tags)
                run.config |= _values(record.run.config.update)
            case "config":
                run.config |= _values(record.config.update)
            case "history":
                run.rows.append(_values(record.history.item))
            case "artifact":
                paths = [entry.path for entry in record.artifact.manifest.contents]
                run.artifacts.append((record.artifact.name, paths))
            case "exit":
                run.exit_code = record.exit.exit_code
    return run


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def _records(data):
    """A run's file is a log in LevelDB's format, after seven bytes of its own."""
    block, header = 2**15, struct.Struct("<IHB")
    position, record = 7, b""
    while position + header.size <= len(data):
        if (left := -position % block or block) < header.size:
            position += left
            continue
        _, length, kind = header.unpack_from(data, position)
        position += header.size + length
        record += data[position - length : position]
        if kind in (1, 4):  # a whole record, or the last part of one
            yield record
            record = b""
