"""Makes a script that knows only W&B report to its trial.

`WandbCommand` puts the folder `startup` on the script's PYTHONPATH. Python runs the `sitecustomize`
there, which waits for `import wandb` and then hooks the library. The hooks send each row that holds
the metric to the trial's worker, which makes a result of it.

command    `WandbCommand`, and the variables and files that it gives the script
results    in the worker: makes results of the rows, and of the script's own reports
startup/   the `sitecustomize`
script/    what it loads into the script's process
"""

from steadytune.compat.wandb_bridge.command import WandbCommand

__all__ = ["WandbCommand"]
