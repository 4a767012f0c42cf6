"""Training and resuming from Python."""

from os import PathLike
from pathlib import Path
from typing import Any

from deepvfa.config.compose import compose_config, parse_overrides
from deepvfa.config.override_values import format_overrides
from deepvfa.config.overrides import build_resume_config
from deepvfa.config.schema import validate_config, validate_new_config
from deepvfa.config.unused_keys import validate_keys_used, validate_settings
from deepvfa.config.user_objects import (
    build_placeholder_overrides,
    ignore_run_time_state,
    pop_user_objects,
    validate_user_objects,
)
from deepvfa.core.errors import InputError
from deepvfa.core.locking import lock_process_state
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.manifest import SweepManifest
from deepvfa.sweeps.object_table import UserObjectTable
from deepvfa.sweeps.sweep import resume_sweep
from deepvfa.training.run import Run, run_training
from deepvfa.training.trainer import Callback

StrPath = str | PathLike[str]


@lock_process_state()
def train(*overrides: str, run_dir: StrPath | None = None, callback: Callback | None = None, **settings: Any) -> Run:
    """Train one agent, with the same configs and keys as the command line, and return the completed run.

        train(algo="dqn", env="cartpole", steps=50_000, seed=0)
        train("algo.lr=3e-4", "network.hidden=[32,32]", run_dir="runs/small")
        train(**{"algo.lr": 3e-4, "network.hidden": [32, 32]})

    `data` may be a dict of arrays, `env` a function that makes an environment, `network` a module or a function that
    makes one, `rule` an update rule, and `policy` and `behaviour` loaded policies.
    `callback` is called after each logging interval, and ends the run by returning True.
    Bad input raises InputError before anything is written. A run that diverges returns, with the status "diverged".
    """
    user_objects = pop_user_objects(settings)
    placeholders = [override for item in user_objects.items() for override in build_placeholder_overrides(*item)]
    config_dict, default_path, user_keys = compose_config([*placeholders, *overrides, *format_overrides(settings)])
    path = Path(run_dir).expanduser() if run_dir else default_path
    config = validate_new_config(config_dict, user_objects)
    validate_settings([config], user_keys)
    with ignore_run_time_state(user_objects):
        return run_training(config, path, callback=callback, user_objects=user_objects)


@lock_process_state()
def resume(
    path: StrPath, *overrides: str, trust: bool = False, callback: Callback | None = None, **settings: Any
) -> Run | list[Run]:
    """Resume the run in `path` and return it, or the unfinished jobs of the sweep there and return all its runs.

    `steps=N` extends them. Objects that were passed to `train` or `run_sweep` must be passed again. `trust` allows a
    run to import the code that its config names.
    """
    path = Path(path).expanduser().resolve()
    if SweepManifest.get_path(path).exists():
        if callback:
            raise InputError("the jobs of a sweep run in other processes, so they take no callback")
        object_table = UserObjectTable()
        object_table.pop_objects(settings)
        return resume_sweep(path, parse_overrides([*overrides, *format_overrides(settings)]), trust, object_table)
    user_objects = pop_user_objects(settings)
    parsed_overrides = parse_overrides([*overrides, *format_overrides(settings)])
    run_directory = RunDirectory(path)
    if not run_directory.contains_run:
        raise InputError(f"{path} contains neither a run nor a sweep" if path.exists() else f"{path} does not exist")
    config = build_resume_config(validate_config(run_directory.read_config()), parsed_overrides, trust, user_objects)
    validate_keys_used([config], parsed_overrides)
    with ignore_run_time_state(user_objects):
        validate_user_objects(config.model_dump(), user_objects)
        return run_training(config, path, is_resumed=True, callback=callback, user_objects=user_objects)
