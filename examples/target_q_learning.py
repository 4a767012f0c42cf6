"""Q-learning with a target network as a custom rule. With a replay buffer, it equals `algo=dqn`.

deepvfa train algo=custom_control algo._target_=examples.target_q_learning.TargetQLearning algo.replay_capacity=50000
"""

import torch
from torch.func import vjp

from deepvfa.rules import Directions


class TargetQLearning:
    def init_state(self, theta, batch_size):
        return {"target": theta, "copy_count": torch.tensor(0)}

    def __call__(self, backup, theta, state, target_every=500):
        copy_count = (state.steps // target_every).long()
        state["target"] = torch.where(copy_count > state["copy_count"], theta, state["target"])
        state["copy_count"] = copy_count

        value, value_vjp = vjp(backup.value, theta)
        delta = backup.error(value, backup.next_value(state["target"]))
        return Directions(value_vjp(backup.weight * delta)[0], value, delta)
