"""The least that a tuner in Python could do: `floor.py floor WORK FOLDER`.

Two forked workers send each result to a driver, which appends it to a journal and replies. A trial
gets its three files, and a checkpoint is copied. Nothing is checked, scheduled, hashed or uploaded.
"""

import json
import os
import random
import select
import shutil
import socket
import sys

from work import WORKS, train_step

_, NAME, FOLDER = sys.argv[1:]
work = WORKS[NAME]


def run_trials(driver):
    """Be a worker: run the trials that the driver sends over its socket, then exit."""
    while order := driver.recv(4096):
        number, config = json.loads(order)
        folder = f"{FOLDER}/{number}"
        os.mkdir(folder)
        results = []
        for step in range(1, work.reports + 1):
            if work.megabytes:
                train_step(work, step, folder)
                shutil.copyfile(f"{folder}/weights", f"{folder}/checkpoint")
            results.append({"loss": config["x"] / step, "training_iteration": step})
            driver.send(json.dumps(results[-1]).encode())
            driver.recv(1)
        for name, rows in (("params.json", [config]), ("result.json", results)):
            with open(f"{folder}/{name}", "w") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)
        with open(f"{folder}/progress.csv", "w") as file:
            file.writelines(",".join(map(str, row.values())) + "\n" for row in results)
        if not work.reuse:
            break
        driver.send(b"idle")
    os._exit(0)


def fork():
    """Start a worker, and return the driver's end of its socket."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if not os.fork():
        for other in (ours, *workers):
            other.close()
        run_trials(theirs)
    theirs.close()
    return ours


def start(worker):
    """Give the next trial to an idle worker, or to a new one if `worker` is None."""
    order = json.dumps([waiting.pop(), {"x": random.random()}]).encode()
    os.write(journal, order + b"\n")
    if worker is None:
        worker = fork()
    workers.append(worker)
    worker.send(order)


waiting = list(range(work.trials))
workers = []
reports = 0
journal = os.open(f"{FOLDER}/journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
while waiting and len(workers) < 2:
    start(None)
while workers:
    for worker in select.select(workers, [], [])[0]:
        message = worker.recv(4096)
        if message.startswith(b"{"):  # a result
            os.write(journal, message + b"\n")
            worker.send(b"!")
            reports += 1
            continue
        workers.remove(worker)
        has_exited = not message  # otherwise it has said that it is idle
        if has_exited:
            os.wait()
        if waiting:
            start(None if has_exited else worker)
os.fsync(journal)
print(reports)
