"""Displays the progress of a run or a sweep: a bar on a terminal or in a notebook, and plain lines elsewhere."""

import html
import logging
import sys
import time

from tqdm import tqdm

logger = logging.getLogger(__name__)

LINE_INTERVAL_SECONDS = 10
NOTEBOOK_INTERVAL_SECONDS = 0.25


class ProgressBar:
    def __init__(self, total: int, show_progress: bool, unit: str = "steps") -> None:
        self._total, self._unit = total, unit
        self._last_line_time = time.monotonic()
        self._bar: _TerminalBar | _NotebookBar | None = None
        if show_progress and type(sys.stderr).__module__.startswith("ipykernel"):
            self._bar = _NotebookBar(total)
        elif show_progress and sys.stderr.isatty():
            self._bar = _TerminalBar(total)

    def update_progress(self, count: int, rate: float, postfix: str) -> None:
        """Display `count` out of the total, `postfix`, the `rate` per second, and the remaining time."""
        remaining_time = tqdm.format_interval(max(0, self._total - count) / rate) if rate else "?"
        rate_text = f"{rate:,.{0 if rate >= 10 else 2}f} {self._unit}/s"
        text = "  ".join(filter(None, [f"{count:,}/{self._total:,}", postfix, rate_text, f"{remaining_time} left"]))
        if self._bar is not None:
            self._bar.update(min(count, self._total), text)
        if count >= self._total or time.monotonic() - self._last_line_time >= LINE_INTERVAL_SECONDS:
            self._last_line_time = time.monotonic()
            logger.log(logging.INFO if self._bar is None else logging.DEBUG, text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class _TerminalBar:
    def __init__(self, total: int) -> None:
        self._bar = tqdm(total=total, bar_format="{percentage:3.0f}%|{bar}| {desc}", dynamic_ncols=True)

    def update(self, count: int, text: str) -> None:
        self._bar.set_description_str(text, refresh=False)
        self._bar.update(count - self._bar.n)

    def close(self) -> None:
        self._bar.close()


class _NotebookBar:
    """One output of a Jupyter cell, updated in place. It needs no widget extension, and is saved with the notebook."""

    def __init__(self, total: int) -> None:
        from IPython.display import DisplayHandle  # installed wherever ipykernel is

        self._total, self._count, self._text = total, 0, ""
        self._next_refresh_time = 0.0
        self._handle = DisplayHandle()
        self._handle.display(self._render(), raw=True)

    def update(self, count: int, text: str) -> None:
        self._count, self._text = count, text
        if time.monotonic() >= self._next_refresh_time:
            self._next_refresh_time = time.monotonic() + NOTEBOOK_INTERVAL_SECONDS
            self._handle.update(self._render(), raw=True)

    def close(self) -> None:
        self._handle.update(self._render(), raw=True)

    def _render(self) -> dict[str, str]:
        bar = f'<progress value="{self._count}" max="{self._total}" style="width: 20em"></progress>'
        return {"text/plain": self._text, "text/html": f"{bar} <samp>{html.escape(self._text)}</samp>"}
