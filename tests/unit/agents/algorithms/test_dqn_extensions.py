"""DQN's extensions, against per-sample implementations written from their papers."""

import itertools
import math

import pytest
import torch

import deepvfa
from deepvfa.agents.algorithms.dqn import DQNModel
from deepvfa.agents.distributions import ScalarValue
from tests.support.agents import select_rows
from tests.support.configs import make_config, make_toy_env_overrides
from tests.support.loops import make_loop
from tests.support.rainbow import EXTENSION_OVERRIDES, SMALL_DQN_OVERRIDES, compute_reference_projection
from tests.support.replay import get_stored_transitions

# These pairs contain each extension once. The others are marked slow.
FAST_PAIRS = [("double", "noisy"), ("dueling", "quantile"), ("n_step", "soft"), ("prioritized", "c51")]
EXTENSION_PAIRS = [
    pytest.param(pair, marks=() if pair in FAST_PAIRS else pytest.mark.slow)
    for pair in itertools.combinations(EXTENSION_OVERRIDES, 2)
    if pair != ("c51", "quantile")
]


def compute_reference_quantile_loss(targets, quantiles):
    loss = 0
    for i, quantile in enumerate(quantiles):
        for target in targets:
            u = target - quantile
            huber = u**2 / 2 if abs(u) <= 1 else abs(u) - 0.5
            loss = loss + abs((2 * i + 1) / (2 * len(quantiles)) - float(u < 0)) * huber / len(targets)
    return loss


def compute_reference_outputs(config, params, observation, noise):
    """Return the outputs [actions, atoms] of a network with one hidden layer, for one observation."""
    params, noise = {name.removeprefix("body."): value for name, value in params.items()}, list(noise or [])
    layer_indices = iter(range(3))

    def apply_layer(name, x):
        weight, bias, index = params[f"{name}.weight"], params[f"{name}.bias"], next(layer_indices)
        if noise:
            input_noise, output_noise = (
                torch.tensor([math.copysign(abs(e) ** 0.5, e) for e in (noise.pop(0) for _ in range(size))])
                for size in weight.shape[::-1]
            )
            weight = weight + params[f"scales.{index}.weight"] * torch.outer(output_noise, input_noise)
            bias = bias + params[f"scales.{index}.bias"] * output_noise
        return weight @ x + bias

    hidden = apply_layer("hidden.0", observation).relu()
    if not config.dueling:
        return apply_layer("head", hidden).view(2, -1)
    value, advantage = apply_layer("head.value", hidden[:3]), apply_layer("head.advantage", hidden[3:]).view(2, -1)
    return value + advantage - advantage.mean(0)


def compute_reference_loss(config, params, target_params, trajectory, noises):
    """Return the loss of the first transition of `trajectory`, and the error that sets its priority."""
    support = torch.linspace(config.v_min, config.v_max, config.atoms) if config.head == "c51" else None
    reward, discount = 0, 1
    for step in trajectory[: config.n_step]:
        reward, discount = reward + discount * step.reward, discount * config.gamma * (not step.terminated)
        if step.done:
            break
    target_outputs = selector_outputs = compute_reference_outputs(
        config, target_params, step.next_observation, noises["target"]
    )
    if config.double:
        selector_outputs = compute_reference_outputs(config, params, step.next_observation, noises["selector"])
    next_q = selector_outputs.mean(1) if support is None else selector_outputs.softmax(1) @ support
    bootstrap_outputs = target_outputs[next_q.argmax()]
    first_step = trajectory[0]
    outputs = compute_reference_outputs(config, params, first_step.observation, noises["online"])[first_step.action]
    if config.head == "scalar":
        delta = reward + discount * bootstrap_outputs[0] - outputs[0]
        return delta**2 / 2, delta
    if config.head == "c51":
        projection = compute_reference_projection(reward, discount, bootstrap_outputs.softmax(0), support)
        loss = -projection @ outputs.log_softmax(0)
    else:
        loss = compute_reference_quantile_loss(reward + discount * bootstrap_outputs, outputs)
    return loss, loss


