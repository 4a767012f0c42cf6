"""Upgrades the saved configs of earlier releases to the current schema.

When a schema gains a required key, add it here with the value that reproduces the behavior without it.
"""

from typing import Any

_DQN_DEFAULTS = {
    "target_tau": 1.0,
    "double": False,
    "dueling": False,
    "n_step": 1,
    "prioritized": False,
    "priority_exponent": None,
    "beta_start": None,
    "beta_end": None,
    "noisy": False,
    "noise_scale": None,
    "head": "scalar",
    "atoms": None,
    "v_min": None,
    "v_max": None,
}


def migrate_config(config_dict: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `config_dict` with the keys that releases 0.1.0 and 0.2.0 did not save.

    Existing keys keep their values and order. Malformed input is passed through, for validation to reject.
    """
    if not isinstance(config_dict, dict):
        return config_dict
    resume = {"every_seconds": 600.0, "replay": True}
    migrated = _add_missing_keys(
        config_dict, {"data": None, "save_transitions": False, "trust": False, "resume": resume, "init_from": None}
    )
    for section_name, section in config_dict.items():
        if isinstance(section, dict):
            migrated[section_name] = _add_missing_keys(section, _get_section_defaults(section_name, section))
    return migrated


def _get_section_defaults(section_name: str, section: dict[str, Any]) -> dict[str, Any]:
    """Return the keys that were added to the schema of `section`, with their values for earlier releases."""
    match section_name, section:
        case "algo", {"rule": "dqn"}:
            return {"normalize_rewards": False} | _DQN_DEFAULTS
        case "algo", {"rule": "gradient_td"}:
            return {"normalize_rewards": False, "hessian": True}
        case "algo", {"lr_steps": _}:  # any other incremental algorithm
            return {"normalize_rewards": False}
        case "optimizer", {"name": "rmsprop"}:
            return {"eps_in_root": False}
        case "network", {"name": "mlp"}:
            return {"normalize": False}
        case "network", {"name": "nature"}:
            return {"layer_norm": False}
        case "env", {"name": "gymnasium"}:
            return {"wrappers": [], "subprocesses": False, "action_mask": False, "log_info": []}
        case "eval", _:
            return {"rollouts": 1, "clip": False, "picture": False}
    return {}


def _add_missing_keys(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return values | {key: value for key, value in defaults.items() if key not in values}
