import pytest

import deepvfa
from deepvfa.agents.config import MAX_REWARD_TAG
from deepvfa.runs.resume_archive import ResumeMetadata
from deepvfa.training.components import build_components
from deepvfa.training.divergence import DivergenceDetector
from tests.support.configs import make_config


@pytest.fixture
def train_on_data(tmp_path):
    def train_run(data, *overrides):
        return deepvfa.train(*overrides, data=data, device="cpu", progress=False, run_dir=tmp_path / "run")

    return train_run


@pytest.mark.parametrize(
    ("gamma", "values", "is_diverged"),
    [(0.99, [513], True), (0.99, [-513], True), (0.99, [1e6, 150], False), (1, [513], False), (1, [1e7], True)],
)
def test_only_final_value_far_beyond_return_bound_is_divergence(gamma, values, is_diverged):
    components = build_components(make_config("algo=q_learning", f"algo.gamma={gamma}"))
    detector = DivergenceDetector(components)
    detector.consume_scalars({MAX_REWARD_TAG: 1})
    for value in values:
        detector = DivergenceDetector(components, dict(detector.statistics))  # as after a resume
        detector.consume_scalars({"train/value": value, MAX_REWARD_TAG: 0})
    observations = components.dependencies.env.init_state(0)["physics"]
    assert (detector.find_divergence(observations) is not None) == is_diverged


@pytest.mark.parametrize(("value", "is_diverged"), [(60, False), (600, True)])
def test_run_resumed_without_its_rewards_is_measured_from_resumed_value(value, is_diverged):
    components = build_components(make_config("algo=q_learning"))
    detector = DivergenceDetector.from_metadata(components, ResumeMetadata(metrics={"train/value": 50}))
    detector.consume_scalars({"train/value": value, MAX_REWARD_TAG: 0})  # a sparse reward has not occurred again
    observations = components.dependencies.env.init_state(0)["physics"]
    assert (detector.find_divergence(observations) is not None) == is_diverged


@pytest.mark.parametrize(("gamma", "status"), [(0.99, "diverged"), (0.5, "finished")])
def test_growth_is_measured_from_initial_values(gamma, status, train_on_data):
    """The features are 1 and then 2, so TD diverges if gamma > 0.5. No reward bounds the values."""
    data = {"observation": [1.0], "next_observation": [2.0], "reward": [0.0], "terminated": [0]}
    overrides = ["algo=td", "network=linear", "network.theta0=[50]", "optimizer=sgd", "algo.lr=0.02", "steps=4000"]
    assert train_on_data(data, *overrides, "algo.lr_end_factor=1", f"algo.gamma={gamma}").status == status


@pytest.mark.parametrize("reward", [500.0, -150.0])
def test_return_beyond_c51_support_raises_input_error(reward, train_on_data):
    data = {"observation": [0], "next_observation": [0], "action": [0], "reward": [reward], "terminated": [1]}
    with pytest.raises(deepvfa.InputError, match=r"algo\.v_min=-100 to algo\.v_max=100"):
        train_on_data(data, "algo=c51", "steps=32", "algo.warmup_steps=0")


def test_online_returns_beyond_c51_support_raise_input_error(train_short_run):
    overrides = ["algo.head=c51", "algo.v_min=0", "algo.lr=0.03", "steps=120"]
    assert train_short_run(*overrides, "algo.v_max=100").status == "finished"
    with pytest.raises(deepvfa.InputError, match=r"algo\.v_max=2,"):
        train_short_run(*overrides, "algo.v_max=2")


def test_online_rewards_raise_the_bound(train_short_run):
    run = train_short_run("algo=td", "network=linear", "algo.lr=1", "eval.states=0", "algo.gamma=0.999")
    assert run.status == "finished" and abs(run.summary["metrics"]["train/value"]) > 10
    assert MAX_REWARD_TAG not in run.summary["metrics"]
