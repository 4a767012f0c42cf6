"""Hydra sweeps: composes their jobs, groups the jobs into job batches, and runs those in worker processes."""
