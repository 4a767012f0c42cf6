"""Samplers: which stored transitions an update learns from. All of it is traceable code."""

from abc import ABC, abstractmethod
from typing import Protocol

import torch
from torch import Tensor

from deepvfa.core.tree import Batch, State
from deepvfa.replay.buffer import ReplayBuffer


class TransitionSource(Protocol):
    """Stored transitions: a `ReplayBuffer` or a `TransitionDataset`."""

    @property
    def nbytes(self) -> int:
        """The memory that each run needs for it."""

    def init_state(self) -> State: ...
    def add_transition(self, state: State, transition: Batch) -> None: ...
    def sample_indices(self, state: State, rng_state: Tensor, count: int) -> Tensor: ...
    def get_transitions(self, state: State, indices: Tensor) -> Batch: ...


def add_discount(batch: Batch, gamma: Tensor) -> Batch:
    """Return `batch` with the column "discount" [B]: `gamma`, or 0 where the episode terminated."""
    return batch | {"discount": gamma * ~batch["terminated"]}


class Sampler[Source: TransitionSource](ABC):
    """Samples batches from `source`. Its `state` is the state of `source`, plus any subtree of its own."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def init_state(self) -> State:
        return self.source.init_state()

    def add_transition(self, state: State, transition: Batch) -> None:
        """Store `transition`, one step of each environment, and make it available for sampling."""
        self.source.add_transition(state, transition)

    @abstractmethod
    def sample_batch(self, state: State, rng_state: Tensor, batch_size: int, gamma: Tensor) -> Batch:
        """Return the columns [B, ...] of `batch_size` transitions, with "discount". It advances `rng_state`."""

    def compute_importance_weights(self, batch: Batch, hyperparameters: State, env_steps: Tensor) -> Tensor | float:
        """Return the weights [B] that correct the losses of `batch` for non-uniform sampling, or 1."""
        return 1

    def update_priorities(self, state: State, batch: Batch, errors: Tensor, hyperparameters: State) -> None:  # noqa: B027
        """Record the `errors` [B] of `batch`, if sampling depends on them."""


class LatestSampler(Sampler[ReplayBuffer]):
    """No replay: the batch is the whole buffer, oldest first, which holds the transitions since the last update."""

    def sample_batch(self, state: State, rng_state: Tensor, batch_size: int, gamma: Tensor) -> Batch:
        return add_discount(self.source.get_transitions(state, self.source.get_all_indices(state)), gamma)


class UniformSampler(Sampler[TransitionSource]):
    """Samples uniformly, with replacement."""

    def sample_batch(self, state: State, rng_state: Tensor, batch_size: int, gamma: Tensor) -> Batch:
        indices = self.source.sample_indices(state, rng_state, batch_size)
        return add_discount(self.source.get_transitions(state, indices), gamma)


class NStepSampler(Sampler[ReplayBuffer]):
    """Samples uniformly, and merges each transition with the `n_step` - 1 that follow it."""

    def __init__(self, source: ReplayBuffer, n_step: int) -> None:
        super().__init__(source)
        self.n_step = n_step

    def sample_batch(self, state: State, rng_state: Tensor, batch_size: int, gamma: Tensor) -> Batch:
        return self.get_n_step_transitions(state, self.source.sample_indices(state, rng_state, batch_size), gamma)

    def get_n_step_transitions(self, state: State, indices: Tensor, gamma: Tensor) -> Batch:
        """Return the n-step transitions that start at `indices` [B].

        Each spans k steps: `n_step`, or fewer at the end of its episode or of the buffer. "reward" is their discounted
        sum, "next_observation" is that of the last step, and "discount" is gamma^k, or 0 at termination.
        """
        buffer, stride = self.source, self.source.num_envs
        offsets = torch.arange(self.n_step, device=indices.device)
        step_indices = indices[:, None] + offsets * stride
        steps = buffer.get_columns(state, step_indices, ("reward", "terminated", "done"))
        is_last = steps["terminated"] | steps["done"] | (step_indices >= (state["written"] - 1) * stride)
        last_offset = torch.where(is_last, offsets, self.n_step - 1).amin(-1)
        first_step = buffer.get_transitions(state, indices)
        last_step = buffer.get_transitions(state, indices + last_offset * stride)
        return first_step | {
            "reward": torch.where(offsets <= last_offset[:, None], gamma**offsets * steps["reward"], 0).sum(-1),
            "next_observation": last_step["next_observation"],
            "discount": gamma ** (last_offset + 1) * ~last_step["terminated"],
        }
