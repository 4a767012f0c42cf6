"""Export of a policy and its preprocessing to torch.export or ONNX, as a program that runs without deepvfa."""

import importlib.util
import io
import logging
import math
import warnings
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces as gym
from torch import Tensor, nn

from deepvfa import rules
from deepvfa.core.actions import ACTION_MASK
from deepvfa.core.encoding import is_image_space, iter_leaf_spaces
from deepvfa.core.errors import InputError, format_missing_extra_message, get_first_line
from deepvfa.core.spaces import EnvSpec
from deepvfa.networks.custom import copy_module
from deepvfa.policies.trained import Policy
from deepvfa.runs.atomic_io import open_atomic


class ExportablePolicy(nn.Module):
    """A `Policy` as one traceable module, including the observation encoding."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.network = policy.network
        self.env_spec = policy.env_spec
        self.value_scale = policy.value_scale
        self.has_action_values = policy.learns == "q"
        self.leaf_spaces = dict(iter_leaf_spaces(policy.env_spec.observations))
        self.mask_name = _find_mask_input(policy.env_spec, self.leaf_spaces) if self.has_action_values else None

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Return (action [B, ...], values [B, A]), or (values [B],) for a model of state values.

        `inputs` are unencoded observations, one tensor [B, ...] per leaf of the observation space, and then any
        "action_mask" [B, A].
        """
        named_inputs = dict(zip([*self.leaf_spaces, ACTION_MASK], inputs, strict=False))
        leaves = self.env_spec.encode_observation_batch(inputs[: len(self.leaf_spaces)])
        outputs = self.network(leaves if self.env_spec.is_structured else leaves["observation"])
        if not self.has_action_values:
            return (outputs[:, 0] * self.value_scale,)
        mask = named_inputs[self.mask_name].flatten(1).bool() if self.mask_name else None
        return self._decode_actions(rules.select_greedy_action(outputs, mask)), outputs * self.value_scale

    def build_example_inputs(self) -> dict[str, Tensor]:
        """Return a batch of 2 for each input of `forward`, by name."""
        inputs = {name: _build_example_input(space) for name, space in self.leaf_spaces.items()}
        if self.mask_name == ACTION_MASK:
            inputs[ACTION_MASK] = torch.ones(2, self.env_spec.num_actions, dtype=torch.bool)
        return inputs

    def _decode_actions(self, indices: Tensor) -> Tensor:
        """Return the environment's actions [B, ...] for the action `indices` [B]."""
        actions = self.env_spec.actions
        if not actions.shape:
            return indices + int(actions.starts[0])
        return torch.tensor(actions.decode_actions(np.arange(actions.count)).tolist())[indices]


def _find_mask_input(env_spec: EnvSpec, leaf_spaces: dict[str, gym.Space]) -> str | None:
    """Return the name of the input that has the masks [B, A]: a Dict's own entry, a further input, or None."""
    entry_name = f"observation.{ACTION_MASK}"
    entry_size = math.prod(leaf_spaces[entry_name].shape or ()) if entry_name in leaf_spaces else 0
    if env_spec.mask_source == "observation" and entry_size == env_spec.num_actions:
        return entry_name
    return ACTION_MASK if env_spec.has_action_mask else None


def write_program(policy: Policy, output_path: Path) -> str:
    """Write `policy` to `output_path` (.pt2 or .onnx), and return a summary of its signature."""
    if output_path.suffix not in (".pt2", ".onnx"):
        raise InputError(f"the output path should end in .pt2, for torch.export, or in .onnx, but is {output_path}")
    is_onnx = output_path.suffix == ".onnx"
    if is_onnx and not importlib.util.find_spec("onnxscript"):
        raise InputError(format_missing_extra_message("onnx"))
    module = copy_module(ExportablePolicy(policy)).cpu().eval().requires_grad_(False)
    inputs = module.build_example_inputs()
    output_names = ["action", "values"] if module.has_action_values else ["values"]
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns about its own internals
        program = _export_program(module, tuple(inputs.values()))
        content = _serialize_onnx(program, list(inputs), output_names) if is_onnx else _serialize_pt2(program)
    with open_atomic(output_path) as file:
        file.write(content)
    input_signature = "; ".join(_format_input(name, example) for name, example in inputs.items())
    return f"Wrote {output_path}\ninputs   {input_signature}\noutputs  {', '.join(output_names)}"


def _build_example_input(space: gym.Space) -> Tensor:
    """Return a batch [2, *space.shape] of samples from the leaf space `space`, in the exported input's dtype."""
    samples = torch.as_tensor(np.stack([space.sample() for _ in range(2)]))
    return samples.float() if isinstance(space, gym.Box) and not is_image_space(space) else samples


def _export_program(module: nn.Module, example_inputs: tuple[Tensor, ...]) -> torch.export.ExportedProgram:
    """Return `module` traced on `example_inputs`, with a dynamic batch dimension."""
    batch_dimension = torch.export.Dim("batch")
    dynamic_shapes = (tuple({0: batch_dimension} for _ in example_inputs),)
    try:
        return torch.export.export(module, example_inputs, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        raise InputError(f"the network cannot be exported: {get_first_line(error)}") from error


def _format_input(name: str, example: Tensor) -> str:
    """Return the signature of one input, such as "observation: float32 [batch, 4]"."""
    dimensions = ", ".join(["batch", *map(str, example.shape[1:])])
    return f"{name}: {str(example.dtype).removeprefix('torch.')} [{dimensions}]"


def _serialize_pt2(program: torch.export.ExportedProgram) -> bytes:
    torch.export.save(program, file := io.BytesIO())
    return file.getvalue()


def _serialize_onnx(program: torch.export.ExportedProgram, input_names: list[str], output_names: list[str]) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns about each torchvision operator that it skips
    onnx_program = torch.onnx.export(program, input_names=input_names, output_names=output_names, verbose=False)
    assert onnx_program is not None
    return onnx_program.model_proto.SerializeToString()
