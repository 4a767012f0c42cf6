"""Kill runs at random times, resume them, and check that each ends bitwise identical to an uninterrupted run."""

import argparse
import io
import multiprocessing
import random
import sys
import tempfile
import time
from contextlib import redirect_stdout, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil
import torch

from deepvfa.cli.main import main as run_command
from deepvfa.runs.checkpoint import Checkpoint
from deepvfa.runs.tensorboard_log import read_scalars
from deepvfa.training.run import Run

# With a save after every short logging interval, most of the run time, and so most of the kills, fall within a save.
OVERRIDES = "steps=3200 log_every=32 eval.every=800 eval.episodes=1 resume.every_seconds=0 device=cpu"
COMMAND_TEMPLATES = {
    "single run": f"train hydra.run.dir={{output_directory}} {OVERRIDES}",
    "batched sweep": f"train -m seed=0,1,2 hydra.launcher.workers=1 hydra.sweep.dir={{output_directory}} {OVERRIDES}",
}


def run_quietly(arguments: list[str]) -> None:
    with redirect_stdout(io.StringIO()):
        run_command([*arguments, "progress=false"])


def start_command(arguments: list[str]) -> BaseProcess:
    """Start `deepvfa` with `arguments`, forked from a server that has already imported PyTorch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["deepvfa.sweeps.preload"])
    process = context.Process(target=run_quietly, args=(arguments,))
    process.start()
    return process


def wait_for_success(process: BaseProcess) -> None:
    process.join()
    if process.exitcode:
        sys.exit(f"deepvfa exited with code {process.exitcode}, expected 0")


def load_final_states(output_directory: Path) -> list[dict[str, torch.Tensor]]:
    """Return the final state and the return curves of each run under `output_directory`."""
    return [
        Checkpoint.from_path(checkpoint_path).state
        | {
            tag: torch.tensor(curve)
            for tag, curve in read_scalars(checkpoint_path.parents[1], ["train/return", "eval/return"]).items()
        }
        for checkpoint_path in sorted(output_directory.rglob("final.pt"))
    ]


def run_and_kill(arguments: list[str], output_directory: Path, delay_seconds: float) -> bool:
    """Run deepvfa with `arguments`, and kill it and its workers `delay_seconds` after training starts.

    Return False if it finished before the kill.
    """
    existing_files = _find_event_files(output_directory)
    process = start_command(arguments)
    while process.is_alive() and _find_event_files(output_directory) <= existing_files:
        time.sleep(0.002)
    time.sleep(delay_seconds)
    if not process.is_alive():
        wait_for_success(process)
        return False
    with suppress(psutil.NoSuchProcess):
        for target_process in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                target_process.kill()
    process.join()
    return True


def _find_event_files(output_directory: Path) -> set[Path]:
    """Return the TensorBoard event files. Each start or resume adds one when it begins to train."""
    return set(output_directory.glob("**/events.*.deepvfa"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="the total number of kills")
    parser.add_argument("--compile", action="store_true", help="run compiled, and not eagerly")
    options = parser.parse_args()
    kills_per_case = options.kills // len(COMMAND_TEMPLATES)
    rng = random.Random(0)
    for label, command_template in COMMAND_TEMPLATES.items():
        template = f"{command_template} compile={options.compile}"
        with tempfile.TemporaryDirectory() as root_directory:
            reference_directory = Path(root_directory, "uninterrupted")
            arguments = template.format(output_directory=reference_directory).split()
            wait_for_success(start_command(arguments))
            summary_path = next(reference_directory.rglob("summary.json"))
            assert Run.from_directory(summary_path.parent).summary["compiled"] == options.compile
            expected_states = load_final_states(reference_directory)
            kill_count = partial_write_count = run_count = 0
            while kill_count < kills_per_case:
                output_directory = Path(root_directory, str(run_count))
                run_count += 1
                arguments = template.format(output_directory=output_directory).split()
                while kill_count < kills_per_case and run_and_kill(arguments, output_directory, rng.uniform(0, 0.4)):
                    kill_count += 1
                    partial_write_count += any(output_directory.rglob("*.part"))
                    arguments = ["resume", str(output_directory)]
                wait_for_success(start_command(["resume", str(output_directory)]))
                torch.testing.assert_close(load_final_states(output_directory), expected_states, atol=0, rtol=0)
            print(
                f"{label}: {kill_count} kills, {partial_write_count} with a partially written file; "
                f"all {run_count} runs ended bitwise identical"
            )


if __name__ == "__main__":
    main()
