"""Evaluate LSPI and fitted Q iteration on new random-policy datasets, collected with Gymnasium only."""

import argparse
import statistics
import tempfile

import gymnasium
import numpy as np

import deepvfa

TRANSITION_COUNT = 200_000
# (environment ID, reset options, time limit, probability of resampling the action at each step)
TASKS = {
    "cartpole": ("CartPole-v1", {}, 500, 1.0),
    # Independent random actions from the standard initial state never build up velocity, so episodes start at any
    # position and actions are repeated.
    "mountain_car": ("MountainCar-v0", {"low": -1.2, "high": 0.5}, 200, 0.1),
}


def collect_random_dataset(
    env_id: str, reset_options: dict[str, float], time_limit: int, resample_probability: float, seed: int
) -> dict[str, np.ndarray]:
    """Return `TRANSITION_COUNT` transitions of a random policy, in the format that `data` accepts."""
    env, rng, transitions = gymnasium.make(env_id, time_limit), np.random.default_rng(seed), []
    observation, _ = env.reset(seed=seed, options=reset_options)
    for step_index in range(TRANSITION_COUNT):
        if step_index == 0 or rng.random() < resample_probability:
            action = rng.integers(env.action_space.n)
        next_observation, reward, terminated, truncated, _ = env.step(action)
        transitions.append((observation, action, reward, next_observation, terminated, truncated))
        observation = env.reset(options=reset_options)[0] if terminated or truncated else next_observation
    column_names = ("observation", "action", "reward", "next_observation", "terminated", "truncated")
    return dict(zip(column_names, map(np.array, zip(*transitions, strict=True)), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", choices=TASKS)
    parser.add_argument("overrides", nargs="*", help="config overrides, such as algo=lspi")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105))
    arguments = parser.parse_intermixed_args()
    mean_returns = []
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as run_directory:
            overrides = ["eval.every=0", "eval.episodes=40", "progress=false", f"seed={seed}", *arguments.overrides]
            data = collect_random_dataset(*TASKS[arguments.env], seed)
            mean_returns.append(
                deepvfa.train(*overrides, env=arguments.env, data=data, run_dir=run_directory).objective
            )
    print(f"median {statistics.median(mean_returns):.1f} of {', '.join(f'{value:.1f}' for value in mean_returns)}")


if __name__ == "__main__":
    main()
