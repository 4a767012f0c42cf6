"""Environments that step in Python or C++ on the host, outside the traced step."""
