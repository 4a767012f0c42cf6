"""A replay buffer for frame stacks that stores each frame once."""

import torch
from torch import Tensor

from deepvfa.core.spaces import EnvSpec
from deepvfa.core.tree import STORAGE, Batch, State, TensorSpec
from deepvfa.replay.buffer import ColumnSpecs, ReplayBuffer

MIN_MEAN_EPISODE_STEPS = 32


class FrameStackReplayBuffer(ReplayBuffer):
    """Stores frames in a second ring buffer. A transition stores the indices of its frame and its episode's first.

    An episode of n steps has n + 1 frames, so the frame buffer is slightly longer than the transition buffer. If
    episodes average fewer than `MIN_MEAN_EPISODE_STEPS` steps it still fills first, and the transitions whose frames
    it overwrites are dropped early.
    """

    def __init__(
        self, env_spec: EnvSpec, capacity: int, num_envs: int, extra_fields: ColumnSpecs | None = None
    ) -> None:
        super().__init__(env_spec, capacity, num_envs, extra_fields)
        self.stack_size = env_spec.frame_stack
        self.frame_slot_count = self.row_count + self.row_count // MIN_MEAN_EPISODE_STEPS + self.stack_size + 1

    def init_state(self) -> State:
        # For each environment: the index of its current frame, and of the first frame of its episode.
        counters = {name: torch.zeros(self.num_envs, dtype=torch.int64) for name in ("frame", "first_frame")}
        return super().init_state() | counters

    def add_transition(self, state: State, transition: Batch) -> None:
        columns = dict(transition)
        new_frames = torch.stack([columns.pop("observation")[:, -1], columns.pop("next_observation")[:, -1]], dim=1)
        frame_index, offsets = state["frame"], torch.arange(2, device=new_frames.device)
        env_indices = torch.arange(self.num_envs, device=new_frames.device)
        # Within an episode, the first of the two frames is already stored. Writing it again avoids a branch.
        slot_indices = (frame_index[:, None] + offsets) % self.frame_slot_count
        state[STORAGE]["frames"].index_put_((slot_indices, env_indices[:, None]), new_frames)
        self._write_row(state, columns | {"frame": frame_index, "first_frame": state["first_frame"]})

        # The frame buffer advanced by at most two slots, so at most the two oldest rows lost a frame.
        oldest_frames = state[STORAGE]["frame"][(state["oldest"] + offsets) % self.row_count] - (self.stack_size - 1)
        overwritten_row_count = (oldest_frames <= frame_index + 1 - self.frame_slot_count).any(dim=1).sum()
        state["oldest"].copy_(torch.minimum(state["oldest"] + overwritten_row_count, state["written"] - 1))

        frame_index.add_(1 + transition["done"].long())
        state["first_frame"].copy_(torch.where(transition["done"], frame_index, state["first_frame"]))

    def get_transitions(self, state: State, indices: Tensor) -> Batch:
        columns = self.get_columns(state, indices, (*self._get_non_observation_specs(), "frame", "first_frame"))
        frame_indices = columns.pop("frame")[:, None] + torch.arange(1 - self.stack_size, 2, device=indices.device)
        is_in_episode = frame_indices >= columns.pop("first_frame")[:, None]
        frames = state[STORAGE]["frames"][frame_indices % self.frame_slot_count, indices[:, None] % self.num_envs]
        frames = frames * is_in_episode[..., None, None]  # [B, stack_size + 1, H, W]
        return columns | {"observation": frames[:, :-1], "next_observation": frames[:, 1:]}

    def _get_storage_specs(self) -> ColumnSpecs:
        indices = TensorSpec((self.row_count, self.num_envs), torch.int64)
        frames = TensorSpec((self.frame_slot_count, self.num_envs, *self.env_spec.shape[1:]), self.env_spec.dtype)
        return {"frames": frames, "frame": indices, "first_frame": indices} | self._get_non_observation_specs()
