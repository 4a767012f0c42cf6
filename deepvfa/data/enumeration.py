"""The exact dataset of a finite MDP."""

import numpy as np
import torch

from deepvfa import analysis
from deepvfa.core.tree import Batch


def enumerate_transitions(exact_solution: analysis.Prediction) -> Batch:
    """Return each possible transition once, as if the rows had been sampled uniformly.

    "rho" corrects for that: it is the row's probability under the target policy, over 1 / (number of rows).
    """
    mdp = exact_solution.mdp
    probabilities = exact_solution.d[:, None, None] * exact_solution.policy[..., None] * mdp.transitions
    state, action, outcome = probabilities.nonzero()
    terminated = outcome >= mdp.num_states
    float_arrays = {
        "observation": state[:, None],
        "next_observation": np.where(terminated, state, outcome)[:, None],
        "reward": mdp.rewards[state, action, outcome],
        "rho": probabilities[state, action, outcome] * len(state),
    }
    columns = {name: torch.tensor(array, dtype=torch.get_default_dtype()) for name, array in float_arrays.items()}
    flags = {name: torch.tensor(terminated) for name in ("terminated", "done")}
    return columns | {"action": torch.tensor(action)} | flags
