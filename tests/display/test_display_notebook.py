from pathlib import Path

import journals
import pytest

CELL = """
import sys
sys.path.insert(0, {tests!r})
from journals import RunBuilder
from steadytune.display import make_display

text = "<img src=x>"
writer = RunBuilder({path!r}, metric=text, mode="max", planned=2)
display = make_display(writer.run, writer.state, 1)
writer.observers.append(display)
with display:
    writer.trial([{{text: 0.5}}], {{text: text}}, name=text)
    display.refresh()
    writer.trial([], error=ValueError(text))
    writer.close()
display.summarise()
"""


def test_kernel_gets_one_output_that_ends_as_the_summary(tmp_path):
    nbclient = pytest.importorskip("nbclient")
    nbformat = pytest.importorskip("nbformat")
    source = CELL.format(tests=str(Path(journals.__file__).parent), path=str(tmp_path))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    nbclient.execute(notebook, kernel_name="python3")
    (output,) = notebook.cells[0].outputs
    html = output.data["text/html"]
    assert "2/2 finished" in html and '<progress value="1.0000"' in html
    assert html.count("<tr>") == 3
    assert "<img" not in html and "1 x ValueError: &lt;img src=x&gt;" in html
    assert "Best trial: <img src=x>, with <img src=x>=0.5" in output.data["text/plain"]
