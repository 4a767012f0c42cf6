import gymnasium
import numpy as np
import pytest
import torch

from tests.support.configs import make_config
from tests.support.loops import make_loop
from tests.support.replay import get_stored_columns

# Mixed with random actions, each policy reaches its environment's state limits and terminal states.
HEURISTIC_POLICIES = {
    "cartpole": lambda observation: int(observation[2] + observation[3] > -0.05),
    "acrobot": lambda observation: 2 * int(observation[5] > 0),
    "mountain_car": lambda observation: 2 * int(observation[1] > 0),
}
ENV_NAMES = list(HEURISTIC_POLICIES)


@pytest.mark.slow
@pytest.mark.parametrize("name", ENV_NAMES)
def test_step_matches_gymnasium(name, float64):
    env_config, rng = make_config(f"env={name}").env, np.random.default_rng(0)
    env, reference_env = env_config.build_env(1), gymnasium.make(env_config.id)
    state, final_terminated_flags = env.init_state(0), set()
    for epsilon in (0, 0.3, 1):
        reference_env.reset()
        observation, done = env.get_observation(state)[0], False
        while not done:
            # Synchronize on every step, because Acrobot is chaotic.
            reference_env.unwrapped.state = state["physics"][0].numpy().copy()
            is_random = rng.random() < epsilon
            action = rng.integers(env.env_spec.num_actions) if is_random else HEURISTIC_POLICIES[name](observation)
            result = env.step(state, torch.tensor([action]))
            observation, reward, terminated, truncated, _ = reference_env.step(action)
            done = terminated or truncated
            np.testing.assert_allclose(result.final_observation[0], observation, rtol=1e-6, atol=1e-7)
            assert (result.reward, result.terminated, result.done) == (reward, terminated, done)
            if not done:
                np.testing.assert_allclose(state["physics"][0], reference_env.unwrapped.state, rtol=0, atol=1e-12)
        final_terminated_flags.add(terminated)
    assert final_terminated_flags == {True, False} or name == "cartpole"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("acrobot", [-3, -3, -12, -28], [3, 3, 12, 28]), ("mountain_car", [-1.2, -0.07], [0.6, 0.07])],
)
def test_position_and_velocity_limits_match_gymnasium(name, low, high, float64):
    env_config, rng = make_config(f"env={name}").env, np.random.default_rng(0)
    dynamics, reference_env = env_config.build_env(1).dynamics, gymnasium.make(env_config.id).unwrapped
    for physics, action in zip(rng.uniform(low, high, (500, len(low))), rng.integers(3, size=500), strict=True):
        reference_env.state = physics
        reference_env.step(action)
        next_physics = dynamics.step(torch.tensor(physics)[None], torch.tensor([action]), None)[0][0]
        np.testing.assert_allclose(next_physics, reference_env.state, rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", ENV_NAMES)
def test_initial_state_range_matches_gymnasium(name):
    env_config = make_config(f"env={name}").env
    env, reference_env = env_config.build_env(1000), gymnasium.make(env_config.id)
    actual = env.get_observation(env.init_state(0)).numpy()
    expected = np.array([reference_env.reset(seed=seed)[0] for seed in range(1000)])
    for reduction in (np.min, np.max):
        np.testing.assert_allclose(reduction(actual, axis=0), reduction(expected, axis=0), atol=2e-3)


def test_cartpole_distinguishes_termination_from_truncation_at_time_limit():
    env = make_config().env.build_env(2)
    state = env.init_state(0)
    state["elapsed"].fill_(499)
    state["physics"][0, 2] = 0.3  # beyond the angle limit
    result = env.step(state, torch.tensor([0, 0]))
    assert (result.terminated.tolist(), result.done.tolist()) == ([True, False], [True, True])
    assert result.final_observation[0, 2] > 0.29
    assert result.observation.abs().max() <= 0.05
    assert state["elapsed"].tolist() == [0, 0]


@pytest.mark.parametrize("name", ENV_NAMES)
def test_resample_transition_reproduces_stored_transition(name):
    loop = make_loop(f"env={name}", "algo.replay_capacity=200", "algo.warmup_steps=1000")
    loop.run_steps(200)
    stored = get_stored_columns(loop)
    resampled = loop.stepper.env.resample_transition(stored["observation"], stored["action"], None)
    torch.testing.assert_close(resampled, {column: stored[column] for column in resampled})
