import copy

import pytest
from omegaconf import OmegaConf

import deepvfa
from deepvfa.config.schema import validate_config
from deepvfa.runs.migrations import migrate_config
from tests.support import FIXTURES_DIRECTORY
from tests.support.configs import make_config


def test_format_1_config_is_valid_only_after_migration():
    config_dict = OmegaConf.to_container(OmegaConf.load(FIXTURES_DIRECTORY / "format_1" / "config.yaml"))
    original_dict = copy.deepcopy(config_dict)
    config = validate_config(migrate_config(config_dict))
    assert (config.algo.head, config.algo.n_step, config.algo.double, config.trust) == ("scalar", 1, False, False)
    assert config_dict == original_dict
    with pytest.raises(deepvfa.InputError):
        validate_config(config_dict)


@pytest.mark.parametrize(
    ("overrides", "added_keys"),
    [
        ("algo=td optimizer=rmsprop", ["algo.normalize_rewards", "optimizer.eps_in_root", "network.normalize"]),
        ("env=gymnasium env.id=CartPole-v1", ["env.wrappers", "env.subprocesses", "eval.rollouts", "eval.clip"]),
        ("env=atari", ["network.layer_norm", "algo.target_tau", "algo.prioritized", "eval.picture"]),
    ],
)
def test_migration_restores_missing_keys_of_each_section(overrides, added_keys):
    expected = make_config(*overrides.split()).model_dump()
    config_dict = copy.deepcopy(expected)
    for section_name, key in (dotted_key.split(".") for dotted_key in added_keys):
        del config_dict[section_name][key]
    assert migrate_config(config_dict) == expected


@pytest.mark.parametrize("overrides", ["algo=rainbow network.normalize=true resume.replay=false", "algo=lstd"])
def test_migration_keeps_values_and_key_order_of_current_config(overrides):
    config_dict = make_config(*overrides.split()).model_dump()
    assert repr(migrate_config(config_dict)) == repr(config_dict)


def test_migration_passes_malformed_input_through():
    assert migrate_config(["steps"]) == ["steps"]
    assert migrate_config({"algo": "dqn"})["algo"] == "dqn"
