"""Formats the table of job outcomes that is printed at the end of a sweep."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from deepvfa.core.formatting import format_table
from deepvfa.sweeps.jobs import Job
from deepvfa.training.run import Run

MAX_JOBS_TO_LIST = 64  # the table of a larger sweep lists only failed and diverged jobs ...
MAX_PROBLEMS_TO_LIST = 20  # ... and at most this many


def format_summary_table(
    sweep_directory: Path, jobs: Sequence[Job], runs: Mapping[str, Run], failure_messages: Mapping[Path, str]
) -> str:
    """Return a table of `jobs`, followed by the count of each status.

    `runs` is keyed by directory name, and `failure_messages` by run path.
    """
    listed_jobs, omitted_count = list(jobs), 0
    if len(jobs) > MAX_JOBS_TO_LIST:
        listed_jobs = [
            job for status in ("failed", "diverged") for job in jobs if runs[job.directory_name].status == status
        ]
        omitted_count = len(listed_jobs[MAX_PROBLEMS_TO_LIST:])
        del listed_jobs[MAX_PROBLEMS_TO_LIST:]
    rows = []
    for job in listed_jobs:
        run = runs[job.directory_name]
        steps = f"{run.summary['steps']:,}" if "steps" in run.summary else ""
        result = failure_messages.get(run.path) or _format_result(run)
        rows.append([job.directory_name, job.label, run.status, steps, result])
    status_counts = Counter(run.status for run in runs.values())
    lines = [format_table(["job", "settings", "status", "steps", "result"], rows)] if rows else []
    if omitted_count:
        lines.append(f"... and {omitted_count:,} more that failed or diverged")
    lines.append(f"{', '.join(f'{count:,} {status}' for status, count in status_counts.items())}: {sweep_directory}")
    if status_counts["failed"]:
        lines.append("Each traceback is in its job's train.log.")
    if status_counts["failed"] or status_counts["interrupted"]:
        lines.append("Run `deepvfa resume` on that directory to continue the unfinished jobs.")
    return "\n".join(lines)


def _format_result(run: Run) -> str:
    return "{} {:.4g}".format(*run.result) if run.result else ""
