"""The example notebook, run from top to bottom in a Jupyter kernel."""

from pathlib import Path

import nbformat
import pandas as pd
from nbclient import NotebookClient


def test_the_example_notebook_does_what_it_says(tmp_path, monkeypatch):
    for folder in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(folder, str(tmp_path / "jupyter"))
    notebook = nbformat.read(Path(__file__).parents[1] / "examples" / "audit.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    _, first, more, _, report = (str(cell.outputs) for cell in notebook.cells if cell.cell_type == "code")

    assert "3 steps computed, 0 reused" in first
    assert "3 steps computed, 3 reused" in more
    assert "<iframe" in report
    returns = pd.read_csv(tmp_path / "runs" / "own" / "results.csv").set_index(["defense", "label"]).mean_return
    assert returns["Recalibrate(offset=0.1)", "Offset"] == returns["none", "none"] == 200
    assert returns["none", "Offset"] < 150
    assert returns["Recalibrate(offset=0.1)", "none"] < 150
