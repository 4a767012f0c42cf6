"""Learning with action masks, and from a Dict that needs both its image and its vector. See docs/spaces.md."""

import argparse
import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import deepvfa

ACTION_COUNT, VALID_ACTION_COUNT, HORIZON, STATES_PER_STEP = 100, 5, 5, 4
STATE_COUNT = HORIZON * STATES_PER_STEP

REPLAY = "algo.warmup_steps=256 algo.batch_size=64 algo.update_every=8 algo.updates=1 algo.replay_capacity=8000"
COMMON = "num_envs=8 algo.epsilon_steps=4000 algo.lr_steps=8000 steps=8000 eval.episodes=20 device=cpu progress=false"
MASKED_SETTINGS = {
    "dqn": f"{REPLAY} algo.lr=0.003 algo.target_every=128 algo.n_step=1",
    "pqn": "algo.lr=0.003 algo.rollout=8 algo.minibatches=2 algo.epochs=2 algo.lam=0.3",
    "greedy_gq": f"{REPLAY} algo.lr=0.003",
}
DICT_SETTINGS = {"dqn": f"{REPLAY} network=multi_input algo.lr=0.003 algo.gamma=0 algo.n_step=1 steps=4000"}


class MaskedGraphEnv(gymnasium.Env):
    """A fixed random layered graph. An invalid action is counted, and pays more than any valid one."""

    observation_space, action_space = spaces.Discrete(STATE_COUNT), spaces.Discrete(ACTION_COUNT)
    invalid_action_count = 0  # over all instances

    def __init__(self) -> None:
        rng, shape = np.random.default_rng(0), (STATE_COUNT, ACTION_COUNT)
        self.masks = rng.random(shape).argsort(1) < VALID_ACTION_COUNT
        self.rewards = np.where(self.masks, rng.random(shape) ** 2, 2)
        next_layers = np.arange(STATE_COUNT)[:, None] // STATES_PER_STEP + 1
        self.successors = next_layers * STATES_PER_STEP + rng.integers(STATES_PER_STEP, size=shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(STATES_PER_STEP))
        return self.state, {"action_mask": self.masks[self.state]}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        MaskedGraphEnv.invalid_action_count += not self.masks[self.state, action]
        reward, self.state = self.rewards[self.state, action], int(self.successors[self.state, action])
        if self.state >= STATE_COUNT:
            return 0, reward, True, False, {}
        return self.state, reward, False, False, {"action_mask": self.masks[self.state]}

    def compute_best_return(self, allowed_actions: np.ndarray) -> float:
        """Return the exact expected return of the best policy that takes only `allowed_actions` [S, A]."""
        values = np.zeros(STATE_COUNT + STATES_PER_STEP)
        for state in reversed(range(STATE_COUNT)):
            values[state] = (self.rewards[state] + values[self.successors[state]])[allowed_actions[state]].max()
        return values[:STATES_PER_STEP].mean()


class RotatedTargetEnv(gymnasium.Env):
    """One step. The action that pays 1 is the quadrant of the image's bright pixel, plus the offset in the vector.

    The best policy that ignores either input has the return 0.25.
    """

    observation_space = spaces.Dict(image=spaces.Box(0, 255, (6, 6, 3), np.uint8), offset=spaces.Box(0, 1, (4,)))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.observation, self.best_action = build_target_case(*self.np_random.integers([6, 6, 4]))
        return self.observation, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.observation, float(action == self.best_action), True, False, {}


def build_target_case(row: int, column: int, offset: int) -> tuple[dict[str, np.ndarray], int]:
    """Return an observation of `RotatedTargetEnv`, and its best action."""
    image = np.zeros((6, 6, 3), np.uint8)
    image[row, column, 0] = 255
    return {"image": image, "offset": np.eye(4, dtype=np.float32)[offset]}, (row // 3 * 2 + column // 3 + offset) % 4


def train_policy(env: type[gymnasium.Env], overrides: Sequence[str]) -> deepvfa.Policy:
    """Return the final policy of a run."""
    with tempfile.TemporaryDirectory() as directory:
        run = deepvfa.train(*COMMON.split(), *overrides, env=env, run_dir=Path(directory) / "run")
        return deepvfa.load(run.path / "checkpoints" / "final.pt")


def measure_masked_task(overrides: Sequence[str]) -> str:
    """Train on `MaskedGraphEnv`, and return the result as text."""
    MaskedGraphEnv.invalid_action_count, env = 0, MaskedGraphEnv()
    actions = train_policy(MaskedGraphEnv, overrides).select_actions(np.arange(STATE_COUNT), env.masks)
    policy_return = env.compute_best_return(np.eye(ACTION_COUNT, dtype=bool)[actions])
    return f"{policy_return / env.compute_best_return(env.masks):.1%} of optimal, {env.invalid_action_count} invalid"


def measure_dict_task(overrides: Sequence[str]) -> str:
    """Train on `RotatedTargetEnv`, and return its exact result, over all observations, as text."""
    cases = itertools.starmap(build_target_case, itertools.product(range(6), range(6), range(4)))
    observations, best_actions = zip(*cases, strict=True)
    actions = train_policy(RotatedTargetEnv, overrides).select_actions(list(observations))
    return f"{np.mean(actions == best_actions):.1%} of optimal"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105))
    seeds = parser.parse_args().seeds
    tasks = [("masked", measure_masked_task, MASKED_SETTINGS), ("dict", measure_dict_task, DICT_SETTINGS)]
    for task_name, measure_task, settings in tasks:
        for (algo, overrides), seed in itertools.product(settings.items(), seeds):
            result = measure_task([f"algo={algo}", *overrides.split(), f"seed={seed}"])
            print(f"{task_name:<7} {algo:<10} seed {seed:<4} {result}", flush=True)


if __name__ == "__main__":
    main()
