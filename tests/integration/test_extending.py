"""Custom networks, environments and update rules, as `docs/extending.md` describes them."""

import re

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import deepvfa
from deepvfa import rules
from deepvfa.runs.manifest import SweepManifest
from tests.support import REPOSITORY_ROOT
from tests.support.configs import make_toy_env_overrides
from tests.support.custom_networks import FrozenLayerNetwork
from tests.support.datasets import make_random_dataset
from tests.support.outputs import load_final_state, load_final_theta, read_csv, read_statuses
from tests.support.toy_envs import CounterEnv

SHORT_OVERRIDES = {
    "steps": 64,
    "num_envs": 2,
    "progress": False,
    "algo.warmup_steps": 8,
    "eval.episodes": 1,
    "device": "cpu",
}
SWEEP_ARGUMENTS = ["train", "-m", "hydra.launcher.workers=1", "hydra.sweep.dir=sweep"]
NETWORKS_MODULE = "tests.support.custom_networks"


def test_network_target_loads_only_with_trust_or_network_argument(train_short_run):
    overrides = ["network=custom", f"network._target_={NETWORKS_MODULE}.FrozenLayerNetwork", "+network.width=5"]
    run = train_short_run(*overrides, "algo=rainbow", "algo.dueling=false", "algo.noisy=false", "algo.warmup_steps=50")
    with pytest.raises(deepvfa.InputError, match=r"tests\.support\.custom_networks\.FrozenLayerNetwork.*trust"):
        deepvfa.load(run.path)
    imported_policy = deepvfa.load(run.path, trust=True)
    explicit_policy = deepvfa.load(run.path, network=FrozenLayerNetwork((4,), 102, width=5))
    assert imported_policy.values([1, 2, 3, 4]).tolist() == explicit_policy.values([1, 2, 3, 4]).tolist()
    with pytest.raises(deepvfa.InputError, match="saved parameters do not fit"):
        deepvfa.load(run.path, network=FrozenLayerNetwork((4,), 102, width=6))


@pytest.mark.slow
def test_sweep_runs_jobs_separately_when_network_cannot_be_vectorized(run_cli, tmp_path):
    overrides = [f"{key}={value}" for key, value in SHORT_OVERRIDES.items()]
    overrides += ["network=custom", f"network._target_={NETWORKS_MODULE}.DataDependentNetwork"]
    assert run_cli(*SWEEP_ARGUMENTS, *overrides, "seed=0,1").code == 0
    assert read_statuses(tmp_path / "sweep") == ["finished"] * 2


def test_module_instance_keeps_initial_and_frozen_parameters(tmp_path):
    module = FrozenLayerNetwork((4,), 2)
    initial_state = {name: value.clone() for name, value in module.state_dict().items()}
    run = deepvfa.train(network=module, run_dir=tmp_path / "run", **SHORT_OVERRIDES)
    final_state = deepvfa.load(run.path, network=FrozenLayerNetwork).network.module.state_dict()
    changed_names = {name for name in initial_state if not torch.equal(initial_state[name], final_state[name])}
    assert changed_names == initial_state.keys() - {"shift", "frozen.weight", "frozen.bias"}
    assert (final_state["head.weight"] - initial_state["head.weight"]).abs().max() < 0.01
    torch.testing.assert_close(module.state_dict(), initial_state)
    with pytest.raises(deepvfa.InputError, match="pass it again, as network="):
        deepvfa.load(run.path, trust=True)
    assert deepvfa.resume(run.path, network=module, steps=96).summary["steps"] == 96


def test_network_argument_is_not_used_to_load_target_policy(tmp_path):
    policy_path = deepvfa.train(network=FrozenLayerNetwork, run_dir=tmp_path / "control", **SHORT_OVERRIDES).path
    overrides = {"algo": "td", "network": FrozenLayerNetwork, "eval.states": 0, **SHORT_OVERRIDES}
    with pytest.raises(deepvfa.InputError, match="policy should be"):
        deepvfa.train(policy=policy_path, run_dir=tmp_path / "prediction", **overrides)
    policy = deepvfa.load(policy_path, network=FrozenLayerNetwork)
    assert deepvfa.train(policy=policy, run_dir=tmp_path / "prediction", **overrides).status == "finished"


def test_custom_network_receives_float_images_with_channels_first(tmp_path):
    def build_cnn(shape, outputs):
        assert shape == (3, 42, 38)
        return nn.Sequential(nn.Conv2d(3, 2, 38), nn.Flatten(), nn.Linear(10, outputs))

    env_overrides = make_toy_env_overrides("RandomObservation", kind="image")
    run = deepvfa.train(*env_overrides, network=build_cnn, run_dir=tmp_path / "run", **SHORT_OVERRIDES)
    policy = deepvfa.load(run.path, network=build_cnn)
    image = np.random.default_rng(0).integers(256, size=(42, 38, 3))
    expected = policy.network.module(torch.tensor(image).permute(2, 0, 1)[None] / 255)[0]
    np.testing.assert_allclose(policy.values(image), expected.detach(), rtol=1e-5)


def test_env_factory_is_used_for_evaluation(tmp_path):
    def make_env():
        return gymnasium.wrappers.TimeLimit(CounterEnv(reward=2), 4)

    assert deepvfa.train(env=make_env, run_dir=tmp_path / "run", **SHORT_OVERRIDES).objective == 8


