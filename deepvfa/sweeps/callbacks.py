"""The Hydra callback that selects and protects the sweep directory."""

from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, read_write

from deepvfa.core.errors import HydraAbort, InputError
from deepvfa.runs import slurm
from deepvfa.runs.manifest import SweepManifest


class SweepDirectoryCallback(Callback):
    """Redirects a requeued Slurm job to its previous sweep directory, and stops a new sweep from overwriting one."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        sweep_directory = Path(config.hydra.sweep.dir)
        for candidate in slurm.list_requeue_candidates(sweep_directory):
            if is_requeued_sweep(candidate, config):
                with read_write(config.hydra.sweep):
                    config.hydra.sweep.dir = str(candidate)
                return
        if (sweep_directory / "multirun.yaml").exists() or SweepManifest.get_path(sweep_directory).exists():
            raise HydraAbort(
                InputError(f"{sweep_directory} already contains a sweep; resume it, or choose another hydra.sweep.dir")
            )


def is_requeued_sweep(sweep_directory: Path, sweep_config: DictConfig) -> bool:
    """Return whether a previous attempt of this Slurm job started the same sweep in `sweep_directory`."""
    if not (slurm.is_requeued() and SweepManifest.get_path(sweep_directory).exists()):
        return False
    manifest = SweepManifest.from_directory(sweep_directory)
    return manifest.slurm_job == slurm.get_job_id() and manifest.overrides == list(sweep_config.hydra.overrides.task)
