"""The adapter that evaluates a tensor environment on the host."""

import numpy as np

from deepvfa.envs.tensor.base import TensorEnvHostAdapter
from tests.support.configs import make_config


def collect_observations(seeds):
    env = TensorEnvHostAdapter(make_config("env=cartpole").env.build_env(len(seeds)))
    observations = [env.reset(seeds).copy()]
    for _ in range(15):  # past the end of the first episode
        env.step_async(np.zeros(len(seeds), np.int64))
        observations.append(env.step_wait().observation.copy())
    return np.stack(observations, axis=1)


def test_episodes_of_each_copy_depend_only_on_its_seed():
    first, second = collect_observations([1, 2, 3]), collect_observations([3, 1])
    np.testing.assert_allclose(first[[2, 0]], second, atol=1e-6)
    assert not np.allclose(first[0], first[1])
