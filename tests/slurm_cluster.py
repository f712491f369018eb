"""A real SLURM of one node, in network and process namespaces of its own.

It sees no network but loopback, and the kernel ends its daemons and jobs when its keeper exits.
The node claims four CPUs and one GPU, and kills a job that uses more memory than it asked for.
A job in the partition "urgent" preempts and requeues those in "batch". There is no accounting.
"""

import contextlib
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from support import wait_for

PROGRAMS = "munged", "slurmctld", "slurmd", "sbatch", "ip", "nsenter", "unshare"
_PATH = f"{os.environ['PATH']}:/usr/sbin"
_ISOLATED = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]

# SLURM resolves addresses with AI_ADDRCONFIG, for which 127.0.0.1 alone does not count.
_KEEPER = """
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo
munged --force --socket=$PWD/munge --key-file=$PWD/key --seed-file=$PWD/seed \
    --pid-file=$PWD/munged.pid --log-file=$PWD/munged.log
while true; do [ -e down ] || slurmctld -D || true; sleep 0.1; done </dev/null &
slurmd -D </dev/null &
touch started
cat  # until the test closes the pipe, or dies
exit
"""
_CALLER = """
import pickle, sys
function, arguments, keywords = pickle.load(sys.stdin.buffer)
try:
    function(*arguments, **keywords)
except Exception as error:
    with open(sys.argv[1], "wb") as file:
        pickle.dump(error, file)
    raise
"""


def why_unavailable():
    """None where it can be started."""
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=_PATH)]:
        return f"not installed: {', '.join(missing)}"
    if os.getuid() != 0:
        return "SLURM's daemons need root"
    tried = subprocess.run([*_ISOLATED, "true"], capture_output=True, text=True)
    return f"no namespaces here: {tried.stderr.strip()}" if tried.returncode else None


def _configuration(folder):
    host = socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmUser": "root",
        # A requeued job waits for its old credential to expire.
        "AuthInfo": f"socket={folder}/munge,cred_expire=10",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder / "spool",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "SlurmdParameters": "config_overrides",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "DefMemPerCPU": 4000,
        "JobAcctGatherType": "jobacct_gather/linux",
        "JobAcctGatherParams": "OverMemoryKill",
        "JobAcctGatherFrequency": "task=2",
        "GresTypes": "gpu",
        "KillWait": 5,
        "ReturnToService": 2,
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
        "MailProg": "/bin/true",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:1",
    }
    lines = [f"{name}={value}" for name, value in settings.items()]
    lines.append("PartitionName=batch Nodes=ALL Default=YES PriorityTier=1")
    lines.append("PartitionName=urgent Nodes=ALL PriorityTier=2")
    return "\n".join(lines) + "\n"


class Slurm:
    def __init__(self):
        self._folder = Path(
            tempfile.mkdtemp(prefix="slurm", dir="/tmp")
        )  # sockets' paths are short
        self._folder.chmod(0o755)
        (self._folder / "spool").mkdir()
        (self._folder / "key").touch(mode=0o600)
        (self._folder / "key").write_bytes(os.urandom(64))
        (self._folder / "slurm.conf").write_text(_configuration(self._folder))
        # The plugin for cgroups v2 wants systemd, though nothing here confines a job.
        (self._folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (self._folder / "gres.conf").write_text("Name=gpu File=/dev/zero\n")
        self._environment = {"PATH": _PATH, "SLURM_CONF": str(self._folder / "slurm.conf")}
        with open(self._folder / "daemons.log", "w") as log:
            self._keeper = subprocess.Popen(
                [*_ISOLATED, "bash", "-c", _KEEPER],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def wait_until_up(self):
        wait_for(lambda: (self._folder / "started").exists(), "SLURM's daemons")
        wait_for(lambda: "idle" in self.run("sinfo"), "the node")

    def _inside(self, *command):
        assert self._keeper.poll() is None, "SLURM has gone"
        return ["nsenter", f"--net=/proc/{self._keeper.pid}/ns/net", *map(str, command)]

    def start(self, *command, variables=(), **options):
        """Start a driver on SLURM's network. It can import what this process can."""
        environment = {"PYTHONPATH": os.pathsep.join(sys.path), "HOME": str(self._folder)}
        environment = os.environ | self._environment | environment | dict(variables)
        return subprocess.Popen(self._inside(*command), env=environment, **options)

    def call(self, function, *arguments, **keywords):
        """Call a function in such a driver, and raise what it raises."""
        raised = self._folder / "raised.pkl"
        with self.start(sys.executable, "-c", _CALLER, raised, stdin=subprocess.PIPE) as driver:
            try:
                driver.communicate(pickle.dumps((function, arguments, keywords)), timeout=170)
            finally:
                driver.kill()
        if driver.returncode:
            raise pickle.loads(raised.read_bytes())

    def jobs(self, states="PENDING,RUNNING,COMPLETING,SUSPENDED"):
        """The state of each job in one of these states, by its id."""
        lines = self.run("squeue", "--noheader", f"--states={states}", "--format=%i %T")
        return dict(map(str.split, lines.splitlines()))

    def has_process(self, pid):
        """Whether a job has a live process of this id, in SLURM's own namespace."""
        [first] = psutil.Process(self._keeper.pid).children()
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{first.pid}/root/proc/{pid}/stat").read_text()
            return status.rpartition(")")[2].split()[0] != "Z"
        return False

    @contextlib.contextmanager
    def controller_down(self):
        (self._folder / "down").touch()
        self.run("scontrol", "shutdown", "slurmctld")
        wait_for(lambda: not (self._folder / "slurmctld.pid").exists(), "the controller's exit")
        yield
        (self._folder / "down").unlink()
        wait_for((self._folder / "slurmctld.pid").exists, "the controller's start")

    def run(self, *command, cwd=None, **variables):
        """Run one of SLURM's commands, and return its output. A job inherits `variables`."""
        done = subprocess.run(
            self._inside(*command),
            cwd=cwd,
            env=self._environment | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @property
    def log(self):
        return (self._folder / "daemons.log").read_text()

    def close(self):
        self._keeper.stdin.close()
        self._keeper.wait()
        shutil.rmtree(self._folder)
