"""Fully connected networks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from pydantic import StrictBool
from torch import Tensor, nn

from deepvfa.core.config_base import BaseConfig, DimensionSize
from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec, is_image_space
from deepvfa.core.transition import Observation
from deepvfa.networks.preprocessing import FlattenObservation, ObservationNormalizer, Preprocessor, StateActionFeatures

Activation = Literal["relu", "tanh", "silu", "gelu", "elu"]
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "silu": nn.SiLU, "gelu": nn.GELU, "elu": nn.ELU}


class MLP(nn.Module):
    def __init__(
        self,
        widths: Sequence[int],
        activation: str = "relu",
        layer_norm: bool = False,
        inputs: Preprocessor | None = None,
    ) -> None:
        """`widths` lists the input size, the size of each hidden layer, and the output size."""
        super().__init__()
        self.inputs = inputs or nn.Identity()
        self.hidden = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(widths[:-1]))
        self.norms = nn.ModuleList(nn.LayerNorm(width) if layer_norm else nn.Identity() for width in widths[1:-1])
        self.activation = ACTIVATIONS[activation]()
        self.head = nn.Linear(widths[-2], widths[-1])

    def forward(self, observation: Observation) -> Tensor:
        return self.head(self.forward_features(observation)).flatten(1)  # `action_input` gives [B, A, 1]

    def forward_features(self, observation: Observation) -> Tensor:
        """Return the input of `head`: [B, H], or [B, A, H] with `StateActionFeatures`."""
        x = self.inputs(observation)
        for layer, norm in zip(self.hidden, self.norms, strict=True):
            x = self.activation(norm(layer(x)))
        return x


class MLPConfig(BaseConfig):
    name: Literal["mlp"]
    hidden: list[DimensionSize]
    activation: Activation
    layer_norm: StrictBool
    action_input: StrictBool
    normalize: StrictBool

    def build_network(self, env_spec: EnvSpec, num_outputs: int, use_bfloat16: bool = False) -> nn.Module:
        inputs: Preprocessor = FlattenObservation(env_spec)
        if self.normalize:
            if env_spec.is_discrete or is_image_space(env_spec.observations):
                raise InputError(
                    "network.normalize=true needs vector observations, but discrete and image observations "
                    "are already scaled; set network.normalize=false"
                )
            inputs = ObservationNormalizer(inputs)
        if self.action_input:
            inputs, num_outputs = StateActionFeatures(inputs, num_outputs, use_blocks=False), 1
        return MLP([inputs.size, *self.hidden, num_outputs], self.activation, self.layer_norm, inputs)
