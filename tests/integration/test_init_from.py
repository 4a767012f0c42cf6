"""`init_from`, which starts a run from a saved policy."""

import shutil

import pytest
import torch

import deepvfa
from tests.support.custom_networks import FrozenLayerNetwork
from tests.support.loops import make_loop
from tests.support.outputs import load_final_state

OVERRIDES = ["num_envs=2", "network.hidden=[8]", "network.normalize=true", "algo.normalize_rewards=true"]
OVERRIDES += ["algo.lr_end_factor=1", "eval.episodes=0", "progress=false", "device=cpu"]
DQN_OVERRIDES = [*OVERRIDES, "algo.warmup_steps=4", "algo.update_every=2", "algo.batch_size=4", "algo.updates=1"]


@pytest.fixture(scope="module")
def source_path(tmp_path_factory):
    return deepvfa.train(*DQN_OVERRIDES, steps=20, seed=7, run_dir=tmp_path_factory.mktemp("source")).path


@pytest.mark.parametrize("is_object", [False, True])
def test_run_starts_from_parameters_and_statistics_with_new_optimizer(is_object, source_path):
    user_objects = {"init_from": deepvfa.load(source_path)} if is_object else {}
    loop = make_loop(*DQN_OVERRIDES, f"init_from={'unused' if is_object else source_path}", user_objects=user_objects)
    state, saved = loop.states[0]["agent"], load_final_state(source_path)
    assert torch.equal(state["theta"], saved["agent/theta"]) and torch.equal(state["target"], saved["agent/theta"])
    for quantity in ("observations", "returns"):
        for name, value in state["normalizer"][quantity].items():
            assert torch.equal(value, saved[f"agent/normalizer/{quantity}/{name}"])
    assert state["steps"] == 0 and not state["optimizer"]["averages"]["square"].any()


def test_second_network_is_not_initialized_from_policy(source_path):
    state = make_loop("algo=qrc_lambda", *OVERRIDES, f"init_from={source_path}").states[0]["agent"]
    assert not torch.equal(state["w"], state["theta"])


def test_custom_network_starts_from_saved_buffers(tmp_path):
    overrides = {"algo": "q_learning", "network": FrozenLayerNetwork, "steps": 16, "eval.episodes": 0}
    source = deepvfa.train(run_dir=tmp_path / "source", progress=False, **overrides).path
    run = deepvfa.train(init_from=source, seed=1, run_dir=tmp_path / "run", progress=False, **overrides)
    for name in ("agent/buffers/module.shift", "agent/buffers/module.frozen.weight"):
        assert torch.equal(load_final_state(run.path)[name], load_final_state(source)[name])


def test_resume_is_exact_without_source(source_path, tmp_path):
    copy_path = shutil.copytree(source_path, tmp_path / "source")
    for name, steps in [("run", 16), ("resumed", 8)]:
        deepvfa.train(*DQN_OVERRIDES, init_from=copy_path, steps=steps, run_dir=tmp_path / name)
    shutil.rmtree(copy_path)
    run = deepvfa.resume(tmp_path / "resumed", steps=16)
    torch.testing.assert_close(load_final_state(run.path), load_final_state(tmp_path / "run"), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*OVERRIDES, "network.hidden=[6]"], r"hidden.0.weight has shape \[8, 4\] .* but has shape \[6, 4\]"),
        ([*OVERRIDES, "network.hidden=[8,8]"], r"hidden.1.weight is missing .* but has shape \[8, 8\]"),
        ([*OVERRIDES, "network.normalize=false"], r"inputs.moments has shape \[8\] .* but is missing"),
        ([*OVERRIDES, "algo.normalize_rewards=false"], "algo.normalize_rewards=true; set the same"),
        (["algo=lspi"], "set only algo.features"),
        (["init_from=absent"], "init_from=absent: absent does not exist"),
    ],
)
def test_mismatch_raises_input_error_and_writes_nothing(overrides, message, source_path, tmp_path):
    with pytest.raises(deepvfa.InputError, match=message):
        deepvfa.train(f"init_from={source_path}", *overrides, run_dir=tmp_path / "run")
    assert not list(tmp_path.iterdir())
