import re
import shutil
from operator import attrgetter

import hydra
import pytest
from hydra.core.global_hydra import GlobalHydra

from deepvfa.config import compose
from deepvfa.config.compose import compose_config
from deepvfa.core.resources import CONF
from tests.support.configs import make_config

# Each is tuned/<group>/<env>/<algo>/<choice>.yaml.
GROUP_PRESET_PATHS = sorted(CONF.glob("tuned/*/*/*/*.yaml"))


@pytest.mark.parametrize(("env", "algo"), sorted({path.parts[-3:-1] for path in GROUP_PRESET_PATHS}))
def test_tuned_preset_allows_another_network_and_optimizer(env, algo):
    config = make_config(f"env={env}", f"algo={algo}", "network=tiles", "optimizer=sgd")
    assert (config.network.name, config.optimizer.name) == ("tiles", "sgd")


def test_algorithm_presets_set_no_network_or_optimizer_keys():
    """Such a key would be invalid for another choice, so it belongs in tuned/network/ or tuned/optimizer/."""
    for path in CONF.glob("tuned/*/*.yaml"):
        assert not re.search("^(network|optimizer):", path.read_text(), re.MULTILINE), path


def test_group_presets_are_named_after_existing_choices():
    """Hydra silently skips an optional file whose path is misspelled."""
    for path in GROUP_PRESET_PATHS:
        group, env, algo, file_name = path.parts[-4:]
        for choice_path in (f"{group}/{file_name}", f"env/{env}.yaml", f"algo/{algo}.yaml"):
            assert (CONF / choice_path).is_file(), path


@pytest.mark.parametrize(
    ("overrides", "key", "expected"),
    [
        ("env=mountain_car", "network.normalize", True),
        ("env=mountain_car network.normalize=false", "network.normalize", False),
        ("env=atari algo=rainbow", "network.hidden", [1024]),
        ("env=atari algo=pqn network=mlp", "network.layer_norm", True),
        ("env=atari algo=c51", "optimizer.eps", 3.125e-4),
        ("env=atari algo=rainbow optimizer=rmsprop", "optimizer.eps", 1.5625e-4),
    ],
)
def test_group_preset_applies_to_selected_network_or_optimizer(overrides, key, expected):
    assert attrgetter(key)(make_config(*overrides.split())) == expected


def test_override_takes_precedence_over_tuned_preset():
    config = make_config("env=atari", "algo.lr=0.5", "network=linear", "optimizer=sgd")
    assert (config.algo.lr, config.algo.update_every, config.network.name) == (0.5, 4, "linear")


@pytest.mark.parametrize(
    "overrides",
    [
        "steps=7 algo=rainbow env=acrobot env='atari' algo.lr=0.5 ~eval.clip ++algo.lr=0.25 network.hidden.0=3",
        "experiment=acrobot_evaluation algo=tdc eval={every:3} algo.secondary_lr=${algo.gamma} +network.extra=1",
    ],
)
def test_cached_composition_equals_hydra_composition(overrides):
    expected = compose_config([*overrides.split(), "hydra.verbose=false"])  # a `hydra` key bypasses the cache
    compose_config([*overrides.split(), "seed=5"])
    first, second = (compose_config(overrides.split()) for _ in range(2))
    assert first.config_dict == second.config_dict == expected.config_dict
    assert first.user_keys == expected.user_keys
    assert first.default_path != second.default_path


def test_edited_packaged_file_is_composed_again(tmp_path, monkeypatch):
    conf_directory = shutil.copytree(CONF, tmp_path / "conf", copy_function=shutil.copyfile)
    monkeypatch.setattr(compose, "CONF", conf_directory)
    for seed in (1, 2):
        (conf_directory / "experiment/edited.yaml").write_text(f"# @package _global_\nseed: {seed}\n")
        assert make_config("experiment=edited").seed == seed


def test_dopamine_dqn_preset_halves_adam_epsilon_for_halved_loss():
    assert make_config("experiment=dopamine_dqn").optimizer.eps == 1.5e-4 / 2


@pytest.mark.slow
def test_train_preserves_global_hydra_of_caller(train_short_run, tmp_path):
    (tmp_path / "caller.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path)):
        assert train_short_run("steps=4").status == "finished"
        assert hydra.compose("caller").answer == 42
    assert not GlobalHydra.instance().is_initialized()
