"""Builds sweep jobs without Hydra's sweeper."""

from deepvfa.sweeps.jobs import Job
from tests.support.configs import make_config


def make_jobs(*job_overrides):
    """Return one `Job` for each string of space-separated overrides."""
    return [
        Job(str(job_index), "", make_config(*overrides.split())) for job_index, overrides in enumerate(job_overrides)
    ]
