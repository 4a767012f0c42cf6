"""The tensors of a custom network outside theta, and the layers that behave differently in training mode."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from gymnasium import spaces
from torch import nn

import deepvfa
from deepvfa.policies.export import ExportablePolicy
from deepvfa.runs.checkpoint import Checkpoint
from deepvfa.training.components import build_components
from tests.support.configs import make_config
from tests.support.loops import assert_bitwise_equal, assert_runs_close, make_loop
from tests.support.outputs import load_final_state
from tests.support.space_envs import RecordingEnv

NETWORK_OVERRIDES = ["network=custom", "network._target_=unused"]
DQN_OVERRIDES = ["algo.warmup_steps=4", "algo.batch_size=8", "algo.replay_capacity=20", "algo.target_every=6"]


class RandomFeatures(nn.Module):
    """Has a random tensor in each place that a state dict omits, and a frozen layer."""

    def __init__(self, shape, outputs):
        super().__init__()
        self.projection = torch.tensor(np.random.default_rng().normal(size=(*shape, 16)), dtype=torch.float32)
        self.register_buffer("shift", torch.randn(16), persistent=False)
        self.frozen, self.head = nn.Linear(16, 16).requires_grad_(False), nn.Linear(16, outputs)

    def forward(self, x):
        return self.head(self.frozen(x @ self.projection + self.shift).tanh())


class NestedRandomFeatures(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.tensors, self.shift = [torch.randn(*shape, 16)], np.random.rand(16).astype(np.float32)
        self.head = nn.Linear(16, outputs)

    def forward(self, x):
        return self.head((x @ self.tensors[0] + torch.from_numpy(self.shift)).tanh())


def build_stateful_network(shape, outputs, dropout=0.3):
    network = nn.Sequential(
        nn.Linear(*shape, 6),
        nn.BatchNorm1d(6),
        nn.Tanh(),
        nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6)),
        nn.Dropout(dropout),
        nn.utils.spectral_norm(nn.Linear(6, 6)),
        nn.Linear(6, 6).requires_grad_(False),
        nn.Linear(6, outputs),
    )
    network.shift = torch.randn(outputs)
    network.register_forward_hook(lambda module, inputs, output: output + module.shift)
    return network


@pytest.mark.parametrize("network", [RandomFeatures, NestedRandomFeatures])
def test_unregistered_random_tensors_are_evaluated_loaded_and_exported(network, tmp_path):
    overrides = {"algo": "lstd", "env": "random_walk", "algo.expected": True, "progress": False}
    run = deepvfa.train(network=network, seed=3, run_dir=tmp_path, **overrides)
    assert run.summary["metrics"]["error/rmsve"] < 1e-4
    policy, expected = deepvfa.load(run.path, network=network), np.arange(1, 6) / 6
    assert [float(policy.values(state)) for state in range(5)] == pytest.approx(expected, abs=1e-4)
    assert ExportablePolicy(policy)(torch.arange(5))[0].tolist() == pytest.approx(expected, abs=1e-4)


def test_update_matches_pytorch_training_mode():
    overrides = ["algo=q_learning", "optimizer=sgd", "algo.lr=0.1", "algo.lr_end_factor=1", "num_envs=4"]
    user_objects = {"network": lambda shape, outputs: build_stateful_network(shape, outputs, dropout=0)}
    components = build_components(make_config(*overrides, *NETWORK_OVERRIDES), user_objects)
    agent, module = components.agent, components.dependencies.network.build_module(5)
    state, module = agent.init_state(5) | {"steps": torch.tensor(0)}, module.module.train()
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
    for observation, next_observation in torch.randn(3, 2, 4, 4, generator=torch.Generator().manual_seed(0)):
        batch = {"observation": observation, "next_observation": next_observation, "action": torch.zeros(4).long()}
        agent.update_parameters(state, batch | {"reward": torch.ones(4), "discount": torch.full((4,), 0.9)})
        value, next_value = module(observation)[:, 0], module(next_observation).amax(1).detach()
        optimizer.zero_grad()
        (F.mse_loss(value, 1 + 0.9 * next_value) / 2).backward()
        optimizer.step()
    expected = {f"module.{name}": value for name, value in module.state_dict().items()}
    torch.testing.assert_close(agent.get_state_dict(state), expected, atol=1e-5, rtol=1e-4)


def test_dropout_masks_are_random_in_updates_and_absent_otherwise():
    user_objects = {"network": lambda shape, outputs: nn.Sequential(nn.Linear(*shape, outputs), nn.Dropout(0.25))}
    components = build_components(make_config(*NETWORK_OVERRIDES), user_objects)
    network, state, observation = components.dependencies.network, components.agent.init_state(0), torch.ones(5000, 4)
    with network.bind_buffers(state["buffers"]):
        values = network(state["theta"], observation)
    with network.bind_buffers(state["buffers"], is_training=True):
        first, second = (network(state["theta"], observation) / values for _ in range(2))
    assert values.all() and not torch.equal(first, second)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert first.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_traced_vectorized_seeds_match_eager_and_single_runs():
    overrides = [*NETWORK_OVERRIDES, *DQN_OVERRIDES, "optimizer=sgd"]
    options, seeds = {"user_objects": {"network": build_stateful_network}}, [["seed=1"], ["seed=2"]]
    traced_loop, eager_loop = (
        make_loop(*overrides, run_overrides=seeds, mode=mode, **options) for mode in ("traced", "eager")
    )
    assert traced_loop.agent.is_traceable
    assert_bitwise_equal(traced_loop, eager_loop, steps=10)
    single_loops = [make_loop(*overrides, *seed, **options) for seed in seeds]
    for loop in single_loops:
        loop.run_steps(10)
    assert_runs_close(traced_loop, single_loops, steps=10)
    first, second = (state["agent"]["buffers"] for state in traced_loop.states)
    assert not any(torch.equal(first[name], second[name]) for name in ("module.shift", "module.6.weight"))
    assert first["module.1.num_batches_tracked"] == traced_loop.updates


def test_buffers_resume_bitwise_and_export(tmp_path):
    overrides = [*DQN_OVERRIDES, "num_envs=1", "algo.update_every=2", "algo.lr_end_factor=1", "eval.episodes=0"]
    for name, steps in [("run", 20), ("resumed", 10)]:
        deepvfa.train(*overrides, network=build_stateful_network, steps=steps, progress=False, run_dir=tmp_path / name)
    deepvfa.resume(tmp_path / "resumed", network=build_stateful_network, steps=20)
    state, resumed_state = (load_final_state(tmp_path / name) for name in ("run", "resumed"))
    torch.testing.assert_close(resumed_state, state, atol=0, rtol=0)
    assert state["agent/target_buffers/module.1.running_mean"].any()
    policy, observations = deepvfa.load(tmp_path / "run", network=build_stateful_network), torch.randn(2, 4)
    program = torch.export.export(ExportablePolicy(policy).requires_grad_(False), (observations,))
    torch.testing.assert_close(program.module()(observations)[1], policy.compute_batch_values(observations.numpy()))


def test_run_of_earlier_release_keeps_tensors_of_seed_zero(tmp_path):
    def build_network(shape, outputs):
        network = RandomFeatures(shape, outputs)
        network.projection = torch.randn(*shape, 16)
        return network

    overrides = {"algo": "td", "env": "random_walk", "steps": 2, "network": build_network, "progress": False}
    seed_zero_state = load_final_state(deepvfa.train(run_dir=tmp_path / "zero", **overrides).path)
    directory = deepvfa.train(run_dir=tmp_path / "run", seed=1, **overrides).path / "checkpoints"
    checkpoint = Checkpoint.from_path(directory / "final.pt")
    for entries, keywords in [(checkpoint.weights, ("projection", "shift")), (checkpoint.state, ("buffers", "custom"))]:
        for name in [name for name in entries if any(keyword in name for keyword in keywords)]:
            del entries[name]
    checkpoint.save_to_path(directory / "final.pt")
    next(directory.glob("resume-*.zip")).unlink()
    expected = seed_zero_state["agent/buffers/module.projection"]
    assert torch.equal(deepvfa.load(directory.parent, network=build_network).network.module.projection, expected)
    state = load_final_state(deepvfa.resume(directory.parent, network=build_network, steps=3).path)
    assert torch.equal(state["agent/buffers/module.projection"], expected)
    assert torch.equal(state["agent/buffers/module.frozen.weight"], checkpoint.weights["module.frozen.weight"])


def test_shared_encoder_is_unchanged_and_stays_in_evaluation_mode(tmp_path):
    encoder = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3)).eval()
    initial_state = copy.deepcopy(encoder.state_dict())

    def build_network(shape, outputs):
        return nn.Sequential(encoder, nn.Linear(3, outputs))

    run = deepvfa.train(network=build_network, algo="td", env="random_walk", steps=9, progress=False, run_dir=tmp_path)
    assert not deepvfa.load(run.path, network=build_network).network.module[0][1].running_mean.any()
    torch.testing.assert_close(encoder.state_dict(), initial_state, atol=0, rtol=0)


def build_network_with_repeated_layer(shape, outputs):
    layer, tied_layer = nn.Linear(5, 5), nn.Linear(5, 5)
    tied_layer.weight = layer.weight
    return nn.Sequential(layer, nn.Tanh(), layer, tied_layer, nn.Linear(5, outputs))


class RecurrentNetwork(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.cell, self.head = nn.GRU(*shape, 2), nn.Linear(2, outputs)

    def forward(self, x):
        return self.head(self.cell(x[None])[0][0])


class LazyMeanNetwork(nn.Linear):
    def __init__(self, shape, outputs):
        super().__init__(*shape, outputs)
        self.register_buffer("mean", None)

    def forward(self, x):
        if self.training:
            self.mean = x.mean(0) if self.mean is None else (self.mean + x.mean(0)) / 2
        return super().forward(x if self.mean is None else x - self.mean)


@pytest.mark.parametrize(
    ("network", "is_pure"),
    [(build_network_with_repeated_layer, True), (RecurrentNetwork, True), (LazyMeanNetwork, False)],
)
def test_loaded_network_has_trained_values(network, is_pure, tmp_path):
    overrides = ["algo=td", "env=random_walk", "algo.lr=0.1", "algo.gamma=1"]
    run = deepvfa.train(*overrides, network=network, steps=6, progress=False, run_dir=tmp_path)
    loop = make_loop(*overrides, *NETWORK_OVERRIDES, "steps=6", user_objects={"network": network})
    loop.run_steps(6)
    assert loop.agent.is_traceable == is_pure
    expected = loop.agent.agent.network(loop.states[0]["agent"]["theta"], torch.arange(5.0)[:, None])[:, 0]
    policy = deepvfa.load(run.path, network=network)
    assert [float(policy.values(state)) for state in range(5)] == pytest.approx(expected.tolist(), abs=1e-6)


def test_network_may_use_integer_grid_as_indices():
    def build_network(shape, outputs):
        network = nn.Sequential(nn.Embedding(4, 1), nn.Flatten(), nn.Linear(*shape, outputs))
        network.register_forward_pre_hook(lambda module, inputs: inputs[0].long())
        return network

    user_objects = {"network": build_network, "env": partial(RecordingEnv, spaces.Box(0, 3, (3, 3), np.uint8))}
    config = make_config("algo=q_learning", "env=gymnasium", "env.id=unused", *NETWORK_OVERRIDES)
    assert build_components(config, user_objects).agent.is_traceable


def build_hooked_network(build_hook):
    def build_network(shape, outputs):
        network = nn.Linear(*shape, outputs)
        network.register_forward_hook(build_hook(network))
        return network

    return build_network


@pytest.mark.parametrize("get_noise", [lambda: 0, lambda: torch.rand(())], ids=["pure", "impure"])
def test_load_rejects_changed_captured_tensor(get_noise, tmp_path):
    shift = torch.zeros(1)
    network = build_hooked_network(lambda _: lambda module, x, y: y + shift + get_noise())
    run = deepvfa.train(network=network, algo="td", env="random_walk", steps=1, progress=False, run_dir=tmp_path)
    deepvfa.load(run.path, network=network)
    shift += 1  # as when another process samples a global tensor again
    with pytest.raises(deepvfa.InputError, match="reads 'shift', which has other values than in training"):
        deepvfa.load(run.path, network=network)


def build_normalized_head(shape, outputs):
    return nn.utils.parametrizations.spectral_norm(nn.Linear(*shape, outputs))


@pytest.mark.parametrize(
    ("algo", "network", "message"),
    [
        ("td", build_stateful_network, "more than 1 value per channel.* use nn.LayerNorm"),
        ("td_lambda", build_stateful_network, "no eligibility traces"),
        ("qrc_lambda", build_normalized_head, "cannot share the network's"),
        ("lstd", build_normalized_head, "plain trainable weight"),
        ("tdc", build_hooked_network(lambda _: lambda module, x, y: F.dropout(y, 0.5, module.training)), "dropout"),
        ("td", build_hooked_network(lambda _: lambda module, x, y, shift=torch.randn(1): y + shift), "cannot store"),  # noqa: B008
        ("td", build_hooked_network(lambda layer: lambda module, x, y, bias=layer.bias: y + bias), "self.NAME"),
    ],
)
def test_unsupported_network_raises_input_error(algo, network, message):
    with pytest.raises(deepvfa.InputError, match=message):
        build_components(make_config(f"algo={algo}", "env=random_walk", *NETWORK_OVERRIDES), {"network": network})


@pytest.mark.parametrize("algo", ["tdc", "td_lambda"])
def test_spectral_norm_vectors_follow_weights(algo):
    def build_network(shape, outputs):
        return nn.Sequential(nn.utils.spectral_norm(nn.Linear(*shape, 4)), nn.Tanh(), nn.Linear(4, outputs))

    loop = make_loop(f"algo={algo}", "env=random_walk", *NETWORK_OVERRIDES, user_objects={"network": build_network})
    loop.run_steps(20)
    assert loop.agent.is_traceable
    weight = loop.states[0]["agent"]["buffers"]["module.0.weight"]
    assert torch.linalg.matrix_norm(weight, 2) == pytest.approx(1, abs=0.02)
