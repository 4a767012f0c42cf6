from tests.support.configs import make_toy_env_overrides
from tests.support.outputs import read_scalar_series


def test_episode_is_logged_at_its_final_step(train_short_run):
    run = train_short_run(*make_toy_env_overrides("Counter", reward=2), "num_envs=2", "steps=18", "log_every=4")
    final_steps = [5, 6, 11, 12, 17, 18]  # environment 0 steps before environment 1
    assert read_scalar_series(run, "train/length") == [(step, 3) for step in final_steps]
    assert read_scalar_series(run, "train/return") == [(step, 6) for step in final_steps]
