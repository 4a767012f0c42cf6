"""The Python state of a custom network that a state dict omits, such as its closure variables and globals."""

import logging
import zlib
from collections.abc import Mapping
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from deepvfa.core.errors import InputError
from deepvfa.engine.python_state import PythonSnapshot
from deepvfa.engine.saved_variables import SavedVariables, list_unsaved_names
from deepvfa.networks.custom import ATTRIBUTE_PREFIX, CustomNetwork, find_custom_network

logger = logging.getLogger(__name__)

# Within a `CustomNetwork`'s entries of a state dict.
CHECKSUM_PREFIX = f"{ATTRIBUTE_PREFIX}checksum of "
VARIABLES_KEY = f"{ATTRIBUTE_PREFIX}changed variables"


class CapturedState:
    """Saves the variables of `network` that change after this call, and a checksum of each array that does not."""

    def __init__(self, network: nn.Module) -> None:
        self._prefix, self._layer = find_custom_network(network)
        self._variables = SavedVariables({"network": self._layer.module})
        self._initial_checksums = _compute_checksums(self._layer)

    def get_state_dict(self) -> dict[str, Tensor]:
        entries = {
            self._prefix + CHECKSUM_PREFIX + name: torch.tensor(checksum)
            for name, checksum in _compute_checksums(self._layer).items()
            if self._initial_checksums.get(name) == checksum
        }
        if serialized := self._variables.serialize_changes():
            entries[self._prefix + VARIABLES_KEY] = torch.frombuffer(bytearray(serialized.encode()), dtype=torch.uint8)
        return entries

    def restore_variables(self, state_dict: Mapping[str, Tensor], device: torch.device | str) -> None:
        """Assign the variables in `state_dict`, to continue training."""
        self._variables.restore_changes(_get_serialized_variables(state_dict), device)


def bind_saved_variables(network: nn.Module, state_dict: Mapping[str, Tensor], device: torch.device | str) -> None:
    """Make the newly built `network` compute with the variables in `state_dict`.

    Other policies and the caller may share closure variables and globals, so these are assigned only during a call.
    """
    if not (serialized := _get_serialized_variables(state_dict)):
        return
    layer = find_custom_network(network)[1]
    variables = SavedVariables({"network": layer.module})
    values = variables.decode_differences(serialized, device)
    variables.swap_values({key: values.pop(key) for key in list(values) if key.startswith("network.")})

    def swap_shared_values(*_: object) -> None:
        values.update(variables.swap_values(values))

    if values:
        layer.register_forward_pre_hook(swap_shared_values)
        layer.register_forward_hook(swap_shared_values, always_call=True)
    for name in list_unsaved_names(serialized)[:1]:
        _warn_unsaved_variable(name)


def validate_captured_tensors(network: nn.Module, state_dict: Mapping[str, Tensor]) -> None:
    """Raise InputError if `network`, which has loaded `state_dict`, reads other tensors than it did in training."""
    if any(CHECKSUM_PREFIX in key for key in state_dict):
        prefix, layer = find_custom_network(network)
        for name, checksum in _compute_checksums(layer).items():
            if int(state_dict.get(prefix + CHECKSUM_PREFIX + name, checksum)) != checksum:
                raise InputError(
                    f"the network reads '{name}', which has other values than in training; "
                    "recreate those values, and make it a tensor attribute of the module to have it saved"
                )


def _compute_checksums(layer: CustomNetwork) -> dict[str, int]:
    """Return, by name, a checksum of the unregistered tensors and arrays that `layer` can reach."""
    checksums: dict[str, int] = {}
    registered_ids = set(map(id, [*layer.parameters(), *layer.buffers()]))
    for name, value in PythonSnapshot({"network": layer.module}).values:
        if isinstance(value, Tensor) and not (id(value) in registered_ids or value.requires_grad):
            value = value.detach().to_dense().cpu().contiguous().flatten().view(torch.uint8).numpy()
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            checksums[name] = checksums.get(name, 0) + zlib.crc32(value.tobytes())
    return checksums


def _get_serialized_variables(state_dict: Mapping[str, Tensor]) -> str:
    entries = (entry for key, entry in state_dict.items() if key.endswith(VARIABLES_KEY))
    return next((entry.numpy().tobytes().decode() for entry in entries), "")


@cache  # each evaluation of a run loads the network
def _warn_unsaved_variable(name: str) -> None:
    logger.warning(
        "The network uses '%s', whose type cannot be saved, so the loaded policy has its current value. "
        "To have it restored, hold it as a number, an array, or a container of these.",
        name,
    )
