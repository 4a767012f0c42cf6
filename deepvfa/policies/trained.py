"""A trained policy, loaded from a checkpoint."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym
from pydantic import TypeAdapter
from torch import Tensor, nn

from deepvfa import rules
from deepvfa.core.actions import ACTION_MASK
from deepvfa.core.errors import InputError, build_untrusted_code_error, get_first_line
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import Observation
from deepvfa.core.tree import tree_map
from deepvfa.core.user_code import NO_USER_OBJECTS, UserObjects, bind_user_object
from deepvfa.networks import AnyNetworkConfig, QNetworkConfig, build_network
from deepvfa.networks.approximator import build_seeded_module
from deepvfa.policies.captured import bind_saved_variables, validate_captured_tensors
from deepvfa.runs.checkpoint import Checkpoint
from deepvfa.runs.directory import find_checkpoint

NetworkSource = nn.Module | Callable[..., nn.Module]  # a custom module, or a function that makes one

_NETWORK_SCHEMA: TypeAdapter[AnyNetworkConfig] = TypeAdapter(AnyNetworkConfig)


class Policy:
    """The value function of a checkpoint, and its greedy policy if it has action values. It needs no environment."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device | str = "cpu",
        trust: bool = False,
        user_objects: UserObjects = NO_USER_OBJECTS,
    ) -> None:
        """A custom network is `user_objects["network"]`, or else is imported, which needs `trust`."""
        self.config = checkpoint.config
        self.learns = checkpoint.learns  # "q" or "v"
        self.steps = checkpoint.steps
        self.score = checkpoint.score
        self.env_spec = EnvSpec.from_dict(checkpoint.spaces)
        self.normalizer_state = checkpoint.get_normalizer_state()
        self.device = device
        return_variance = checkpoint.state.get("agent/normalizer/returns/variance")
        self.value_scale = 1.0 if return_variance is None else rules.compute_reward_scale(return_variance).item()

        network_dict = self.config["network"]
        if network_dict["name"] == "nature":
            # So that the actions do not depend on the hardware that trained or loads the policy.
            network_dict = network_dict | {"precision": "float32"}
        self.network_config = bind_user_object(_NETWORK_SCHEMA.validate_python(network_dict), user_objects)
        import_target = self.network_config.find_import_target() if self.network_config.name == "custom" else None
        if import_target and not trust:
            raise build_untrusted_code_error(import_target)
        output_spec = QNetworkConfig.from_algo_config(self.config["algo"]) if self.learns == "q" else None
        # Seed 0 gives the tensors that checkpoints before release 0.5.0 omit: the plain attributes of a custom module.
        self.network = build_seeded_module(
            lambda: build_network(self.network_config, self.env_spec, output_spec), 0, device
        )
        bind_saved_variables(self.network, checkpoint.weights, device)
        try:
            self.network.load_state_dict(_add_tied_parameters(checkpoint.weights, self.network))
        except RuntimeError as error:
            raise InputError(f"the saved parameters do not fit the network: {' '.join(str(error).split())}") from None
        validate_captured_tensors(self.network, checkpoint.weights)

    def values(self, observation: Any) -> np.ndarray:
        """Return q(s, .) [A], or v(s) [], for one `observation` in the environment's own format. It ignores masks."""
        values = self.compute_batch_values(self._encode_observations([observation]))[0].numpy() * self.value_scale
        return values if self.learns == "q" else values.reshape(())

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the greedy valid action for one `observation`. All are in the environment's own format."""
        return self.env_spec.decode_action(int(self._select_indices([observation], [action_mask])[0]))

    def select_actions(self, observations: Any, action_masks: Any = None) -> np.ndarray:
        """Return the greedy valid actions [B, ...] for a batch, with one of `action_masks` for each observation.

        `observations` is an array [B, ...], a list, or a Dict or Tuple of batches, as vector environments return.
        """
        rows = _split_batch(self.env_spec.observations, observations)
        masks = [None] * len(rows) if action_masks is None else list(action_masks) if np.iterable(action_masks) else []
        if len(masks) != len(rows):
            raise InputError(f"action_masks should have a mask for each of the {len(rows)} observations")
        return self.env_spec.actions.decode_actions(self._select_indices(rows, masks))

    def validate_action_values(self) -> None:
        """Raise InputError if this policy has only state values."""
        if self.learns == "v":
            raise InputError(f"algo={self.config['algo']['name']} learns state values, which select no action")

    def compute_batch_values(self, encoded_observations: Observation) -> Tensor:
        """Return q [B, A] or v [B, 1] on the CPU, not multiplied by `value_scale`. The argument is arrays [B, ...]."""
        with torch.no_grad():
            return self.network(self.to_network_input(encoded_observations)).cpu()

    def to_network_input(self, encoded_observations: Observation) -> Observation:
        """Return the arrays `encoded_observations` [B, ...] as the tensors that `network` takes."""
        arrays = (
            encoded_observations if isinstance(encoded_observations, dict) else {"observation": encoded_observations}
        )
        leaves = {
            name: torch.as_tensor(arrays[name]).to(self.device, encoding.dtype)
            for name, encoding in self.env_spec.encodings.items()
        }
        return leaves if self.env_spec.is_structured else leaves["observation"]

    def _select_indices(self, observations: list[Any], masks: list[Any]) -> np.ndarray:
        """Return the greedy action indices [B], given B unencoded `observations` and their `masks`, each optional."""
        self.validate_action_values()
        if not observations:
            return np.zeros(0, np.int64)
        q = self.compute_batch_values(self._encode_observations(observations))
        if not self.env_spec.has_action_mask and all(mask is None for mask in masks):
            return rules.select_greedy_action(q).numpy()
        flat_masks = np.stack([self._parse_mask(*pair) for pair in zip(observations, masks, strict=True)])
        return rules.select_greedy_action(q, torch.from_numpy(flat_masks)).numpy()

    def _parse_mask(self, observation: Any, mask: Any) -> np.ndarray:
        """Return the boolean mask [A] of one `observation`: `mask`, or else the observation's own entry."""
        source = self.env_spec.mask_source
        if mask is None and source and isinstance(observation, Mapping):
            mask = observation.get(ACTION_MASK)
        if mask is None:
            reason = "the policy was trained with action masks" if source else "other observations have one"
            raise InputError(f"action_mask is missing, but {reason}; pass the environment's mask")
        try:
            flat_mask = self.env_spec.actions.parse_mask(mask, source)
        except ValueError as error:
            raise InputError(f"action_mask is invalid: {get_first_line(error)}") from None
        if not flat_mask.any():
            raise InputError("action_mask has no valid action, expected at least one")
        return flat_mask

    def _encode_observations(self, observations: list[Any]) -> dict[str, np.ndarray]:
        """Validate and encode `observations`, and return them as one batch."""
        return tree_map(lambda *rows: np.stack(rows), *map(self._encode_observation, observations))

    def _encode_observation(self, observation: Any) -> dict[str, np.ndarray]:
        space = self.env_spec.observations
        if space.shape is not None and (shape := np.shape(observation)) != space.shape:
            is_single_element = {shape, space.shape} == {(), (1,)}  # a scalar, or a list of one
            if not is_single_element:
                raise InputError(f"expected one observation of shape {space.shape}, but got shape {shape}")
        if self.env_spec.is_discrete and not space.contains(np.int64(observation)):
            raise InputError(f"expected an observation in {space}, but got {observation}")
        try:
            return self.env_spec.encode_leaves(observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(f"the observation does not fit the policy's space: {get_first_line(error)}") from None


def _split_batch(space: gym.Space, batch: Any) -> list[Any]:
    """Return the observations of `batch`. For a Tuple space, a tuple holds batches, and a list holds observations."""
    try:
        if isinstance(space, gym.Dict) and isinstance(batch, Mapping):
            columns = [_split_batch(subspace, batch[key]) for key, subspace in space.items()]
            return [dict(zip(space, row, strict=True)) for row in zip(*columns, strict=True)]
        if isinstance(space, gym.Tuple) and isinstance(batch, tuple):
            return list(zip(*(_split_batch(*pair) for pair in zip(space, batch, strict=True)), strict=True))
        return list(batch.numpy(force=True) if isinstance(batch, Tensor) else batch)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"observations is not a batch of the policy's space: {get_first_line(error)}") from None


def _add_tied_parameters(state_dict: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Return `state_dict` with every name of each parameter that layers share. A checkpoint has only the first."""
    first_names = {parameter: name for name, parameter in network.named_parameters()}
    aliases = {name: first_names[parameter] for name, parameter in network.named_parameters(remove_duplicate=False)}
    return {
        name: state_dict[first_name] for name, first_name in aliases.items() if first_name in state_dict
    } | state_dict


def load(path: str | PathLike[str], network: NetworkSource | None = None, trust: bool = False) -> Policy:
    """Return the policy of `path`: a run directory, a checkpoint file, or the name of a pretrained policy.

    No code that the file names is run. For a custom network, pass it again as `network`, or allow its import with
    `trust`.
    """
    user_objects = {} if network is None else {"network": network}
    return Policy(Checkpoint.from_path(find_checkpoint(path)), trust=trust, user_objects=user_objects)
