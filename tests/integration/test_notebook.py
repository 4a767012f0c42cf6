import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import REPOSITORY_ROOT


@pytest.mark.slow
def test_example_notebook_runs_in_short_form_and_draws_its_figure(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(REPOSITORY_ROOT / "examples" / "study.ipynb", as_version=4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source = "STEPS = 10\nSEED_COUNT = 2"
    NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert any("Linear TDC" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert len(list(tmp_path.rglob("final.pt"))) == 12
