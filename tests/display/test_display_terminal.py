import io
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import journals
import pytest
from journals import RunBuilder
from rich.cells import cell_len
from support import wait_for

from steadytune.display import board, make_display

CODES = re.compile(r"\x1b(\[[0-9;]*[mKJA]|[D78])")


class Terminal(io.TextIOWrapper):
    def __init__(self, encoding):
        super().__init__(io.BytesIO(), encoding=encoding)

    def isatty(self):
        return True

    def text(self):
        return self.buffer.getvalue().decode()

    def frame(self):
        """The lines that were drawn last."""
        return CODES.sub("", self.text().rpartition("\x1b7")[2]).split("\r\n")[1:]


@pytest.fixture
def show(monkeypatch):
    def show(writer, width=140, height=40, encoding="utf-8"):
        terminal = Terminal(encoding)
        monkeypatch.setattr(sys, "stdout", terminal)
        monkeypatch.setattr(board, "monotonic", lambda: writer.elapsed)
        for name, value in {"TERM": "xterm", "COLUMNS": width, "LINES": height}.items():
            monkeypatch.setenv(name, str(value))
        display = make_display(writer.run, writer.state, 1)
        writer.observers.append(display)
        return display, terminal

    return show


def test_frame_has_progress_counts_the_best_and_the_table(tmp_path, show):
    writer = RunBuilder(tmp_path, metric="score", mode="max", planned=4)
    writer.trial([{"score": 0.75, "val": {"loss": 2}}], {"lr": 0.01})
    writer.report(writer.start(writer.create({"lr": 0.1})), {"score": 0.5})
    display, terminal = show(writer)
    with display:
        assert [line.rstrip() for line in terminal.frame()] == [
            "━" * 10 + "─" * 30 + "  25%  1/4 finished in 0.0s",
            "1 running, 1 terminated",
            "Best so far: score=0.75 from train_r1_00000 (lr=0.01)",
            "",
            "trial           status      iter  time  score  val/loss    lr  reason",
            "train_r1_00001  RUNNING        1  1.0s    0.5             0.1",
            "train_r1_00000  TERMINATED     1  1.0s   0.75         2  0.01  completed",
        ]
    assert sys.stdout is terminal


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize(("width", "height"), [(140, 40), (80, 24), (40, 10), (10, 4), (1, 1)])
def test_frame_fits_the_terminal(tmp_path, show, width, height, encoding):
    writer = RunBuilder(tmp_path, metric="score", mode="max", planned=10**9, time_budget_s=7200)
    for _ in range(30):
        trial = writer.start(writer.create({f"参数{n}": "模型" * 30 for n in range(20)}, "名" * 90))
        writer.report(trial, {"score": 1 / 3} | {"m" * 50 + str(n): n for n in range(20)})
    display, terminal = show(writer, width, height, encoding)
    with display:
        if height > 2:
            assert 0 < len(terminal.frame()) < height
            assert max(map(cell_len, terminal.frame())) < width
        else:
            assert terminal.frame() == []


def test_redrawing_is_throttled_and_never_scans_the_trials(tmp_path, show):
    class Unscannable(dict):
        def values(self):
            pytest.fail("scanned")

        __iter__ = items = values

    writer = RunBuilder(tmp_path, metric="score", mode="max")
    display, terminal = show(writer)
    writer.state.trials = Unscannable()
    with display:
        for _ in range(50):
            writer.trial([1])
            display.refresh()
        assert terminal.text().count("\x1b7") == 1
        writer.elapsed = 5
        display.refresh()
        assert terminal.frame()[0] == "50 finished in 5.0s"


def test_users_text_stays_text_and_paths_stay_whole(tmp_path, show):
    text = "[/b]:x:\x1b[2J"
    writer = RunBuilder(tmp_path / ("long" * 50), metric=text, mode="max")
    display, terminal = show(writer)
    with display:
        writer.trial([{text: 1}], {text: text}, True, ValueError(text), name=text)
    display.summarise()
    assert "\x1b[2J" not in terminal.text()
    shown = CODES.sub("", terminal.text())
    assert r"Best trial: [/b]:x:\x1b[2J, with [/b]:x:\x1b[2J=1" in shown
    assert f"  {writer.run.store.locate(writer.state.best.key)}\n" in shown


PRINTS = """
import logging, os, sys, time
sys.path.insert(0, sys.argv[1])
from journals import RunBuilder
from steadytune.display import make_display

logging.basicConfig(format="%(message)s")
writer = RunBuilder(sys.argv[2], metric="score", mode="max")
for score in range(30):
    writer.trial([score])
with make_display(writer.run, writer.state, 1) as display:
    for act in (
        lambda: logging.getLogger("steadytune").warning("a warning\\nof two lines"),
        lambda: print("half [/b]", end=""),
        lambda: print(" and the rest"),
        lambda: print("an error", file=sys.stderr),
    ):
        act()
        display.refresh()
print("the end")
input()
"""


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux as a terminal")
def test_prints_and_warnings_show_above_the_one_table(tmp_path, tmp_path_factory):
    (tmp_path / "prints.py").write_text(PRINTS)
    socket = tmp_path_factory.mktemp("t") / "s"

    def tmux(*arguments):
        command = ["tmux", "-f", "/dev/null", "-S", socket, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def final_screen():
        screen = tmux("capture-pane", "-p", "-J", "-S", "-")
        return screen if "the end" in screen else None

    words = sys.executable, tmp_path / "prints.py", Path(journals.__file__).parent, tmp_path / "run"
    tmux("new-session", "-d", "-x", "80", "-y", "15", shlex.join(map(str, words)))
    try:
        screen = wait_for(final_screen, "the script's last line")
    finally:
        tmux("kill-server")
    lines = [line.rstrip() for line in screen.splitlines()]
    assert lines[2:7] == ["a warning", "of two lines", "half [/b] and the rest", "an error", ""]
    assert screen.count("Best so far") == 1
