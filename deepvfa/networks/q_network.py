"""Wraps a network with DQN's options: a dueling head, parameter noise, and a return distribution per action."""

from dataclasses import dataclass, fields
from typing import Any, Literal

import torch
from torch import Tensor, nn

from deepvfa.core.errors import InputError
from deepvfa.core.transition import Observation
from deepvfa.networks.approximator import find_linear_layers
from deepvfa.networks.heads import DuelingHead
from deepvfa.networks.noisy import build_noise_scales, compute_noisy_parameters, get_noise_sizes


@dataclass(frozen=True)
class QNetworkConfig:
    """The `algo` keys that change the architecture of an action-value network."""

    head: Literal["scalar", "c51", "quantile"] = "scalar"
    atoms: int | None = None
    v_min: float | None = None
    v_max: float | None = None
    dueling: bool = False
    noise_scale: float | None = None

    @classmethod
    def from_algo_config(cls, algo_config: dict[str, Any]) -> "QNetworkConfig":
        """Select this class's fields from `algo_config`. A missing key keeps its default."""
        return cls(**{field.name: algo_config[field.name] for field in fields(cls) if field.name in algo_config})

    @property
    def requires_wrapper(self) -> bool:
        """Whether `build_network` wraps the network in `QNetwork`, as it does if any field differs from its default."""
        return self != QNetworkConfig()


class QNetwork(nn.Module):
    """Wraps `body`, which outputs [B, A * N]: N atoms for each of A actions, with N = 1 for a scalar head."""

    support: Tensor  # [N], the return of each atom; defined only for head=c51

    def __init__(self, body: nn.Module, num_actions: int, options: QNetworkConfig) -> None:
        super().__init__()
        self.body = body
        self.options = options
        self.atoms = options.atoms or 1
        if options.dueling:
            _replace_output_layer(body, num_actions, self.atoms)
        if options.v_min is not None and options.v_max is not None:
            self.register_buffer("support", torch.linspace(options.v_min, options.v_max, self.atoms), persistent=False)

        self._noisy_layers = {} if options.noise_scale is None else find_linear_layers(body)
        if options.noise_scale is not None and not self._noisy_layers:
            raise InputError("algo.noisy=true needs a network with linear layers, such as network=mlp")
        self.noise_size = sum(get_noise_sizes(self._noisy_layers))
        self.scales = build_noise_scales(self._noisy_layers, options.noise_scale or 0)

    def forward(
        self, observation: Observation, noise: Tensor | None = None, return_distribution: bool = False
    ) -> Tensor:
        """Return action values [B, A], or the logits or quantiles [B, A, N] if `return_distribution` is true.

        `noise` [noise_size] is standard normal. If it is None, the parameters are not perturbed.
        """
        params = {} if noise is None else compute_noisy_parameters(self._noisy_layers, self.scales, noise)
        outputs = torch.func.functional_call(self.body, params, (observation,)) if params else self.body(observation)
        outputs = outputs.unflatten(1, (-1, self.atoms))
        return outputs if return_distribution else self.compute_q_values(outputs)

    def compute_q_values(self, outputs: Tensor) -> Tensor:
        """Return the mean [...] of each return distribution in `outputs` [..., N]."""
        return (outputs.softmax(-1) * self.support).sum(-1) if self.options.head == "c51" else outputs.mean(-1)


def _replace_output_layer(body: nn.Module, num_actions: int, num_atoms: int) -> None:
    """Replace the last `nn.Linear` of `body` with a `DuelingHead`, in place."""
    layers = list(find_linear_layers(body).items())
    if len(layers) < 2 or layers[-1][1].in_features < 2:
        raise InputError(
            "algo.dueling=true needs a network with a hidden layer of at least 2 units, such as network=mlp"
        )
    name, output_layer = layers[-1]
    body.set_submodule(name, DuelingHead(output_layer.in_features, num_actions, num_atoms))
