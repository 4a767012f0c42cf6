"""DQN's update and schedule, against reference values and an implementation on `torch.optim`."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from deepvfa.core.transition import Transition
from deepvfa.networks.mlp import MLP
from tests.support.agents import make_small_agent, select_rows
from tests.support.configs import make_toy_env_overrides
from tests.support.loops import make_loop
from tests.support.reference import REFERENCE_VALUES, assert_matches, make_reference_batch
from tests.support.replay import get_stored_transitions

CONTROL_REFERENCE = REFERENCE_VALUES["control_update"]
CONTROL_INPUTS = CONTROL_REFERENCE["inputs"]


def make_agent_with_reference_batch(*overrides, network=lambda: MLP([2, 2, 2], "tanh")):
    """Return an agent, its state and its batch. Without replay, the batch is exactly the 4 observed transitions."""
    agent, state = make_small_agent(
        *(f"algo.lr={CONTROL_INPUTS['alpha']}", f"algo.gamma={CONTROL_INPUTS['gamma']}"),
        *("algo.replay_capacity=0", "algo.update_every=4", *overrides),
        network=network,
        num_envs=4,
    )
    state |= {"theta": torch.tensor(CONTROL_INPUTS["theta"]), "steps": torch.tensor(4)}
    if "target" in state:
        state["target"] = torch.tensor(CONTROL_INPUTS["theta_target"])
    columns = make_reference_batch(CONTROL_INPUTS)
    agent.observe_transition(state, Transition(*(columns[field] for field in Transition._fields)))
    return agent, state, select_rows(agent.sample_batches(state), 0)


def compute_td_errors(agent, state, batch):
    value = agent.network(state["theta"], batch["observation"])[range(4), CONTROL_INPUTS["a"]]
    return agent.compute_targets(state, batch)[:, 0] - value


def test_dqn_update_matches_reference(float64):
    agent, state, batch = make_agent_with_reference_batch("algo.loss=huber")
    assert_matches(compute_td_errors(agent, state, batch), CONTROL_REFERENCE["delta"]["dqn"])
    assert_matches(agent.update_parameters(state, batch)["train/loss"], CONTROL_REFERENCE["dqn"]["huber_loss"])
    assert_matches(state["theta"], CONTROL_REFERENCE["dqn"]["theta"])
    assert state["target"].tolist() == CONTROL_INPUTS["theta_target"]


def test_double_dqn_td_errors_match_reference(float64):
    agent, state, batch = make_agent_with_reference_batch("algo.double=true")
    assert_matches(compute_td_errors(agent, state, batch), CONTROL_REFERENCE["delta"]["double_dqn"])


@pytest.mark.parametrize("target_every", [0, 1])
def test_dqn_equals_q_learning_without_target_delay(target_every, float64):
    agent, state, batch = make_agent_with_reference_batch("algo.loss=squared", f"algo.target_every={target_every}")
    agent.update_parameters(state, batch)
    assert_matches(state["theta"], CONTROL_REFERENCE["q_learning_theta"])


def test_dqn_targets_are_deterministic_with_dropout():
    agent, state, batch = make_agent_with_reference_batch(
        network=lambda: nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.5), nn.Linear(2, 2))
    )
    assert all(torch.equal(agent.sample_batches(state)["next_outputs"][0], batch["next_outputs"]) for _ in range(5))


@pytest.mark.slow
def test_dqn_matches_torch_optim_implementation_with_prefetching(float64, monkeypatch):
    loop = make_loop(
        *("num_envs=4", "algo.update_every=2", "algo.warmup_steps=8", "algo.target_every=12", "algo.batch_size=5"),
        *("algo.loss=huber", "algo.lr=0.01", "algo.lr_end_factor=1", "algo.max_grad_norm=0.5", "algo.gamma=0.9"),
        *("network.hidden=[8]", "network.layer_norm=false"),
    )
    state, recorded_batches, sample_batch = loop.states[0]["agent"], [], loop.agent.sampler.sample_batch

    def spy_sample_batch(*args):
        recorded_batches.append(sample_batch(*args))
        return recorded_batches[-1]

    monkeypatch.setattr(loop.agent.sampler, "sample_batch", lambda *arguments: dict(spy_sample_batch(*arguments)))
    online, target = MLP([4, 8, 2]), MLP([4, 8, 2])
    for network in (online, target):
        network.load_state_dict(loop.agent.get_state_dict(state))
    optimizer = torch.optim.Adam(online.parameters(), lr=0.01)
    loop.run_steps(200)

    assert loop.agent.prefetch_count == 2
    for env_steps, batch in zip(range(12, 201, 4), recorded_batches, strict=True):
        if env_steps % 12 == 0:
            target.load_state_dict(online.state_dict())
        for rows in (range(5), range(5, 10)):
            optimizer.zero_grad()
            for s, a, r, next_s, terminated, _ in ([batch[field][i] for field in Transition._fields] for i in rows):
                y = r if terminated else r + 0.9 * target(next_s[None]).max().detach()
                (F.huber_loss(online(s[None])[0, a], y) / 5).backward()
            nn.utils.clip_grad_norm_(online.parameters(), 0.5)
            optimizer.step()
    # The tolerance covers the 1e-6 that `clip_grad_norm_` adds to the norm.
    torch.testing.assert_close(state["theta"], nn.utils.parameters_to_vector(online.parameters()), atol=1e-6, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("num_envs", [1, 8])
def test_target_every_counts_env_steps(num_envs):
    loop = make_loop(f"num_envs={num_envs}", "algo.target_every=80", "algo.warmup_steps=0", "algo.update_every=8")
    target, target_update_steps = loop.states[0]["agent"]["target"], []
    while loop.steps < 800:
        previous_target = target.clone()
        loop.run_steps(8)
        if not torch.equal(previous_target, target):
            target_update_steps.append(loop.steps)
    assert target_update_steps == list(range(80, 801, 80))


@pytest.mark.slow
@pytest.mark.parametrize("num_envs", [1, 3, 6, 8])
def test_update_count_and_epsilon_are_independent_of_num_envs(num_envs):
    loop = make_loop(
        *(f"num_envs={num_envs}", "algo.update_every=4", "algo.warmup_steps=2100", "optimizer.beta1=0.999"),
        *("algo.epsilon_steps=600", "algo.epsilon_end=0.2", "network.hidden=[]"),
        mode="traced",
    )
    while loop.steps < 2400:
        (metrics,) = loop.run_steps(2400 - loop.steps)
    assert loop.updates == 75
    assert loop.states[0]["agent"]["optimizer"]["averages"]["mean_bias"] == pytest.approx(1 - 0.999**75, rel=1e-3)
    assert metrics.scalars["train/epsilon"] == pytest.approx(0.6)


def test_batch_contains_transitions_since_last_update_without_replay():
    loop = make_loop(
        *make_toy_env_overrides("UnlimitedCounter"),
        *("algo.replay_capacity=0", "algo.update_every=4", "algo.warmup_steps=0"),
    )
    loop.run_steps(12)
    assert loop.agent.sample_batches(loop.states[0]["agent"])["observation"].flatten().tolist() == [8, 9, 10, 11]
    assert len(get_stored_transitions(loop).action) == 4
