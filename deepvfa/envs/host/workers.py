"""Runs each environment in a worker process, as an `EnvBatch` of size 1."""

import ctypes
import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from gymnasium.vector.utils import CloudpickleWrapper

from deepvfa.core.errors import InputError, get_first_line
from deepvfa.core.spaces import EnvSpec
from deepvfa.envs.host.batch import EnvBatch, StepBuffers
from deepvfa.envs.host.layers import EnvFn
from deepvfa.envs.host.rng_isolation import PreservedGlobalRngs

# Forked workers need not import PyTorch again. Forking is unsafe on macOS, and unavailable on Windows.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
CLOSE_TIMEOUT_SECONDS = 5
PR_SET_PDEATHSIG = 1  # from <linux/prctl.h>
PARENT_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)
]


class Worker(NamedTuple):
    process: BaseProcess
    connection: Connection


class WorkerFailure(NamedTuple):
    message: str
    formatted_traceback: str


class WorkerBatch:
    """The interface of `EnvBatch`, with one worker process per environment."""

    def __init__(self, env_fn: EnvFn, num_envs: int, logged_keys: Sequence[str]) -> None:
        self._workers: list[Worker] = []
        # It also runs at exit, before `multiprocessing` would wait forever for the workers of an unclosed batch.
        self.close = multiprocessing.util.Finalize(self, _stop_workers, (self._workers,), exitpriority=0)
        try:
            for _ in range(num_envs):
                self._start_worker(env_fn, logged_keys)
            env_spec_fns = [_receive_reply(worker) for worker in self._workers]
        except BaseException:
            self.close()
            raise
        self.env_spec: EnvSpec = env_spec_fns[0]()
        self.buffers = StepBuffers(self.env_spec, num_envs)

    def reset(self, seeds: Sequence[int]) -> None:
        self._send_requests("reset", seeds)
        self.step_wait()

    def step_async(self, actions: np.ndarray) -> None:
        self._send_requests("step", actions.tolist())

    def step_wait(self) -> None:
        self.buffers.info_values.clear()
        for index, worker in enumerate(self._workers):
            self.buffers.load_row(index, *_receive_reply(worker))

    def _start_worker(self, env_fn: EnvFn, logged_keys: Sequence[str]) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        connection, worker_connection = context.Pipe()
        process = context.Process(target=_run_worker, args=(worker_connection, CloudpickleWrapper(env_fn), logged_keys))
        # No other thread may hold the lock of `PreservedGlobalRngs` during the fork.
        with worker_connection, PreservedGlobalRngs(), ExitStack() as exit_stack:
            if sys.platform != "win32":  # until it has its own handlers, a worker would run the parent's, or be ended
                previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, PARENT_SIGNALS)
                exit_stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
            process.start()
            self._workers.append(Worker(process, connection))  # before a pending signal can raise

    def _send_requests(self, command: str, arguments: Sequence[int]) -> None:
        for worker, argument in zip(self._workers, arguments, strict=True):
            with suppress(OSError):  # `_receive_reply` reports a dead worker
                worker.connection.send((command, argument))


def _receive_reply(worker: Worker) -> Any:
    """Return the next reply of `worker`, or raise `InputError` if its environment raised or its process ended."""
    try:
        while not worker.connection.poll(1):
            if not worker.process.is_alive() and not worker.connection.poll():  # its child may keep the pipe open
                _raise_exit_error(worker.process)
        reply = worker.connection.recv()
    except (EOFError, ConnectionError):
        _raise_exit_error(worker.process)
    if isinstance(reply, WorkerFailure):
        raise InputError(reply.message) from RuntimeError(reply.formatted_traceback)  # the cause goes to train.log
    return reply


def _raise_exit_error(process: BaseProcess) -> NoReturn:
    process.join(CLOSE_TIMEOUT_SECONDS)
    status = process.exitcode or 0
    cause = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status=}"
    raise InputError(f"an environment's worker process {cause}; to debug it, set env.subprocesses=false") from None


def _stop_workers(workers: list[Worker]) -> None:
    """Request that `workers` close their environments, and kill those that are still running after a timeout."""
    deadline = time.monotonic() + CLOSE_TIMEOUT_SECONDS
    try:
        for worker in workers:
            with suppress(OSError):
                worker.connection.send(("close", 0))
            worker.connection.close()
        for worker in workers:
            worker.process.join(max(0, deadline - time.monotonic()))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()


# The remaining functions run in a worker.


def _run_worker(connection: Connection, env_fn: EnvFn, logged_keys: Sequence[str]) -> None:
    _exit_with_parent()
    # A signal to the process group is for the parent, which needs the current step to complete before it can save.
    # Unlike SIG_IGN, a handler is not inherited by the programs that an environment starts.
    for signal_number in PARENT_SIGNALS:
        signal.signal(signal_number, lambda *_: None)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, PARENT_SIGNALS)
    torch.set_num_threads(1)  # the parent's OpenMP threads do not exist in a forked process
    try:
        with closing(EnvBatch(env_fn, 1, logged_keys)) as batch:
            _serve_requests(connection, batch)
    except BaseException as error:
        with suppress(OSError):  # the parent may have closed the pipe
            connection.send(WorkerFailure(_format_error(error), traceback.format_exc()))


def _serve_requests(connection: Connection, batch: EnvBatch) -> None:
    env_spec = batch.env_spec
    connection.send(CloudpickleWrapper(lambda: env_spec))  # `pickle` cannot serialize a locally defined space
    while True:
        match connection.recv():
            case "reset", seed:
                batch.reset([seed])
            case "step", action:
                batch.step_async(np.array([action]))
                batch.step_wait()
            case _:
                return
        connection.send(batch.buffers.dump_row(0))


def _format_error(error: BaseException) -> str:
    if isinstance(error, InputError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"the environment raised {type(error).__name__} at {frame.filename}:{frame.lineno}: {get_first_line(error)}"


def _exit_with_parent() -> None:
    """Make this process end when its parent does, even if the parent is killed or the environment hangs."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait_and_exit() -> None:
        parent.join()
        os._exit(1)

    if sys.platform == "linux":  # unlike a thread, this works while native code holds the GIL
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent.pid:  # it ended before that call
            os._exit(1)
    else:
        threading.Thread(target=wait_and_exit, daemon=True).start()
