"""Where DQN's bootstrap values come from. Each `state` is the agent's."""

from typing import Protocol

import torch
from torch import Tensor

from deepvfa.core.tree import State


class TargetNetwork(Protocol):
    def init_state(self, theta: Tensor) -> State:
        """Return the entries to add to the agent's state."""

    def sync_target_params(self, state: State) -> Tensor:
        """Apply any update that is due, and return the parameters [P] to bootstrap from."""


class OnlineTargetNetwork:
    """No separate network: bootstraps from theta, without a gradient."""

    def init_state(self, theta: Tensor) -> State:
        return {}

    def sync_target_params(self, state: State) -> Tensor:
        return state["theta"]


class PeriodicTargetNetwork:
    """Every `target_every` environment steps, moves `target_tau` of the way to theta. 1 is a copy."""

    def init_state(self, theta: Tensor) -> State:
        return {"target": theta.clone(), "target_copies": torch.tensor(0)}  # the latter counts the updates so far

    def sync_target_params(self, state: State) -> Tensor:
        target_update_count = state["steps"] // state["hyper"]["target_every"]
        decay = (1 - state["hyper"]["target_tau"]) ** (target_update_count - state["target_copies"]).clamp(min=0)
        state["target"].copy_(decay * state["target"] + (1 - decay) * state["theta"])
        for name, buffer in state.get("target_buffers", {}).items():  # of a custom network, such as batch statistics
            buffer.copy_(decay * buffer + (1 - decay) * state["buffers"][name])
        state["target_copies"].copy_(target_update_count)
        return state["target"]
