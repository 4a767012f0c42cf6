from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from deepvfa import InputError
from deepvfa.envs.host.vector import SerialVectorEnv, SubprocessVectorEnv
from deepvfa.evaluation.video import validate_renderable
from tests.support.configs import make_config
from tests.support.scripted_envs import ScriptedEnv, collect_steps, make_env_config

FRAME_SPACE = spaces.Box(0, 255, (1, 2, 2), np.uint8)


def take_step(*args, **kwargs):
    return collect_steps(SerialVectorEnv(partial(ScriptedEnv, *args, **kwargs), 1), [0], 1)[0]


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (FRAME_SPACE, np.full((1, 2, 2), 0.5), "uint8 cannot represent its float64 value 0.5"),
        (FRAME_SPACE, np.full((1, 2, 2), 256), "uint8 cannot represent its int64 value 256"),
        (FRAME_SPACE, np.full((1, 2, 2), np.nan), "uint8 cannot represent"),
        (spaces.Discrete(3), 1.5, "int64 cannot represent"),
        (spaces.MultiBinary(2), [0.5, 1], "int8 cannot represent"),
        (spaces.Dict(a=spaces.Tuple([spaces.Discrete(3)])), {"a": (0.5,)}, "int64 cannot represent"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2), np.float32), r"its shape is \(3, 2\)"),
        (spaces.Box(0, 1, (2,)), 0.5, r"its shape is \(\)"),
        (spaces.Box(0, 1, (1,)), [1j], "its dtype is complex128"),
    ],
)
def test_observation_that_encoding_would_change_raises_input_error(space, observation, message):
    with pytest.raises(InputError, match=message):
        take_step(space, observation=lambda _: observation)


def test_observation_of_other_dtype_is_accepted_if_cast_is_exact():
    assert take_step(FRAME_SPACE, observation=lambda _: np.full((1, 2, 2), 200.0)).observation.sum() == 800


@pytest.mark.parametrize("name", ["reward", "terminated", "truncated"])
@pytest.mark.parametrize("value", [None, "1", np.ones(2), [1], torch.ones(2, 2), np.ma.masked], ids=repr)
def test_non_scalar_reward_or_flag_raises_one_line(name, value):
    with pytest.raises(InputError, match=rf"^the environment returned {name}=.*; step must return one \w+$"):
        take_step(**{name: lambda _: value})


def test_zero_dimensional_tensors_are_converted():
    result = take_step(reward=lambda _: torch.tensor(2.5, requires_grad=True), terminated=lambda _: torch.tensor(True))
    assert (result.reward[0], result.terminated[0], result.done[0]) == (2.5, True, True)


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.wrappers.RecordEpisodeStatistics], ids=["bare", "wrapped"])
@pytest.mark.parametrize(
    "methods",
    [
        {"step": lambda self, action: (np.zeros(1), 1.0, False, {})},
        {"reset": lambda self: np.zeros(1)},
        {"reset": lambda self, **_: np.zeros(1)},
        {"reset": lambda self, **_: np.zeros(2)},
        {"reset": lambda self, **_: None},
    ],
    ids=["four_values", "no_seed", "no_info", "no_info_and_size_2", "none"],
)
def test_old_gym_api_raises_input_error(methods, wrap):
    env_type = type("LegacyEnv", (ScriptedEnv,), methods)
    with pytest.raises(InputError, match=r"Gymnasium API.*truncated"):
        make_env_config(lambda: wrap(env_type())).build_env(1)


@pytest.mark.parametrize("vector_env_type", [SerialVectorEnv, SubprocessVectorEnv])
def test_reused_array_keeps_final_observation(vector_env_type):
    def make_env():
        array = np.zeros(1, np.float32)
        return ScriptedEnv(observation=lambda step: array.fill(step) or array)

    result = collect_steps(vector_env_type(make_env, 2), [0, 1], 4)[-1]
    assert (result.final_observation.tolist(), result.observation.tolist()) == ([[4], [4]], [[0], [0]])


class AnsiEnv(ScriptedEnv):
    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def __init__(self, render_mode=None, is_strict=False):
        super().__init__()
        assert not is_strict or render_mode in (None, "ansi")
        self.render_mode = render_mode

    def render(self):
        return "text"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("entry_point", [AnsiEnv, partial(AnsiEnv, is_strict=True), lambda: AnsiEnv()])
def test_missing_rgb_array_mode_raises_input_error(entry_point, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Ansi-v0", gymnasium.envs.registration.EnvSpec("Ansi-v0", entry_point))
    with pytest.raises(InputError, match=r"cannot be rendered.*rgb_array"):
        validate_renderable(make_config("env=gymnasium", "env.id=Ansi-v0").env)
