"""What the driver and a template say to each other: pairs of integers, over a control socket.

    to the template    (0, LOAD)             once, when the setup file is written
                       (number, START)       with the new worker's end of its socket attached
                       (number, KILL)
    to the driver      (READY, 0)            once, when the imports are done
                       (number, exit code)   when a worker has exited, or could not be made

The driver gives each worker its number. A negative exit code is the signal that killed the worker.
"""

import struct

MESSAGE = struct.Struct("!qq")
LOAD = 0
START = 1
KILL = 2
READY = -1  # in place of a worker's number
UNSTARTED = 1000  # plus an errno, in place of the exit code of a worker that could not be made
