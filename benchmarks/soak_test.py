"""Measure memory use over long runs, and the cost of saving a full Pong replay buffer. This needs 9 GB of memory."""

import tempfile
import time
from pathlib import Path

import psutil

import deepvfa
from deepvfa.runs.resume_archive import ResumeArchive

COMMON_OVERRIDES = ["progress=false", "eval.every=0", "eval.episodes=0", "device=cpu"]


def print_memory_usage(label: str, *overrides: str) -> None:
    """Train with `overrides`, and print the resident set size after each fifth of the run."""
    rss_bytes, process = [], psutil.Process()
    with tempfile.TemporaryDirectory() as run_directory:
        deepvfa.train(
            *COMMON_OVERRIDES,
            *overrides,
            run_dir=run_directory,
            callback=lambda _: rss_bytes.append(process.memory_info().rss),
        )
    print(
        f"{label}, MB after each fifth:", *(rss_bytes[len(rss_bytes) * fifth // 5 - 1] >> 20 for fifth in range(1, 6))
    )


def print_replay_save_cost() -> None:
    """Fill a replay buffer with a random policy, and print the time, memory and disk space that saving it takes."""
    write_archive, process = ResumeArchive.write_archive, psutil.Process()

    def time_write_archive(*args: object, **kwargs: object) -> None:
        start_time, initial_rss_bytes = time.perf_counter(), process.memory_info().rss
        write_archive(*args, **kwargs)
        seconds, added_bytes = time.perf_counter() - start_time, process.memory_info().rss - initial_rss_bytes
        print(f"saved in {seconds:.1f} s, with {added_bytes >> 20} MB of additional memory")

    ResumeArchive.write_archive = time_write_archive
    # The warm-up leaves one update at the last step, so that the saved optimizer state is not all zeros.
    overrides = ["env=atari", "steps=1e6", "algo.warmup_steps=999996", "compile=false"]
    with tempfile.TemporaryDirectory() as run_directory:
        deepvfa.train(*COMMON_OVERRIDES, *overrides, run_dir=run_directory)
        print(f"{max(path.stat().st_size for path in Path(run_directory).rglob('*.zip')) >> 20} MB on disk")
        start_time = time.perf_counter()
        deepvfa.resume(run_directory, steps=1_000_064)
        print(f"resumed, stepped and saved again in {time.perf_counter() - start_time:.1f} s")


if __name__ == "__main__":
    print_memory_usage("5M CartPole steps", "steps=5e6", "eval.every=40000", "eval.episodes=10")
    print_memory_usage(
        "200,000 Pong steps",
        "experiment=atari_efficient",
        "algo.replay_capacity=10000",
        "algo.update_every=16",
        "resume.every_seconds=20",
        "steps=2e5",
    )
    print_replay_save_cost()
