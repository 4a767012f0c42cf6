"""User-defined networks."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any, Literal, Self

import torch
from pydantic import ConfigDict
from torch import Tensor, nn

from deepvfa.core.errors import InputError, get_first_line
from deepvfa.core.global_rng import seed_global_rngs
from deepvfa.core.rng import create_rng
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.user_code import ImportTargetConfig
from deepvfa.networks.attributes import get_attributes, set_attributes
from deepvfa.networks.preprocessing import FlattenObservation
from deepvfa.networks.training_mode import TraceableTrainingMode

ATTRIBUTE_PREFIX = "attributes."  # of the state dict entries that hold the result of `get_attributes`


class CustomNetwork(nn.Module):
    """Calls `module` with float inputs: images as [B, C, H, W] in [0, 1], and other observations as [B, D].

    Its state dict also has the plain attributes and the non-persistent buffers of `module`.
    """

    rng_state: Tensor  # for dropout

    def __init__(self, env_spec: EnvSpec, module: nn.Module) -> None:
        super().__init__()
        self.inputs = FlattenObservation(env_spec)
        self.module = module
        self.input_shape = get_input_shape(env_spec)
        self.register_buffer("rng_state", create_rng(torch.initial_seed(), "dropout"), persistent=False)
        # A layer that was put in evaluation mode within a training module, such as a pretrained encoder, stays in it.
        self._eval_layers = [layer for layer in module.modules() if module.training and not layer.training]
        self.converted_names: list[str] = []  # of the tensors that were made persistent buffers
        self.register_state_dict_post_hook(_save_attributes)
        self.register_load_state_dict_pre_hook(_load_attributes)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self._eval_layers:
            layer.training = False
        return self

    def convert_to_buffers(self, names: list[str]) -> None:
        """Register the tensors of `module` with the qualified `names` as buffers, so that each run has its own."""
        for name in names:
            layer_name, _, key = name.rpartition(".")
            layer = self.module.get_submodule(layer_name)
            if not (tensor := getattr(layer, key)).requires_grad:
                # `spectral_norm`, `prune` and `weight_norm` recompute their weight at each call, so it is not saved.
                is_saved = not (hasattr(layer, f"{key}_orig") or hasattr(layer, f"{key}_g"))
                delattr(layer, key)
                layer.register_buffer(key, tensor.clone(), persistent=is_saved)
                self.converted_names += [f"module.{name}"] if is_saved else []

    def load_attributes(self, state_dict: Mapping[str, Tensor], prefix: str) -> None:
        """Assign the attributes in `state_dict`, where the names of this module's entries start with `prefix`."""
        prefix += ATTRIBUTE_PREFIX
        set_attributes(self.module, {name.removeprefix(prefix): value for name, value in state_dict.items()})

    def forward(self, observation: Tensor) -> Tensor:
        with TraceableTrainingMode(self.rng_state) if self.training else nullcontext():
            outputs = self.module(self.inputs(observation).unflatten(1, self.input_shape))
        return outputs[:, None] if outputs.ndim == 1 else outputs


def find_custom_network(module: nn.Module) -> tuple[str, CustomNetwork]:
    """Return the state dict prefix and the outermost `CustomNetwork` of `module`, which must have one."""
    name, layer = next((name, layer) for name, layer in module.named_modules() if isinstance(layer, CustomNetwork))
    return f"{name}.".removeprefix("."), layer


