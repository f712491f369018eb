"""Which results the patterns find in a program's output."""

import io
import math
import tracemalloc

import pytest

from steadytune.worker.command.literals import printed_literal
from steadytune.worker.command.patterns import HOLD_S, Results, Screen, compile_patterns


class Reader:
    def __init__(self, *names):
        patterns = compile_patterns({name: rf"\b{name}=(\S+)" for name in names})
        self.reported = []
        self.results = Results(patterns, self.reported.append)
        self.screen = Screen(patterns, self.results.add)

    def read(self, output, size):
        for start in range(0, len(output), size):
            self.screen.feed(output[start : start + size])
        self.screen.close()
        self.results.flush()
        return self.reported


@pytest.mark.parametrize("size", [1, 7, 2**16])
@pytest.mark.parametrize(
    ("output", "losses"),
    [
        (b"loss=1\nloss=1\nloss=2", [1, 1, 2]),
        (b"loss=1\r\nloss=2\r\n", [1, 2]),
        (b"\rloss=3\rloss=2\rloss=1\n\rloss=5\rloss=4", [1, 4]),
        (b"loss=3\x08\x08\x08\x08\x08\x08loss=2\n", [2]),
        (b"\r 10%|# | [1it/s]loss=1\r 20%|##| [1it/s]\r 20%|##| [1it/s]loss=2\n", [2]),
        (b"\x1b[1;32mloss\x1b[0m=\x1b[31m0.5\x1b[0m\x1b[K\n", [0.5]),
        (b"\xff\xfe \xc3\xa9 loss=1 \xc3\n", [1]),
        (b"loss=1 best loss=0\n", [1]),
        (b"loss=1\n\x1b[1Aloss=1\n\x1b[1Aloss=2\n", [1, 2]),
    ],
)
def test_a_line_counts_once_as_a_terminal_would_show_it(output, losses, size):
    assert Reader("loss").read(output, size) == [{"loss": loss} for loss in losses]


def test_a_bar_that_each_epoch_reuses_gives_one_result_for_each_despite_an_inner_bar():
    tqdm = pytest.importorskip("tqdm").tqdm
    output = io.StringIO()
    settings = {"file": output, "mininterval": 0, "ncols": 200}
    with tqdm(total=3, **settings) as outer:
        for epoch in range(1, 4):
            outer.reset()
            for _ in range(3):
                outer.update()
            for _ in tqdm(range(3), leave=False, position=1, **settings):
                outer.refresh()
            outer.set_postfix(loss=epoch)
    assert Reader("loss").read(output.getvalue().encode(), 50) == [{"loss": n} for n in (1, 2, 3)]


def test_a_result_is_reported_once_it_is_whole_or_a_metric_comes_again():
    reader = Reader("loss", "acc")
    reader.screen.feed(b"loss=1 acc=2\nacc=4\nother\nloss=3\n")
    assert reader.reported == [{"loss": 1, "acc": 2}, {"loss": 3, "acc": 4}]
    assert reader.read(b"loss=5\nloss=6 acc=7\nacc=8\n", 99)[2:] == [
        {"loss": 5}, {"loss": 6, "acc": 7}, {"acc": 8},
    ]  # fmt: skip


def test_only_a_metric_that_the_last_result_lacked_is_not_waited_for():
    reader = Reader("loss", "acc")
    for output, count in [(b"loss=1 acc=1\nloss=2\n", 1), (b"loss=3\n", 3)]:
        reader.screen.feed(output)
        reader.results.tick(0)
        reader.results.tick(HOLD_S)
        assert len(reader.reported) == count


def test_a_huge_line_is_searched_in_bounded_memory():
    line = b"a=1 " + b"x" * 2**20 + b" b=2 " + b"x" * 2**20 + b" c=3\n"
    tracemalloc.start()
    try:
        reported = Reader("a", "b", "c").read(line, 2**12)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert reported == [{"a": 1, "b": 2, "c": 3}]
    assert peak < 2**20


def test_a_value_is_whole_wherever_a_long_line_is_cut():
    for edge in (2**16 + 1, 2**16 + 1 - 2**12):
        for start in range(edge - 12, edge + 2):
            line = (b" " * start + b"loss=0.125").ljust(2**16 + 100) + b"\n"
            assert Reader("loss").read(line, 2**16 + 1) == [{"loss": 0.125}]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(text, 0.3) for text in ("0.3,", "0.3]", "0.3.", ".3", '"0.3",', "tensor(0.3,", "3E-1")],
        ("0.3,acc=0.9", 0.3),
        ("93%", 93),
        ("-inf", -math.inf),
        ("NaN,", math.nan),
        ("True", True),
        *[(text, text) for text in ("N/A", "info", "2024-01-02", "1.2.3", "1_0")],
    ],
)
def test_captured_text_becomes_a_number_where_it_is_one(text, value):
    assert repr(printed_literal(text)) == repr(value)
