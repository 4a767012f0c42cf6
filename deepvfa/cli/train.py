"""`deepvfa train`, a Hydra application."""

import argparse
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from hydra.utils import UNSAFE_DISABLE_EXECUTION_CHECKS
from omegaconf import DictConfig

from deepvfa.config.compose import (
    is_sweep_experiment,
    list_user_keys,
    normalize_overrides,
    resolve_config,
    validate_no_shadowed_files,
)
from deepvfa.config.errors import convert_hydra_errors
from deepvfa.config.user_files import patch_file_source
from deepvfa.core.errors import HydraAbort, InputError, WriteError
from deepvfa.core.gc_utils import pause_gc
from deepvfa.core.resources import CONF
from deepvfa.sweeps.arguments import to_sweep_override


def run_hydra_app(arguments: list[str]) -> None:
    """Run Hydra with the command-line `arguments`. Bad input raises InputError."""
    arguments = normalize_overrides(arguments)
    other_arguments = [argument for argument in arguments if argument not in ("-m", "--multirun")]
    if other_arguments != arguments:
        arguments = ["-m", *map(to_sweep_override, other_arguments)]
    elif _selects_sweep_experiment(arguments):  # Hydra reads the mode from the command line, not from a group
        arguments = ["hydra.mode=MULTIRUN", *arguments]
    sys.argv = ["deepvfa train", *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise errors instead of printing them
    try:
        with convert_hydra_errors(), patch_file_source():
            # The config is the user's own, and may name any callback or plugin. Saved configs never reach Hydra.
            hydra.main(str(CONF), "config", execution_whitelist=UNSAFE_DISABLE_EXECUTION_CHECKS)(run_hydra_job)()
    except HydraAbort as abort:
        raise abort.args[0] from None


def _selects_sweep_experiment(arguments: list[str]) -> bool:
    """Return whether `arguments` select an experiment that is a sweep."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", nargs="?")
    config_directory = parser.parse_known_args(arguments)[0].config_dir
    experiment_overrides = [argument for argument in arguments if argument.startswith("experiment=")]
    return bool(experiment_overrides) and is_sweep_experiment(experiment_overrides[-1], config_directory)


def run_hydra_job(composed: DictConfig) -> float | None:
    """Train the run that `composed` describes, and return its objective, which a sweeper maximizes."""
    with pause_gc():  # imported here, so that --help and misspelled keys do not wait for PyTorch
        from deepvfa.config.schema import validate_config
        from deepvfa.config.unused_keys import validate_settings
        from deepvfa.training.resume import find_requeued_run
        from deepvfa.training.run import run_training

    hydra_config = cast(DictConfig, HydraConfig.get())
    path, is_single_run = Path(hydra_config.runtime.output_dir), hydra_config.mode != RunMode.MULTIRUN
    os.chdir(hydra_config.runtime.cwd)  # undoes hydra.job.chdir, so that relative paths resolve as they do in a sweep
    try:
        validate_no_shadowed_files(hydra_config)
        config = validate_config(resolve_config(composed))
        if is_single_run:
            validate_settings([config], list_user_keys(hydra_config.overrides.task))
        requeued_run = find_requeued_run(path, config)
        run = run_training(config, requeued_run.path if requeued_run else path, is_resumed=requeued_run is not None)
    except (InputError, WriteError) as error:
        if is_single_run:  # Hydra would add a line that names the job, which only a sweep needs
            raise HydraAbort(error) from None
        raise
    finally:
        with suppress(OSError):
            path.rmdir()  # Hydra created it; this succeeds only if it is still empty
    if run.status == "diverged" and is_single_run:
        sys.exit(1)
    return run.objective
