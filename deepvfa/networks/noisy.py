"""Factorized Gaussian parameter noise (Fortunato et al. 2018). `layers` maps qualified names to linear layers."""

import math

import torch
from torch import Tensor, nn


def build_noise_scales(layers: dict[str, nn.Linear], noise_scale: float) -> nn.ModuleList:
    """Return a trainable scale for each weight and bias of `layers`, initialized to noise_scale / sqrt(in_features)."""
    return nn.ModuleList(
        nn.ParameterDict(
            {
                name: torch.full_like(parameter, noise_scale / math.sqrt(layer.in_features))
                for name, parameter in layer.named_parameters()
            }
        )
        for layer in layers.values()
    )


def get_noise_sizes(layers: dict[str, nn.Linear]) -> list[int]:
    """Return the length of each noise factor: `in_features`, then `out_features`, for each of `layers`."""
    return [size for layer in layers.values() for size in (layer.in_features, layer.out_features)]


def compute_noisy_parameters(layers: dict[str, nn.Linear], scales: nn.ModuleList, noise: Tensor) -> dict[str, Tensor]:
    """Return the perturbed parameters by qualified name. `noise` [sum(get_noise_sizes(layers))] is standard normal."""
    factors = iter((noise.sign() * noise.abs().sqrt()).split(get_noise_sizes(layers)))
    params = {}
    for (layer_name, layer), layer_scales in zip(layers.items(), scales, strict=True):
        input_factor, output_factor = next(factors), next(factors)
        for name, scale in layer_scales.named_parameters():
            perturbation = output_factor[:, None] * input_factor if name == "weight" else output_factor
            params[f"{layer_name}.{name}"] = getattr(layer, name) + scale * perturbation
    return params
