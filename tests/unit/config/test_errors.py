"""Invalid overrides raise an `InputError` that names the key, before any file is written."""

import pytest

import deepvfa
from tests.support.configs import make_toy_env_overrides

INVALID_OVERRIDES = [
    ("algo.gama=0.9", "'algo.gama' is not a setting; did you mean 'algo.gamma'?"),
    ("stps=5", "'stps' is not a setting; did you mean 'steps'?"),
    ("+algo.gama=0.9", "'algo.gama' is not a setting; did you mean 'algo.gamma'?"),
    ("+typo=1", "'typo' is not a setting"),
    ("algo.gamma=1.5", "algo.gamma=1.5 should be less than or equal to 1"),
    ("algo.lr=nan", "algo.lr=nan should be a finite number"),
    ("algo.lr=fast", "algo.lr=fast should be a valid number"),
    ("algo.batch_size=0", "algo.batch_size=0 should be greater than or equal to 1"),
    ("algo.max_grad_norm=-1", "algo.max_grad_norm=-1 should be greater than 0"),
    ("steps=1.5", "steps=1.5 should be a valid integer"),
    ("steps=0", "steps=0 should be greater than or equal to 1"),
    ("steps=true", "steps=True should be a number"),
    ("seed=-1", "seed=-1 should be greater than or equal to 0"),
    ("progress=2", "progress=2 should be a valid boolean"),
    ("network.hidden=[64,0]", "network.hidden=[64, 0] should be greater than or equal to 1"),
    ("optimizer.beta1=1", "optimizer.beta1=1 should be less than 1"),
    ("device=gpu", "device=gpu should be 'auto', 'cpu' or 'cuda'"),
    ("env=cartpol", "env=cartpol does not exist; did you mean 'cartpole'?"),
    ("algo=ppo", "algo=ppo does not exist; choose from c51, "),
    ("~algo.lr", "algo.lr needs a value"),
    ("steps", "cannot parse 'steps'"),
    ("seed=1,2", "seed=1,2"),
    ("env=gymnasium", "env.id needs a value"),
    ("env=gymnasium env.id=Pendulum-v1", "the actions are continuous"),
    ("env=gymnasium env.id=CartPol-v1", "Did you mean: `CartPole`?"),
    ("env=gymnasium env.id=no_such_module:Env-v0", "No module named 'no_such_module'"),
    ("env=gymnasium env.id=CartPole-v1 +env.kwargs.color=red", "unexpected keyword argument 'color'"),
    ("env=gymnasium env.id=ALE/Pong-v5", "use env=atari"),
    ("env=gymnasium env.id=PongNoFrameskip-v4", "use env=atari"),
    (" ".join(make_toy_env_overrides("RandomObservation", kind="text")), "gymnasium.wrappers.FlattenObservation"),
    ("env=atari env.game=brekout", "env.game=brekout is not an Atari game; did you mean 'breakout'?"),
    ("env=atari env.game=joust", "env.game=joust needs two players"),
    ("env=atari env.game=ALE/Pong-v5", "did you mean 'pong'?"),
    ("env=atari env.game=SpaceInvadersNoFrameskip-v4", "did you mean 'space_invaders'?"),
    ("env=atari algo.replay_capacity=1e9", "GB free; lower algo.replay_capacity"),
    ("network.hidden=[60000,60000,60000,60000,60000,60000,60000,60000]", "GB free; lower network.hidden"),
    ("algo=td algo.epsilon_end=0.1", "'algo.epsilon_end' is not a setting"),
    ("algo=td +algo.epsilon_end=0.1", "algo.epsilon_end=0.1 is only for control algorithms"),
    ("algo=td_lambda algo.lam=2", "algo.lam=2 should be less than or equal to 1"),
    ("policy=random", "policy=random is only for prediction algorithms"),
    ("algo=td policy=missing", "policy should be 'random' or a saved policy, but missing does not exist"),
    ("algo=td behaviour=missing behaviour_epsilon=0", "behaviour_epsilon=0 would omit actions"),
    ("algo=td algo.expected=true", "needs a prediction algorithm on a finite MDP"),
    ("algo=q_learning env=baird algo.normalize_lr=true", "needs a prediction algorithm on a finite MDP"),
    ("algo=residual_gradient env=gymnasium env.id=CartPole-v1", "algo.double_sampling=false uses one"),
    (
        "algo=true_online_td",
        "is exact only with a linear model, such as network=linear or network=tiles; and optimizer=sgd; and num_envs=1",
    ),
    ("algo=lsmc env=baird", "learns when an episode ends, but this MDP has no terminal state"),
    ("algo=monte_carlo env=baird", "learns when an episode ends, but this MDP has no terminal state"),
    ("algo=td_lambda env=two_state", "env.sampling=uniform samples states independently"),
    ("algo=td env=baird algo.gamma=1", "gamma=1 needs every episode to end"),
    ("algo=td env=baird env.theta0=[1,2]", "theta0 should have 8 entries"),
    ("algo=td env=finite env.file=missing.npz", "env.file=missing.npz cannot be read"),
    ("network=tiles", "set network.low and network.high"),
    ("network=tabular", "network=tabular needs discrete observations"),
    ("network=spiral", "use a prediction algorithm with env=spiral"),
    ("env=acrobot network=fourier network.order=20", "features, but the limit is"),
    ("network=nature", "network=nature needs images"),
]


@pytest.mark.parametrize(("overrides", "message"), INVALID_OVERRIDES, ids=[case[0] for case in INVALID_OVERRIDES])
def test_invalid_override_raises_single_line_error_and_writes_nothing(overrides, message, tmp_path):
    with pytest.raises(deepvfa.InputError) as error_info:
        deepvfa.train(*overrides.split(), run_dir=tmp_path / "run")
    assert message in str(error_info.value)
    assert "\n" not in str(error_info.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 5\n\tseed: 1\n", "not valid YAML.*custom.yaml.*line 2"),
        ("steps: 5\n", "should begin with the line"),
        ("defaults:\n  - override /env: acrobot\n", "should begin with the line"),
    ],
    ids=["tab", "no_package_header", "no_package_header_with_defaults"],
)
def test_invalid_experiment_file_raises_input_error(text, message, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "custom.yaml").write_text(text)
    with pytest.raises(deepvfa.InputError, match=message):
        deepvfa.train(f"hydra.searchpath=['file://{tmp_path}']", "experiment=custom")
