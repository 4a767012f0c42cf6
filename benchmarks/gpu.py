"""Run the CUDA tests, then print the GPU table of docs/speed.md. The rows are sized to fit in 8 minutes on an H200."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch
from benchmark import build_overrides
from timing import TRAIN_COMMAND, measure_training_speed, print_table, time_command
from workloads import WARMUP_STEPS, WORKLOADS

REPOSITORY_DIRECTORY = Path(__file__).resolve().parents[1]
COMMON_OVERRIDES = ["device=cuda", "compile=true"]

# Rows with default evaluation, which also report the speed of the whole command.
COMMAND_ROWS = {"`pong`, default settings": ["env=atari", "steps=1000000"], "`deepvfa train`": []}
TRAINING_ROWS = {
    "`rainbow` on Pong": ["env=atari", "algo=rainbow", "steps=150000", "eval.episodes=0"],
    "`pqn` on Pong": ["env=atari", "algo=pqn", "steps=204800", "eval.episodes=0"],
    **{
        f"`population`, {seed_count:,} seeds": build_overrides(
            replace(WORKLOADS["population"], seed_count=seed_count), 1, WARMUP_STEPS + 8000
        )
        for seed_count in (32, 1024)
    },
}


def run_cuda_tests() -> bool:
    """Run the tests marked `gpu`, and return whether they passed."""
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", str(max(2, (os.cpu_count() or 1) // 2))]
    return subprocess.run(command, cwd=REPOSITORY_DIRECTORY).returncode == 0


def fill_compile_cache(overrides: list[str]) -> None:
    """Start the command with `overrides` for one step, so that its timed run finds the kernels compiled."""
    time_command([*TRAIN_COMMAND, *overrides, *COMMON_OVERRIDES, "steps=1", "eval.episodes=0"])


def iter_rows() -> Iterator[list[str]]:
    """Yield each row's label, training steps/s, whole-command steps/s and whole-command seconds."""
    for label, overrides in COMMAND_ROWS.items():
        with tempfile.TemporaryDirectory() as working_directory:
            seconds = time_command(
                [*TRAIN_COMMAND, *overrides, *COMMON_OVERRIDES, "hydra.run.dir=run"], working_directory
            ).seconds
            summary = json.loads(Path(working_directory, "run", "summary.json").read_text())
        yield [label, f"{summary['steps_per_second']:,.0f}", f"{summary['steps'] / seconds:,.0f}", f"{seconds:.1f}"]
    for label, overrides in TRAINING_ROWS.items():
        yield [label, f"{measure_training_speed(*overrides, *COMMON_OVERRIDES)[0]:,.0f}", "", ""]


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} finds no GPU")
    start_time = time.perf_counter()
    # The commands run in temporary directories, and the package need not be installed.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(REPOSITORY_DIRECTORY), os.environ.get("PYTHONPATH")]))
    print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, PyTorch {torch.__version__}", flush=True)
    with ThreadPoolExecutor() as executor:  # nothing is timed yet, so compiling can overlap with the tests
        compilations = executor.map(fill_compile_cache, (COMMAND_ROWS | TRAINING_ROWS).values())
        tests_passed = run_cuda_tests()
        list(compilations)
    print_table(["Workload", "Training steps/s", "Whole command, steps/s", "Whole command, seconds"], iter_rows)
    print(f"\nCUDA tests {'passed' if tests_passed else 'FAILED'}; {time.perf_counter() - start_time:.0f} s in total")
    sys.exit(not tests_passed)


if __name__ == "__main__":
    main()
