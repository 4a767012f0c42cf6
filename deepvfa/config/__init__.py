"""Composes and validates the config of a run. It exports nothing, so that `--help` imports no PyTorch."""
