"""Finds the saved state that a run resumes from, and restores it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from deepvfa.agents import Agent
from deepvfa.config.schema import RunConfig, validate_config
from deepvfa.core.errors import InputError
from deepvfa.core.tree import State, flatten_tree, get_storage_leaves
from deepvfa.runs import slurm
from deepvfa.runs.checkpoint import Checkpoint
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.resume_archive import ResumeArchive, ResumeMetadata
from deepvfa.runs.summary import TERMINAL_STATUSES
from deepvfa.training.components import RunComponents
from deepvfa.training.flat_observations import match_saved_encoding
from deepvfa.training.logging_setup import get_run_logger
from deepvfa.training.stepper import EPISODE_STATE_KEYS


@dataclass(frozen=True)
class ResumePoint:
    """A saved state to continue from. Without a checkpoint, it is step 0."""

    checkpoint: Checkpoint | None = None
    archive: ResumeArchive | None = None
    metadata: ResumeMetadata = field(default_factory=ResumeMetadata)

    @property
    def steps(self) -> int:
        return self.checkpoint.steps if self.checkpoint else 0

    @property
    def has_all_storage(self) -> bool:
        """Whether all storage was saved. If not, replay and the episodes in progress start from their initial state."""
        return self.metadata.whole

    def restore_state(self, state: State, agent: Agent) -> None:
        """Copy the saved tensors into `state`, the initial state of one run of `agent`."""
        assert self.checkpoint is not None
        with match_saved_encoding(state, self.checkpoint) as destination:
            self._copy_saved_tensors(self.checkpoint, destination, agent)

    def _copy_saved_tensors(self, checkpoint: Checkpoint, state: State, agent: Agent) -> None:
        experience_paths = (*EPISODE_STATE_KEYS, *(f"agent/{path}" for path in agent.get_experience_paths()))
        skipped_prefixes = () if self.has_all_storage else tuple(f"{path}/" for path in experience_paths)
        leaves = flatten_tree(state)
        for path, saved_leaf in checkpoint.state.items():
            # Hyperparameters come from the config, which may have been changed to extend the run.
            if "hyper" in path.split("/") or f"{path}/".startswith(skipped_prefixes):
                continue
            if path not in leaves or leaves[path].shape != saved_leaf.shape:
                expected = f"shape {list(leaves[path].shape)}" if path in leaves else "no such tensor"
                raise InputError(
                    f"the saved state does not fit config.yaml, which may have been edited: {path} has shape "
                    f"{list(saved_leaf.shape)}, expected {expected}"
                )
            leaves[path].copy_(saved_leaf)
        agent.restore_network(state["agent"], checkpoint)
        agent.restore_python_variables(self.metadata.python_variables)
        if self.archive and self.has_all_storage:
            self.archive.restore_storage(get_storage_leaves(state))

    def get_learning_starts(self, components: RunComponents) -> int:
        """Return the step after which updates continue. Without its replay, a run repeats its warm-up first."""
        if self.has_all_storage or components.dependencies.dataset is not None or not components.config.algo.has_replay:
            return self.metadata.learns_after
        return self.steps + components.agent.schedule.warmup_steps


def find_resume_points(run_directories: Sequence[RunDirectory]) -> list[ResumePoint]:
    """Return the resume point of each run of a job batch.

    If the process was killed while it saved the batch, the runs that it had saved use their previous archive.
    """
    archives_by_directory = {run_directory: _list_valid_archives(run_directory) for run_directory in run_directories}
    latest_steps = {
        run_directory.path.name: archives[-1].steps if archives else 0
        for run_directory, archives in archives_by_directory.items()
    }
    resume_points = []
    for run_directory, archives in archives_by_directory.items():
        if not archives:
            resume_points.append(_find_checkpoint_resume_point(run_directory))
            continue
        previous_step = archives[-2].steps if len(archives) > 1 else 0
        job_batch_names = archives[-1].load_metadata().batch
        is_ahead_of_batch = any(latest_steps.get(name) == previous_step for name in job_batch_names)
        if is_ahead_of_batch and run_directory.read_summary() is None:  # no summary: the process was killed
            archives = archives[:-1]
        if archives:
            resume_points.append(
                ResumePoint(archives[-1].load_checkpoint(), archives[-1], archives[-1].load_metadata())
            )
        else:
            resume_points.append(ResumePoint())
    return resume_points


def _list_valid_archives(run_directory: RunDirectory) -> list[ResumeArchive]:
    valid_archives = []
    for archive in ResumeArchive.list_archives(run_directory):
        if archive.is_valid():
            valid_archives.append(archive)
        else:
            get_run_logger(run_directory).warning("%s is corrupt, so it is skipped.", archive.path)
    return valid_archives


def _find_checkpoint_resume_point(run_directory: RunDirectory) -> ResumePoint:
    """Return the resume point of a run that has no resume archive."""
    for path in map(run_directory.get_checkpoint_path, ("final", "last")):
        if path.exists():
            checkpoint, summary = Checkpoint.from_path(path), run_directory.read_summary() or {}
            if validate_config(checkpoint.config).algo.requires_storage_to_resume:
                return ResumePoint()
            metrics = {tag: value for tag, value in summary.get("metrics", {}).items() if value is not None}
            metadata = ResumeMetadata(
                inputs=summary.get("inputs", {}), metrics=metrics, evaluated_at=checkpoint.steps, score=checkpoint.score
            )
            return ResumePoint(checkpoint, None, metadata)
    if (run_directory.read_summary() or {}).get("steps"):  # restarting at step 0 would delete its curves
        raise InputError(f"{run_directory.path} has no valid checkpoint to resume from")
    return ResumePoint()


def find_requeued_run(path: Path, config: RunConfig) -> RunDirectory | None:
    """Return the directory, at or beside `path`, where this Slurm job ran `config` before it was requeued, or None."""
    ignored_keys = {"network"} if config.features_policy_name else set()  # the saved config has that policy's network
    for run_directory in map(RunDirectory, slurm.list_requeue_candidates(path)):
        if run_directory.contains_run and run_directory.slurm_job == slurm.get_job_id():
            saved_config = validate_config(run_directory.read_config())
            if saved_config.model_dump(exclude=ignored_keys) == config.model_dump(exclude=ignored_keys):
                return run_directory
    return None


def is_run_complete(run_directory: RunDirectory, config: RunConfig) -> bool:
    """Return whether resuming the run with `config` would have nothing to do."""
    summary = run_directory.read_summary()
    if summary is None or summary["status"] not in TERMINAL_STATUSES:
        return False
    return summary["status"] == "diverged" or config.is_full_batch or summary["steps"] >= config.steps
