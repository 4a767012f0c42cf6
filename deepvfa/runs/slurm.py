"""Detects a requeued Slurm job, and lists the directories that its previous attempt may have used."""

import os
from pathlib import Path


def get_job_id() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def is_requeued() -> bool:
    return get_job_id() is not None and os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def list_requeue_candidates(directory: Path) -> list[Path]:
    """Return `directory` and its siblings, or an empty list if this job was not requeued.

    Siblings are included because the default directory name differs on every start.
    """
    return [directory, *directory.parent.glob("*")] if is_requeued() else []
