"""How soon the dashboard opens on a large run, what an update costs, and how it slows a search.

Run it with `make bench-dashboard`, on an otherwise idle machine. It fails only if a page or a
search ends up with the wrong content.
"""

import argparse
import contextlib
import itertools
import math
import random
import socket
import sqlite3
import statistics
import subprocess
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import optuna
import psutil
from browser import chromium, dashboard_of
from journals import RunBuilder
from selenium.common.exceptions import WebDriverException
from support import wait_for
from urllib3.exceptions import HTTPError

import steadytune as tune
from steadytune.experiment import records as r

RESULTS = 100  # of each trial
LIVE_TRIALS = 4
UPDATES = 30
PAGE_INTERVAL_S = 0.7
ACTIVATIONS = ("relu", "gelu", "tanh")


def trials_of(count):
    """Each trial's config and losses, the same for both dashboards."""
    draw = random.Random(0)
    for _ in range(count):
        lr = 10 ** draw.uniform(-5, -1)
        config = {"lr": lr, "dropout": draw.random(), "act": draw.choice(ACTIVATIONS)}
        floor = 0.1 * abs(math.log10(lr) + 3) + 0.1 * config["dropout"]
        yield config, [floor + 1 / step for step in range(1, RESULTS + 1)]


def write_run(folder, count):
    """Returns the builder, and the ids of a few more trials that are still running."""
    writer = RunBuilder(folder, metric="loss", mode="min")
    for config, losses in trials_of(count):
        trial = writer.start(writer.create(config))
        writer.elapsed += 1
        steps = enumerate(losses, 1)
        writer.write(*(r.Reported(trial, {"loss": x}, step, 1.0, float(step)) for step, x in steps))
        writer.end(trial)
    return writer, [writer.start(writer.create(config)) for config, _ in trials_of(LIVE_TRIALS)]


def seconds_to_open(page, address, is_usable, patience=60):
    page.browser.get("about:blank")
    began = time.perf_counter()
    page.browser.get(address)
    wait_for(lambda: page.script(f"return {is_usable}"), "the page", timeout=patience)
    page.browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
    return time.perf_counter() - began


def cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def measure_size(page, folder, count):
    writer, live = write_run(folder, count)
    key = f"{folder.name}/1"
    with dashboard_of(folder) as served:
        began = time.perf_counter()
        served.ask("summary", run=key)
        read_s = time.perf_counter() - began
        # The table has its rows, and the curves have come and are drawn.
        is_usable = (
            "document.querySelectorAll('#rows tr').length > 0 && "
            "document.querySelector('#curves .labels .x:nth-child(3)')?.textContent > 1"
        )
        opens = []
        for _ in range(3):
            opens.append(seconds_to_open(page, served.address, is_usable))
            page.settle()
        assert page.text("#range").endswith(f"of {count + LIVE_TRIALS:,}")

        redraws = []
        for _ in range(5):
            for trial in live:
                writer.report(trial, {"loss": 2.0})
            results = f"{count * RESULTS + LIVE_TRIALS * (len(redraws) + 1):,}"
            wait_for(lambda shown=results: page.text("[data-tile=results] b") == shown)
            page.settle()
            redraws.append(float(page.script("return document.body.dataset.drawMs")))
        page.browser.get("about:blank")
        answer_ms, size = measure_updates(served, key, writer, live)
        memory = psutil.Process(served.process.pid).memory_info().rss
    print(
        f"{count:>7,} {count * RESULTS:>10,} {read_s:>7.1f} {memory / 1e6:>6.0f} "
        f"{opens[0]:>8.2f} {statistics.median(opens):>8.2f} {answer_ms:>10.1f} {size:>9,.0f} "
        f"{statistics.median(redraws):>10.0f}",
        flush=True,
    )


def measure_updates(served, key, writer, live):
    """The median milliseconds and bytes of the answer after each live trial has reported."""
    changes = served.ask("changes", run=key)
    times = []
    sizes = []
    for _ in range(UPDATES):
        for trial in live:
            writer.report(trial, {"loss": 2.0})
        time.sleep(0.12)  # The server looks at a journal at most ten times a second.
        known = {"run": key, "epoch": changes["epoch"], "version": changes["version"]}
        began = time.perf_counter()
        changes = served.ask("changes", **known)
        times.append(1000 * (time.perf_counter() - began))
        assert len(changes["rows"]) == LIVE_TRIALS
        sizes.append(len(served.post("changes", **known)[1]))
    return statistics.median(times), statistics.median(sizes)


