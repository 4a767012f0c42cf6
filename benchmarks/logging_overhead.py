"""Time the host's work for each run of a job batch and each logging interval: everything except the step programs."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from deepvfa.config.compose import compose_config
from deepvfa.config.schema import validate_config
from deepvfa.engine import Engine
from deepvfa.engine.device import configure_torch_runtime
from deepvfa.runs.directory import RunDirectory
from deepvfa.training.components import build_components
from deepvfa.training.resume import ResumePoint
from deepvfa.training.trainer import RunSpec, Trainer

RUN_COUNT, INTERVAL_STEPS, INTERVAL_COUNT = 256, 1024, 8
OVERRIDES = [
    *("network.hidden=[4]", "algo.batch_size=4", "num_envs=1", "algo.update_every=1", "algo.updates=1"),
    *("algo.warmup_steps=0", "algo.replay_capacity=1000", "eval.episodes=0", "eval.every=0", "device=cpu"),
    *(f"log_every={INTERVAL_STEPS}", f"steps={INTERVAL_STEPS * INTERVAL_COUNT}"),
]


def main() -> None:
    program_seconds, host_clock = 0.0, []
    build_programs = Engine.build_programs

    def build_timed_programs(*arguments: Any) -> list[Callable[[], None]]:
        return [lambda program=program: run_program(program) for program in build_programs(*arguments)]

    def run_program(program: Callable[[], None]) -> None:
        nonlocal program_seconds
        start_time = time.perf_counter()
        program()
        program_seconds += time.perf_counter() - start_time

    config_dict = compose_config(OVERRIDES)[0]
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack, configure_torch_runtime(1):
        run_specs = []
        for seed in range(RUN_COUNT):
            config = validate_config(config_dict | {"seed": seed})
            run_directory = RunDirectory(Path(directory, str(seed)))
            stack.enter_context(run_directory.open_run(config.model_dump()))
            run_specs.append(RunSpec(build_components(config), run_directory, ResumePoint(), is_resumed=False))
        stack.enter_context(patch.object(Engine, "build_programs", build_timed_programs))
        Trainer(run_specs, lambda *_: host_clock.append(time.perf_counter() - program_seconds)).train_runs()
    milliseconds = [1000 * (end - start) / RUN_COUNT for start, end in itertools.pairwise(host_clock)]
    print(f"{statistics.median(milliseconds):.3f} ms per run for each {INTERVAL_STEPS:,} steps")


if __name__ == "__main__":
    main()
