"""A seeded simulation of whole runs, with faults at every step.

The real driver, controller, schedulers, journal and retention run over fake workers, threads,
store and clock. `python -m simulator SEEDS`, in the tests' folder, runs as many seeds as asked.
"""
