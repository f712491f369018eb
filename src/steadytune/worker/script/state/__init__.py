"""What the launching script has done to its process by the time of `fit`, carried to trials.

A trial is to behave as a plain call at that point of a fresh run. The script is not run again, so
its seeds, settings, logging and changes to modules are read in the driver and repeated in workers.
"""
