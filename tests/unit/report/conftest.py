import pytest

from deepvfa.report import figures


@pytest.fixture(autouse=True)
def _skip_figures(monkeypatch):
    """Skip drawing, which takes most of a report's time. tests/integration/test_report.py covers it."""
    monkeypatch.setattr(figures, "save_figure", lambda *arguments: None)
