"""Replay buffers, which store transitions, and samplers, which select the transitions of each update."""

from deepvfa.core.spaces import EnvSpec
from deepvfa.replay.buffer import ColumnSpecs, ReplayBuffer
from deepvfa.replay.frame_buffer import FrameStackReplayBuffer
from deepvfa.replay.prioritized import PrioritizedSampler
from deepvfa.replay.samplers import LatestSampler, NStepSampler, Sampler, UniformSampler, add_discount

__all__ = [
    "ColumnSpecs",
    "FrameStackReplayBuffer",
    "LatestSampler",
    "NStepSampler",
    "PrioritizedSampler",
    "ReplayBuffer",
    "Sampler",
    "UniformSampler",
    "add_discount",
    "build_replay_buffer",
]


def build_replay_buffer(
    env_spec: EnvSpec, capacity: int, num_envs: int, extra_fields: ColumnSpecs | None = None
) -> ReplayBuffer:
    """Return the most compact buffer for the observations of `env_spec`. The parameters are `ReplayBuffer`'s."""
    buffer_type = FrameStackReplayBuffer if env_spec.frame_stack > 1 else ReplayBuffer
    return buffer_type(env_spec, capacity, num_envs, extra_fields)
