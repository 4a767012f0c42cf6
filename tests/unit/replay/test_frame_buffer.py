import pytest
import torch

from deepvfa.replay import FrameStackReplayBuffer, build_replay_buffer
from tests.support.replay import fill_buffer, make_frame_stack_spec, read_transition_tuple


def test_frame_buffer_keeps_full_capacity_with_typical_episode_length():
    buffer = FrameStackReplayBuffer(make_frame_stack_spec((4, 2, 2)), 1000, 2)
    buffer_state, _ = fill_buffer(buffer, 1200, done_probability=0.01)
    assert len(read_transition_tuple(buffer, buffer_state).action) == 1000


@pytest.mark.parametrize("num_envs", [1, 64])
def test_frame_buffer_fits_one_million_atari_transitions_in_7_5_gb(num_envs):
    buffer = build_replay_buffer(make_frame_stack_spec((4, 84, 84)), 1_000_000, num_envs)
    with torch.device("meta"):
        allocated_bytes = sum(storage.nbytes for storage in buffer.init_state()["storage"].values())
    assert 84 * 84 * 1_000_000 < allocated_bytes == buffer.nbytes < 7.5e9
