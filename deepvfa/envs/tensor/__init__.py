"""Environments written as traceable tensor code."""
