"""`init_from`: the parameters and normalization statistics of a saved policy, as a run's initial ones."""

import torch
from torch import Tensor

from deepvfa.agents.algorithms.least_squares import LeastSquaresConfig
from deepvfa.config.schema import RunConfig
from deepvfa.core.errors import InputError
from deepvfa.core.tree import State
from deepvfa.core.user_code import UserObjects, find_user_object
from deepvfa.networks import Approximator
from deepvfa.networks.custom import ATTRIBUTE_PREFIX
from deepvfa.runs.checkpoint import Checkpoint
from deepvfa.runs.directory import find_checkpoint


def load_initial_policy(config: RunConfig, network: Approximator, user_objects: UserObjects) -> None:
    """Make `config.init_from` the initial value of `network`, or raise InputError. It imports no code."""
    assert config.init_from is not None
    try:
        if isinstance(config.algo, LeastSquaresConfig) or config.features_policy_name:
            raise InputError("the algorithm discards the output layer; set only algo.features, to keep the others")
        if policy := find_user_object(user_objects, "init_from", config.init_from):
            state_dict, statistics, steps = policy.network.state_dict(), policy.normalizer_state, policy.steps
        else:
            checkpoint = Checkpoint.from_path(find_checkpoint(config.init_from))
            state_dict, statistics, steps = checkpoint.weights, checkpoint.get_normalizer_state(), checkpoint.steps
        _validate_shapes(state_dict, network)
        if ("returns" in statistics) != getattr(config.algo, "normalize_rewards", False):
            expected = str("returns" in statistics).lower()
            raise InputError(f"its values were learned with algo.normalize_rewards={expected}; set the same")
    except InputError as error:
        raise InputError(f"init_from={config.init_from}: {error}") from None
    if network.normalizer_name is not None and not statistics.get("observations", {}).get("count"):
        statistics = statistics | {
            "observations": _unpack_statistics(state_dict[f"{network.normalizer_name}.moments"], steps)
        }
    network.set_initial_policy(state_dict, statistics)


def _validate_shapes(state_dict: dict[str, Tensor], network: Approximator) -> None:
    saved_shapes, shapes = (
        {name: list(tensor.shape) for name, tensor in tensors.items() if ATTRIBUTE_PREFIX not in name}
        for tensors in (state_dict, network.module.state_dict())
    )
    for name in [*(name for name, _ in network.module.named_parameters()), *saved_shapes]:
        if saved_shapes.get(name) != shapes.get(name):
            saved, expected = (
                f"has shape {side[name]}" if name in side else "is missing" for side in (saved_shapes, shapes)
            )
            raise InputError(
                f"{name} {saved} in the saved policy, but {expected} in this run's network; "
                "use the policy's network and head settings, and an environment with the same spaces"
            )


def _unpack_statistics(moments: Tensor, count: int) -> State:
    """Return the running statistics of a policy that was trained on a dataset, and so has only `moments`."""
    mean, log_std = moments.double().chunk(2)
    return {"count": torch.tensor(count), "mean": mean, "variance": (2 * log_std).exp()}
