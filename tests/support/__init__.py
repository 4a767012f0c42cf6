"""Utilities that several test modules share. No test module imports another."""

from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
FIXTURES_DIRECTORY = REPOSITORY_ROOT / "tests" / "fixtures"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

pytest.register_assert_rewrite("tests.support.loops", "tests.support.resume")
