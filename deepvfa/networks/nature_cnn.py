"""The convolutional network of Mnih et al. 2015."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import StrictBool
from torch import Tensor, nn

from deepvfa.core.actions import format_space
from deepvfa.core.config_base import BaseConfig, DimensionSize
from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import Observation
from deepvfa.networks.grids import GridInput, find_only_grid

CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # out_channels, kernel_size, stride
MIN_IMAGE_SIZE = 36


class NatureCNN(nn.Module):
    def __init__(
        self, grid: GridInput, hidden: list[int], num_outputs: int, dtype: torch.dtype, layer_norm: bool = False
    ) -> None:
        """`dtype` is the compute dtype before `head`; parameters and `head` stay in float32."""
        super().__init__()
        self.grid, self.dtype = grid, dtype
        channels, height, width = grid.shape
        self.convolutions = nn.ModuleList()
        for out_channels, kernel_size, stride in CONVOLUTIONS:
            self.convolutions.append(nn.Conv2d(channels, out_channels, kernel_size, stride))
            channels = out_channels
            height, width = (height - kernel_size) // stride + 1, (width - kernel_size) // stride + 1
        widths = [channels * height * width, *hidden]
        self.hidden = nn.ModuleList(map(nn.Linear, widths, hidden))
        norm_sizes = [channels for channels, _, _ in CONVOLUTIONS] + hidden
        self.norms = nn.ModuleList(map(nn.LayerNorm, norm_sizes if layer_norm else []))
        self.head = nn.Linear(widths[-1], num_outputs)
        # He et al. 2015. PyTorch's default initialization shrinks the activations at each layer. The first updates
        # can then deactivate every ReLU of a layer, which makes the output permanently constant.
        for weight, bias in (layer.parameters() for layer in (*self.convolutions, *self.hidden)):
            nn.init.kaiming_normal_(weight, nonlinearity="relu")
            nn.init.zeros_(bias)

    def forward(self, observation: Observation) -> Tensor:
        return self.head(self.forward_features(observation))

    def forward_features(self, observation: Observation) -> Tensor:
        """Return the input of `head`, [B, H]."""
        (weight, bias), *remaining_params = map(self._cast_parameters, self.convolutions)
        x = _apply_space_to_depth(self.grid(observation)).to(self.dtype)
        x = x * (1 / 255) if self.grid.encoding.is_image else x
        x = self._apply_norm_and_relu(F.conv2d(x, _apply_space_to_depth(weight), bias), 0)
        for layer_index, (weight, bias) in enumerate(remaining_params, 1):
            x = self._apply_norm_and_relu(F.conv2d(x, weight, bias, CONVOLUTIONS[layer_index][2]), layer_index)
        x = x.permute(0, 2, 3, 1).flatten(1)  # matches the channels-last memory layout
        for layer_index, (weight, bias) in enumerate(map(self._cast_parameters, self.hidden), len(CONVOLUTIONS)):
            x = self._apply_norm_and_relu(F.linear(x, weight, bias), layer_index)
        # The 8-bit significand of bfloat16 cannot resolve the differences between action values.
        return x.to(next(self.head.parameters()).dtype)

    def _apply_norm_and_relu(self, x: Tensor, layer_index: int) -> Tensor:
        if self.norms:  # normalize over the channels at each spatial position
            weight, bias = self._cast_parameters(self.norms[layer_index])
            x = F.layer_norm(x.movedim(1, -1), weight.shape, weight, bias).movedim(-1, 1)
        return x.relu()

    def _cast_parameters(self, layer: nn.Module) -> list[Tensor]:
        return [parameter.to(self.dtype) for parameter in layer.parameters()]


def _apply_space_to_depth(x: Tensor) -> Tensor:
    """Move each 4x4 patch into the channels: [N, C, H, W] -> [N, 16 C, H // 4, W // 4], channels last in memory.

    Applied to both input and weight, this turns a convolution of stride 4 into an equivalent one of stride 1, which
    is faster because it has more input channels.
    """
    row_count, column_count = x.shape[2] // 4, x.shape[3] // 4
    x = x[..., : 4 * row_count, : 4 * column_count]
    # Copying four pixels as one int32 is faster. ONNX export, and vmap before PyTorch 2.13, lack this dtype view.
    use_int32_view = x.dtype == torch.uint8 and not torch.compiler.is_exporting() and torch.__version__ >= "2.13"
    elements = x.contiguous().view(torch.int32) if use_int32_view else x
    patches = elements.unflatten(3, (column_count, -1)).unflatten(2, (row_count, 4))
    patches = patches.permute(0, 2, 4, 1, 3, 5).flatten(3).contiguous()
    return (patches.view(torch.uint8) if use_int32_view else patches).permute(0, 3, 1, 2)


class NatureConfig(BaseConfig):
    name: Literal["nature"]
    hidden: list[DimensionSize]
    precision: Literal["auto", "float32", "bfloat16"]
    layer_norm: StrictBool

    def build_network(self, env_spec: EnvSpec, num_outputs: int, use_bfloat16: bool = False) -> nn.Module:
        """Return a `NatureCNN`. `use_bfloat16` applies only if `precision` is auto."""
        name = find_only_grid(env_spec)
        if name is None or min((grid := GridInput(env_spec, name)).shape[1:]) < MIN_IMAGE_SIZE:
            alternative = "conv" if name else "multi_input" if env_spec.is_structured else "mlp"
            raise InputError(
                f"network=nature needs images of at least {MIN_IMAGE_SIZE}x{MIN_IMAGE_SIZE} pixels, "
                f"but the observations are {format_space(env_spec.observations)}; use network={alternative}"
            )
        if self.precision != "auto":
            use_bfloat16 = self.precision == "bfloat16"
        dtype = torch.bfloat16 if use_bfloat16 else torch.float32
        return NatureCNN(grid, self.hidden, num_outputs, dtype, self.layer_norm)
