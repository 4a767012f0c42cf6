"""Input layers: from encoded observations [B, ...] to float vectors [B, size]."""

import torch
from torch import Tensor, nn

from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import Observation
from deepvfa.rules import encode_one_hot


class Preprocessor(nn.Module):
    """The base class of input layers."""

    size: int  # the number of output features


class FlattenObservation(Preprocessor):
    """Scales images to [0, 1], maps a state index to its `state_features` or to one-hot, and flattens the rest."""

    table: Tensor | None

    def __init__(self, env_spec: EnvSpec) -> None:
        super().__init__()
        self.env_spec, self.size = env_spec, env_spec.size
        table = None if env_spec.state_features is None else torch.tensor(env_spec.state_features, dtype=env_spec.dtype)
        self.register_buffer("table", table, persistent=False)

    def forward(self, observation: Observation) -> Tensor:
        observation = self.env_spec.flatten_observations(observation)
        if not self.env_spec.is_discrete:
            return observation
        state_index = observation[:, 0].long()
        if self.table is None:
            return encode_one_hot(state_index, self.size).to(observation.dtype)
        return self.table[state_index]


class ObservationNormalizer(Preprocessor):
    """(observation - mean) / std, clipped to [-CLIP_LIMIT, CLIP_LIMIT].

    The statistics are stored in `moments`, a parameter that receives no gradient. They are therefore part of theta,
    and are copied with it into target networks, checkpoints and exported models.
    """

    CLIP_LIMIT = 10

    def __init__(self, inputs: Preprocessor) -> None:
        super().__init__()
        self.inputs, self.size, self.moments = inputs, inputs.size, nn.Parameter(torch.zeros(2 * inputs.size))

    @staticmethod
    def pack_stats(mean: Tensor, variance: Tensor) -> Tensor:
        """Return the value of `moments` [2 * size]: `mean`, then the log standard deviation."""
        return torch.cat([mean, (variance + 1e-12).log() / 2])

    def forward(self, observation: Observation) -> Tensor:
        mean, log_std = self.moments.detach().chunk(2)
        return ((self.inputs(observation) - mean) * (-log_std).exp()).clamp(-self.CLIP_LIMIT, self.CLIP_LIMIT)


class StateActionFeatures(Preprocessor):
    """Outputs features [B, A, size] for every action, so that the following layers compute q(s, a).

    The action is appended one-hot. If `use_blocks` is true, as for a linear model, the action instead selects which
    of A blocks holds the observation features, and the other blocks are zero.
    """

    def __init__(self, inputs: Preprocessor, num_actions: int, use_blocks: bool) -> None:
        super().__init__()
        self.inputs, self.num_actions, self.use_blocks = inputs, num_actions, use_blocks
        self.size = inputs.size * num_actions if use_blocks else inputs.size + num_actions

    def forward(self, observation: Observation) -> Tensor:
        x = self.inputs(observation)
        actions = torch.eye(self.num_actions, dtype=x.dtype, device=x.device)
        if self.use_blocks:
            return (actions[:, :, None] * x[:, None, None]).flatten(2)
        return torch.cat([x[:, None].expand(-1, self.num_actions, -1), actions.expand(x.shape[0], -1, -1)], dim=-1)
