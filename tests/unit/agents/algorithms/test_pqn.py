import pytest
import torch

import deepvfa
from tests.support.agents import select_rows
from tests.support.loops import make_loop
from tests.support.replay import get_stored_transitions


def test_pqn_regresses_on_peng_returns_with_each_transition_once_per_epoch(float64):
    loop = make_loop(
        *("algo=pqn", "algo.rollout=11", "algo.epochs=2", "algo.minibatches=3", "algo.gamma=0.9", "algo.lam=0.6"),
        *("env=gymnasium", "env.id=CartPole-v1", "+env.kwargs.max_episode_steps=14", "num_envs=3"),
    )
    loop.run_steps(33 * 3)
    agent, state = loop.agent, loop.states[0]["agent"]
    rollout_theta = state["theta"].clone()
    loop.run_steps(33)
    stored, batches, returns = get_stored_transitions(loop), agent.sample_batches(state), {}
    assert loop.updates == 4 * 6
    assert (stored.done & ~stored.terminated).any()
    for i in reversed(range(33)):
        bootstrap_value = agent.network(rollout_theta, stored.next_observation[i][None]).max()
        if i < 30 and not stored.done[i]:
            bootstrap_value = 0.6 * returns[i + 3] + 0.4 * bootstrap_value
        returns[i] = stored.reward[i] + 0.9 * bootstrap_value * ~stored.terminated[i]
    first_epoch, second_epoch = (batches["index"] - 99).view(2, 33).tolist()
    assert sorted(first_epoch) == sorted(second_epoch) == list(range(33))
    assert first_epoch != second_epoch
    expected_returns = torch.stack([returns[i] for i in first_epoch + second_epoch])
    torch.testing.assert_close(batches["return"].flatten(), expected_returns)

    indices = first_epoch[:11]
    values = agent.network(state["theta"], stored.observation[indices])[range(11), stored.action[indices]]
    expected_loss = (batches["return"][0] - values).square().mean() / 2
    torch.testing.assert_close(agent.update_parameters(state, select_rows(batches, 0))["train/loss"], expected_loss)


def test_pqn_raises_input_error_when_minibatches_do_not_divide_rollout(tmp_path):
    with pytest.raises(deepvfa.InputError, match=r"algo\.minibatches=7 should divide"):
        deepvfa.train("algo=pqn", "algo.minibatches=7", run_dir=tmp_path / "run")