def _save_attributes(network: CustomNetwork, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for path, value in get_attributes(network.module).items():
        state_dict[f"{prefix}{ATTRIBUTE_PREFIX}{path}"] = value


def _load_attributes(network: CustomNetwork, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    network.load_attributes(state_dict, prefix)
    for name in [name for name in state_dict if name.startswith(prefix + ATTRIBUTE_PREFIX)]:
        del state_dict[name]
    for name in network.converted_names:  # checkpoints before release 0.5.0 lack them
        state_dict.setdefault(prefix + name, network.get_buffer(name))


def get_input_shape(env_spec: EnvSpec) -> tuple[int, ...]:
    """Return the shape of one input of a custom module, without the batch dimension."""
    return (env_spec.size,) if env_spec.is_discrete else env_spec.shape


class CustomNetworkConfig(ImportTargetConfig):
    """`_target_` names an `nn.Module` or a factory `(shape, outputs, **kwargs)`. The extra keys are its `kwargs`."""

    model_config = ConfigDict(extra="allow")
    user_object_keyword = "network"

    name: Literal["custom"]

    def build_network(self, env_spec: EnvSpec, num_outputs: int, use_bfloat16: bool = False) -> nn.Module:
        input_shape = get_input_shape(env_spec)
        module = self._build_module(input_shape, num_outputs)
        with seed_global_rngs(0):
            second_module = self._build_module(input_shape, num_outputs)
        if {*module.modules(), *module.parameters()} & {*second_module.modules(), *second_module.parameters()}:
            module = copy_module(module)  # it has layers that belong to the caller, which must stay unchanged
        network = CustomNetwork(env_spec, module.to(torch.get_default_device())).eval()
        unsaved_names = _list_unsaved_tensors(module)
        _validate_output_shape(network, env_spec, num_outputs)
        network.convert_to_buffers(unsaved_names)
        return network

    def _build_module(self, input_shape: tuple[int, ...], num_outputs: int) -> nn.Module:
        target = self.resolve_target()
        try:
            module = target if isinstance(target, nn.Module) else target(input_shape, num_outputs, **self.get_kwargs())
        except TypeError as error:
            raise InputError(
                "the network factory is called with an input shape and a number of outputs, "
                f"here {input_shape} and {num_outputs}: {error}"
            ) from error
        if not isinstance(module, nn.Module) or not any(parameter.requires_grad for parameter in module.parameters()):
            raise InputError(
                f"the network should be an nn.Module with trainable parameters, not {type(module).__name__}"
            )
        return module


def copy_module[Module: nn.Module](module: Module) -> Module:
    """Return a deep copy. It also accepts computed tensors, as `weight_norm` has, and iterators, which it shares."""
    memo: dict[int, object] = {}
    for value in (value for layer in module.modules() for value in vars(layer).values()):
        if isinstance(value, Iterator):
            memo[id(value)] = value
        elif isinstance(value, Tensor) and not value.is_leaf:
            memo[id(value)] = value.detach().clone().requires_grad_()
    return copy.deepcopy(module, memo)


def _list_unsaved_tensors(module: nn.Module) -> list[str]:
    """Return the qualified names of the plain tensor attributes and the non-persistent buffers of `module`."""
    saved_names = module.state_dict().keys()
    return [name for name, _ in module.named_buffers(remove_duplicate=False) if name not in saved_names] + [
        f"{layer_name}.{key}".removeprefix(".")
        for layer_name, layer in module.named_modules()
        for key, value in vars(layer).items()
        if isinstance(value, Tensor)
    ]


def _validate_output_shape(network: CustomNetwork, env_spec: EnvSpec, num_outputs: int) -> None:
    batch_size = num_outputs + 1  # differs from `num_outputs`, so that transposed outputs are detected
    try:
        with torch.no_grad():
            output_shape = network(torch.zeros(batch_size, *env_spec.shape, dtype=env_spec.dtype)).shape
    except (RuntimeError, AttributeError) as error:
        expected_shape = ", ".join(map(str, network.input_shape))
        raise InputError(
            f"the network should take inputs [B, {expected_shape}] and return a tensor: {get_first_line(error)}"
        ) from error
    if output_shape != (batch_size, num_outputs):
        raise InputError(
            f"the network returned shape {list(output_shape)} for a batch of {batch_size}, "
            f"expected [{batch_size}, {num_outputs}]; end it with nn.Linear(..., {num_outputs})"
        )
