import sys

import gymnasium
import numpy as np
import pytest

import deepvfa
from deepvfa.core.spaces import EnvSpec
from tests.support.configs import make_config, make_toy_env_overrides
from tests.support.toy_envs import RandomObservationEnv


def encode_observation(kind, observation):
    env = RandomObservationEnv(kind)
    return EnvSpec(env.observation_space, env.action_space).encode_observation(observation)


@pytest.mark.parametrize(
    ("kind", "observation", "expected"),
    [
        ("tuple", (3, np.array([1, 0])), [0, 0, 1, 1, 0]),
        ("multi", np.array([1, 1]), [1, 0, 0, 0, 1]),
    ],
)
def test_composite_observation_is_encoded_as_flat_vector(kind, observation, expected):
    assert encode_observation(kind, observation).tolist() == expected


def test_dict_with_image_is_encoded_as_dict_of_arrays():
    encoded = encode_observation("dict", {"a": [0.5, 0, -1], "z": [[0, 255], [255, 0]]})
    np.testing.assert_equal(encoded, {"observation.a": [0.5, 0, -1], "observation.z": [[[0, 255], [255, 0]]]})


def test_image_observation_is_encoded_with_channels_first():
    image = np.random.default_rng(0).integers(256, size=(42, 38, 3), dtype=np.uint8)
    np.testing.assert_array_equal(encode_observation("image", image)[2], image[..., 2])


def test_unbounded_observation_is_not_scaled():
    env = make_config("env=gymnasium", "env.id=CartPole-v1").env.build_host_env(1)
    np.testing.assert_array_equal(env.reset([7])[0], gymnasium.make("CartPole-v1").reset(seed=7)[0])


@pytest.mark.slow
def test_wrappers_from_config_are_applied_and_recorded_in_protocol(train_short_run):
    wrappers = [
        "{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:7}",
        "{_target_:gymnasium.wrappers.ClipReward,max_reward:0.5}",
    ]
    run = train_short_run(*make_toy_env_overrides("UnlimitedCounter"), f"env.wrappers=[{','.join(wrappers)}]")
    assert run.objective == 3.5
    assert "TimeLimit{'max_episode_steps': 7}" in run.summary["protocol"]


def test_missing_box2d_raises_input_error_with_install_command(monkeypatch, tmp_path):
    for module_name in [name for name in sys.modules if "box2d" in name.lower()]:
        monkeypatch.delitem(sys.modules, module_name)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(deepvfa.InputError, match="scripts/install-box2d"):
        deepvfa.train(env="lunar_lander", run_dir=tmp_path / "run")
