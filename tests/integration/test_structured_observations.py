"""Grids and Dict observations in replay, networks, logged data, export and resumed runs."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

import deepvfa
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.tree import flatten_tree
from deepvfa.networks.grids import GridInput
from deepvfa.networks.preprocessing import FlattenObservation
from deepvfa.replay import ReplayBuffer
from deepvfa.training.flat_observations import match_saved_encoding
from tests.support.outputs import load_final_theta
from tests.support.space_envs import DICT_OF_GRIDS, RecordingEnv

ACTIONS = spaces.Discrete(2)
SHORT_RUN = ["steps=12", "num_envs=1", "compile=false", "progress=false", "eval.episodes=1"]
REPLAY = "algo.replay_capacity=16 algo.warmup_steps=8 algo.batch_size=4 algo.update_every=4 algo.updates=1"


def encode_batch_of_one(env_spec, observation):
    return {name: torch.tensor(array)[None] for name, array in env_spec.encode_leaves(observation).items()}


@pytest.mark.parametrize(
    ("space", "axes"),
    [
        (spaces.Box(0, 1, (10, 10, 10), bool), (2, 0, 1)),
        (spaces.Box(0, 10, (7, 7, 3), np.uint8), (2, 0, 1)),
        (spaces.Box(-1, 1, (2, 6, 7)), (0, 1, 2)),
        (spaces.Box(0, 255, (6, 5, 3), np.uint8), (2, 0, 1)),
        (spaces.Box(0, 255, (4, 6, 5, 3), np.uint8), (0, 3, 1, 2)),
        (spaces.MultiBinary([3, 4]), (0, 1)),
    ],
)
def test_grid_input_has_channels_first_and_the_values_of_the_environment(space, axes):
    env_spec, observation = EnvSpec(space, ACTIONS), space.sample()
    expected = observation.transpose(axes)
    grid = GridInput(env_spec, "observation")(encode_batch_of_one(env_spec, observation))
    np.testing.assert_array_equal(grid[0], expected.reshape(-1, *expected.shape[-2:]))
    assert grid.dtype.itemsize == space.dtype.itemsize


def test_flattened_dict_equals_gymnasium_flattening_with_scaled_images():
    env_spec, observation = EnvSpec(DICT_OF_GRIDS, ACTIONS), DICT_OF_GRIDS.sample()
    expected = spaces.flatten(DICT_OF_GRIDS, observation).astype(np.float32)
    expected[:60] /= 255
    encoded = encode_batch_of_one(env_spec, observation)
    vectors = FlattenObservation(env_spec)(encoded)
    np.testing.assert_array_equal(vectors[0], expected)
    torch.testing.assert_close(env_spec.unflatten_observations(vectors), encoded, rtol=0, atol=0)


def test_replay_stores_each_entry_at_its_own_dtype():
    storage = ReplayBuffer(EnvSpec(DICT_OF_GRIDS, ACTIONS), 4, 1).init_state()["storage"]["observation"]
    assert [leaf.dtype for leaf in storage.values()] == [torch.uint8, torch.bool, torch.float32, torch.float32]


@pytest.mark.parametrize(
    ("space", "overrides"),
    [
        (spaces.Box(0, 1, (5, 5, 2), bool), "network=conv algo=greedy_gq algo.warmup_steps=8"),
        (spaces.Box(0, 255, (2, 36, 36, 3), np.uint8), "network=nature network.hidden=[4] algo=q_learning steps=2"),
        (DICT_OF_GRIDS, f"network=multi_input algo=rainbow algo.lr_end_factor=1 {REPLAY}"),
    ],
)
def test_run_trains_and_resumes(space, overrides, tmp_path):
    run = deepvfa.train(*SHORT_RUN, *overrides.split(), env=partial(RecordingEnv, space), run_dir=tmp_path / "run")
    theta = load_final_theta(run)
    run = deepvfa.resume(run.path, "steps=16", env=partial(RecordingEnv, space))
    assert run.summary["status"] == "finished"
    assert not torch.equal(load_final_theta(run), theta)


def test_dict_observations_reach_logged_data_and_export_unchanged(tmp_path):
    transitions, overrides = [], ["algo=q_learning", "save_transitions=true", "eval.episodes=0"]
    env = partial(RecordingEnv, DICT_OF_GRIDS, spaces.MultiBinary([1, 2]), None, transitions)
    run = deepvfa.train(*SHORT_RUN, *overrides, env=lambda: env(), run_dir=tmp_path / "online")
    observations = [transition["next_observation"] for transition in transitions[-13:-1]]
    batch = concatenate(DICT_OF_GRIDS, observations, create_empty_array(DICT_OF_GRIDS, 12))
    saved = np.load(run.path / "transitions.npz")
    np.testing.assert_array_equal(saved["next_observation.image"], batch["image"].transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(saved["next_observation.nested.board"], batch["nested"]["board"], strict=True)

    overrides = ["algo=q_learning", "network=multi_input", f"data={run.path / 'transitions.npz'}"]
    run = deepvfa.train(*SHORT_RUN, *overrides, run_dir=tmp_path / "offline")
    deepvfa.export_policy(run.path, tmp_path / "policy.pt2")
    batch["nested"]["board"] = batch["nested"]["board"].astype(np.float32)
    inputs = map(torch.tensor, flatten_tree(batch).values())
    actions, values = torch.export.load(tmp_path / "policy.pt2").module()(*inputs)
    policy = deepvfa.load(run.path)
    np.testing.assert_array_equal(actions, policy.select_actions(batch))
    np.testing.assert_allclose(values, [policy.values(observation) for observation in observations], atol=1e-5)


def test_flat_observations_of_an_earlier_release_are_restored_by_entry():
    env_spec, observation = EnvSpec(DICT_OF_GRIDS, ACTIONS), DICT_OF_GRIDS.sample()
    vector = torch.tensor(spaces.flatten(DICT_OF_GRIDS, observation), dtype=torch.float32)
    vector[:60] /= 255
    state = {"observation": env_spec.allocate_observations(1), "memory": ReplayBuffer(env_spec, 2, 1).init_state()}
    checkpoint = SimpleNamespace(state={"observation": vector[None]}, spaces=env_spec.to_dict())
    with match_saved_encoding(state, checkpoint) as destination:
        destination["memory"]["storage"]["next_observation"][1, 0] = vector
    restored = {name: leaf[1] for name, leaf in state["memory"]["storage"]["next_observation"].items()}
    torch.testing.assert_close(restored, encode_batch_of_one(env_spec, observation), rtol=0, atol=0)
