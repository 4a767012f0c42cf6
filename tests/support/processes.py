"""Runs test code in forked processes, and waits for conditions."""

import multiprocessing
import time
from contextlib import contextmanager

import psutil

from deepvfa.training.signals import kill_descendants

TIMEOUT_SECONDS = 30


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline, "the condition was not met in time"
        time.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def fork_process(function):
    """Yield a started process that runs `function`, and kill what remains of it afterward."""
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    try:
        yield process
    finally:
        if process.is_alive():
            kill_descendants(process.pid)
            process.kill()
        process.join()
