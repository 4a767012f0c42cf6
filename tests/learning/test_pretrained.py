import pytest

import deepvfa
from deepvfa.config.schema import validate_config
from deepvfa.evaluation.rollout import evaluate_episodes


@pytest.mark.parametrize(
    ("name", "min_return"), [("dqn_cartpole", 475), ("dqn_acrobot", -110), ("greedy_gq_acrobot", -110)]
)
def test_pretrained_policy_loads_by_name_and_reaches_min_return(name, min_return):
    policy = deepvfa.load(name)
    config = validate_config(policy.config)
    assert evaluate_episodes(policy, config.env, config.eval, seed=12345)["mean"] >= min_return
