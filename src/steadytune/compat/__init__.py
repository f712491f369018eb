"""Other tools' interfaces, built on `Tuner` and `ResultGrid`.

- `run` is `tune.run`, which sorts its many keywords into the config classes.
- `analysis` is the `ExperimentAnalysis` that it returns.
- `as_ray/` is what scripts take from Ray beside `ray.tune`, for `patch_ray`.
- `sweep/` reads W&B's sweep files, for `steadytune run`.
- `wandb_bridge/` makes a script that knows only W&B report to its trial.
"""
