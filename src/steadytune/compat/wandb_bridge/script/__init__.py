"""The part of the bridge that runs in the script's process.

That interpreter may lack steadytune, and may be as old as Python 3.8. So these modules use only the
standard library, and `sitecustomize` loads them as a package of another name. The `client` and
`ranks` of `worker/descendants` are loaded into that package too.

importing   finds wandb, or the stand-in, and has it hooked once it has loaded
hooks       the changes to wandb and to its runs
rows        gathers calls of `log` into rows, and keeps the summary
link        sends them to the trial's worker
stand_in    takes the place of wandb where that is not installed
"""
