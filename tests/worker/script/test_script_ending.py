"""A trial's threads, exit handlers and open files are seen to, as at a script's end."""

from pathlib import Path

import pytest
from worker.script.scripts import output_of


@pytest.mark.parametrize("reuse", [False, True])
def test_a_trial_ends_as_a_script_does(run, tmp_path, reuse):
    source = f"""
        import atexit, concurrent.futures, threading, time

        def late():
            time.sleep(0.2)
            print("thread")
            tune.report({{"got": "late"}})

        def train(config):
            global pool
            atexit.register(print, "exit handler")
            atexit.unregister(atexit.register(lambda: print("withdrawn")))
            pool = concurrent.futures.ThreadPoolExecutor()
            pool.submit(int)
            threading.Thread(target=late).start()

        show(search(train, trials=2, reuse_actors={reuse}))
    """
    assert run(source) == ["late", "late"]
    assert output_of(tmp_path) == ["thread\nexit handler\n"] * 2


def test_each_trial_of_a_reused_process_runs_its_own_exit_handlers(run, tmp_path):
    source = """
        import atexit

        def train(config):
            atexit.register(print, "bye")
            return {"got": os.getpid()}

        show(search(train, trials=2, reuse_actors=True))
    """
    assert len(set(run(source))) == 1
    assert output_of(tmp_path) == ["bye\n"] * 2


@pytest.mark.real_preload
def test_a_trials_open_files_processes_and_finalizers_are_seen_to_at_its_end(run, tmp_path):
    library = "import tempfile, multiprocessing.util\nscratch = tempfile.TemporaryDirectory()"
    source = """
        import gzip, multiprocessing, tempfile, time, library
        HERE = os.getcwd()

        def slow():
            time.sleep(0.2)
            open(f"{HERE}/child", "w").close()

        def train(config):
            global kept
            multiprocessing.Process(target=slow).start()
            kept = gzip.open(f"{HERE}/notes.gz", "wt"), tempfile.TemporaryDirectory()
            kept[0].write("whole")
            return {"got": [kept[1].name, os.path.isdir(library.scratch.name)]}

        trials = search(train, trials=2)
        show([gzip.open("notes.gz", "rt").read(), trials])
    """
    text, trials = run(source, {"site-packages/library.py": library})
    assert text == "whole"
    assert [(Path(own).exists(), librarys) for own, librarys in trials] == [(False, True)] * 2
    assert (tmp_path / "child").exists()


def test_a_thread_that_never_ends_is_cut_off_and_named_once(run):
    source = """
        import threading
        from steadytune.worker.script import ending

        def train(config):
            ending.PATIENCE_S = 0.1
            threading.Thread(target=threading.Event().wait).start()
            return {"got": 1}

        show(search(train, trials=2))
    """
    assert run(source, warnings=1) == [1, 1]
    assert "left a thread" in run.said


@pytest.mark.heavy
def test_a_trial_that_used_joblib_exits_by_itself(run, tmp_path):
    source = """
        import atexit

        def square(number):
            return number**2

        def train(config):
            import joblib
            atexit.register(print, "reached its end")
            return {"got": joblib.Parallel(n_jobs=2)(joblib.delayed(square)(n) for n in range(3))}

        show(search(train))
    """
    assert run(source) == [[0, 1, 4]]
    assert output_of(tmp_path) == ["reached its end\n"]


def test_a_stopped_trial_waits_for_a_working_thread_but_not_for_one_it_would_have_ended(
    run, tmp_path
):
    source = """
        import threading, time
        from steadytune.schedulers import ASHAScheduler
        from steadytune.worker.script import ending

        def save():
            time.sleep(0.5)
            print("saved")

        def train(config):
            ending.GRACE_S = 0.1
            ending.PATIENCE_S = 3600
            is_done = threading.Event()
            threading.Thread(target=is_done.wait).start()
            threading.Thread(target=save).start()
            tune.report({"got": 1})
            tune.report({"got": 2})
            tune.report({"got": 3})
            is_done.set()

        show(search(train, scheduler=ASHAScheduler(max_t=2), metric="got", mode="max"))
    """
    assert run(source, warnings=1) == [2]
    assert "only waiting" in run.said
    assert output_of(tmp_path) == ["saved\n"]
