"""Runs whole episodes of a policy, with separate environments and random numbers, so that training is unaffected."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from threading import Event
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.core.rng import derive_seeds, sample_uniform
from deepvfa.core.transition import Observation, get_action_mask
from deepvfa.core.tree import select_rows
from deepvfa.envs import EnvConfig, HostVectorEnv
from deepvfa.envs.host.info import compute_success_rate
from deepvfa.evaluation.config import EvalConfig
from deepvfa.policies.trained import Policy
from deepvfa.runs.checkpoint import EvaluationResult

MAX_EVAL_ENVS = 20

# Both take the encoded observations [E, ...] of all environments, and a mask [E] that selects B of them.
ActionFn = Callable[[Observation, np.ndarray], np.ndarray]  # returns action indices [B]
QFunction = Callable[[Observation, np.ndarray], Tensor]  # returns action values [B, A] on the CPU


class RolloutStep(NamedTuple):
    """One step of E environments. Each array is [E], and is valid until the next step."""

    is_active: np.ndarray  # whether the environment was still in its first episode
    action: np.ndarray
    raw_reward: np.ndarray
    done: np.ndarray


class Episode(NamedTuple):
    episode_return: float
    is_truncated: bool  # by `eval.max_steps`
    success_flag: float = np.nan


def evaluate_episodes(
    policy: Policy, env_config: EnvConfig, eval_config: EvalConfig, seed: int, q_fn: QFunction | None = None
) -> EvaluationResult:
    """Return the result of `eval_config.episodes` episodes. `q_fn` replaces `build_q_fn(policy)`."""
    episodes = []
    for seeds in itertools.batched(get_episode_seeds(seed, eval_config), MAX_EVAL_ENVS):
        with closing(env_config.build_host_env(len(seeds))) as env:
            episodes += run_episodes(q_fn or build_q_fn(policy), env, seeds, eval_config)
    return summarize_episodes(episodes, policy.steps, env_config, eval_config)


def get_episode_seeds(seed: int, eval_config: EvalConfig) -> list[int]:
    """Return the seed of each evaluation episode, so that one `seed` always gives the same initial states."""
    return derive_seeds(seed, "evaluation", eval_config.episodes)


def run_episodes(q_fn: QFunction, env: HostVectorEnv, seeds: Sequence[int], eval_config: EvalConfig) -> list[Episode]:
    """Return one episode from each of `seeds`, which has an entry for each environment of `env`."""
    returns, action_fn = np.zeros(len(seeds)), build_action_fn(q_fn, eval_config.epsilon, seeds)
    for step in iter_rollout_steps(action_fn, env, seeds, eval_config.max_steps):
        returns += np.where(step.is_active, step.raw_reward, 0)
    success_flags = env.get_success_flags() or [np.nan] * len(seeds)
    return list(map(Episode, returns.tolist(), (step.is_active & ~step.done).tolist(), success_flags))


def summarize_episodes(
    episodes: Sequence[Episode], steps: int, env_config: EnvConfig, eval_config: EvalConfig
) -> EvaluationResult:
    """Return the result of `episodes`, which a checkpoint of step `steps` played."""
    returns, truncation_flags, success_flags = zip(*episodes, strict=True)
    result = EvaluationResult(
        mean=float(np.mean(returns)),
        returns=list(returns),
        steps=steps,
        epsilon=eval_config.epsilon,
        environment=env_config.get_evaluation_metadata()["environment"],
        protocol=format_protocol(env_config, eval_config, any(truncation_flags)),
    )
    if (success_rate := compute_success_rate(success_flags)) is not None:
        result["success_rate"] = success_rate
    return result


def format_protocol(env_config: EnvConfig, eval_config: EvalConfig, is_truncated: bool) -> str:
    """Return the protocol label. It includes `eval.max_steps` if that ended an episode, as `is_truncated` says."""
    protocol = env_config.get_evaluation_metadata()["protocol"]
    return f"{protocol}, max_steps={eval_config.max_steps}" if is_truncated else protocol


def build_q_fn(policy: Policy, cancel_event: Event | None = None) -> QFunction:
    """Return the action values of `policy` as a function, which raises CancelledError once `cancel_event` is set."""

    def compute_q(observation: Observation, is_active: np.ndarray) -> Tensor:
        if cancel_event and cancel_event.is_set():
            raise CancelledError
        return policy.compute_batch_values(select_rows(observation, is_active))

    return compute_q


def build_action_fn(q_fn: QFunction, epsilon: float, seeds: Sequence[int]) -> ActionFn:
    """Return a function that acts epsilon-greedily on `q_fn`. Each environment samples from its entry of `seeds`."""
    rng_states = torch.tensor(seeds)

    def select_actions(observation: Observation, is_active: np.ndarray) -> np.ndarray:
        q, mask = q_fn(observation, is_active), get_action_mask(observation)
        mask = None if mask is None else torch.from_numpy(mask[is_active])
        if not epsilon:
            return rules.select_greedy_action(q, mask).numpy()
        return rules.sample_epsilon_greedy(q, epsilon, sample_exploration(rng_states)[:, is_active], mask).numpy()

    return select_actions


def sample_exploration(rng_states: Tensor) -> Tensor:
    """Return the uniform samples [2, E] of one epsilon-greedy step, and advance each of `rng_states` [E]."""
    return torch.vmap(lambda rng_state: sample_uniform(rng_state, 2), out_dims=1)(rng_states)


def select_first_valid_actions(observation: Observation, num_envs: int) -> np.ndarray:
    """Return action indices [E] for environments that must keep stepping although their result is unused."""
    mask = get_action_mask(observation)
    return np.zeros(num_envs, np.int64) if mask is None else mask.argmax(-1)


def iter_rollout_steps(
    action_fn: ActionFn, env: HostVectorEnv, seeds: Sequence[int], max_steps: int
) -> Iterator[RolloutStep]:
    """Run one episode of at most `max_steps` steps in each environment of `env`, and yield each step.

    Counting the first episodes to finish, across all environments, would be biased toward short episodes.
    """
    observation = env.reset(seeds)
    env.stop_at_episode_end()
    is_active = np.ones(len(seeds), bool)
    for _ in range(max_steps):
        actions = select_first_valid_actions(observation, len(seeds))
        actions[is_active] = action_fn(observation, is_active)
        env.step_async(actions)
        result = env.step_wait()
        yield RolloutStep(is_active, actions, result.score, result.done)
        observation, is_active = result.observation, is_active & ~result.done
        if not is_active.any():
            break
