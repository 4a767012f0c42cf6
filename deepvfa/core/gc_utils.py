"""Reducing the time that Python's garbage collector takes at startup and exit."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def skip_gc_at_exit() -> None:
    """Skip the interpreter's final garbage collections, which take seconds once PyTorch is imported.

    Call it before importing PyTorch, so that it runs after the exit handlers of other libraries.
    """

    @atexit.register
    def freeze_objects() -> None:
        gc.freeze()
        # Triton's C++ bindings would then report each uncollected object as a leak, and have no option to disable that.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


@contextmanager
def pause_gc() -> Iterator[None]:
    """Disable garbage collection within the block.

    Importing PyTorch and compiling create a million long-lived objects, and scanning them takes a third of the time.
    """
    was_enabled, module_count = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if len(sys.modules) > module_count and not gc.get_freeze_count():
                # Together, these calls move the imported objects to the oldest generation without scanning them.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
