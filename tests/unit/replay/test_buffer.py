import itertools

import pytest
import torch

from deepvfa.core.transition import Transition
from deepvfa.replay import FrameStackReplayBuffer, ReplayBuffer
from tests.support.replay import iter_frame_transitions, make_frame_stack_spec, read_transition_tuple


@pytest.mark.parametrize("buffer_class", [ReplayBuffer, FrameStackReplayBuffer])
@pytest.mark.parametrize(("capacity", "num_envs"), [(1, 1), (8, 1), (8, 3), (70, 2)])
@pytest.mark.parametrize("done_probability", [0, 0.1, 0.5, 1])
def test_buffer_stores_newest_transitions_exactly(buffer_class, capacity, num_envs, done_probability):
    buffer = buffer_class(make_frame_stack_spec((4, 2, 2)), capacity, num_envs)
    buffer_state, history = buffer.init_state(), []
    for storage in buffer_state["storage"].values():
        storage.fill_(1)  # compilation leaves arbitrary values in storage
    for transition in itertools.islice(iter_frame_transitions(num_envs, done_probability), 90):
        buffer.add_transition(buffer_state, transition._asdict())
        history.append(transition)
        stored = read_transition_tuple(buffer, buffer_state)
        stored_count, max_count = len(stored.action), min(len(history), buffer.row_count) * num_envs
        expected = Transition(*(torch.cat(field)[-stored_count:] for field in zip(*history, strict=True)))
        torch.testing.assert_close(stored, expected, atol=0, rtol=0)
        if buffer_class is ReplayBuffer or done_probability == 0:
            assert stored_count == max_count
        else:
            assert max_count / 2 <= stored_count <= max_count
