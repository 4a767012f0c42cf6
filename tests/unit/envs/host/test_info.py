from functools import partial

import numpy as np
import pytest

import deepvfa
from deepvfa.envs.host import info
from deepvfa.envs.host.vector import SerialVectorEnv, SubprocessVectorEnv
from tests.support.scripted_envs import ScriptedEnv, collect_steps


class AlternatingSuccessEnv(ScriptedEnv):
    """Every second episode succeeds, from the first if the seed is even. Only a success has the flag."""

    def __init__(self):
        super().__init__(info=self.get_info)

    def reset(self, *, seed=None, options=None):
        self.episode_index = self.episode_index + 1 if seed is None else seed
        return super().reset(seed=seed)

    def get_info(self, step):
        return {"step": step} | ({"is_success": np.True_} if self.episode_index % 2 == 0 else {})


@pytest.mark.parametrize("vector_env_type", [SerialVectorEnv, SubprocessVectorEnv])
def test_metrics_are_means_since_last_call(vector_env_type):
    env = vector_env_type(AlternatingSuccessEnv, 3, ["step"])
    collect_steps(env, [0, 1, 3], 13)
    assert env.pop_info_metrics() == pytest.approx({"train/success_rate": 4 / 9, "info/step": 31 / 13})
    assert env.pop_info_metrics() == {}
    np.testing.assert_array_equal(env.get_success_flags(), [1, np.nan, np.nan])


@pytest.mark.parametrize("vector_env_type", [SerialVectorEnv, SubprocessVectorEnv])
def test_invalid_or_missing_value_warns_once(vector_env_type, monkeypatch):
    warned_keys, values = [], [np.ones(3), "text", np.array([5.0]), lambda: None]
    monkeypatch.setattr(info.logger, "warning", lambda message, key, *_: warned_keys.append(key))
    env_fn = partial(ScriptedEnv, info=lambda step: {"mixed": values[step - 1], "is_success": np.ones(2)})
    env = vector_env_type(env_fn, 2, ["mixed", "missing"])
    collect_steps(env, [0, 1], 8)
    assert env.pop_info_metrics() == {"info/mixed": 5}
    assert warned_keys == ["mixed", "missing"]


def test_run_logs_success_rates_and_info_values(tmp_path):
    env_fn = partial(ScriptedEnv, info=lambda step: {"is_success": step == 4, "speed": 3})
    overrides = ["algo=q_learning", "steps=16", "num_envs=1", "eval.episodes=2", "env.log_info=[speed]"]
    metrics = deepvfa.train(*overrides, env=env_fn, run_dir=tmp_path / "run").summary["metrics"]
    assert [metrics[tag] for tag in ("train/success_rate", "eval/success_rate", "info/speed")] == [1, 1, 3]
