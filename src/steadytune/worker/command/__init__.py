"""`Command`: a trainable that runs a program (docs/commands.md).

command    the public class
macros     checks and expands `${...}` in arguments
spellings  writes a config as flags, as Hydra's overrides or as JSON
program    starts the program, waits for it, and ends all that it has started
terminals  carries the program's output to the trial's log, while `patterns` reads it
patterns   finds results in that output
literals   reads a number or a boolean from text
"""
