"""Custom rules with `init_state`, including those in `examples/`."""

import pytest
import torch
from torch.func import jacrev

import deepvfa
from deepvfa.rules import Directions, Trainable, compute_semi_gradient_update
from deepvfa.training.components import build_components
from examples.target_q_learning import TargetQLearning
from examples.tdrc import TDRC
from tests.support import REPOSITORY_ROOT
from tests.support.configs import make_config
from tests.support.loops import assert_runs_close, make_loop
from tests.support.outputs import load_final_state

COMMON_OVERRIDES = ["env=random_walk", "network=mlp", "network.hidden=[4]", "network.activation=tanh", "optimizer=adam"]
COMMON_OVERRIDES += ["algo.lr=0.01", "algo.lr_steps=50", "progress=false", "eval.episodes=0", "device=cpu"]
REPLAY_OVERRIDES = ["algo.replay_capacity=10", "algo.batch_size=4", "algo.warmup_steps=3", "algo.update_every=1"]
# For each rule: its own overrides, those of the built-in algorithm, and the name of their common state.
EXAMPLES = {
    TDRC: (
        ["algo=custom", "+algo.params.secondary_lr=0.05", "env.policy_right=0.7"],
        ["algo=tdrc", "algo.secondary_lr=0.05", "env.policy_right=0.7"],
        "w",
    ),
    TargetQLearning: (
        ["algo=custom_control", "+algo.params.target_every=7", *REPLAY_OVERRIDES],
        ["algo=dqn", "algo.target_every=7", *REPLAY_OVERRIDES],
        "target",
    ),
}


def make_rule_loop(rule, *overrides, **options):
    return make_loop(*overrides, "algo._target_=unused", user_objects={"rule": rule}, **options)


