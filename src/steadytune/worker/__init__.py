"""Everything that runs in a trial's process, on any backend. Start with `messages`.

messages       the protocol between a worker and the driver
runner         runs attempts: calls a function, or steps a class
coroutines     runs an `async def` trainable
calls          `report`, `get_checkpoint` and `get_context`
session        one attempt: counts steps, saves checkpoints and sends results
facts          what `get_context` tells
stopped        the exception that unwinds a trial
trainable      the `Trainable` base class
wrappers       `with_parameters`, `with_resources` and `register_trainable`
progress       a trial's iteration and time counters
notices        warnings that wait to be sent to the driver
portable       makes a TensorFlow checkpoint movable
ray_calls      makes Ray's own `report` work in a trial
thread_limits  keeps joblib to a trial's CPUs
libraries      tells libraries' files from the user's
setup          `WorkerSetup`, which all trials of a run share
pickling       pickles that setup in the driver, and loads it in a worker
setup_file     the file in which local workers get that pickle
process        the main loop of a local worker
channel        a local worker's socket
command/       `Command`, a trainable that runs a program
descendants/   lets the processes that a trial starts report for it
ray_patch/     `patch_ray`, which makes `ray.tune` steadytune
faults/        why an attempt went wrong
script/        makes each attempt like a fresh run of the user's script
"""