def test_reference_returns_ignore_time_limit_of_env_factory(tmp_path):
    overrides = {"algo": "td", "network": "linear", "algo.lr": 0, "algo.gamma": 0.9, "eval.states": 3}
    run = deepvfa.train(
        env=lambda: gymnasium.wrappers.TimeLimit(CounterEnv(), 4),
        run_dir=tmp_path / "run",
        **overrides,
        **SHORT_OVERRIDES,
    )
    assert run.summary["metrics"]["error/rmsre"] == pytest.approx(10, abs=0.02)
    assert run.summary["environment"].startswith("(from Python) CounterEnv ")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"network": nn.Linear(4, 3)}, r"returned shape \[3, 3\] .* expected \[3, 2\]; end it with nn.Linear"),
        ({"network": nn.Linear(5, 2)}, r"should take inputs \[B, 4\]"),
        ({"network": lambda: nn.Linear(4, 2)}, "is called with an input shape and a number of outputs"),
        (
            {"network": "custom", "network._target_": f"{NETWORKS_MODULE}.Missing"},
            f"{NETWORKS_MODULE}.Missing cannot be imported",
        ),
        ({"network": FrozenLayerNetwork, "algo": "tdc"}, "cannot use BatchNorm1d"),
        ({"env": CounterEnv()}, "pass a function that makes one"),
        ({"env": lambda: 3}, "should be a gymnasium.Env"),
        ({"rule": lambda backup: 0}, "is called with a backup, theta and algo.params"),
    ],
)
def test_invalid_user_object_raises_input_error_and_writes_nothing(overrides, message, tmp_path):
    with pytest.raises(deepvfa.InputError, match=message):
        deepvfa.train(**overrides, run_dir=tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("custom_algo", "builtin_algo"), [("custom", "td"), ("custom_control", "q_learning")])
def test_rule_argument_matches_builtin_algorithm_bitwise(custom_algo, builtin_algo, tmp_path):
    overrides = SHORT_OVERRIDES | {"env": "random_walk", "algo.lr": 0.1}
    rule = rules.compute_semi_gradient_update
    custom_run = deepvfa.train(algo=custom_algo, rule=rule, run_dir=tmp_path / "custom", **overrides)
    builtin_run = deepvfa.train(algo=builtin_algo, run_dir=tmp_path / "builtin", **overrides)
    assert torch.equal(load_final_theta(custom_run), load_final_theta(builtin_run))


@pytest.mark.slow
@pytest.mark.compile
def test_documented_rule_runs_compiled_in_vectorized_sweep(run_cli, tmp_path):
    page_text = (REPOSITORY_ROOT / "docs" / "extending.md").read_text()
    (source,) = re.findall(r"```python\n(# my_rules\.py\n.*?)```", page_text, re.DOTALL)
    assert len(source.splitlines()) < 30
    (tmp_path / "my_rules.py").write_text(source)
    overrides = ["env=boyan", "steps=200", "device=cpu"]
    rule_overrides = ["algo=custom", "algo._target_=my_rules.clipped_td", "+algo.params.limit=0.01,1000"]
    assert run_cli(*SWEEP_ARGUMENTS, *rule_overrides, *overrides, "compile=true").code == 0
    sweep_directory = tmp_path / "sweep"
    assert read_statuses(sweep_directory) == ["finished"] * 2
    assert len(SweepManifest.from_directory(sweep_directory).batches) == 1
    assert deepvfa.Run.from_directory(sweep_directory / "0").summary["compiled"]
    clipped_theta, unclipped_theta = (load_final_state(sweep_directory / job_name)["agent/theta"] for job_name in "01")
    torch.testing.assert_close(unclipped_theta, load_final_theta(deepvfa.train("algo=td", *overrides)))
    assert 0 < clipped_theta.abs().sum() <= 200 * 0.05 * 0.01  # steps * algo.lr * algo.params.limit


def make_network_overrides(variant):
    return {"network": nn.Sequential(nn.Linear(4, variant), nn.Linear(variant, 2)), **SHORT_OVERRIDES}


def make_env_overrides(variant):
    return {"env": lambda: gymnasium.make("CartPole-v1", max_episode_steps=variant), **SHORT_OVERRIDES}


def make_data_overrides(variant):
    columns = make_random_dataset(3000, 2)
    columns["reward"][1000:2000] = variant  # the first and last rows are the same in every variant
    return {"data": columns, "algo": "lstd", "progress": False}


@pytest.mark.slow
@pytest.mark.parametrize("make_overrides", [make_network_overrides, make_env_overrides, make_data_overrides])
def test_report_distinguishes_user_objects_with_same_name_and_pools_seeds(make_overrides, run_cli, tmp_path):
    for variant, seed in [(3, 0), (3, 1), (4, 0)]:
        deepvfa.train(**make_overrides(variant), seed=seed, run_dir=tmp_path / "runs" / f"{variant}-{seed}")
    assert run_cli("report", "runs").code == 0
    assert sorted(row["seeds"] for row in read_csv(tmp_path / "runs/report/table.csv")) == ["1", "2"]
