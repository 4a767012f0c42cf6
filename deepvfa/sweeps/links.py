"""Links that name each run of a sweep by its settings, because TensorBoard names a run by its directory."""

import re
from contextlib import suppress
from pathlib import Path

from deepvfa.sweeps.jobs import Job

LINK_DIRECTORY_NAME = "by_settings"
MAX_NAME_BYTES = 255


def link_run(sweep_directory: Path, job: Job) -> None:
    """Create a relative link such as `by_settings/3 algo=dqn seed=1` to the directory of `job`, if it has a label."""
    if not job.label:
        return
    name = re.sub(r'[/\\:*?"<>|]', "_", f"{job.directory_name} {job.label}")
    link_path = sweep_directory / LINK_DIRECTORY_NAME / name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    with suppress(OSError):  # the link exists, or the file system has no links
        link_path.parent.mkdir(exist_ok=True)
        link_path.symlink_to(Path("..", job.directory_name), target_is_directory=True)
