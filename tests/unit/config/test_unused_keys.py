import pytest
from omegaconf import OmegaConf

import deepvfa
from deepvfa.config.compose import compose_config
from deepvfa.config.schema import validate_config
from deepvfa.config.unused_keys import validate_settings, validate_sweep_settings
from tests.support.configs import make_config


def validate_overrides(command):
    config_dict, _, user_keys = compose_config(command.split())
    validate_settings([validate_config(config_dict)], user_keys)


@pytest.mark.parametrize(
    "command",
    [
        "algo=q_learning algo.batch_size=512",
        "algo=td env=baird algo.expected=true algo.replay_capacity=10",
        "data=log.npz algo.epsilon_end=0.2",
        "algo=lstd env=boyan algo.lr=5",
        "algo=lspi optimizer=sgd",
        "algo=fqi network=tiles optimizer.eps=0.1",
        "algo=fqi algo.solver=gradient_descent algo.batch_size=8",
        "algo=lspi algo.features=dqn_cartpole network=mlp",
        "algo=td env=baird algo.lr_steps=10",
        "algo=td env=two_state network=mlp env.theta0=[2]",
        "algo=td policy=random policy_epsilon=0.1",
        "algo=td policy=dqn_cartpole behaviour_epsilon=0.2",
        "algo=td eval.epsilon=0.1",
        "eval.rollouts=3",
    ],
)
def test_unused_key_is_rejected(command):
    with pytest.raises(deepvfa.InputError, match=f"^{command.split()[-1].partition('=')[0]} has no effect, because"):
        validate_overrides(command)


@pytest.mark.parametrize(
    "command",
    [
        "algo=q_learning algo.replay_capacity=100 algo.batch_size=512 algo.update_every=3",
        "algo=expected_sarsa data=log.npz algo.epsilon_end=0.2 algo.batch_size=8",
        "algo=rainbow env=atari algo.lr_steps=10",
        "algo=fqi optimizer=sgd algo.batch_size=8",
        "experiment=acrobot_evaluation algo=lstd network=mlp behaviour_epsilon=0.2",
    ],
)
def test_used_keys_are_accepted_without_warning(command, caplog):
    validate_overrides(command)
    assert not caplog.records


def test_unused_budget_key_logs_warning(caplog):
    validate_overrides("algo=lstd data=log.npz steps=5")
    assert caplog.messages == ["steps has no effect, because the run collects no transitions."]


def test_key_in_dict_value_is_rejected_from_python(tmp_path):
    with pytest.raises(deepvfa.InputError, match=r"eval\.epsilon has no effect"):
        deepvfa.train(algo="td", eval={"epsilon": 0.1}, run_dir=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("update_every", [4, 24])
def test_update_period_without_replay_must_be_multiple_of_num_envs(update_every):
    with pytest.raises(deepvfa.InputError, match="multiple of num_envs=16"):
        validate_overrides(f"algo=q_learning algo.update_every={update_every}")


def test_sweep_may_share_key_that_one_job_reads():
    sweep_config = OmegaConf.create({"hydra": {"sweeper": {}}})
    jobs = [[f"algo={algo}", "algo.batch_size=8"] for algo in ("q_learning", "sarsa", "dqn")]
    configs = [make_config(*overrides) for overrides in jobs]
    validate_sweep_settings(sweep_config, jobs, configs, 0)
    with pytest.raises(deepvfa.InputError, match=r"algo\.batch_size has no effect in any job"):
        validate_sweep_settings(sweep_config, jobs[:2], configs[:2], 0)


@pytest.mark.parametrize("arguments", [[], ["-m", "seed=0,1"]], ids=["run", "sweep"])
def test_cli_rejects_unused_key_of_user_file(arguments, run_cli, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "custom.yml").write_text("# @package _global_\nalgo.batch_size: 8\n")
    result = run_cli("train", "--config-dir", tmp_path, "experiment=custom", "algo=sarsa", "steps=16", *arguments)
    assert result.code == 2 and "algo.batch_size has no effect" in result.err
