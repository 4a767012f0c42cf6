"""deepvfa's Hydra launcher and sweepers.

Hydra accepts plugins only from the `hydra_plugins` namespace, and imports them in every Hydra application. The
implementation is therefore in `deepvfa.sweeps.launcher`, and is imported on first use.
"""

from collections.abc import Sequence
from typing import Any

from hydra._internal.core_plugins.basic_launcher import BasicLauncher
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper

from deepvfa.core.gc_utils import pause_gc

SUBMITIT_PACKAGE = "hydra_plugins.hydra_submitit_launcher"


class BatchedLauncher(BasicLauncher):
    """Runs a sweep's jobs as vectorized job batches in worker processes."""

    _cluster: Any = None

    def __init__(self, **launcher_config_dict: object) -> None:
        super().__init__()
        self._launcher_config_dict = launcher_config_dict

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        with pause_gc():
            from deepvfa.sweeps.launcher import launch_jobs

        assert self.hydra_context is not None and self.config is not None
        return launch_jobs(
            self.hydra_context, self.config, job_overrides, initial_job_idx, self._launcher_config_dict, self._cluster
        )


class ClusterLauncher(BatchedLauncher):
    """Runs each job batch as one task of the submitit executor `executor_name`."""

    def __init__(self, executor_name: str = "slurm", /, **options: Any) -> None:
        with pause_gc():
            from deepvfa.sweeps.cluster import Cluster

        self._cluster = Cluster(executor_name, options)
        super().__init__(**self._cluster.launcher_config_dict)


class GridSweeper(BasicSweeper):
    """Hydra's grid sweeper, with jobs validated against deepvfa's config schema."""

    def setup(self, **arguments: Any) -> None:
        super().setup(**arguments)
        self.launcher = _wrap_submitit_launcher(self.launcher, arguments)

    def validate_batch_is_legal(self, batch: Sequence[Sequence[str]]) -> None:
        """Replace Hydra's check, which composes every job separately and does not validate value ranges."""
        with pause_gc():
            from deepvfa.sweeps.launcher import register_jobs

        assert self.hydra_context is not None and self.config is not None
        if not isinstance(self.launcher, BatchedLauncher):  # `BatchedLauncher` runs its own, stricter validation
            register_jobs(self.hydra_context, self.config, batch)


class SearchSweeper(Sweeper):
    """Hydra's Optuna sweeper, which continues its study when Slurm requeues it."""

    def __init__(self, **options: Any) -> None:
        from deepvfa.sweeps.search import build_search

        self._search = build_search(options)

    def setup(self, **arguments: Any) -> None:
        self._search.setup(**arguments)
        self._search.launcher = _wrap_submitit_launcher(self._search.launcher, arguments)

    def sweep(self, arguments: list[str]) -> None:
        from deepvfa.sweeps.search import continue_stored_study

        continue_stored_study(self._search)
        self._search.sweep(arguments)


def _wrap_submitit_launcher(launcher: Any, setup_arguments: dict[str, Any]) -> Launcher:
    """Return a launcher that submits job batches if `launcher` is one of submitit's, and else `launcher` itself."""
    if not type(launcher).__module__.startswith(SUBMITIT_PACKAGE):
        return launcher
    cluster_launcher = ClusterLauncher(launcher._EXECUTOR, **launcher.params)
    cluster_launcher.setup(**setup_arguments)
    return cluster_launcher
