"""Properties that hold for every combination of spaces, masks, wrappers, custom modules and control algorithms.

Each case is sampled from its seed. `PROPERTY_CASE_COUNT=60 pytest ...` runs the seeds from 0 to 59.
"""

import math
import os
import random
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import deepvfa
from deepvfa.core.rng import derive_seeds
from deepvfa.core.tree import tree_map
from deepvfa.training import resources
from deepvfa.training.monitor import RunMonitor
from tests.support.random_envs import EnvCase, read_transition_log

# The default seeds cover every custom layer, mask source and type of action space.
CASE_SEEDS = range(int(os.environ.get("PROPERTY_CASE_COUNT", "0"))) or [0, 4, 5, 7, 19, 21, 44]
NUM_ENVS, STEPS_PER_ENV, WIDTH = 2, 12, 6
RUN_OVERRIDES = f"steps={NUM_ENVS * STEPS_PER_ENV} num_envs={NUM_ENVS} device=cpu progress=false eval.episodes=2"
REPLAY = "algo.replay_capacity=24 algo.warmup_steps=8 algo.batch_size=4 algo.update_every=4"
EXPLORATION = "algo.epsilon_start=0.5"
ALGORITHMS = {
    "dqn": f"{REPLAY} {EXPLORATION} algo.target_every=8",
    "rainbow": f"{REPLAY} algo.target_every=8 algo.atoms=5",
    "qr_dqn": f"{REPLAY} {EXPLORATION} algo.atoms=3",
    "pqn": f"{EXPLORATION} algo.rollout=4 algo.minibatches=2 algo.epochs=1",
    "greedy_gq": f"{REPLAY} {EXPLORATION}",
    "sarsa": f"{REPLAY} {EXPLORATION}",
    **dict.fromkeys(["q_learning", "expected_sarsa", "qrc", "q_lambda", "sarsa_lambda", "qrc_lambda"], EXPLORATION),
    "fqi": "algo.iterations=2 algo.updates=2 algo.batch_size=4",
    "lspi": "algo.iterations=2 algo.ridge=1",
}


class RandomScale(nn.Module):
    """Holds a random tensor as a plain attribute."""

    def __init__(self):
        super().__init__()
        self.scale = torch.rand(WIDTH)

    def forward(self, x):
        return x * self.scale


class CallCounter(nn.Module):
    """Scales its input by a Python counter of the calls in training mode."""

    def __init__(self):
        super().__init__()
        self.call_count = 0

    def forward(self, x):
        self.call_count += self.training
        return x * (1 + self.call_count / 50)


LAYERS = {
    "pure": nn.Tanh,
    "tensor_attribute": RandomScale,
    "dropout": nn.Dropout,
    "batch_norm": partial(nn.BatchNorm1d, WIDTH),
    "spectral_norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH)),
    "python_state": CallCounter,
}
BUILT_IN_NETWORKS = {"mlp": "", "multi_input": "network.channels=[8] network.embedding=8"}
REJECTED_LAYERS = {  # as docs/extending.md lists them
    "greedy_gq": {"dropout", "batch_norm"},
    "qrc": {"dropout", "batch_norm"},
    "qrc_lambda": {"dropout", "batch_norm", "spectral_norm"},
    "q_lambda": {"batch_norm"},
    "sarsa_lambda": {"batch_norm"},
}


def build_network(layer_name, shape, outputs):
    input_layers = nn.Flatten(), nn.Linear(math.prod(shape), WIDTH)
    return nn.Sequential(*input_layers, LAYERS[layer_name](), nn.Tanh(), nn.Linear(WIDTH, outputs))


