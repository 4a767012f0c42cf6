"""A network as a linear model: fixed features x, and the weights of its output layer."""

import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.core.errors import InputError
from deepvfa.core.transition import Observation
from deepvfa.core.tree import Batch
from deepvfa.networks import Approximator
from deepvfa.networks.linear import LinearModel
from deepvfa.networks.preprocessing import FlattenObservation

SOLVER_MATRIX_COUNT = 10  # the normal equations, their scaled copy, and the factors and workspace of two SVDs


class LastLayerModel:
    """Features are float64 [B, F], with a final 1 for any bias. For q(s, .), the weights have one block per action."""

    def __init__(self, network: Approximator, algorithm_name: str) -> None:
        if (
            network.head is None
            or f"{network.head_name}.weight" not in dict(network.module.named_parameters())
            or not network.head.weight.requires_grad
        ):
            raise InputError(
                f"algo={algorithm_name} needs a network that ends in a linear layer, with a plain trainable weight"
            )
        self.network, self._layer = network, network.head
        self._block_count = self._layer.out_features
        self._feature_count = self._layer.in_features + (self._layer.bias is not None)
        self.weight_count = self._block_count * self._feature_count
        self.solver_bytes = SOLVER_MATRIX_COUNT * torch.float64.itemsize * self.weight_count**2

    def compute_features(self, theta: Tensor, observation: Observation, action: Tensor | None = None) -> Tensor:
        """Return the features [B, F] of `observation`. `action` [B] selects among those of a q(s, a) network."""
        x = self.network.extract_features(theta, observation)
        if x.ndim == 3:
            x = x[:, 0] if action is None else x[torch.arange(len(x)), action]
        padded = x.new_empty(len(x), self._feature_count, dtype=torch.float64)
        padded[:, : x.shape[1]], padded[:, x.shape[1] :] = x, 1
        return padded

    def get_action_indicator(self, rows: Batch) -> Tensor:
        """Return a one-hot encoding [B, block count] of the block of weights that each of `rows` uses."""
        if self._block_count == 1:
            return torch.ones_like(rows["done"])[:, None]
        return rules.encode_one_hot(rows["action"], self._block_count)

    def build_state_action_features(self, x: Tensor, action: Tensor) -> Tensor:
        """Return features [B, weight_count] with `x` [B, F] in the block of `action` [B], and zeros elsewhere."""
        if self._block_count == 1:
            return x
        return (rules.encode_one_hot(action, self._block_count)[:, :, None] * x[:, None]).flatten(1)

    def compute_feature_scales(self, theta: Tensor, rows: Batch) -> Tensor | None:
        """Return each feature's magnitude [weight_count] in `rows`, or None unless the features are raw observations.

        Only raw observations have arbitrary units. All other features have one scale by design.
        """
        module = self.network.module
        if not (isinstance(module, LinearModel) and isinstance(module.inputs, FlattenObservation)):
            return None
        scales = self.compute_features(theta, rows["observation"]).abs().amax(0)
        return torch.where(scales > 0, scales, 1).repeat(self._block_count)

    def set_weights(self, theta: Tensor, weights: Tensor) -> None:
        """Write `weights` [weight_count] into the output layer of `theta`."""
        params, blocks = self.network.unflatten_parameters(theta), weights.view(self._block_count, -1)
        params[f"{self.network.head_name}.weight"].copy_(blocks[:, : self._layer.in_features])
        if self._layer.bias is not None:
            params[f"{self.network.head_name}.bias"].copy_(blocks[:, -1])
