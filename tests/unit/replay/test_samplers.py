import pytest
import torch
from scipy import stats

from deepvfa.core.rng import create_rng
from deepvfa.replay import (
    FrameStackReplayBuffer,
    LatestSampler,
    NStepSampler,
    ReplayBuffer,
    UniformSampler,
    add_discount,
)
from tests.support.replay import fill_buffer, make_frame_stack_spec, read_transition_tuple

BUFFER_CLASSES = [ReplayBuffer, FrameStackReplayBuffer]
GAMMA = torch.tensor(0.5)


def test_add_discount_is_zero_at_termination_and_gamma_at_truncation():
    batch = {"terminated": torch.tensor([False, True, False]), "done": torch.tensor([False, True, True])}
    assert add_discount(batch, GAMMA)["discount"].tolist() == [0.5, 0, 0.5]
    assert "discount" not in batch


@pytest.mark.parametrize("step_count", [3, 4, 8])
def test_latest_sampler_returns_whole_buffer_oldest_first(step_count):
    buffer = ReplayBuffer(make_frame_stack_spec((4, 2, 2)), 6, 2)
    buffer_state, history = fill_buffer(buffer, step_count, done_probability=0.5)
    batch = LatestSampler(buffer).sample_batch(buffer_state, create_rng(0, "test"), 6, GAMMA)
    assert batch["reward"].tolist() == list(range(2 * step_count - 6, 2 * step_count))
    terminated = torch.cat([step.terminated for step in history[-3:]])
    assert torch.equal(batch["discount"], torch.where(terminated, 0, GAMMA))


def test_n_step_sampler_equals_uniform_sampler_for_one_step():
    buffer = ReplayBuffer(make_frame_stack_spec((4, 2, 2)), 16, 2)
    buffer_state, _ = fill_buffer(buffer, 13, done_probability=0.3)
    n_step_batch, uniform_batch = (
        sampler.sample_batch(buffer_state, create_rng(0, "test"), 100, GAMMA)
        for sampler in (NStepSampler(buffer, 1), UniformSampler(buffer))
    )
    torch.testing.assert_close(n_step_batch, uniform_batch, atol=0, rtol=0)


@pytest.mark.parametrize("buffer_class", BUFFER_CLASSES)
@pytest.mark.parametrize("step_count", [1, 5, 13])
def test_uniform_sampler_is_uniform_over_stored_transitions(buffer_class, step_count):
    buffer = buffer_class(make_frame_stack_spec((4, 2, 2)), 16, 2)
    buffer_state, _ = fill_buffer(buffer, step_count, done_probability=0.3)
    batch = UniformSampler(buffer).sample_batch(buffer_state, create_rng(0, "test"), 5000, GAMMA)
    indices, counts = batch["reward"].unique(return_counts=True)
    assert indices.tolist() == read_transition_tuple(buffer, buffer_state).reward.tolist()
    assert stats.chisquare(counts).pvalue > 1e-3
    expected = buffer.get_transitions(buffer_state, batch["reward"].long())
    torch.testing.assert_close(batch, expected | {"discount": torch.where(expected["terminated"], 0, GAMMA)})


@pytest.mark.parametrize("buffer_class", BUFFER_CLASSES)
@pytest.mark.parametrize(("capacity", "num_envs", "step_count"), [(8, 1, 13), (30, 3, 2), (30, 3, 47)])
def test_n_step_returns_stop_at_episode_end_and_newest_transition(buffer_class, capacity, num_envs, step_count):
    buffer = buffer_class(make_frame_stack_spec((4, 2, 2)), capacity, num_envs)
    buffer_state, history = fill_buffer(buffer, step_count, done_probability=0.2)
    indices = torch.arange(buffer_state["oldest"] * num_envs, step_count * num_envs)
    batch = NStepSampler(buffer, 3).get_n_step_transitions(buffer_state, indices, GAMMA)
    for i, (row, env_index) in enumerate(divmod(index, num_envs) for index in indices.tolist()):
        reward, discount = 0, 1
        for step in history[row : row + 3]:
            reward += discount * step.reward[env_index]
            discount *= GAMMA * (not step.terminated[env_index])
            if step.done[env_index] or step.terminated[env_index]:
                break
        assert (batch["reward"][i], batch["discount"][i]) == (reward, discount)
        assert torch.equal(batch["observation"][i], history[row].observation[env_index])
        assert torch.equal(batch["next_observation"][i], step.next_observation[env_index])
