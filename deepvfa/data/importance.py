"""The importance ratios of a dataset, for off-policy prediction."""

import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.core.errors import InputError
from deepvfa.core.tree import Batch
from deepvfa.data.dataset import iter_chunks
from deepvfa.policies.fixed import FixedPolicy, PolicyPair

PROBABILITY_CHUNK_SIZE = 1024  # rows


def add_importance_ratios(
    columns: Batch, policy_pair: PolicyPair | None, has_behavior_config: bool, uses_logged_probability: bool
) -> Batch:
    """Return `columns` with "rho" = pi(a|s) / b(a|s) if prediction is off-policy, and without "probability".

    `policy_pair` is None for control, which uses no ratios. `has_behavior_config` is whether the key `behaviour` is
    set. With `uses_logged_probability`, b(a|s) is the column "probability" and not `policy_pair.behavior`.
    """
    columns = dict(columns)
    rho, behavior_probability = columns.pop("rho", None), columns.pop("probability", None)
    if policy_pair is None:
        return columns
    if rho is not None:
        if has_behavior_config:
            raise InputError("the data has the array 'rho', so behaviour would be unused; set behaviour=null")
        return columns | {"rho": rho}
    if uses_logged_probability:
        if behavior_probability is None:
            raise InputError("to evaluate policy on logged data, give behaviour, or the array 'probability' or 'rho'")
    elif policy_pair.is_on_policy:
        return columns
    elif "action" not in columns:
        raise InputError("the data lacks the array 'action', which off-policy learning needs")
    else:
        behavior_probability = _compute_action_probabilities(policy_pair.behavior, columns)
        if not behavior_probability.all():
            raise InputError(
                f"action in row {behavior_probability.argmin()} of the data has probability 0 under behaviour, "
                "expected a positive probability"
            )
    return columns | {"rho": _compute_action_probabilities(policy_pair.target, columns) / behavior_probability}


def _compute_action_probabilities(policy: FixedPolicy, columns: Batch) -> Tensor:
    """Return the probability [N] that `policy` gives to the action of each row."""
    chunks = (
        rules.gather_action_values(policy.compute_probabilities(policy.params, chunk["observation"]), chunk["action"])
        for chunk in iter_chunks(columns, PROBABILITY_CHUNK_SIZE)
    )
    return torch.cat(list(chunks))
