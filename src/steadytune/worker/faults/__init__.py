"""Tells why an attempt went wrong: by its own error, a fault of the machine, or a signal.

The cause decides whether the failure counts against the trial.

failures        turns an exception or a crash into a `Failure` record
machine_faults  recognises a full disk, and a lack of processes, threads or open files
interruptions   notices signals from outside, even those that the trial handles
output          the last lines that an attempt printed
"""
