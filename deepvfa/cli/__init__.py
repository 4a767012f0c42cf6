"""The `deepvfa` command."""
