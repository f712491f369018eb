"""Names in a trial's folder that the driver, the workers and the backends must agree on.

This module imports nothing, so that any of them can use it at no cost.
"""

# The folder that is the trial's working directory while it runs.
WORKING = "files"

# The prefix of temporary files and folders, such as an attempt's copy of the checkpoint that it
# started from. What has this prefix stays on its machine, and is never uploaded.
FETCHED = ".fetched-"
