"""Reads `summary.json` without the package's own reader."""

import json

import pytest


def read_summary(run_directory):
    """Return the summary of a run. Fails the test if it holds NaN or Infinity, which are not valid JSON."""
    text = (run_directory / "summary.json").read_text()
    return json.loads(text, parse_constant=lambda constant: pytest.fail(f"summary.json contains {constant}"))


def read_all_summaries(directory):
    """Return the summary of every run under `directory`, in path order."""
    return [read_summary(path.parent) for path in sorted(directory.rglob("summary.json"))]