def write_study(path, count):
    """The same trials in Optuna's SQLite tables, which its own API would take hours to fill."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    optuna.create_study(storage=f"sqlite:///{path}", study_name="large")
    distributions = {
        "lr": optuna.distributions.FloatDistribution(1e-5, 1e-1, log=True),
        "dropout": optuna.distributions.FloatDistribution(0, 1),
        "act": optuna.distributions.CategoricalDistribution(ACTIVATIONS),
    }
    with contextlib.closing(sqlite3.connect(path)) as database, database:

        def insert(table, rows):
            marks = ", ".join("?" * len(rows[0]))
            database.executemany(f"INSERT INTO {table} VALUES (NULL, {marks})", rows)

        for key, (config, losses) in enumerate(trials_of(count), 1):
            times = [time.strftime("%F %T.000000", time.gmtime(1.7e9 + key + s)) for s in (0, 1)]
            insert("trials", [(key - 1, 1, "COMPLETE", *times)])
            for name, kind in distributions.items():
                spelling = optuna.distributions.distribution_to_json(kind)
                insert("trial_params", [(key, name, kind.to_internal_repr(config[name]), spelling)])
            insert("trial_values", [(key, 0, losses[-1], "FINITE")])
            steps = [(key, step, loss, "FINITE") for step, loss in enumerate(losses, 1)]
            insert("trial_intermediate_values", steps)


def measure_rival(page, program, path, count, patience):
    """Like ours, its page is opened once its server has read the study."""
    write_study(path, count)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    origin = f"http://127.0.0.1:{port}"
    command = [program, f"sqlite:///{path}", "--host", "127.0.0.1", "--port", str(port), "--quiet"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_up():
        assert server.poll() is None, "optuna-dashboard has ended"
        with contextlib.suppress(OSError), opener.open(f"{origin}/api/studies"):
            return True

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(is_up, "optuna-dashboard")
            began = time.perf_counter()
            with opener.open(f"{origin}/api/studies/1", timeout=patience) as response:
                response.read()
            print(f"optuna-dashboard read {count:,} trials in {time.perf_counter() - began:.1f} s")
            # This asks less than of ours: only that its first plot has a point.
            is_usable = "document.querySelector('.js-plotly-plot .point') !== null"
            page.browser.set_script_timeout(patience)
            page.browser.set_page_load_timeout(patience)
            page.browser.command_executor.client_config.timeout = patience + 30
            address = f"{origin}/dashboard/studies/1"
            seconds = seconds_to_open(page, address, is_usable, patience)
            print(f"and its page showed a first plot after {seconds:.1f} s")
        except (TimeoutError, AssertionError, WebDriverException, HTTPError) as error:
            print(f"optuna-dashboard showed nothing in {patience} s: {error!s:.100}")
        finally:
            server.kill()


def train(config):
    for step in range(1, 51):
        sum(itertools.repeat(1, config["work"]))
        tune.report({"loss": config["x"] + 1 / step})


def poll_as_the_page_does(served, key, stopped):
    """The server's side of a page that is open on another machine."""
    known = {}
    while not stopped.wait(PAGE_INTERVAL_S):
        changes = served.ask("changes", run=key, **known)
        known = {"epoch": changes["epoch"], "version": changes["version"]}
        trials = [row["key"] for row in changes["rows"]]
        served.ask("curves", run=key, trials=trials, metric="loss")


def seconds_to_search(storage, name, trials, watch):
    """Time a search that keeps every core busy. `watch` is called once its run exists."""

    class Watcher(tune.Callback):
        def on_trial_start(self, iteration, trials, trial, **info):
            started.set()

        def __reduce__(self):
            return tune.Callback, ()

    started = threading.Event()
    stopped = threading.Event()
    thread = threading.Thread(target=lambda: started.wait() and watch(f"{name}/1", stopped))
    thread.start()
    began = time.perf_counter()
    try:
        results = tune.Tuner(
            train,
            param_space={"x": tune.uniform(0, 1), "work": 2_500_000},
            tune_config=tune.TuneConfig(metric="loss", mode="min", num_samples=trials),
            run_config=tune.RunConfig(
                name=name, storage_path=storage, verbose=0, callbacks=[Watcher()]
            ),
        ).fit()
        seconds = time.perf_counter() - began
    finally:
        started.set()
        stopped.set()
        thread.join()
    assert results.num_terminated == trials
    return seconds


def measure_slowdown(page, storage, trials, repeats):
    RunBuilder(storage / "empty").close()
    with dashboard_of(storage) as served:

        def with_browser(key, stopped):
            page.browser.get(f"{served.address}#run={key}")
            stopped.wait()
            page.browser.get("about:blank")

        watchers = {
            "unwatched": lambda key, stopped: None,
            "watched from another machine": lambda *both: poll_as_the_page_does(served, *both),
            "with Chromium on the same cores": with_browser,
        }
        times = {label: [] for label in watchers}
        server_s = dict.fromkeys(watchers, 0.0)
        for number, label in enumerate([*watchers] * repeats):
            before = cpu_seconds(served.process)
            times[label].append(seconds_to_search(storage, f"e{number}", trials, watchers[label]))
            server_s[label] += cpu_seconds(served.process) - before
    base = statistics.median(times["unwatched"])
    for label, seconds in times.items():
        median = statistics.median(seconds)
        print(
            f"{label:<32} {median:6.2f} s ({min(seconds):.2f} to {max(seconds):.2f}) "
            f"{median / base - 1:+6.1%}, server's CPU {server_s[label] / repeats:.2f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000, help="of the large run")
    parser.add_argument("--search", type=int, default=16, help="trials of the watched search")
    parser.add_argument("--repeats", type=int, default=3, help="of the watched search")
    parser.add_argument("--rival", help="the path of the program optuna-dashboard")
    parser.add_argument(
        "--patience", type=int, default=60, help="seconds for each of its two steps"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chromium(Path(scratch, "profile")) as page:
        measure_slowdown(page, Path(scratch, "searches"), options.search, options.repeats)
        print(
            "\n trials    results  read s     MB  first s median s  update ms     bytes  redraw ms"
        )
        for count in (options.trials // 10, options.trials):
            measure_size(page, Path(scratch, f"run-{count}"), count)
        if options.rival:
            print()
            measure_rival(
                page, options.rival, Path(scratch, "study.db"), options.trials, options.patience
            )


if __name__ == "__main__":
    main()
