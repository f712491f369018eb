# From this folder: steadytune run sweep.yaml --count 12
program: train.py
method: random
metric:
  name: val_loss
  goal: minimize
parameters:
  lr:
    distribution: log_uniform_values
    min: 1e-3
    max: 0.3
  degree:
    values: [1, 3, 5, 7]
  epochs:
    value: 20
early_terminate:
  type: hyperband
  min_iter: 3
