import pytest
import torch
from scipy import stats

from deepvfa import rules
from deepvfa.core.rng import create_rng
from deepvfa.replay import FrameStackReplayBuffer, PrioritizedSampler, ReplayBuffer
from tests.support.replay import iter_frame_transitions, make_frame_stack_spec, read_transition_tuple


def fill_sampler(buffer_class, capacity, num_envs, step_count, done_probability=0.0):
    """Return a sampler and its state after `step_count` steps, and a function that adds one more step."""
    sampler = PrioritizedSampler(buffer_class(make_frame_stack_spec((4, 2, 2)), capacity, num_envs))
    state, transitions = sampler.init_state(), iter_frame_transitions(num_envs, done_probability)

    def add_step():
        sampler.add_transition(state, next(transitions)._asdict())

    for _ in range(step_count):
        add_step()
    return sampler, state, add_step


@pytest.mark.parametrize("exponent", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("capacity", "step_count", "done_probability"), [(22, 4, 0), (22, 30, 0), (22, 30, 0.9), (4, 9, 1), (2, 3, 1)]
)
def test_prioritized_sampler_samples_in_proportion_to_priority(capacity, step_count, done_probability, exponent):
    sampler, state, _ = fill_sampler(FrameStackReplayBuffer, capacity, 2, step_count, done_probability)
    stored_indices = read_transition_tuple(sampler.source, state).reward.long()
    errors = (1 + stored_indices % 7) * (-1.0) ** stored_indices
    sampler.update_priorities(state, {"index": stored_indices}, errors, {"priority_exponent": torch.tensor(exponent)})
    indices, priorities = sampler.sample_indices(state, create_rng(0, "test"), 20_000)
    unique_indices, counts = indices.unique(return_counts=True)
    assert unique_indices.tolist() == stored_indices.tolist()
    probabilities = errors.abs().double() ** exponent / (errors.abs().double() ** exponent).sum()
    assert stats.chisquare(counts, 20_000 * probabilities).pvalue > 1e-3
    weights = (len(stored_indices) * probabilities[indices - stored_indices[0]]) ** -0.6
    hyperparameters = {"beta_start": 0.4, "beta_end": 0.8, "lr_steps": torch.tensor(100)}  # beta is 0.6 at step 50
    actual_weights = sampler.compute_importance_weights({"priority": priorities}, hyperparameters, torch.tensor(50))
    torch.testing.assert_close(actual_weights, (weights / weights.max()).float())


def test_prioritized_sampler_returns_newest_transition_when_rounding_selects_empty_slot(monkeypatch):
    sampler, state, _ = fill_sampler(ReplayBuffer, 9, 1, step_count=2)
    monkeypatch.setattr(rules, "sample_categorical", lambda _, uniform_samples: torch.full(uniform_samples.shape, 2))
    indices, priorities = sampler.sample_indices(state, create_rng(0, "test"), 1)
    assert (indices.tolist(), priorities.tolist()) == ([1], [1])


def test_prioritized_sampler_gives_new_transition_maximum_priority():
    sampler, state, add_step = fill_sampler(ReplayBuffer, 9, 1, step_count=2)
    batch, errors = {"index": torch.tensor([0, 1])}, torch.tensor([1.0, 50.0])
    sampler.update_priorities(state, batch, errors, {"priority_exponent": torch.tensor(0.5)})
    add_step()
    assert state["priorities"]["storage"]["values"][:4].tolist() == pytest.approx([1, 50**0.5, 50**0.5, 0], rel=1e-5)
