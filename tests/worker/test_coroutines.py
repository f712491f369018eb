"""`async def` trainables."""

import asyncio
import functools
import signal
import sys
import threading
from pathlib import Path

import pytest
from support import history, report_with, state_of, wait_for

import steadytune as tune

TASKS = 6


async def returns(config, by=1):
    return {"x": await asyncio.sleep(0, config["x"] * by)}


async def yields(config, by=1):
    yield None
    for step in (1, 2):
        yield {"x": await asyncio.sleep(0, config["x"] * by * step)}


class Callable:
    async def __call__(self, config):
        return await returns(config)


@pytest.mark.parametrize(
    ("trainable", "expected"),
    [
        (returns, [3]),
        (yields, [3, 6]),
        (Callable(), [3]),
        (functools.partial(returns, by=2), [6]),
        (tune.with_parameters(yields, by=2), [6, 12]),
        (lambda config: returns(config), [3]),
    ],
)
def test_what_an_async_trainable_returns_or_yields_is_reported(fit, trainable, expected):
    [result] = fit(trainable, {"x": 3})
    assert history(result, "x") == expected


async def count(number, report=lambda: tune.report({})):
    try:
        while True:
            await asyncio.sleep(0)
            await (report() or asyncio.sleep(0))
    finally:
        for _ in range(10):
            await asyncio.sleep(0)
        Path(f"closed-{number}").touch()


async def gathers():
    await asyncio.gather(*map(count, range(TASKS)))


async def gathers_exceptions():
    await asyncio.gather(*map(count, range(TASKS)), return_exceptions=True)


async def groups():
    async with asyncio.TaskGroup() as group:
        for number in range(TASKS):
            group.create_task(count(number))


async def nests():
    async with asyncio.TaskGroup() as group:
        group.create_task(groups())


async def forgets():
    tasks = [asyncio.create_task(count(number)) for number in range(TASKS)]
    await asyncio.Event().wait()
    return tasks


async def uses_threads():
    report = functools.partial(asyncio.to_thread, tune.report, {})
    await asyncio.gather(count(0, report), *(count(n, lambda: None) for n in range(1, TASKS)))


async def reports_at_once():
    async def report(number):
        try:
            tune.report({})
        finally:
            Path(f"closed-{number}").touch()

    async with asyncio.TaskGroup() as group:
        for number in range(TASKS):
            group.create_task(report(number))


def test_a_stop_in_a_task_lets_every_task_clean_up_quietly(fit):
    async def train(config):
        try:
            await config["way"]()
        finally:
            await asyncio.sleep(0)
            Path("closed-main").touch()

    ways = [gathers, gathers_exceptions, groups, nests, forgets, uses_threads, reports_at_once]
    for result in fit(train, {"way": tune.grid_search(ways)}, stop={"training_iteration": 1}):
        way = result.config["way"]
        assert (result.status, history(result)) == ("TERMINATED", [1]), way
        assert Path(result.path, "output.log").read_text() == "", way
        assert len(list(Path(result.path).glob("files/closed-*"))) == TASKS + 1, way


def test_a_stopped_async_generator_is_closed(fit):
    async def train(config):
        try:
            while True:
                yield 1
        finally:
            await asyncio.sleep(0)
            Path("closed").touch()

    [result] = fit(train, stop={"training_iteration": 2})
    assert history(result) == [1, 2]
    assert Path(result.path, "files", "closed").exists()


def test_an_async_trial_fails_with_its_own_frames_and_goes_on_from_its_checkpoint(fit):
    async def train(config):
        step = state_of(tune.get_checkpoint(), 0) + 1
        report_with(step, {"step": step})
        raise KeyError("lost")

    [result] = fit(train, max_failures=1)
    assert history(result, "step") == [1, 2]
    text = Path(result.path, "error.txt").read_text()
    assert "KeyError: 'lost'" in text and "asyncio" not in text


def test_an_error_in_a_tasks_exit_or_in_the_clean_up_fails_the_trial(fit):
    async def exits():
        sys.exit(3)

    async def train(config):
        if config["exits"]:
            await asyncio.gather(exits())
        try:
            await gathers()
        finally:
            raise KeyError("clean-up")

    results = fit(train, {"exits": tune.grid_search([True, False])}, stop={"training_iteration": 1})
    assert results[0].error.summary.startswith("SystemExit: 3")
    assert "KeyError: 'clean-up'" in Path(results[1].path, "output.log").read_text()


def test_rerun_works_inside_a_running_loop_and_can_be_interrupted(fit):
    [result] = fit(yields, {"x": 3})
    closed = []
    main = threading.get_ident()

    def is_waiting():
        return sys._current_frames()[main].f_back.f_code.co_name == "result"

    async def hangs(config):
        try:
            wait_for(is_waiting)
            signal.pthread_kill(main, signal.SIGINT)
            await asyncio.Event().wait()
        finally:
            closed.append(True)

    async def cell():
        assert [each["x"] for each in tune.rerun(yields, result, until=1)] == [3]
        with pytest.raises(KeyError):
            tune.rerun(lambda config: returns({}), result)
        with pytest.raises(KeyboardInterrupt):
            tune.rerun(hangs, result)

    loop = asyncio.new_event_loop()  # `asyncio.run` would take the interrupt for itself
    loop.run_until_complete(cell())
    loop.close()
    assert closed


@pytest.mark.parametrize("name", ["step", "setup", "save_checkpoint"])
def test_an_async_method_of_a_class_is_refused_by_name(make_tuner, name):
    with pytest.raises(TypeError, match=f"Model.{name} is async"):
        make_tuner(type("Model", (tune.Trainable,), {name: returns}))
