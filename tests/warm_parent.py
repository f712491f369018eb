"""Starts the template processes of tests by forking them from a process that has their imports.

A new interpreter needs half a second for its imports, and the tests run a thousand searches. What
is forked here is a real template, with real workers. Searches in scripts, and in tests with the
mark `real_preload`, start theirs as a user's would.
"""

import gc
import importlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from steadytune.backends.local import template
from steadytune.backends.local.template_handle import signals_held

# What the modules of tests import, and so each trial would before it could find its trainable.
PRELOAD = ["pytest", "numpy.random", "steadytune.tuner", "steadytune.schedulers", "support"]
_LONGEST_REQUEST = 2**17


class WarmParent:
    """The test's side of that process. Its `popen` stands in for `subprocess.Popen`."""

    def __init__(self):
        self._owner = os.getpid()
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"__import__({__name__!r}).serve({theirs.fileno()})"],
                cwd=Path(__file__).parent,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"OMP_NUM_THREADS": "1"},
                start_new_session=True,
            )

    def popen(self, command, **options):
        if os.getpid() != self._owner:  # A forked driver must not share the socket.
            return subprocess.Popen(command, **options)
        should_fork = int(command[-1])
        path = [os.path.abspath(place) for place in sys.path]
        request = "start", should_fork, options["env"], os.getcwd(), path
        descriptors = [options["stdout"].fileno(), *options["pass_fds"]]
        return _Child(self, self.ask(request, descriptors))

    def ask(self, request, descriptors=()):
        with self._lock:
            socket.send_fds(self._socket, [pickle.dumps(request)], descriptors)
            return pickle.loads(self._socket.recv(_LONGEST_REQUEST))

    def close(self):
        self._socket.close()
        self._process.kill()
        self._process.wait()


class _Child:
    """As much of a `subprocess.Popen` as the backend uses."""

    def __init__(self, parent, pid):
        self._parent = parent
        self.pid = pid
        self.returncode = None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._parent.ask(("poll", self.pid))
        return self.returncode

    def wait(self, timeout=float("inf")):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("template", timeout)
            time.sleep(0.002)
        return self.returncode

    def kill(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


def serve(descriptor):
    requests = socket.socket(fileno=descriptor)
    for name in PRELOAD:
        importlib.import_module(name)
    gc.freeze()
    while True:
        data, descriptors, _, _ = socket.recv_fds(requests, _LONGEST_REQUEST, 4)
        if not data:
            return
        verb, *arguments = pickle.loads(data)
        if verb == "poll":
            pid, status = os.waitpid(arguments[0], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if pid else None
        else:
            answer = os.fork()
            if answer == 0:
                requests.close()
                _become_template(descriptors, *arguments)
            for descriptor in descriptors:
                os.close(descriptor)
        requests.send(pickle.dumps(answer))


def _become_template(descriptors, should_fork, environment, folder, path):
    output, *inherited = descriptors
    try:
        with signals_held():
            os.setsid()
            os.dup2(output, sys.stdout.fileno())
            os.dup2(output, sys.stderr.fileno())
            os.close(output)
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(environment)
            sys.path[:] = path
            importlib.invalidate_caches()
            template.serve(*inherited, os.getppid(), should_fork)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)
