"""This folder goes on a script's PYTHONPATH, where any other module would shadow the script's.

sitecustomize   waits for `import wandb`
"""
