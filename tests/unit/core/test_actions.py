"""Flattened action spaces, the forms of their masks, and the fixes that unsupported spaces name."""

import re

import numpy as np
import pytest
import torch
from gymnasium import spaces

from deepvfa import rules
from deepvfa.core.actions import FlatActionSpace
from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec
from tests.support.configs import make_config
from tests.support.space_envs import VECTOR, RecordingEnv, list_actions


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [1, 2]], start=[[1, -2], [0, 4]]),
        spaces.MultiBinary([2, 2]),
    ],
)
def test_indices_enumerate_every_action_in_row_major_order(space):
    actions = FlatActionSpace(space)
    decoded = [actions.decode_action(index) for index in range(actions.count)]
    np.testing.assert_array_equal(decoded, list_actions(space))
    assert all(map(space.contains, decoded))


@pytest.mark.parametrize("mask", [[0, 0, 0, 1, 0, 1], [[0, 0, 0], [1, 0, 1]], [0, 1, 1, 0, 1], ([0, 1], [1, 0, 1])])
def test_every_form_of_mask_gives_the_same_actions(mask):
    assert FlatActionSpace(spaces.MultiDiscrete([2, 3])).parse_mask(mask, "info").nonzero()[0].tolist() == [3, 5]


def test_ambiguous_mask_is_per_dimension_only_from_action_masks_method():
    actions = FlatActionSpace(spaces.MultiBinary(2))
    assert actions.parse_mask([0, 1, 1, 0], "method").nonzero()[0].tolist() == [2]
    with pytest.raises(ValueError, match="could be"):
        actions.parse_mask([0, 1, 1, 0], "info")


def test_masked_epsilon_greedy_samples_from_its_probabilities():
    q, mask = torch.tensor([[9.0, 1, 2, 9]]), torch.tensor([[False, True, True, False]])
    uniform_samples = torch.cartesian_prod(*[torch.arange(10) / 10] * 2).T
    actions = rules.sample_epsilon_greedy(q.expand(100, -1), 0.4, uniform_samples, mask.expand(100, -1))
    assert actions.bincount(minlength=4).tolist() == [0, 20, 80, 0]
    assert rules.compute_epsilon_greedy_probabilities(q, 0.4, mask)[0].tolist() == pytest.approx([0, 0.2, 0.8, 0])


def test_too_many_actions_raise_input_error():
    with pytest.raises(InputError, match="65,536"):
        EnvSpec(VECTOR, spaces.MultiBinary(64))


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (VECTOR, spaces.Box(-1, 1, (2,))),
        (spaces.Dict(mission=spaces.Text(5), position=VECTOR), spaces.Discrete(2)),
        (spaces.Tuple([spaces.Sequence(VECTOR), VECTOR]), spaces.Discrete(2)),
        (spaces.Text(5), spaces.Discrete(2)),
    ],
)
def test_unsupported_space_names_a_wrapper_that_fixes_it(observations, actions):
    with pytest.raises(InputError) as error_info:
        EnvSpec(observations, actions)
    override = re.search(r"'(env\.wrappers=.*)'", str(error_info.value))[1]
    env = RecordingEnv(observations, source=None)
    env.action_space = actions
    env = make_config("env=gymnasium", "env.id=unused", override).env.wrappers[0].wrap_env(env)
    env_spec = EnvSpec(env.observation_space, env.action_space)
    assert env_spec.encode_observation(env.reset(seed=0)[0]).shape == env_spec.shape


def test_serialized_action_space_keeps_its_dtype():
    space = spaces.MultiDiscrete([2, 3], np.int8)
    assert space.contains(EnvSpec.from_dict(EnvSpec(VECTOR, space).to_dict()).decode_action(5))
