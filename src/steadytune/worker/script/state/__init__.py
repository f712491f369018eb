"""What the launching script has done to its process by the time of `fit`, carried to trials.

A trial is to behave as a plain call at that point of a fresh run. The script is not run again, so
its seeds, settings, logging and changes to modules are read in the driver and repeated in workers.

carrying        `ScriptState`, which gathers all of this and applies it. Start here.
by_value        pickles the script's own code
survey          finds the user's code that led up to `fit`, and the names that it uses
module_objects  in the driver: which objects belong to modules, and what the script changed
restoring       in a trial: gives a module's object the state of the driver's
sharing         which modules' objects have parts in common
on_demand       what an object opens when it is first needed, which a trial must open anew
generators      random generators, seeded or not
twister         tells from a Mersenne Twister's state whether it was seeded
settings        process-wide settings of Python and of libraries
log_setup       loggers and their handlers
"""
