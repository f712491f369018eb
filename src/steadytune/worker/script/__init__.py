"""Makes each attempt like a fresh run of the launching script, without running that again.

fresh_run    loads the setup before each attempt, and cleans up after it
main_module  the `__main__` module into which the script's definitions are unpickled
imports      acts on a module as soon as a trial imports it
ending       threads, exit handlers and open files at an attempt's end
state/       carries the script's seeds, settings, logging and changes to modules
"""
