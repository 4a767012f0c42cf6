"""Defers termination signals until the state has been saved, and ends a process that a second signal finds hung."""

import math
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any, Self

import psutil

# Slurm warns with SIGTERM, or with a user signal on request. submitit requests SIGUSR2.
TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)
]
HANG_TIMEOUT_SECONDS = 5.0  # after a second signal, a process that is not saving for this long is hung

_save_end_time = -math.inf  # of the latest save; infinite while one is in progress

if sys.platform != "win32":  # or the watchdog would also count the signals of forked children
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


class SignalExit(SystemExit):
    """Raised for a signal whose default action ends the process. The exit code is 128 + the signal number."""


@contextmanager
def protect_save() -> Iterator[None]:
    """Mark the block, or the decorated function, as a save, which `exit_if_hung` does not interrupt."""
    global _save_end_time
    is_nested, _save_end_time = _save_end_time == math.inf, math.inf
    try:
        yield
    finally:
        if not is_nested:
            _save_end_time = time.monotonic()


def exit_if_hung(signal_number: int, is_cancelled: Callable[[], bool] = lambda: False) -> None:
    """Block until `is_cancelled()`, or exit after `HANG_TIMEOUT_SECONDS` without a save. Call it in a thread."""
    start_time = time.monotonic()
    while not is_cancelled():
        if time.monotonic() > max(start_time, _save_end_time) + HANG_TIMEOUT_SECONDS:
            kill_descendants(os.getpid())  # a hung environment may be in a subprocess
            with suppress(OSError):  # the main thread may hold the lock of `sys.stderr`
                os.write(2, b"deepvfa: the run did not respond to two signals, so it ends without saving\n")
            os._exit(128 + signal_number)
        time.sleep(0.05)


def kill_descendants(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


class DeferredSignalHandler:
    """A context manager that queues signals. `handle_pending` calls `save_fn`, and then their previous handlers.

    So Ctrl-C still raises KeyboardInterrupt, and submitit still requeues its job. A second Ctrl-C is not deferred.
    Any other second signal starts `exit_if_hung`.
    """

    detects_hangs = True  # the pool of a sweep detects them for its workers, so both disable it

    def __init__(self, save_fn: Callable[[], None]) -> None:
        self.pending: list[int] = []
        self._save_fn, self._handles_immediately = save_fn, False
        self._previous_handlers: dict[int, Any] = {}
        self._unhandled_signals: list[int] = []  # like `pending`, but filled even while native code blocks the handler
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # only the main thread receives signals
            for signal_number in TERMINATION_SIGNALS:
                if signal.getsignal(signal_number) not in (signal.SIG_IGN, None):
                    self._previous_handlers[signal_number] = signal.signal(signal_number, self._on_signal)
                    self._cleanup.callback(signal.signal, signal_number, self._previous_handlers[signal_number])
            if self.detects_hangs:
                self._start_watchdog()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self._cleanup.close()
        if exception_type is None:
            self._call_previous_handlers()

    def handle_pending(self) -> None:
        """If any signal is queued, save, and then call the previous handler of each."""
        if self.pending:
            with protect_save():
                self._save_fn()
                self._call_previous_handlers()
                self._unhandled_signals.clear()

    @contextmanager
    def handle_immediately(self) -> Iterator[None]:
        """Handle signals as they arrive within the block, which is a long operation during which saving is safe."""
        self.handle_pending()
        self._handles_immediately = True
        try:
            yield
        finally:
            self._handles_immediately = False

    def _start_watchdog(self) -> None:
        """Start a thread that receives the number of each signal, because Python handlers wait for the main thread."""
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        is_closed = threading.Event()

        def count_signals() -> None:
            signals = self._unhandled_signals
            with reader:
                while data := reader.recv(1):
                    if data[0] in self._previous_handlers:
                        signals.append(data[0])
                    if len(signals) > 1 and any(number != signal.SIGINT for number in signals):
                        exit_if_hung(data[0], lambda: is_closed.is_set() or not signals)

        thread = threading.Thread(target=count_signals, name="deepvfa-watchdog", daemon=True)
        thread.start()
        # In reverse order. Forked children share the socket, so only `shutdown` gives the reader its end of file.
        self._cleanup.callback(thread.join)
        self._cleanup.callback(writer.close)
        self._cleanup.callback(writer.shutdown, socket.SHUT_WR)
        self._cleanup.callback(is_closed.set)
        self._cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))

    def _on_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if signal_number == signal.SIGINT and signal_number in self.pending:
            raise KeyboardInterrupt
        self.pending.append(signal_number)
        if self._handles_immediately:
            self._handles_immediately = False
            self.handle_pending()
            self._handles_immediately = True

    def _call_previous_handlers(self) -> None:
        while self.pending:
            signal_number = self.pending.pop(0)
            if not callable(handler := self._previous_handlers[signal_number]):
                raise SignalExit(128 + signal_number)
            handler(signal_number, None)
