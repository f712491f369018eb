"""Programs for the tests of commands. Each counts up to `steps`, with a checkpoint at each step.

They append each step that they begin to the file `side`/started, and wait inside a step for as long
as `side`/hold-STEP exists.
"""

from pathlib import Path

_PYTHON_LOOP = """
import pathlib, tempfile, time
import steadytune as tune

def count(side, steps, folder):
    done = int(pathlib.Path(folder, "step").read_text()) if folder else 0
    for step in range(done + 1, steps + 1):
        with open(f"{side}/started", "a") as log:
            print(step, file=log)
        while pathlib.Path(side, f"hold-{step}").exists():
            time.sleep(0.01)
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "step").write_text(str(step))
            tune.report({"step": step}, checkpoint=tune.Checkpoint.from_directory(folder))
"""

_ARGPARSE = """
import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--side")
parser.add_argument("--steps", type=int)
parser.add_argument("--x", type=int)
parser.add_argument("--resume")
options = parser.parse_args()
count(options.side, options.steps, options.resume)
"""

_HYDRA = """
import hydra

@hydra.main(version_base=None, config_path=".", config_name="defaults")
def main(config):
    checkpoint = tune.get_checkpoint()
    count(config.side, config.steps, checkpoint and checkpoint.path)

main()
"""

_SHELL = """
set -e
side=$1 steps=$2 state=$3 step=0
if [ -n "$STEADYTUNE_CHECKPOINT" ]; then step=$(cat "$STEADYTUNE_CHECKPOINT/step"); fi
mkdir -p "$state"
(setsid sleep 600 & echo $! >> "$side/daemons")
while [ "$step" -lt "$steps" ]; do
    step=$((step + 1))
    echo "$step" >> "$side/started"
    while [ -e "$side/hold-$step" ]; do sleep 0.02; done
    echo "$step" > "$state/step"
    steadytune send step="$step" --checkpoint "$state"
done
"""


def write_program(kind, side):
    """Write the program into the folder `side`, and return its command's arguments."""
    if kind == "shell":
        script = Path(side, "count.sh")
        script.write_text(_SHELL)
        return ["sh", str(script), "${config.side}", "${config.steps}", "${trial_dir}/files/state"]
    script = Path(side, "count.py")
    if kind == "argparse":
        script.write_text(_PYTHON_LOOP + _ARGPARSE)
        return ["${interpreter}", str(script), "${args}", "--resume=${checkpoint}"]
    script.write_text(_PYTHON_LOOP + _HYDRA)
    Path(side, "defaults.yaml").write_text("side: null\nsteps: 1\nx: 0\n")
    return ["${interpreter}", str(script), "${args_no_hyphens}", "hydra.run.dir=${trial_dir}/files"]


def numbers_in(path):
    return [int(word) for word in path.read_text().split()] if path.exists() else []
