import numpy as np
import pytest

import deepvfa
from deepvfa.core.spaces import EnvSpec
from tests.support.configs import make_toy_env_overrides
from tests.support.toy_envs import RandomObservationEnv


@pytest.mark.parametrize("kind", ["dict", "tuple", "multi", "image"])
def test_loaded_policy_encodes_observations_as_in_training(kind, train_short_run):
    env = RandomObservationEnv(kind)
    overrides = [f"network={'nature' if kind == 'image' else 'mlp'}", "steps=54", "algo.replay_capacity=100"]
    run = train_short_run(*make_toy_env_overrides("RandomObservation", kind=kind), *overrides)
    policy, observation = deepvfa.load(run.path), env.reset(seed=0)[0]
    expected = EnvSpec(env.observation_space, env.action_space).encode_observation(observation)
    np.testing.assert_equal(policy.env_spec.encode_observation(observation), expected)
    assert policy.act(observation) == policy.values(observation).argmax()


def test_act_raises_input_error_for_wrong_observation_shape():
    policy = deepvfa.load("dqn_cartpole")
    with pytest.raises(deepvfa.InputError, match=r"one observation of shape \(4,\)"):
        policy.act(np.zeros((2, 4)))
