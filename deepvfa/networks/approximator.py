"""An `nn.Module` as a function of one flat parameter vector."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from deepvfa.core.global_rng import seed_global_rngs
from deepvfa.core.rng import derive_seeds
from deepvfa.core.tree import State
from deepvfa.networks.preprocessing import ObservationNormalizer
from deepvfa.rules.parameters import unflatten_parameters


class Approximator:
    """f(theta, observation), where theta [P] holds a module's trainable parameters in registration order.

    With a flat vector, update rules match their equations, and an operation on the parameters is one kernel instead
    of one per layer. The module is in evaluation mode. `CustomApproximator` adds training mode and buffers.

    `head` is the output layer: the last registered `nn.Linear`, or None. `head_name` is its qualified name.
    """

    def __init__(
        self,
        module_fn: Callable[[], nn.Module],
        device: torch.device | str = "cpu",
        pretrained_params: dict[str, Tensor] | None = None,
    ) -> None:
        """`pretrained_params` maps parameter names to initial values. It is ignored for `head`."""
        self._module_fn = module_fn
        self.device = device
        self.pretrained_params = pretrained_params or {}
        self.initial_statistics: State = {}  # the running statistics that belong to `pretrained_params`
        self._has_pretrained_head = False
        self.module = self.build_module(seed=0)

        trainable_params = _get_trainable_parameters(self.module)
        self._shapes = {name: value.shape for name, value in trainable_params.items()}
        self.parameter_count = sum(shape.numel() for shape in self._shapes.values())
        self.nbytes = sum(value.nbytes for value in trainable_params.values())

        linear_layers = find_linear_layers(self.module)
        self.head_name = next(reversed(linear_layers), None)
        self.head = None if self.head_name is None else linear_layers[self.head_name]
        self.normalizer_name = next(
            (name for name, layer in self.module.named_modules() if isinstance(layer, ObservationNormalizer)), None
        )
        self._feature_extractor = _FeatureExtractor(self.module) if hasattr(self.module, "forward_features") else None

    def set_initial_policy(self, state_dict: dict[str, Tensor], statistics: State) -> None:
        """Make runs start from `state_dict`, including `head`, and from the normalizer's running `statistics`."""
        self.pretrained_params, self.initial_statistics, self._has_pretrained_head = state_dict, statistics, True

    def sample_parameters(self, seed: int) -> Tensor:
        """Return the module's own initialization [P] for `seed`, without `pretrained_params`."""
        return nn.utils.parameters_to_vector(_get_trainable_parameters(self.build_module(seed)).values()).detach()

    def init_parameters(self, seed: int) -> Tensor:
        """Return the initial theta [P] for `seed`."""
        theta = self.sample_parameters(seed)
        for name, parameter in self.unflatten_parameters(theta).items():
            if name in self.pretrained_params and (
                self._has_pretrained_head or name.rpartition(".")[0] != self.head_name
            ):
                parameter.copy_(self.pretrained_params[name])
        return theta

    def unflatten_parameters(self, theta: Tensor) -> dict[str, Tensor]:
        """Return views of `theta` [P] with the names and shapes of the module's parameters."""
        return unflatten_parameters(theta, self._shapes)

    def get_state_dict(self, state: State) -> dict[str, Tensor]:
        """Return the module's state dict, as views of `state`, which is the agent's."""
        tensors = self.module.state_dict(keep_vars=True)
        constants = {name: value.detach() for name, value in tensors.items() if not value.requires_grad}
        return constants | self.unflatten_parameters(state["theta"])

    def __call__(self, theta: Tensor, observation: Tensor, **kwargs: Any) -> Tensor:
        """Return `module(observation, **kwargs)`, evaluated with the parameters `theta`."""
        params = self.unflatten_parameters(theta)  # no built-in network ties any, and the search for ties is slow
        return torch.func.functional_call(self.module, params, (observation,), kwargs, tie_weights=False)

    def extract_features(self, theta: Tensor, observation: Tensor) -> Tensor:
        """Return the input of `head`: [B, H], or [B, A, H] if `network.action_input` is true."""
        if self._feature_extractor is not None:
            params = {f"module.{name}": value for name, value in self.unflatten_parameters(theta).items()}
            return torch.func.functional_call(self._feature_extractor, params, (observation,), tie_weights=False)
        # A custom module has no `forward_features`, so a hook captures the input during a full forward pass.
        assert self.head is not None
        head_inputs: list[Tensor] = []
        with self.head.register_forward_pre_hook(lambda _, inputs: head_inputs.extend(inputs)):
            self(theta, observation)
        return head_inputs[0]

    def compute_jacobian(self, state: State, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradients [S, P] and the values [S] of `observations` [S, ...] at the agent's `state`."""
        return torch.vmap(self._compute_gradient, (None, 0))(state["theta"], observations)

    def set_normalization_stats(self, theta: Tensor, mean: Tensor, variance: Tensor) -> None:
        """Write the observation `mean` [D] and `variance` [D] into `theta`. Requires an `ObservationNormalizer`."""
        names, sizes = list(self._shapes), [shape.numel() for shape in self._shapes.values()]
        offset = sum(sizes[: names.index(f"{self.normalizer_name}.moments")])
        theta[offset : offset + 2 * len(mean)] = ObservationNormalizer.pack_stats(mean, variance)

    def build_module(self, seed: int) -> nn.Module:
        """Return a new module, as it is initialized for `seed`."""
        return build_seeded_module(self._module_fn, seed, self.device)

    def _compute_gradient(self, theta: Tensor, observation: Tensor) -> tuple[Tensor, Tensor]:
        return torch.func.grad_and_value(lambda theta: self(theta, observation[None])[0, 0])(theta)


class _FeatureExtractor(nn.Module):
    """Exposes `module.forward_features` as `forward`, the only method that `functional_call` can invoke."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module: Any = module

    def forward(self, observation: Tensor) -> Tensor:
        return self.module.forward_features(observation)


def build_seeded_module(module_fn: Callable[[], nn.Module], seed: int, device: torch.device | str) -> nn.Module:
    """Return `module_fn()` on `device`, in evaluation mode, with the global generators seeded from `seed`."""
    # Initialize on the CPU, so that a seed gives the same parameters on every device.
    with seed_global_rngs(derive_seeds(seed, "weights")[0]), torch.device("cpu"):
        return module_fn().eval().to(device)


def find_linear_layers(module: nn.Module) -> dict[str, nn.Linear]:
    """Return the `nn.Linear` layers of `module` by qualified name, in registration order."""
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, nn.Linear)}


def _get_trainable_parameters(module: nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in module.named_parameters() if value.requires_grad}
