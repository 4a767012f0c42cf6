import pytest

import deepvfa
from deepvfa.core.resources import CONF
from tests.support.configs import make_config

REQUIRED_ENV_OVERRIDES = {"gymnasium": ["env.id=FrozenLake-v1"], "finite": ["env.file=mdp.npz"]}
DQN_OPTION_KEYS = ["loss", "atoms", "v_min", "v_max", "priority_exponent", "beta_start", "beta_end", "noise_scale"]


@pytest.mark.parametrize("text", ["1e5", "100000.0", "100_000", "1E+5"])
def test_integer_field_accepts_float_notation(text):
    config = make_config(f"steps={text}", "algo.replay_capacity=2.5e4")
    assert (config.steps, config.algo.lr_steps, config.algo.replay_capacity) == (100_000, 100_000, 25_000)
    assert isinstance(config.steps, int)


@pytest.mark.slow
@pytest.mark.parametrize("env", sorted(path.stem for path in CONF.glob("env/*.yaml")))
def test_config_is_valid_for_every_algorithm_and_environment(env):
    tuned_algos = {path.stem for path in CONF.glob(f"tuned/{env}/*.yaml")}
    all_algos = {path.stem for path in CONF.glob("algo/*.yaml")}
    assert tuned_algos <= all_algos
    if env in ("cartpole", "atari"):
        algos = all_algos - {"custom", "custom_control"}
    else:
        algos = tuned_algos | {"dqn", "monte_carlo"}
    for algo in algos:
        config = make_config(f"env={env}", f"algo={algo}", *REQUIRED_ENV_OVERRIDES.get(env, []))
        assert config.algo.name == {"gtd": "gtd2"}.get(algo, algo)
        assert (config.network.name == "nature") == (env == "atari")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("algo=dqn", {"loss": "squared"}),
        ("algo.head=quantile", {"atoms": 51}),
        ("algo.head=c51", {"atoms": 51, "v_min": -100, "v_max": 100}),
        ("algo=c51 env=atari algo.v_min=0", {"atoms": 51, "v_min": 0, "v_max": 10}),
        ("algo=c51 env=atari algo.v_max=0", {"atoms": 51, "v_min": -10, "v_max": 0}),
        (
            "algo.prioritized=true algo.noisy=true algo.beta_start=0 algo.loss=huber",
            {"loss": "huber", "priority_exponent": 0.5, "beta_start": 0, "beta_end": 1, "noise_scale": 0.5},
        ),
    ],
)
def test_null_dqn_keys_take_defaults_only_for_enabled_options(overrides, expected):
    algo_dict = make_config(*overrides.split()).model_dump()["algo"]
    assert {key: algo_dict[key] for key in DQN_OPTION_KEYS if algo_dict[key] is not None} == expected


def test_dqn_key_raises_input_error_when_its_option_is_disabled():
    with pytest.raises(deepvfa.InputError, match=r"algo\.atoms=5 needs algo\.head=c51 or quantile"):
        make_config("algo.atoms=5")


@pytest.mark.parametrize(("data", "expected_n_step"), [("null", 3), ("dataset.npz", 1)])
def test_auto_n_step_depends_on_data(data, expected_n_step):
    assert make_config("algo.n_step=auto", f"data={data}").algo.n_step == expected_n_step
