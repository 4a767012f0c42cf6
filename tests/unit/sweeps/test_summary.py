from pathlib import Path

from deepvfa.sweeps.jobs import Job
from deepvfa.sweeps.summary import format_summary_table
from deepvfa.training.run import Run


def test_summary_of_large_interrupted_sweep_is_short_and_lists_failures_first():
    statuses = ["finished"] * 91 + ["diverged"] * 100 + ["interrupted"] * 4808 + ["failed"]
    jobs = [Job(str(index), f"seed={index}", None) for index in range(5000)]
    runs = {str(index): Run(Path(str(index)), {"status": status}) for index, status in enumerate(statuses)}
    lines = format_summary_table(Path("sweep"), jobs, runs, {Path("4999"): "out of memory"}).splitlines()
    assert len(lines) == 25 and lines[1].split() == ["4999", "seed=4999", "failed", "out", "of", "memory"]
    assert lines[21:23] == [
        "... and 81 more that failed or diverged",
        "91 finished, 100 diverged, 4,808 interrupted, 1 failed: sweep",
    ]