@pytest.mark.slow
@pytest.mark.parametrize("rule", EXAMPLES)
def test_traced_vectorized_example_matches_builtin_algorithm(rule):
    overrides, builtin_overrides, name = EXAMPLES[rule]
    assert len((REPOSITORY_ROOT / f"{rule.__module__.replace('.', '/')}.py").read_text().splitlines()) < 40
    seeds = [["seed=1"], ["seed=2"]]
    loop = make_rule_loop(rule, *COMMON_OVERRIDES, *overrides, run_overrides=seeds, mode="traced")
    assert loop.agent.is_traceable
    loop.run_steps(20)
    for state, seed in zip(loop.states, seeds, strict=True):
        builtin_loop = make_loop(*COMMON_OVERRIDES, *builtin_overrides, *seed)
        builtin_loop.run_steps(20)
        expected = builtin_loop.states[0]["agent"]
        torch.testing.assert_close(state["agent"]["theta"], expected["theta"], atol=1e-4, rtol=1e-3)
        torch.testing.assert_close(state["agent"]["rule"][name], expected[name], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("rule", EXAMPLES)
def test_example_resumes_bitwise(rule, tmp_path):
    for name, steps in [("run", 16), ("resumed", 9)]:
        deepvfa.train(*COMMON_OVERRIDES, *EXAMPLES[rule][0], rule=rule, steps=steps, run_dir=tmp_path / name)
    run = deepvfa.resume(tmp_path / "resumed", rule=rule, steps=16)
    torch.testing.assert_close(load_final_state(run.path), load_final_state(tmp_path / "run"), atol=0, rtol=0)
    assert rule is not TDRC or run.summary["metrics"]["gtd/w_norm"] > 0


class TDLambda:
    def init_state(self, theta, batch_size):
        return {"z": torch.zeros(batch_size, len(theta))}

    def __call__(self, backup, theta, state, decay):
        value = backup.value(theta)
        delta = backup.error(value, backup.next_value(theta))
        z = decay * state["z"] + jacrev(backup.value)(theta)
        state["z"] = z * ~state.batch["done"][:, None]
        return Directions(backup.weight * delta @ z, value, delta)


def test_rule_with_traces_matches_td_lambda():
    overrides = ["env=random_walk", "env.left_reward=-1", "num_envs=3"]
    loop = make_rule_loop(TDLambda, "algo=custom", "+algo.params.decay=0.8", *overrides)
    assert_parameters_close(loop, make_loop("algo=td_lambda", "algo.lam=0.8", *overrides))


def assert_parameters_close(loop, reference_loop):
    loop.run_steps(60), reference_loop.run_steps(60)
    assert reference_loop.states[0]["agent"]["theta"].any()
    torch.testing.assert_close(loop.states[0]["agent"]["theta"], reference_loop.states[0]["agent"]["theta"])


class ConfigurableRule:
    """TD(0), with the state `build_entries()`, which `update_state(state)` changes."""

    def __init__(self, build_entries, update_state=lambda state: None):
        self.build_entries, self.update_state = build_entries, update_state

    def init_state(self, theta, batch_size):
        return self.build_entries()

    def __call__(self, backup, theta, state):
        self.update_state(state)
        return compute_semi_gradient_update(backup, theta)


def test_entries_have_own_optimizers_and_can_be_swapped():
    def update_state(state):
        state["a"], state["b"] = state["b"], state["a"]
        for name in ("sgd", "adam"):
            state.apply_direction(name, torch.tensor(4.0), 0.5)

    entries = {"a": torch.tensor(1), "b": torch.tensor(2), "sgd": Trainable(torch.zeros(()))}
    entries["adam"] = Trainable(torch.zeros(()), {"name": "adam", "eps": 1e-12})
    rule = ConfigurableRule(lambda: entries, update_state)
    loop = make_rule_loop(rule, "algo=custom", "env=random_walk", "algo.lr_end_factor=1")
    loop.run_steps(3)
    values = {name: value.item() for name, value in loop.states[0]["agent"]["rule"].items()}
    assert values == pytest.approx({"a": 2, "b": 1, "sgd": 6, "adam": 1.5}, rel=1e-4)


def test_random_state_follows_seed_in_vectorized_runs():
    def update_state(state):
        state["walk"] = state["walk"] + state.sample_normal(2) + state.sample_uniform(2)
        state.log_scalar("train/walk", state["walk"])

    rule, overrides = ConfigurableRule(lambda: {"walk": torch.rand(2)}, update_state), ["algo=custom", "env=boyan"]
    loop = make_rule_loop(rule, *overrides, run_overrides=[["seed=1"], ["seed=2"]])
    assert not torch.equal(*(state["agent"]["rule"]["walk"] for state in loop.states))
    assert_runs_close(loop, [make_rule_loop(rule, *overrides, f"seed={seed}") for seed in (1, 2)], steps=3)


def test_attribute_that_init_state_samples_prevents_vectorization():
    rule = ConfigurableRule(lambda: setattr(rule, "scale", torch.rand(())) or {})
    components = build_components(make_config("algo=custom", "algo._target_=unused", "env=boyan"), {"rule": rule})
    assert components.custom_code.impurity == "sets 'rule.scale' in init_state"


@pytest.mark.parametrize(
    ("entries", "update_state", "message"),
    [
        ([], None, "should return a dict, not list"),
        ({"count": 0}, None, "returns 0 for 'count'; wrap it"),
        ({"hyper": torch.zeros(1)}, None, "the name 'hyper'"),
        ({"w": Trainable(torch.zeros(1), "adamw")}, None, "'adamw'; choose from adam"),
        ({"w": Trainable(torch.zeros(1), {"name": "adam", "beta1": 2})}, None, "beta1=2"),
        ({"w": torch.zeros(1)}, lambda state: state["z"], r"state\['z'\], but init_state returns \['w'\]"),
        ({"w": torch.zeros(1)}, lambda state: state.__setitem__("w", torch.zeros(2)), r"\[2\] to .* \[1\]"),
        ({"w": torch.tensor(0)}, lambda state: state.__setitem__("w", 0.5), r"float32 .* torch.int64"),
        ({"w": torch.zeros(1)}, lambda state: state.apply_direction("w", torch.zeros(1), 1), "needs a Trainable"),
    ],
)
def test_invalid_state_raises_input_error_before_training(entries, update_state, message):
    config = make_config("algo=custom", "algo._target_=unused", "env=boyan")
    with pytest.raises(deepvfa.InputError, match=message):
        build_components(config, {"rule": ConfigurableRule(lambda: entries, update_state)})
