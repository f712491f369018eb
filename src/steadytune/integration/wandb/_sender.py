"""The driver's end of the process that talks to W&B.

Messages go through a file with no name, and not a pipe, so that the driver never waits and holds
nothing in memory, however far behind the process is. Each is a pickle after its length.
"""

import contextlib
import os
import signal
import struct
import subprocess
import sys
import tempfile
import threading
from typing import Any

import cloudpickle

from steadytune.errors import log
from steadytune.integration.wandb._runs import KEY_VARIABLE

LENGTH = struct.Struct("<Q")


class Sender:
    def __init__(self, key: str | None) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        descriptor = self._file.fileno()
        # The key goes to this process alone, and so reaches no trial.
        environment = {**os.environ, **({KEY_VARIABLE: key} if key else {})}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        environment.pop("WANDB_SERVICE", None)  # that of a run of the driver's own
        module = f"{__package__}._process"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(descriptor), str(os.getpid())],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[descriptor],
            start_new_session=True,  # so that Ctrl-C leaves it time to send the rest
        )
        self._warner = threading.Thread(target=self._warn, name="steadytune-wandb", daemon=True)
        self._warner.start()

    def send(self, method: str, *arguments: Any) -> None:
        """Have the process call this method of its `Runs`."""
        data = cloudpickle.dumps((method, arguments))
        self._file.write(LENGTH.pack(len(data)) + data)
        self._file.flush()

    def flush(self, timeout_s: float) -> None:
        """Wait until all is sent and every run is closed, then end the process."""
        try:
            self.send("end")
            if self._process.wait(timeout_s):
                log.warning("W&B may lack some results, since the process that sends them failed.")
            self._warner.join(1)
        except subprocess.TimeoutExpired:
            log.warning(
                "W&B may lack some results, after a wait of %g s. The experiment has them all. "
                "The logger's upload_timeout sets the wait.",
                timeout_s,
            )
        finally:
            self.abandon()

    def abandon(self) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._file.close()

    def _warn(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                log.warning("%s", line.decode(errors="replace").rstrip())
