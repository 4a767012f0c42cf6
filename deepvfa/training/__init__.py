"""Builds a run from its config, and trains it: the loop, logging, checkpoints and resuming."""