@pytest.mark.parametrize("pair", EXTENSION_PAIRS, ids="+".join)
def test_extension_pair_matches_reference_update(pair, float64, monkeypatch):
    loop = make_loop(
        *(*SMALL_DQN_OVERRIDES, *EXTENSION_OVERRIDES[pair[0]], *EXTENSION_OVERRIDES[pair[1]]),
        *("optimizer=sgd", "algo.lr=0.05", "algo.lr_end_factor=1", "algo.gamma=0.9", "algo.target_every=20"),
        *("network.layer_norm=false", "num_envs=2"),
    )
    loop.run_steps(78)
    agent, state = loop.agent, loop.states[0]["agent"]
    config, buffer_state = agent.config, state["memory"]
    theta, target = state["theta"].clone(), state["target"].clone()
    stored = get_stored_transitions(loop)
    rows = [stored._make(row) for row in zip(*stored, strict=True)]
    recorded_noises, sample_noise = [], DQNModel.sample_noise

    def spy_sample_noise(model, state):
        noise = sample_noise(model, state)
        recorded_noises.append(None if noise is None else noise.tolist())
        return noise

    monkeypatch.setattr(DQNModel, "sample_noise", spy_sample_noise)
    state["steps"] += 2  # to 80, a multiple of algo.target_every
    batch = select_rows(agent.sample_batches(state), 0)
    target += config.target_tau * (theta - target)
    torch.testing.assert_close(state["target"], target)
    priorities = buffer_state["priorities"]["storage"]["values"] if config.prioritized else torch.ones(25)
    previous_priorities = priorities.clone()
    agent.update_parameters(state, batch)

    noise_names = ["target", "selector", "online"] if config.double else ["target", "online"]
    noises = dict(zip(noise_names, recorded_noises, strict=True))
    indices = [next(i for i, row in enumerate(rows) if torch.equal(row.observation, x)) for x in batch["observation"]]
    slot_indices = [(i + 2 * int(buffer_state["oldest"])) % 24 for i in indices]
    beta = 0.4 + 0.6 * 80 / config.lr_steps
    importance_weights = (24 * previous_priorities[slot_indices] / previous_priorities.sum()) ** -beta
    params, target_params = map(agent.network.unflatten_parameters, (theta.requires_grad_(), target))
    results = [compute_reference_loss(config, params, target_params, rows[i::2], noises) for i in indices]
    losses, errors = map(torch.stack, zip(*results, strict=True))
    (importance_weights / importance_weights.max() * losses).mean().backward()
    torch.testing.assert_close(state["theta"], theta.detach() - 0.05 * theta.grad)
    if config.prioritized:
        assert importance_weights.min() < importance_weights.max()
        torch.testing.assert_close(priorities[slot_indices], (errors.detach().abs() + 1e-6) ** 0.5)


@pytest.mark.parametrize(("double", "expected"), [("true", 3), ("false", 5)])
def test_double_dqn_selects_with_online_network_and_evaluates_with_target(double, expected):
    env_overrides = make_toy_env_overrides("UnlimitedCounter", observe_count=False, reward=0)
    loop = make_loop(*env_overrides, "network=linear", f"algo.double={double}", "algo.gamma=1")
    loop.run_steps(4)
    state = loop.states[0]["agent"]
    state["theta"][2:], state["target"][2:] = torch.tensor([[1, 2], [5, 3]])
    batch = select_rows(loop.agent.sample_batches(state), 0)
    assert loop.agent.compute_bootstrap_outputs(state, batch).unique().tolist() == [expected]
    assert isinstance(loop.agent.distribution, ScalarValue)


@pytest.mark.slow
def test_noisy_network_explores_without_epsilon():
    env_overrides = make_toy_env_overrides("UnlimitedCounter", observe_count=False)
    loop = make_loop(*env_overrides, "algo=rainbow", "algo.epsilon_start=0", "algo.warmup_steps=999")
    loop.run_steps(100)
    assert get_stored_transitions(loop).action.unique().tolist() == [0, 1]


@pytest.mark.slow
def test_noisy_network_is_deterministic_in_loaded_policy(train_short_run):
    policy = deepvfa.load(train_short_run("algo=rainbow", "algo.warmup_steps=150").path)
    assert policy.values([0, 0, 0, 0]).tolist() == policy.values([0, 0, 0, 0]).tolist()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo=c51 algo.loss=huber", "algo.loss=huber needs algo.head=scalar"),
        ("algo.atoms=11", "algo.atoms=11 needs algo.head=c51 or quantile"),
        ("algo=qr_dqn algo.v_max=5", "algo.v_max=5.0 needs algo.head=c51"),
        ("algo=c51 algo.v_min=200", "algo.v_min=200.0 should be below algo.v_max=100.0"),
        ("algo.priority_exponent=0.7", "algo.priority_exponent=0.7 needs algo.prioritized=true"),
        ("algo.noise_scale=0.1", "algo.noise_scale=0.1 needs algo.noisy=true"),
        ("algo=double_dqn algo.target_every=0", "algo.double=true needs algo.target_every above 0"),
        ("algo.target_tau=0.1 algo.target_every=0", "algo.target_tau=0.1 needs algo.target_every"),
        ("algo.prioritized=true algo.replay_capacity=0", "algo.prioritized=true needs algo.replay_capacity"),
        ("algo.n_step=3 algo.replay_capacity=0", "algo.n_step=3 needs algo.replay_capacity"),
        ("algo.dueling=true network=linear", "algo.dueling=true needs a network with a hidden layer"),
        ("algo=c51 network.action_input=true", "algo.head=c51 needs network.action_input=false"),
    ],
)
def test_incompatible_dqn_options_raise_input_error(overrides, message, tmp_path):
    with pytest.raises(deepvfa.InputError, match=message):
        deepvfa.train(*overrides.split(), run_dir=tmp_path / "run")


def test_dopamine_rainbow_preset_has_published_hyperparameters():
    config = make_config("experiment=dopamine_rainbow").algo
    assert (config.v_max, config.n_step, config.lr) == (10, 3, 6.25e-5)
    assert (config.double, config.noisy, config.dueling) == (False, False, False)
