"""A random search on Optuna, with its journal file: `optuna_search.py optuna WORK FOLDER`."""

import sys

import optuna
from optuna.storages.journal import JournalFileBackend
from work import WORKS

_, NAME, FOLDER = sys.argv[1:]
optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(
    storage=optuna.storages.JournalStorage(JournalFileBackend(f"{FOLDER}/journal.log")),
    sampler=optuna.samplers.RandomSampler(),
)
study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=WORKS[NAME].trials)
print(len(study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])))
