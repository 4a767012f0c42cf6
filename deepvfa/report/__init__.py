"""Builds tables and figures from run directories. Requires neither PyTorch nor a network connection."""

from deepvfa.report.writer import write_report

__all__ = ["write_report"]
