"""Time what a large sweep costs beyond its training: per job, and from SIGTERM until it is saved."""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from timing import DEEPVFA_COMMAND, TRAIN_COMMAND, print_table, time_command

from deepvfa.runs.checkpoint import Checkpoint

OVERRIDES = (
    "device=cpu compile=false progress=false num_envs=1 network.hidden=[4] algo.batch_size=4 algo.update_every=1 "
    "algo.warmup_steps=2 algo.replay_capacity=64 eval.episodes=0"
)
SHORT_STEPS = 4  # so few that the whole duration of a job counts as overhead
INTERRUPTED_STEPS = 400
BASELINE_JOB_COUNT = 2


def build_command(job_count: int, steps: int, *overrides: str) -> list[str]:
    """Return the command of a sweep over `job_count` jobs, with two learning rates, into the directory `sweep`."""
    grid = [f"seed=range({job_count // 2})", "algo.lr=1e-3,3e-4"]
    return [*TRAIN_COMMAND, "-m", *grid, *OVERRIDES.split(), f"steps={steps}", "hydra.sweep.dir=sweep", *overrides]


def iter_scaling_rows(job_counts: list[int], overrides: list[str]) -> Iterator[list[str]]:
    """Yield the cost that each job adds to the smallest sweep, whose time is mostly that of importing PyTorch."""
    baselines = [time_command(build_command(BASELINE_JOB_COUNT, SHORT_STEPS, *overrides)) for _ in range(2)]
    baseline = min(baselines, key=lambda result: result.seconds)
    yield [str(BASELINE_JOB_COUNT), f"{baseline.seconds:.1f}", "", f"{baseline.peak_megabytes:,.0f}"]
    for job_count in job_counts:
        result = time_command(build_command(job_count, SHORT_STEPS, *overrides))
        milliseconds = 1000 * (result.seconds - baseline.seconds) / (job_count - BASELINE_JOB_COUNT)
        yield [f"{job_count:,}", f"{result.seconds:.1f}", f"{milliseconds:.1f}", f"{result.peak_megabytes:,.0f}"]


def iter_interruption_rows(job_count: int) -> Iterator[list[str]]:
    """Yield the time to save after SIGTERM, with every job in progress, and whether resuming is then exact."""
    command = build_command(job_count, INTERRUPTED_STEPS, f"hydra.launcher.batch_size={job_count}", "log_every=20")
    with tempfile.TemporaryDirectory() as expected_directory, tempfile.TemporaryDirectory() as working_directory:
        time_command(command, expected_directory)
        sweep_directory = Path(working_directory, "sweep")
        with subprocess.Popen(command, cwd=working_directory, stdout=subprocess.DEVNULL) as process:
            for job_index in range(job_count):  # a run's event file appears once it is training
                while process.poll() is None and not any(sweep_directory.glob(f"{job_index}/events.*")):
                    time.sleep(0.05)
            start_time = time.perf_counter()
            process.send_signal(signal.SIGTERM)
        seconds = time.perf_counter() - start_time
        saved_count = len(list(sweep_directory.glob("*/checkpoints/last.pt")))
        if process.returncode != 128 + signal.SIGTERM or not saved_count:
            sys.exit(f"the sweep exited with code {process.returncode} and {saved_count} interrupted jobs")
        time_command([*DEEPVFA_COMMAND, "resume", "sweep"], working_directory)
        equal_count = sum(
            are_states_equal(sweep_directory / name, Path(expected_directory, "sweep", name))
            for name in map(str, range(job_count))
        )
    yield [f"{job_count:,}", f"{saved_count:,}", f"{seconds:.1f}", f"{equal_count:,}"]
    if equal_count < job_count:
        sys.exit(f"{job_count - equal_count} resumed jobs differ from the uninterrupted sweep")


def are_states_equal(*run_paths: Path) -> bool:
    state, expected = (Checkpoint.from_path(path / "checkpoints" / "final.pt").state for path in run_paths)
    return state.keys() == expected.keys() and all(torch.equal(state[path], expected[path]) for path in state)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, nargs="*", default=[1024, 4096, 10_000], help="even sizes of the sweeps")
    parser.add_argument("--interrupted-jobs", type=int, default=1024, help="the size of the sweep that gets SIGTERM")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", help="overrides of the timed sweeps")
    options = parser.parse_args()
    print_table(
        ["Jobs", "Seconds", "ms per added job", "Peak MB"], lambda: iter_scaling_rows(options.jobs, options.set)
    )
    print_table(
        ["Jobs", "Saved in progress", "Seconds from SIGTERM to exit", "Bitwise equal after resuming"],
        lambda: iter_interruption_rows(options.interrupted_jobs),
    )


if __name__ == "__main__":
    main()
