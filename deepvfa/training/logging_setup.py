"""Log handlers: important messages go to the console, and all messages go to each run's train.log."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from deepvfa.runs.directory import RunDirectory


def get_run_logger(run_directory: RunDirectory) -> logging.LoggerAdapter[logging.Logger]:
    """Return a logger for messages about one of several runs. Its records have the path of that train.log as `file`."""
    return logging.LoggerAdapter(logging.getLogger("deepvfa.run"), {"file": run_directory.log_path})


class ConsoleHandler(logging.Handler):
    """Prints each distinct message once, to stderr. Unless `is_verbose`, it prints only warnings and errors."""

    def __init__(self, is_verbose: bool) -> None:
        super().__init__(logging.INFO if is_verbose else logging.WARNING)
        self._emitted_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) in self._emitted_messages:
            return
        self._emitted_messages.add(message)
        with suppress(OSError):  # a closed terminal must not stop the run from saving
            tqdm.write(message, file=sys.stderr)  # above the progress bar, if there is one


class MultiFileHandler(logging.Handler):
    """Appends a record to its run's file, or else to all `paths`. It keeps none open, as there may be thousands."""

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__()
        self._paths = paths
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record)
        for path in [record.file] if hasattr(record, "file") else self._paths:
            with suppress(OSError), path.open("a", encoding="utf-8") as file:  # saving reports a full disk
                print(line, file=file)


@contextmanager
def use_log_handlers(*handlers: logging.Handler) -> Iterator[None]:
    """Within the block, send the package's log records to `handlers` only."""
    package_logger = logging.getLogger("deepvfa")
    previous_settings = package_logger.handlers, package_logger.level, package_logger.propagate
    package_logger.handlers, package_logger.propagate = list(handlers), False
    package_logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        package_logger.handlers, previous_level, package_logger.propagate = previous_settings
        package_logger.setLevel(previous_level)
