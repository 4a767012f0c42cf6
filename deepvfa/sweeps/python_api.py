"""`run_sweep`, which runs the Hydra multirun of `deepvfa train -m` from Python."""

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.utils import UNSAFE_DISABLE_EXECUTION_CHECKS, execution_whitelist

from deepvfa.config.compose import normalize_overrides
from deepvfa.config.errors import convert_hydra_errors
from deepvfa.config.override_values import format_override_value
from deepvfa.config.user_files import patch_file_source
from deepvfa.core.errors import HydraAbort, InputError
from deepvfa.core.locking import lock_process_state
from deepvfa.core.resources import CONF
from deepvfa.sweeps.arguments import to_sweep_override
from deepvfa.sweeps.launcher import PYTHON_CALL, FailedJobExit, PythonCall, reject_launcher
from deepvfa.sweeps.object_table import UserObjectTable
from deepvfa.training.run import Run


@lock_process_state()
def run_sweep(*overrides: str, sweep_dir: str | PathLike[str] | None = None, **settings: Any) -> list[Run]:
    """Run the sweep that `deepvfa train -m` runs for the same keys, and return its runs in job order.

        run_sweep("algo=q_learning,qrc", env="cartpole", seed=range(5), sweep_dir="runs/a")
        run_sweep(**{"algo.lr": [1e-3, 3e-4], "network.hidden": (32, 32)})

    A list, range or array in `settings` is swept over. A tuple is one list-valued setting. The objects that `train`
    accepts may be swept too, as in `env=[make_small_env, make_large_env]`.
    Bad input raises InputError before any job starts. A job that fails or diverges has that status in its run.
    """
    call = PythonCall(UserObjectTable(), [])
    arguments = [*overrides, *(_format_setting(key, value, call.object_table) for key, value in settings.items())]
    if sweep_dir is not None:
        arguments.append(f"hydra.sweep.dir={format_override_value(Path(sweep_dir).expanduser())}")
    arguments = ["hydra.mode=MULTIRUN", *map(to_sweep_override, normalize_overrides(arguments))]
    token = PYTHON_CALL.set(call)
    try:
        with (
            convert_hydra_errors(),
            patch_file_source(),
            execution_whitelist(UNSAFE_DISABLE_EXECUTION_CHECKS),  # the overrides are the caller's own
            suppress(FailedJobExit),
        ):
            # Unlike `hydra.main`, this leaves `sys.argv`, logging and the caller's own Hydra instance unchanged.
            hydra = Hydra("train", ConfigLoaderImpl(create_config_search_path(f"file://{CONF}")))
            hydra.multirun("config", reject_launcher, arguments, with_log_configuration=False)
    except HydraAbort as abort:
        raise abort.args[0] from None
    finally:
        PYTHON_CALL.reset(token)
    return call.runs


def _format_setting(key: str, value: Any, object_table: UserObjectTable) -> str:
    """Return the override for one keyword argument of `run_sweep`."""
    values = (
        list(value) if isinstance(value, list | range) or (isinstance(value, np.ndarray) and value.ndim) else [value]
    )
    if not values:
        raise InputError(f"{key}={value} is empty, so the sweep would have no jobs")
    if isinstance(value, range):
        return f"{key}=range({value.start},{value.stop},{value.step})"
    tokens = [object_table.add_object(key, item) for item in values]
    text = ",".join(token or format_override_value(item) for token, item in zip(tokens, values, strict=True))
    return f"{key}=choice({text})" if len(tokens) == 1 and tokens[0] else f"{key}={text}"  # a token must be swept
