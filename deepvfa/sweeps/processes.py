"""Starts worker processes without importing the caller's `__main__`, which may be a notebook or have no guard."""

import gc
import multiprocessing
import os
import pickle
import re
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium
import torch

from deepvfa.core.errors import InputError, get_first_line
from deepvfa.core.gc_utils import pause_gc
from deepvfa.data.loading import DatasetLoader
from deepvfa.engine import private_api
from deepvfa.sweeps.worker import WorkerTask, run_worker


def start_worker(
    task: WorkerTask, dataset_loader: DatasetLoader, pool_connections: Sequence[Connection]
) -> tuple[BaseProcess, Connection]:
    """Start a process that runs `task`, and return it and its pipe. `pool_connections` are the other workers' pipes."""
    connection, worker_connection = multiprocessing.Pipe()
    if _can_fork(task):
        with pause_gc():  # every worker needs this import, and forked workers inherit it
            private_api.import_dynamo()
        arguments = (task, worker_connection, dataset_loader, [*pool_connections, connection])
        process: BaseProcess = multiprocessing.get_context("fork").Process(target=_run_forked, args=arguments)
        process.start()
    else:
        process = _start_without_main(_pickle_task(task), worker_connection)
    worker_connection.close()
    return process, connection


def _can_fork(task: WorkerTask) -> bool:
    """Return whether a fork of this process can run `task`.

    OpenMP's threads and CUDA do not survive a fork. On a machine with a GPU, neither does autograd, even on the CPU.
    """
    return sys.platform == "linux" and task.threads == 1 and not torch.cuda.is_available()


def _run_forked(
    task: WorkerTask, connection: Connection, dataset_loader: DatasetLoader, pool_connections: Sequence[Connection]
) -> None:
    gc.freeze()  # collections would write to every inherited object, and so copy the pool's memory
    for pool_connection in pool_connections:  # or no worker would see an end of file when the pool's process dies
        pool_connection.close()
    run_worker(task, connection, dataset_loader)


def _start_without_main(payload: bytes, connection: Connection) -> BaseProcess:
    """Start `_run_pickled`. On Linux, it forks from a server that has imported PyTorch once, and never used it."""
    context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    if sys.platform == "linux":
        context.set_forkserver_preload(["deepvfa.sweeps.preload"])
    process = context.Process(target=_run_pickled, args=(payload, dict(os.environ), connection))
    main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        process.start()
    finally:
        sys.modules["__main__"] = main_module
    return process


def _pickle_task(task: WorkerTask) -> bytes:
    """Serialize `task`, with the Gymnasium ids and the objects of `__main__` that its config may name."""
    config = task.job_batch.jobs[0].config
    env_specs = dict(gymnasium.registry) if config.env.name == "gymnasium" else {}
    import_paths = repr([config.model_dump(), *(spec.entry_point for spec in env_specs.values())])
    main_namespace = vars(sys.modules["__main__"])
    names = main_namespace.keys() & set(re.findall(r"'__main__[.:](\w+)", import_paths))
    try:
        return cloudpickle.dumps((task, env_specs, {name: main_namespace[name] for name in names}))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"an object of the sweep cannot be sent to a worker process: {get_first_line(error)}; "
            "create that part inside the function that uses it"
        ) from error


def _run_pickled(payload: bytes, environment: dict[str, str], connection: Connection) -> None:
    os.environ.clear()  # it is the fork server's, which may be older than this sweep
    os.environ.update(environment)
    task, env_specs, main_objects = pickle.loads(payload)
    gymnasium.registry.update(env_specs)
    vars(sys.modules["__main__"]).update(main_objects)
    run_worker(task, connection, DatasetLoader())
