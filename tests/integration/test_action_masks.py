"""Action masks in training, evaluation, logged data and saved policies. `RecordingEnv` fails on an invalid action."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import deepvfa
from tests.support.outputs import load_final_theta
from tests.support.space_envs import RecordingEnv

SHORT_RUN = ["steps=24", "num_envs=2", "compile=false", "progress=false", "eval.episodes=3"]
REPLAY = "algo.replay_capacity=64 algo.warmup_steps=12 algo.batch_size=8 algo.update_every=4 algo.updates=1"


def train(directory, overrides="", env=RecordingEnv, **kwargs):
    eval_overrides = [] if overrides.startswith("algo=td ") else ["eval.epsilon=0.5"]
    return deepvfa.train(*SHORT_RUN, *eval_overrides, *overrides.split(), env=env, run_dir=directory, **kwargs)


@pytest.mark.parametrize(
    "overrides",
    [
        f"algo=dqn {REPLAY} algo.double=false",
        f"algo=rainbow {REPLAY}",
        f"algo=sarsa {REPLAY} algo.epsilon_end=1",
        "algo=pqn algo.rollout=4 algo.minibatches=1 algo.epochs=1",
        "algo=expected_sarsa",
        "algo=q_lambda",
        f"algo=greedy_gq {REPLAY} network.normalize=true",
        "algo=lspi network=linear algo.iterations=2",
        "algo=td eval.states=3 eval.rollouts=2",
    ],
)
def test_algorithm_takes_only_valid_actions_and_stays_finite(overrides, tmp_path):
    run = train(tmp_path / "run", overrides)
    assert run.summary["status"] == "finished"
    assert load_final_theta(run).isfinite().all()


@pytest.mark.parametrize(
    "overrides",
    [
        "algo=lspi",
        "algo=fqi algo.iterations=4",
        *(
            f"algo={algo} optimizer=sgd algo.lr=0.5 algo.batch_size=32 steps=60 algo.warmup_steps=0 num_envs=1 "
            "algo.update_every=1 algo.updates=1 algo.lr_end_factor=1 algo.max_grad_norm=null"
            for algo in ("q_learning", "expected_sarsa", "dqn algo.target_every=1 algo.double=false")
        ),
    ],
)
def test_bootstrap_target_ignores_invalid_action(overrides, tmp_path):
    """In state 1, action 0 pays 10 and action 1 pays 1. Only action 1 is valid on arrival from state 0."""
    data = {
        "observation": [0, 1, 1],
        "action": [0, 0, 1],
        "reward": [0, 10, 1],
        "next_observation": [1, 0, 0],
        "terminated": [0, 1, 1],
        "action_mask": [[1, 0], [1, 1], [1, 1]],
        "next_action_mask": [[0, 1], [0, 0], [0, 0]],
        "num_states": 2,
    }
    overrides = [*overrides.split(), "network=tabular", "algo.gamma=0.5", "compile=false", "progress=false"]
    run = deepvfa.train(*overrides, data=data, run_dir=tmp_path / "run")
    assert deepvfa.load(run.path).values(0)[0] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("source", ["info", "method", "observation"])
def test_saved_transitions_have_the_masks_of_the_environment(source, tmp_path):
    transitions = []
    env = lambda: gymnasium.Wrapper(RecordingEnv(source=source, transitions=transitions))  # noqa: E731
    run = train(tmp_path / "run", "algo=q_learning num_envs=1 save_transitions=true eval.episodes=0", env)
    saved, expected = np.load(run.path / "transitions.npz"), transitions[-25:-1]  # the last step is not yet observed
    for name in ("action", "action_mask", "next_action_mask"):
        np.testing.assert_array_equal(saved[name], [transition[name] for transition in expected])


@pytest.fixture(scope="module")
def multi_discrete_run(tmp_path_factory):
    env = partial(RecordingEnv, action_space=spaces.MultiDiscrete([2, 3], start=[-1, 5]))
    return train(tmp_path_factory.mktemp("masks") / "run", "algo=q_learning save_transitions=true", env)


def test_policy_selects_best_valid_action_and_requires_a_mask(multi_discrete_run):
    policy, observation = deepvfa.load(multi_discrete_run.path), np.ones(3)
    worst_index = policy.values(observation).argmin()
    expected_action, mask = [worst_index // 3 - 1, worst_index % 3 + 5], np.arange(6) == worst_index
    assert policy.act(observation, action_mask=mask).tolist() == expected_action
    assert policy.act(observation, [0, 1, 0, 0, 1]).tolist() == [0, 7]
    assert policy.select_actions([observation] * 2, [mask, np.eye(6)[0]]).tolist() == [expected_action, [-1, 5]]
    for invalid_mask, message in [(None, "trained with action masks"), ([0] * 6, "no valid action"), ([1], "shape")]:
        with pytest.raises(deepvfa.InputError, match=message):
            policy.act(observation, invalid_mask)


def test_exported_policy_takes_masks_and_returns_environment_actions(multi_discrete_run, tmp_path):
    deepvfa.export_policy(multi_discrete_run.path, tmp_path / "policy.pt2")
    actions, _ = torch.export.load(tmp_path / "policy.pt2").module()(torch.ones(6, 3), torch.eye(6).bool())
    assert actions.tolist() == [[-1, 5], [-1, 6], [-1, 7], [0, 5], [0, 6], [0, 7]]


def test_logged_data_keeps_the_action_space_and_rejects_inconsistent_masks(multi_discrete_run, tmp_path):
    data = dict(np.load(multi_discrete_run.path / "transitions.npz"))
    train_on_data = partial(deepvfa.train, "algo=lspi", "progress=false", run_dir=tmp_path / "run")
    for name, message in [("action_mask", "action is not valid"), ("next_action_mask", "no valid action")]:
        with pytest.raises(deepvfa.InputError, match=f"{message}.* row 0"):
            train_on_data(data=data | {name: ~data[name] if name == "action_mask" else 0 * data[name]})
    run = train_on_data(data=data | {"action": np.stack([data["action"] // 3 - 1, data["action"] % 3 + 5], axis=1)})
    assert deepvfa.load(run.path).act(np.ones(3), np.eye(6)[5]).tolist() == [0, 7]


def test_mask_that_only_step_returns_is_not_ignored(tmp_path):
    class NoInitialMaskEnv(RecordingEnv):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {}

    with pytest.raises(deepvfa.InputError, match=r"at step 0 of an episode.*is missing"):
        train(tmp_path / "run", "algo=q_learning", partial(NoInitialMaskEnv, action_space=spaces.Discrete(2)))


def test_empty_mask_in_non_terminal_state_raises_error_naming_the_step(tmp_path):
    class DeadEndEnv(RecordingEnv):
        def step(self, action):
            *outputs, info = super().step(action)
            return *outputs, {"action_mask": info["action_mask"] * (self._step_count != 3)}

    with pytest.raises(deepvfa.InputError, match=r"at step 3 of an episode.*no valid action"):
        train(tmp_path / "run", "algo=q_learning", DeadEndEnv)
