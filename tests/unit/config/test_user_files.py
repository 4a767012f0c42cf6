import pytest
import yaml

import deepvfa
from deepvfa.config.compose import compose_config

HEADER = "# @package _global_\n"
BODY = "steps: 1000\nalgo:\n  lr: 3e-4\n  gamma: 0.5\n"


@pytest.fixture
def compose_file(tmp_path):
    def write_and_compose(text, file_name="mine.yaml", group="experiment"):
        (tmp_path / group).mkdir(exist_ok=True)
        (tmp_path / group / file_name).write_text(text, "utf-8")
        return compose_config([f"hydra.searchpath=['file://{tmp_path}']", f"{group}=mine"])

    return write_and_compose


@pytest.mark.parametrize(
    ("text", "file_name"),
    [
        (f"\ufeff{'# License text' * 50}\n\n---\n{HEADER}{BODY}", "mine.yaml"),
        (f"# @author A B C\n#@package _global_  # comment\n{BODY}", "mine.yaml"),
        (HEADER + BODY, "mine.YML"),
        (f"{HEADER}steps: 1000\nalgo.lr: 3e-4\nalgo:\n  gamma: 0.5\neval:\n  # every: 5\n", "mine.yaml"),
    ],
    ids=["long comment", "other annotation", "yml", "dotted key and empty section"],
)
def test_file_variant_gives_config_of_equivalent_overrides(text, file_name, compose_file):
    expected, actual = compose_config(["steps=1000", "algo.lr=3e-4", "algo.gamma=0.5"]), compose_file(text, file_name)
    assert actual.config_dict == expected.config_dict
    assert actual.user_keys == {"experiment", "steps", "algo.lr", "algo.gamma"}


def test_group_file_reports_keys_under_its_group(compose_file):
    composition = compose_file("defaults: [q_learning, _self_]\nbatch_size: 8\n", group="algo")
    assert composition.config_dict["algo"]["batch_size"] == 8 and "algo.batch_size" in composition.user_keys


def test_complete_config_sets_no_user_keys(compose_file):
    assert compose_file(HEADER + yaml.safe_dump(compose_config([]).config_dict)).user_keys == {"experiment"}


@pytest.mark.parametrize(
    ("body", "message"),
    [(f"{BODY}algo.lr: 1\n", "sets 'lr' twice"), ("algo: qrc\n", "override /algo: qrc"), ("- 1\n", "contains a list")],
)
def test_ambiguous_file_is_rejected_with_cause(body, message, compose_file):
    with pytest.raises(deepvfa.InputError, match=message):
        compose_file(HEADER + body)


@pytest.mark.parametrize(
    ("name", "syntax"),
    [
        ("CartPole-v1", "env=cartpole, or env=gymnasium env.id=CartPole-v1"),
        ("ALE/Pong-v5", "env=atari env.game=pong"),
        ("SpaceInvadersNoFrameskip-v4", "env=atari env.game=space_invaders"),
        ("pong", "env=atari env.game=pong"),
        ("MiniGrid-Empty-5x5-v0", "env=gymnasium env.id=MiniGrid-Empty-5x5-v0"),
    ],
)
def test_env_id_error_gives_override_syntax(name, syntax):
    with pytest.raises(deepvfa.InputError, match=f"use {syntax}"):
        deepvfa.train(env=name)
