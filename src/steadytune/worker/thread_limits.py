"""Keeps the libraries that ignore OMP_NUM_THREADS to a trial's CPUs."""

import os


def limit_joblib() -> None:
    """Make joblib count as many CPUs as OpenMP has threads, unless the user has set its count.

    LightGBM's scikit-learn estimators take their default number of threads from joblib, and pass
    it on as `num_threads`, which overrides OpenMP's. So does whatever is given `n_jobs=-1`.
    """
    # The variable may list a number for each level of nesting, the outermost first.
    threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if threads.isdecimal() and int(threads) > 0:
        os.environ.setdefault("LOKY_MAX_CPU_COUNT", threads)
