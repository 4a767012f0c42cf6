"""Builds Hydra's Optuna sweeper so that a requeued Slurm job continues its search. This needs the optuna extra."""

import zlib
from pathlib import Path
from typing import Any

import optuna
from hydra_plugins.hydra_optuna_sweeper.optuna_sweeper import OptunaSweeper
from omegaconf import DictConfig, OmegaConf

from deepvfa.runs import slurm

SWEEP_ATTRIBUTE = "deepvfa_sweep"  # a trial's user attribute, since other searches may share the study


def build_search(options: dict[str, Any]) -> Any:
    """Return the sweeper for `options`, the `hydra.sweeper` section.

    Without a stored study, a requeued search proposes the same trials again, and gets the results of those that have
    finished. So on Slurm, the sampler always has a seed.
    """
    if (job_id := slurm.get_job_id()) and options["sampler"].get("seed", 0) is None:
        options = options | {"sampler": OmegaConf.merge(options["sampler"], {"seed": zlib.crc32(job_id.encode())})}
    return OptunaSweeper(**options).sweeper


def continue_stored_study(search: Any) -> None:
    """Make `search` mark its trials, rerun those that a previous attempt left running, and count those that ended."""
    if not (search.storage and search.study_name and slurm.get_job_id()):
        return
    sweep_name, user_extender = str(Path(search.sweep_dir).resolve()), search.custom_search_space_extender

    def mark_trial(config: DictConfig, trial: optuna.Trial) -> None:
        trial.set_user_attr(SWEEP_ATTRIBUTE, sweep_name)
        if user_extender:
            user_extender(config, trial)

    search.custom_search_space_extender = mark_trial
    storage = optuna.storages.get_storage(search.storage)
    if not slurm.is_requeued() or search.study_name not in optuna.get_all_study_names(storage):
        return
    study_id = storage.get_study_id_from_name(search.study_name)
    for trial in storage.get_all_trials(study_id):
        if trial.user_attrs.get(SWEEP_ATTRIBUTE) != sweep_name:
            continue
        if trial.state.is_finished():
            search.job_idx, search.n_trials = search.job_idx + 1, search.n_trials - 1
        else:  # `Study.ask` returns waiting trials first, with their parameters
            trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
            storage.set_trial_state_values(trial_id, optuna.trial.TrialState.WAITING)
    if isinstance(search.sampler, optuna.samplers.BaseSampler):
        search.sampler.reseed_rng()  # or its random proposals would repeat the first ones
