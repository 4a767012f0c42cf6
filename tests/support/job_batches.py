"""Prepares a job batch for a `Trainer` in this process."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace

from deepvfa.runs.directory import RunDirectory
from deepvfa.training.components import build_components
from deepvfa.training.resume import ResumePoint
from deepvfa.training.trainer import RunSpec
from tests.support.configs import make_config


@contextmanager
def open_job_batch(overrides, run_count, directory):
    """Yield the `RunSpec` of each of the seeds from 0 to `run_count` - 1."""
    components, run_specs = build_components(make_config(*overrides)), []
    with ExitStack() as stack:
        for seed in range(run_count):
            config = components.config.model_copy(update={"seed": seed})
            run_directory = RunDirectory(directory / str(seed))
            stack.enter_context(run_directory.open_run(config.model_dump()))
            run_specs.append(RunSpec(replace(components, config=config), run_directory, ResumePoint(), False))
        yield run_specs
