"""Lets the processes that a trial starts report for it, however deep they are and in any language.

A descendant never talks to the driver. It asks the trial's worker, which then reports as if the
trainable had called `report` itself. So checkpoints are copied, hashed and staged in one place, and
descendants work alike on every backend.

client            the protocol, and a descendant's end of it
remote            `report`, `get_checkpoint` and `get_context` in a descendant
listener          the worker's end
ranks             which of several ranks a process is
rank_checkpoints  gives every rank the same checkpoint
rendezvous        gives each attempt a port for its ranks
relaunch          refuses a launcher that would run the tuning script again
tree              finds and ends a trial's processes
wind_down         ends them after one of them has been told to stop
adoption          keeps hold of the processes of one program
"""
