"""The single-parameter model on which on-policy TD diverges (Tsitsiklis and Van Roy 1997)."""

from typing import Literal

import torch
from torch import Tensor, nn

from deepvfa.core.config_base import BaseConfig
from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec


class SpiralModel(nn.Module):
    """v(s) = (a(s) cos(0.866 theta) - b(s) sin(0.866 theta)) exp(0.05 theta)."""

    coefficients: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.theta = nn.Parameter(torch.zeros(1))
        # b must be orthogonal to a. With its elements in another order, as often quoted, TD does not diverge.
        a, b = (100, -70, -30), (-23.094, -75.056, 98.15)
        self.register_buffer("coefficients", torch.tensor([a, b]).T.contiguous(), persistent=False)

    def forward(self, observation: Tensor) -> Tensor:
        a, b = self.coefficients[observation.long()].unbind(-1)
        return (a * (0.866 * self.theta).cos() - b * (0.866 * self.theta).sin()) * (0.05 * self.theta).exp()


class SpiralConfig(BaseConfig):
    name: Literal["spiral"]

    def build_network(self, env_spec: EnvSpec, num_outputs: int, use_bfloat16: bool = False) -> nn.Module:
        if not (env_spec.is_discrete and env_spec.size == 3 and num_outputs == 1) or env_spec.has_action_mask:
            raise InputError(
                f"network=spiral needs 3 discrete states and 1 output, but got observations of size {env_spec.size} "
                f"and {num_outputs} outputs; use a prediction algorithm with env=spiral"
            )
        return SpiralModel()
