"""Rejects the settings of a new run that would have no effect. Each schema declares its own, in `get_unused_keys`."""

import logging
from collections.abc import Iterable, Sequence

from omegaconf import DictConfig

from deepvfa.config.compose import list_user_keys
from deepvfa.config.schema import RunConfig
from deepvfa.core.errors import InputError

logger = logging.getLogger(__name__)

# These only bound the amount of work, and scripts pass them to every algorithm. An unused one gives a warning.
BUDGET_KEYS = ("steps", "num_envs", "log_every", "eval.episodes", "eval.states", "eval.max_steps")
MIN_SAMPLED_TRIALS = 16  # fewer trials of a search may, by chance, omit the algorithm that reads a key


def validate_settings(configs: Sequence[RunConfig], user_keys: Iterable[str]) -> None:
    """Raise InputError if one of `configs` would discard transitions, or if none of them reads one of `user_keys`."""
    for config in configs:
        config.algo.validate_schedule(config.num_envs, has_data=config.data is not None)
    validate_keys_used(configs, user_keys)


def validate_keys_used(configs: Sequence[RunConfig], user_keys: Iterable[str]) -> None:
    """Raise InputError if none of `configs` reads one of the dotted `user_keys`."""
    reasons = dict.fromkeys(sorted(user_keys), "")
    for config in configs:
        unused_keys = config.get_unused_keys()
        reasons = {
            key: first_reason or reason
            for key, first_reason in reasons.items()
            if (reason := unused_keys.get(key) or unused_keys.get(key.partition(".")[0]))
        }
        if not reasons:
            return
    scope = " in any job" if len(configs) > 1 else ""
    for key, reason in reasons.items():
        if key not in BUDGET_KEYS:
            raise InputError(f"{key} has no effect{scope}, because {reason}; remove it")
    for key, reason in reasons.items():
        logger.warning("%s has no effect%s, because %s.", key, scope, reason)


def validate_sweep_settings(
    sweep_config: DictConfig, job_overrides: Sequence[Sequence[str]], configs: Sequence[RunConfig], first_job_index: int
) -> None:
    """`validate_settings` for the jobs of one launch. Keys are checked only if those jobs represent the whole sweep."""
    sweeper = sweep_config.hydra.sweeper
    is_partial = sweeper.get("max_batch_size") or len(configs) < min(sweeper.get("n_trials", 0), MIN_SAMPLED_TRIALS)
    overrides = {override for overrides in job_overrides for override in overrides}
    validate_settings(configs, () if first_job_index or is_partial else list_user_keys(overrides))
