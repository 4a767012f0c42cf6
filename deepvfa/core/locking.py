"""Serializes the calls that change process-wide state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PROCESS_LOCK = threading.RLock()  # reentrant, because a callback may start another run


@contextmanager
def lock_process_state() -> Iterator[None]:
    """Block until no other thread is in such a block. It is also a decorator.

    A run changes Hydra's singleton, the log handlers, the thread count, the global RNGs and PyTorch's tracing state.
    """
    with _PROCESS_LOCK:
        yield
