"""What an agent observes and learns from."""

from typing import Any, NamedTuple

from torch import Tensor

from deepvfa.core.actions import ACTION_MASK

# Encoded observations [B, ...]: a tensor, or a dict of tensors, which may include the action masks. See `EnvSpec`.
Observation = Any


def get_action_mask(observation: Observation) -> Any:
    """Return the boolean masks [B, A] of the valid actions at `observation`, or None if all actions are valid."""
    return observation.get(ACTION_MASK) if isinstance(observation, dict) else None


class TimeStep(NamedTuple):
    """What an agent selects its actions from, in each of E environments."""

    observation: Observation  # [E, *observation_shape]


class Transition(NamedTuple):
    """A batch of B transitions (s, a, r, s'). The field names are also the names of the replay columns.

    A time limit sets only `done`, so the target still bootstraps. A lost life, under an Atari protocol that counts
    lives, sets only `terminated`, because the game continues.
    """

    observation: Observation  # [B, *observation_shape]
    action: Tensor  # [B], an index from 0
    reward: Tensor  # [B]
    next_observation: Observation  # [B, *observation_shape], the true successor, never the observation after a reset
    terminated: Tensor  # [B], bool: s' is terminal, so the target does not bootstrap
    done: Tensor  # [B], bool: the environment was reset after this transition
