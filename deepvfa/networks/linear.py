"""Linear models, on the observation or on fixed features of it. Parameters are initialized to zero by default."""

from abc import abstractmethod
from typing import Annotated, Literal

import torch
from pydantic import Field, StrictBool
from torch import Tensor, nn

from deepvfa.core.config_base import BaseConfig, DimensionSize, Float, Integer, PositiveFloat
from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import Observation
from deepvfa.networks.features import FourierBasis, MinMaxScaler, RadialBasis, TileCoding, is_discrete_space
from deepvfa.networks.preprocessing import FlattenObservation, Preprocessor, StateActionFeatures


class LinearModel(nn.Module):
    """One `nn.Linear` on the output of the preprocessor `inputs`."""

    def __init__(self, inputs: Preprocessor, num_outputs: int, bias: bool = False) -> None:
        super().__init__()
        self.inputs = inputs
        self.head = nn.Linear(inputs.size, num_outputs, bias)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, observation: Observation) -> Tensor:
        return self.head(self.forward_features(observation)).flatten(1)  # `action_input` gives [B, A, 1]

    def forward_features(self, observation: Observation) -> Tensor:
        """Return the input of `head`: [B, H], or [B, A, H] with `StateActionFeatures`."""
        return self.inputs(observation)


class LinearModelConfig(BaseConfig):
    """The base class of linear model configs. A subclass implements `build_preprocessor`."""

    @abstractmethod
    def build_preprocessor(self, env_spec: EnvSpec) -> Preprocessor: ...

    def build_network(self, env_spec: EnvSpec, num_outputs: int, use_bfloat16: bool = False) -> nn.Module:
        return LinearModel(self.build_preprocessor(env_spec), num_outputs)


class LinearConfig(LinearModelConfig):
    name: Literal["linear"]
    theta0: list[Float] | None
    action_input: StrictBool

    def build_preprocessor(self, env_spec: EnvSpec) -> Preprocessor:
        return FlattenObservation(env_spec)

    def build_network(self, env_spec: EnvSpec, num_outputs: int, use_bfloat16: bool = False) -> nn.Module:
        """Return a `LinearModel`. It has a bias unless observations are discrete, whose features are used as given."""
        inputs = self.build_preprocessor(env_spec)
        if self.theta0 is not None and len(self.theta0) != inputs.size:
            raise InputError(f"theta0 should have {inputs.size} entries, one per feature, not {len(self.theta0)}")
        if self.action_input:
            inputs, num_outputs = StateActionFeatures(inputs, num_outputs, use_blocks=True), 1
        model = LinearModel(inputs, num_outputs, bias=not env_spec.is_discrete)
        if self.theta0 is not None:
            model.head.weight.data.view(-1, len(self.theta0)).copy_(torch.tensor(self.theta0))
        return model


class TabularConfig(LinearModelConfig):
    name: Literal["tabular"]

    def build_preprocessor(self, env_spec: EnvSpec) -> Preprocessor:
        if not is_discrete_space(env_spec.observations):
            space = " ".join(str(env_spec.observations).split())  # NumPy wraps long bounds over several lines
            raise InputError(
                f"network=tabular needs discrete observations, but got {space}; "
                "use network=aggregation or network=tiles"
            )
        scaler = MinMaxScaler(env_spec)
        return TileCoding(scaler, scaler.cardinalities, tilings=1)


class BoundedFeatureConfig(LinearModelConfig):
    """Features of bounded observations. `low` and `high` override the bounds of the observation space."""

    low: list[Float] | None
    high: list[Float] | None

    def build_scaler(self, env_spec: EnvSpec) -> MinMaxScaler:
        return MinMaxScaler(env_spec, self.low, self.high)


class TileConfig(BoundedFeatureConfig):
    name: Literal["tiles", "aggregation"]
    cells: DimensionSize
    tilings: DimensionSize

    def build_preprocessor(self, env_spec: EnvSpec) -> Preprocessor:
        scaler = self.build_scaler(env_spec)
        return TileCoding(scaler, [self.cells] * len(scaler.cardinalities), self.tilings)


class FourierConfig(BoundedFeatureConfig):
    name: Literal["fourier"]
    order: DimensionSize

    def build_preprocessor(self, env_spec: EnvSpec) -> Preprocessor:
        return FourierBasis(self.build_scaler(env_spec), self.order)


class RadialConfig(BoundedFeatureConfig):
    name: Literal["rbf"]
    centres: Annotated[Integer, Field(ge=2)]
    width: PositiveFloat

    def build_preprocessor(self, env_spec: EnvSpec) -> Preprocessor:
        return RadialBasis(self.build_scaler(env_spec), self.centres, self.width)
