"""Generates transitions for replay buffers, and reads them back."""

import itertools

import gymnasium
import numpy as np
import torch

from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import Transition


def read_all_transitions(buffer, buffer_state):
    """Return every column of every stored transition, oldest first."""
    indices = torch.arange(buffer_state["oldest"] * buffer.num_envs, buffer_state["written"] * buffer.num_envs)
    return buffer.get_transitions(buffer_state, indices)


def read_transition_tuple(buffer, buffer_state):
    """Return the stored transitions as one batched `Transition`, oldest first."""
    columns = read_all_transitions(buffer, buffer_state)
    return Transition(*(columns[field] for field in Transition._fields))


def get_stored_columns(loop, run_index=0):
    """Return `read_all_transitions` for the replay buffer of one run of `loop`."""
    return read_all_transitions(loop.agent.sampler.source, loop.states[run_index]["agent"]["memory"])


def get_stored_transitions(loop, run_index=0):
    """Return `read_transition_tuple` for the replay buffer of one run of `loop`."""
    return read_transition_tuple(loop.agent.sampler.source, loop.states[run_index]["agent"]["memory"])


def make_frame_stack_spec(shape):
    """Return the `EnvSpec` of uint8 frame stacks of `shape` [frames, height, width], with 6 actions."""
    return EnvSpec(gymnasium.spaces.Box(0, 255, shape, np.uint8), gymnasium.spaces.Discrete(6), frame_stack=shape[0])


def iter_frame_transitions(num_envs, done_probability, seed=0):
    """Yield one `Transition` of random [4, 2, 2] frame stacks per step. Each reward is the transition's index."""
    generator = torch.Generator().manual_seed(seed)

    def push_frame(stack):
        frame = torch.randint(1, 256, (num_envs, 1, 2, 2), generator=generator, dtype=torch.uint8)
        return torch.cat([stack[:, 1:], frame], dim=1)

    zero_stack = torch.zeros(num_envs, 4, 2, 2, dtype=torch.uint8)
    observation, indices = push_frame(zero_stack), torch.arange(num_envs)
    while True:
        terminated, done = torch.rand(2, num_envs, generator=generator) < done_probability
        next_observation = push_frame(observation)
        yield Transition(observation, indices % 6, indices.float(), next_observation, terminated, done)
        observation = torch.where(done[:, None, None, None], push_frame(zero_stack), next_observation)
        indices = indices + num_envs


def fill_buffer(buffer, step_count, done_probability):
    """Add `step_count` steps of `iter_frame_transitions` to a new state. Return the state and the transitions."""
    buffer_state = buffer.init_state()
    transitions = list(itertools.islice(iter_frame_transitions(buffer.num_envs, done_probability), step_count))
    for transition in transitions:
        buffer.add_transition(buffer_state, transition._asdict())
    return buffer_state, transitions
