"""A custom module as a function of theta and of its buffers, which are part of a run's state."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from deepvfa.core.tree import State
from deepvfa.networks.approximator import Approximator
from deepvfa.networks.custom import find_custom_network


class CustomApproximator(Approximator):
    """Here "buffers" are all registered tensors outside theta, including frozen parameters, by state dict name.

    Calls use the buffers that `bind_buffers` selects. `torch.func` forbids writing to a tensor that a transformed
    function captures, so each call writes to copies of the `mutable_names`, and the next call continues from those.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """The parameters are `Approximator`'s."""
        super().__init__(*args, **kwargs)
        self._prefix, self.custom_network = find_custom_network(self.module)
        self.rng_name = f"{self._prefix}rng_state"
        self._buffers, self._aliases = self._get_buffers(self.module), _find_aliases(self.module)
        self.mutable_names: set[str] = set()  # the buffers that a call may write to
        self._is_pure = True

    def mark_impure(self) -> None:
        """Allow for Python control flow, with which a call may write to any buffer, and which `vmap` cannot run."""
        self.mutable_names |= dict(self.module.named_buffers()).keys() & self._buffers.keys()
        self._is_pure = False

    def copy_buffers(self, module: torch.nn.Module | None = None) -> State:
        """Return copies of the buffers of `module`, by default the one that was built for seed 0."""
        return {name: tensor.detach().clone() for name, tensor in self._get_buffers(module or self.module).items()}

    def init_buffers(self, seed: int) -> State:
        """Return the initial buffers for `seed`, and give the module the Python attributes for `seed`."""
        module = self.build_module(seed)
        buffers = self.copy_buffers(module)
        self.load_buffers(buffers, module.state_dict() | self.pretrained_params)
        return buffers

    def load_buffers(self, buffers: State, state_dict: Mapping[str, Tensor]) -> None:
        """Copy the entries of `state_dict` that are not trainable into `buffers`, and into the module's attributes."""
        for name in buffers.keys() & state_dict.keys():
            buffers[name].copy_(state_dict[name])
        self.custom_network.load_attributes(state_dict, self._prefix)

    @contextmanager
    def bind_buffers(self, buffers: State, is_training: bool = False) -> Iterator[State]:
        """Within the block, calls start from `buffers`, which they leave unchanged. Yields their current values."""
        previous_buffers, self._buffers = self._buffers, dict(buffers)
        self.module.train(is_training)
        try:
            yield self._buffers
        finally:
            self._buffers = previous_buffers
            self.module.eval()

    def get_state_dict(self, state: State) -> dict[str, Tensor]:
        # A buffer that started as None is not in `state`. Only impure code has one, and the module holds its value.
        buffers = {
            tensor: state["buffers"].get(name, tensor.detach())
            for name, tensor in self._get_buffers(self.module).items()
        }
        tensors = self.module.state_dict(keep_vars=True)  # has every name of a tensor that layers share
        return super().get_state_dict(state) | {
            name: buffers[tensor] for name, tensor in tensors.items() if tensor in buffers
        }

    def __call__(self, theta: Tensor, observation: Tensor, **kwargs: Any) -> Tensor:
        copies = {name: self._buffers[name].clone() for name in sorted(self.mutable_names)}
        tensors = self.unflatten_parameters(theta) | self._buffers | copies
        outputs = self.call_module(tensors, observation, **kwargs)
        self._buffers.update({name: tensors[name].detach() for name in copies})
        return outputs

    def call_module(self, tensors: State, observation: Tensor, **kwargs: Any) -> Tensor:
        """Return the module's output with `tensors`, and replace the entry of each buffer that it assigns to."""
        # With `tie_weights`, a layer that is registered twice would keep `tensors` after the call.
        tensors |= {alias: tensors[name] for alias, name in self._aliases.items() if name in tensors}
        return torch.func.functional_call(self.module, tensors, (observation,), kwargs, tie_weights=False)

    def compute_jacobian(self, state: State, observations: Tensor) -> tuple[Tensor, Tensor]:
        with self.bind_buffers(state["buffers"]):
            if self._is_pure:
                with suppress(RuntimeError):  # `vmap` does not support some layers, such as `nn.GRU`
                    return super().compute_jacobian(state, observations)
            rows = [self._compute_gradient(state["theta"], observation) for observation in observations]
        return torch.stack([gradient for gradient, _ in rows]), torch.stack([value for _, value in rows])

    def _get_buffers(self, module: torch.nn.Module) -> State:
        prefixes = (f"{self._prefix}module.", self.rng_name)
        tensors = dict(module.named_parameters()) | dict(module.named_buffers())
        return {
            name: tensor for name, tensor in tensors.items() if name.startswith(prefixes) and name not in self._shapes
        }


def _find_aliases(module: torch.nn.Module) -> dict[str, str]:
    """Return the first name of each tensor that several attributes share, by the name of each later attribute."""
    first_names: dict[Tensor, str] = {}
    aliases = {}
    for prefix, layer in module.named_modules():
        for iter_tensors in (layer.named_parameters, layer.named_buffers):
            for name, tensor in iter_tensors(prefix, recurse=False, remove_duplicate=False):
                if first_names.setdefault(tensor, name) != name:
                    aliases[name] = first_names[tensor]
    return aliases
