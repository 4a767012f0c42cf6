"""The run statuses and result metrics in summary.json. docs/runs.md specifies the file's format."""

from typing import Literal

RunStatus = Literal["finished", "diverged", "interrupted", "failed"]

# A run with one of these statuses has a result. One with any other status can be resumed.
TERMINAL_STATUSES: tuple[RunStatus, ...] = ("finished", "diverged")
# The result of a run is the final value of the first of these TensorBoard tags that it logged.
RESULT_TAGS = ("eval/return", "error/rmsve", "error/rmsre")


def is_higher_better(tag: str) -> bool:
    return not tag.startswith(("error/", "gtd/")) and tag not in ("train/loss", "train/grad_norm")
