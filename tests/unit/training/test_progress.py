import io
import sys

import IPython.display

from deepvfa.training.progress import ProgressBar


def test_notebook_gets_one_output_with_final_progress(monkeypatch):
    outputs = []
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(IPython.display.DisplayHandle, "display", lambda _, data, raw: outputs.append(data))
    monkeypatch.setattr(IPython.display.DisplayHandle, "update", lambda _, data, raw: outputs.__setitem__(0, data))
    progress_bar = ProgressBar(100, show_progress=True)
    for count in (10, 100):
        progress_bar.update_progress(count, 50.0, "return 7.0")
    progress_bar.close()
    (output,) = outputs
    assert output["text/plain"] == "100/100  return 7.0  50 steps/s  00:00 left"
    assert '<progress value="100" max="100"' in output["text/html"] and not stream.getvalue()
