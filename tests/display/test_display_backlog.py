import IPython.display
import pytest
from journals import RunBuilder

from steadytune.display import board
from steadytune.display.log import LogDisplay
from steadytune.display.notebook import NotebookDisplay
from steadytune.display.terminal import TerminalDisplay
from steadytune.experiment import records as r
from steadytune.storage.run import Run
from steadytune.storage.stores.locations import open_store


@pytest.mark.parametrize("form", [LogDisplay, TerminalDisplay, NotebookDisplay])
@pytest.mark.parametrize("in_bucket", [True, False])
def test_a_buckets_backlog_is_shown_and_then_its_draining(
    tmp_path, monkeypatch, capsys, form, in_bucket
):
    writer = RunBuilder(tmp_path, planned=1)
    monkeypatch.setattr(board, "monotonic", lambda: writer.elapsed)
    monkeypatch.setattr(IPython.display, "display", lambda bundle, **_: print(bundle["text/html"]))
    run = Run(open_store("s3://never-asked/exp"), 1) if in_bucket else writer.run
    display = form(run, writer.state, 1)
    writer.observers.append(display)

    def shown():
        for _ in range(2):
            writer.elapsed += 1000
            display.refresh()
        return capsys.readouterr().out

    trial = writer.start(writer.create())
    for key in "abcd":
        writer.report(trial, {})
        writer.write(r.Staged(trial, key, r.Manifest({"weights": (32_000_000, "")})))
    assert ("4 checkpoints (128 MB) to upload" in shown()) == in_bucket
    writer.write(r.Exited(trial))
    writer.write(r.Stored(trial, "a"))
    writer.write(r.Stored(trial, "b"))
    assert ("Uploading: 50% done, 2 checkpoints (64 MB) left" in shown()) == in_bucket
    writer.write(r.Stored(trial, "c"), r.Stored(trial, "d"))
    assert "checkpoint" not in shown()
