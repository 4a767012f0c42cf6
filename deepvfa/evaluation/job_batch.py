"""Evaluates the policies of R vectorized runs together, on the training device. Each plays E episodes."""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.core.transition import Observation
from deepvfa.core.tree import State, copy_tree_, tree_map
from deepvfa.engine import Engine
from deepvfa.envs import EnvConfig
from deepvfa.envs.tensor.base import TensorEnvironment
from deepvfa.evaluation.config import EvalConfig
from deepvfa.evaluation.rollout import Episode, get_episode_seeds, run_episodes, sample_exploration
from deepvfa.policies.trained import Policy
from deepvfa.runs.checkpoint import Checkpoint

STEPS_PER_CHECK = 20  # steps between two checks of whether every episode has ended, each of which waits for the device


def run_host_episodes(
    policy: Policy,
    checkpoints: Sequence[Checkpoint],
    env_config: EnvConfig,
    eval_config: EvalConfig,
    max_env_count: int,
) -> list[list[Episode]]:
    """Return the episodes of each of `checkpoints` on the reference environment. `policy` has their architecture."""
    episodes: list[Episode] = []
    with ExitStack() as stack:
        get_env = cache(lambda env_count: stack.enter_context(closing(env_config.build_host_env(env_count))))
        for chunk in itertools.batched(checkpoints, max_env_count // eval_config.episodes):
            seeds = [seed for checkpoint in chunk for seed in get_episode_seeds(checkpoint.config["seed"], eval_config)]
            q_fn = partial(_compute_host_q, policy, _stack_weights(chunk, policy), len(chunk))
            episodes += run_episodes(q_fn, get_env(len(seeds)), seeds, eval_config)
            if not env_config.has_tensor_copy:  # an unknown environment may keep state across a seeded reset
                stack.close()
                get_env.cache_clear()
    return list(map(list, itertools.batched(episodes, eval_config.episodes)))


class TensorRollout:
    """Plays episodes on a deterministic tensor environment, from the initial states of the reference environment."""

    def __init__(
        self,
        policy: Policy,
        checkpoints: Sequence[Checkpoint],
        env_config: EnvConfig,
        eval_config: EvalConfig,
        engine: Engine,
    ) -> None:
        """It serves the runs of `checkpoints`, for which `engine` is built. `policy` has their architecture."""
        self._policy, self._eval_config, self._engine = policy, eval_config, engine
        with engine.device:
            env = env_config.build_env(eval_config.episodes)
        assert isinstance(env, TensorEnvironment)
        with closing(env_config.build_host_env(env.num_envs)) as reference_env:

            def init_state(checkpoint: Checkpoint) -> State:
                seeds = get_episode_seeds(checkpoint.config["seed"], eval_config)
                physics = env.dynamics.state_from_observation(torch.tensor(reference_env.reset(seeds)))
                return {
                    "env": env.init_state(seeds[0]) | {"physics": physics},
                    "streams": torch.tensor(seeds),
                    "returns": torch.zeros(env.num_envs, dtype=torch.float64),
                    "is_active": torch.ones(env.num_envs, dtype=torch.bool),
                }

            self._initial_state = engine.allocate_state([partial(init_state, checkpoint) for checkpoint in checkpoints])
        self._episode_state = tree_map(Tensor.clone, self._initial_state)
        self._weights = _stack_weights(checkpoints, policy)
        step_fn = partial(_step_episodes, policy, env, eval_config.epsilon)
        (self._program,) = engine.build_programs([step_fn], self._episode_state | {"weights": self._weights})

    def run_episodes(self, checkpoints: Sequence[Checkpoint]) -> list[list[Episode]]:
        """Return the episodes of each of `checkpoints`."""
        state = self._episode_state
        copy_tree_(state, self._initial_state)
        copy_tree_(self._weights, _stack_weights(checkpoints, self._policy))
        for step in range(1, self._eval_config.max_steps + 1):
            self._program()
            if step % STEPS_PER_CHECK == 0 and not state["is_active"].any():
                break
        rows = zip(state["returns"].tolist(), state["is_active"].tolist(), strict=True)
        return [list(map(Episode, returns, truncation_flags)) for returns, truncation_flags in rows]


def _step_episodes(policy: Policy, env: TensorEnvironment, epsilon: float, state: State) -> None:
    """Advance the episodes of one run by one step, as traceable code."""
    q = torch.func.functional_call(policy.network, state["weights"], (env.get_observation(state["env"]),))
    action = rules.select_greedy_action(q)
    if epsilon:
        action = rules.sample_epsilon_greedy(q, epsilon, sample_exploration(state["streams"]))
    result = env.step(state["env"], action)
    state["returns"].add_(torch.where(state["is_active"], result.score, 0))
    state["is_active"].copy_(state["is_active"] & ~result.done)


def _compute_host_q(
    policy: Policy, weights: dict[str, Tensor], run_count: int, observation: Observation, is_active: np.ndarray
) -> Tensor:
    """A `QFunction` of R * E environments, for `weights` [R, ...]."""
    inputs = tree_map(lambda leaf: leaf.unflatten(0, (run_count, -1)), policy.to_network_input(observation))
    with torch.no_grad():
        q = torch.vmap(lambda *arguments: torch.func.functional_call(policy.network, arguments[0], arguments[1:]))
        return q(weights, inputs).flatten(0, 1).cpu()[is_active]


def _stack_weights(checkpoints: Sequence[Checkpoint], policy: Policy) -> dict[str, Tensor]:
    """Return each weight of `checkpoints` as one tensor [R, ...] on the device of `policy`."""
    names = dict(policy.network.named_parameters()) | dict(policy.network.named_buffers())
    return {
        name: torch.stack([checkpoint.weights[name] for checkpoint in checkpoints]).to(policy.device)
        for name in names
        if name in checkpoints[0].weights
    }
