"""Convolutional networks for small grids, and for a Dict or Tuple of grids and vectors."""

from typing import Annotated, Literal

import torch
from pydantic import Field, StrictBool
from torch import Tensor, nn

from deepvfa.core.actions import format_space
from deepvfa.core.config_base import BaseConfig, DimensionSize
from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import Observation
from deepvfa.networks.grids import ChannelAxis, GridInput, find_only_grid
from deepvfa.networks.mlp import ACTIVATIONS, MLP, Activation
from deepvfa.networks.nature_cnn import CONVOLUTIONS, MIN_IMAGE_SIZE
from deepvfa.networks.preprocessing import Preprocessor


class ConvEncoder(Preprocessor):
    """Maps the grid that `grid` selects to features [B, size], with unpadded convolutions."""

    def __init__(self, grid: GridInput, layers: list[tuple[int, int, int]], activation: str, layer_norm: bool) -> None:
        """Each of `layers` is (out_channels, kernel_size, stride). A kernel is cropped to the size of its input."""
        super().__init__()
        self.grid, self.activation = grid, ACTIVATIONS[activation]()
        self.convolutions, self.norms = nn.ModuleList(), nn.ModuleList()
        channels, height, width = grid.shape
        for out_channels, kernel_size, stride in layers:
            kernel_height, kernel_width = min(kernel_size, height), min(kernel_size, width)
            convolution = nn.Conv2d(channels, out_channels, (kernel_height, kernel_width), stride)
            # Without a bias, the normalized features do not depend on the scale of the input. MiniGrid's is 0.01.
            weight, bias = convolution.parameters()
            nn.init.kaiming_normal_(weight, nonlinearity="relu")
            nn.init.zeros_(bias)
            self.convolutions.append(convolution)
            self.norms.append(nn.GroupNorm(1, out_channels) if layer_norm else nn.Identity())
            channels = out_channels
            height, width = (height - kernel_height) // stride + 1, (width - kernel_width) // stride + 1
        self.size = channels * height * width

    def forward(self, observation: Observation) -> Tensor:
        x = self.grid.encoding.convert_to_float(self.grid(observation))
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = self.activation(norm(convolution(x)))
        return x.flatten(1)


class VectorInput(Preprocessor):
    """Concatenates the entries `names` of an observation as floats [B, size], with discrete parts one-hot."""

    def __init__(self, env_spec: EnvSpec, names: list[str]) -> None:
        super().__init__()
        self.env_spec = env_spec
        self.encodings = {name: env_spec.encodings[name] for name in names}
        self.size = sum(encoding.size for encoding in self.encodings.values())

    def forward(self, observation: Observation) -> Tensor:
        leaves = self.env_spec.split_observations(observation)
        return torch.cat([encoding.flatten_batch(leaves[name]) for name, encoding in self.encodings.items()], dim=1)


class MultiInputEncoder(Preprocessor):
    """Projects the features of each of `branches` to `width`, so that none outweighs another, and concatenates them."""

    def __init__(self, branches: list[Preprocessor], width: int, activation: str, layer_norm: bool) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                branch,
                nn.Linear(branch.size, width),
                nn.LayerNorm(width) if layer_norm else nn.Identity(),
                ACTIVATIONS[activation](),
            )
            for branch in branches
        )
        self.size = len(branches) * width

    def forward(self, observation: Observation) -> Tensor:
        return torch.cat([branch(observation) for branch in self.branches], dim=1)


class BaseConvConfig(BaseConfig):
    channels: Annotated[list[DimensionSize], Field(min_length=1)]
    kernel: DimensionSize
    stride: DimensionSize
    hidden: list[DimensionSize]
    activation: Activation
    layer_norm: StrictBool
    channel_axis: ChannelAxis

    def get_layers(self, grid: GridInput) -> list[tuple[int, int, int]]:
        """Return the (out_channels, kernel_size, stride) of each convolution on `grid`."""
        return [(channels, self.kernel, self.stride) for channels in self.channels]

    def build_conv_encoder(self, env_spec: EnvSpec, name: str) -> ConvEncoder:
        """Return the convolutions on the grid `name` of an observation."""
        grid = GridInput(env_spec, name, self.channel_axis)
        return ConvEncoder(grid, self.get_layers(grid), self.activation, self.layer_norm)

    def build_mlp(self, encoder: Preprocessor, num_outputs: int) -> MLP:
        return MLP([encoder.size, *self.hidden, num_outputs], self.activation, self.layer_norm, encoder)


class ConvConfig(BaseConvConfig):
    name: Literal["conv"]

    def build_network(self, env_spec: EnvSpec, num_outputs: int, use_bfloat16: bool = False) -> nn.Module:
        if (name := find_only_grid(env_spec)) is None:
            raise InputError(
                f"network=conv needs one image or grid, but observations are {format_space(env_spec.observations)}; "
                f"use network={'multi_input' if env_spec.is_structured else 'mlp'}"
            )
        return self.build_mlp(self.build_conv_encoder(env_spec, name), num_outputs)


class MultiInputConfig(BaseConvConfig):
    name: Literal["multi_input"]
    embedding: DimensionSize

    def get_layers(self, grid: GridInput) -> list[tuple[int, int, int]]:
        return list(CONVOLUTIONS) if min(grid.shape[1:]) >= MIN_IMAGE_SIZE else super().get_layers(grid)

    def build_network(self, env_spec: EnvSpec, num_outputs: int, use_bfloat16: bool = False) -> nn.Module:
        if env_spec.state_features is not None:
            raise InputError("network=multi_input would ignore the state features of this MDP; use network=mlp")
        grid_names = [name for name, encoding in env_spec.encodings.items() if encoding.is_grid]
        branches: list[Preprocessor] = [self.build_conv_encoder(env_spec, name) for name in grid_names]
        if vector_names := [name for name in env_spec.encodings if name not in grid_names]:
            branches.append(VectorInput(env_spec, vector_names))
        encoder = MultiInputEncoder(branches, self.embedding, self.activation, self.layer_norm)
        return self.build_mlp(encoder, num_outputs)