def list_leaves(space, value, name="observation"):
    """Return (dotted name, space, value) for each leaf space of `space`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [(name, space, value)]
    keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    return [leaf for key in keys for leaf in list_leaves(space[key], value[key], f"{name}.{key}")]


def is_image(space):
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255


def build_expected_arrays(space, observation):
    """Return the row of each array of transitions.npz that represents `observation`, flattened."""
    leaves = list_leaves(space, observation)
    has_grid = any(isinstance(leaf, spaces.Box | spaces.MultiBinary) and len(leaf.shape) > 1 for _, leaf, _ in leaves)
    if isinstance(space, spaces.Dict | spaces.Tuple) and not has_grid:
        parts = [spaces.flatten(leaf, value) / (255 if is_image(leaf) else 1) for _, leaf, value in leaves]
        return {"observation": np.concatenate(parts)}
    arrays = {}
    for name, leaf, value in leaves:
        if is_image(leaf) and len(leaf.shape) == 3 and leaf.shape[2] < leaf.shape[0]:
            arrays[name] = value.transpose(2, 0, 1).ravel()
        else:
            arrays[name] = value - leaf.start if isinstance(leaf, spaces.Discrete) else spaces.flatten(leaf, value)
    return arrays


def find_action_index(env, action):
    assert env.action_space.contains(action)
    return next(index for index, candidate in enumerate(env.unwrapped.actions) if np.array_equal(candidate, action))


def assert_saved_transitions_equal(path, transitions, env, has_masks):
    with np.load(path) as file:
        saved = dict(file)
    assert len(saved["reward"]) == len(transitions)
    for row, transition in enumerate(transitions):
        is_truncated = transition["truncated"] or (row + 1) % STEPS_PER_ENV == 0  # the end of an environment's rows
        expected = {
            "action": find_action_index(env, transition["action"]),
            "reward": transition["reward"],
            "terminated": transition["terminated"],
            "truncated": is_truncated and not transition["terminated"],
        }
        for prefix in ("", "next_"):
            arrays = build_expected_arrays(env.observation_space, transition[f"{prefix}observation"])
            expected |= {prefix + name: array for name, array in arrays.items()}
            expected |= {f"{prefix}action_mask": transition[f"{prefix}action_mask"]} if has_masks else {}
        for name, value in expected.items():
            np.testing.assert_array_equal(np.float32(saved[name][row]).ravel(), np.float32(value), f"{name}[{row}]")


def compute_trained_values(loop, dependencies, transitions):
    """Return the action values [N, A] of the network and the state that `loop` trained, at each observation."""
    network, env_spec, state = dependencies.network, dependencies.env_spec, loop.states[0]["agent"]
    inputs = [transition if env_spec.has_action_mask else transition["observation"] for transition in transitions]
    rows = map(env_spec.encode_observation, inputs)
    observations = tree_map(lambda *arrays: torch.tensor(np.stack(arrays)), *rows)
    if "buffers" not in state:
        return network(state["theta"], observations)
    with network.bind_buffers(state["buffers"]):
        return network(state["theta"], observations)


def run_exported_policy(path, transitions, space, has_mask_input):
    """Return the actions and the values of the program in `path`, given the inputs that docs/spaces.md specifies."""
    inputs = []
    for column in zip(*(list_leaves(space, transition["observation"]) for transition in transitions), strict=True):
        leaf, batch = column[0][1], torch.tensor(np.stack([value for _, _, value in column]))
        inputs.append(batch.float() if isinstance(leaf, spaces.Box) and not is_image(leaf) else batch)
    if has_mask_input:
        inputs.append(torch.tensor(np.stack([transition["action_mask"] for transition in transitions])))
    return torch.export.load(path).module()(*inputs)


@pytest.fixture
def started_runs(monkeypatch):
    """Return a list to which each run appends its `TrainingLoop` and its `AgentDependencies` when it starts."""
    runs, init_monitor = [], RunMonitor.__init__

    def record_run(monitor, components, run_directory, loop, *args):
        runs.append((loop, components.dependencies))
        init_monitor(monitor, components, run_directory, loop, *args)

    monkeypatch.setattr(RunMonitor, "__init__", record_run)
    return runs


@pytest.mark.parametrize("seed", CASE_SEEDS)
def test_random_user_code_trains_correctly(seed, tmp_path, monkeypatch, started_runs):
    rng = random.Random(seed)
    case, algo = EnvCase.from_rng(rng), rng.choice(list(ALGORITHMS))
    network_name = rng.choice(
        [name for name in LAYERS | BUILT_IN_NETWORKS if name not in REJECTED_LAYERS.get(algo, ())]
    )
    print(case, algo, network_name)  # pytest shows it if the test fails
    overrides = f"{RUN_OVERRIDES} seed={seed} save_transitions=true algo={algo} {ALGORITHMS[algo]}"
    network_kwargs, has_masks = {"network": partial(build_network, network_name)}, case.mask_source is not None
    if network_name in BUILT_IN_NETWORKS:
        overrides += f" network={network_name} network.hidden=[{WIDTH}] {BUILT_IN_NETWORKS[network_name]}"
        network_kwargs = {}
    monkeypatch.setattr(resources, "MIN_CALLS_TO_TRACE", 0)  # the default mode then traces even a short run

    def train_run(name, mode_override):
        """Return the run and its logged transitions, after checking the transitions that it stored."""
        (log_directory := tmp_path / f"{name}_logs").mkdir()
        env_fn = partial(case.make_env, log_directory)
        run = deepvfa.train(*overrides.split(), mode_override, env=env_fn, run_dir=tmp_path / name, **network_kwargs)
        assert run.status == "finished"
        logs = {int(path.stem): read_transition_log(path) for path in log_directory.iterdir()}
        # Besides those of training, the logs include the episodes of evaluation and of the initial checks.
        assert all(row["action_mask"][find_action_index(env, row["action"])] for log in logs.values() for row in log)
        env_seeds = derive_seeds(seed, "environment", NUM_ENVS)
        transitions = [row for env_seed in env_seeds for row in logs[env_seed % 2**32][:STEPS_PER_ENV]]
        assert_saved_transitions_equal(run.path / "transitions.npz", transitions, env, has_masks)
        return run, transitions

    env = case.make_env(tmp_path)
    eager_run, eager_transitions = train_run("eager", "compile=false")
    run, transitions = train_run("default", "env.subprocesses=true")
    (eager_loop, _), (loop, dependencies) = started_runs

    is_traced = network_name != "python_state" and algo != "lspi"
    assert (eager_loop.engine.mode, loop.engine.mode) == ("eager", "traced" if is_traced else "eager")
    np.testing.assert_equal(transitions, eager_transitions)
    assert run.summary["scores"]["final"]["returns"] == eager_run.summary["scores"]["final"]["returns"]
    state = loop.states[0]
    torch.testing.assert_close(loop.take_snapshot().leaves, eager_loop.take_snapshot().leaves)
    if REPLAY in ALGORITHMS[algo]:
        logged_columns, replay_columns = state["transcript"]["storage"], state["agent"]["memory"]["storage"]
        torch.testing.assert_close({name: replay_columns[name] for name in logged_columns}, logged_columns)

    expected_values = compute_trained_values(loop, dependencies, transitions)
    masks = np.stack([transition["action_mask"] for transition in transitions])
    expected_actions = [env.unwrapped.actions[index] for index in np.where(masks, expected_values, -np.inf).argmax(1)]
    policy, observations = deepvfa.load(run.path, **network_kwargs), [row["observation"] for row in transitions]
    np.testing.assert_allclose(list(map(policy.values, observations)), expected_values, atol=1e-4)
    np.testing.assert_array_equal(policy.select_actions(observations, masks if has_masks else None), expected_actions)
    assert env.action_space.contains(policy.act(observations[0], masks[0]))

    deepvfa.export_policy(policy, program_path := tmp_path / "policy.pt2")
    has_mask_input = case.mask_source in ("info", "method")
    actions, values = run_exported_policy(program_path, transitions, env.observation_space, has_mask_input)
    np.testing.assert_allclose(values, expected_values, atol=1e-4)
    np.testing.assert_array_equal(actions, expected_actions)
