"""Monte Carlo returns from states that the behavior policy visits: the reference for prediction without a model."""

import itertools
import math
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.core.rng import derive_seeds
from deepvfa.core.transition import Observation
from deepvfa.core.tree import get_leaves, select_rows, tree_map
from deepvfa.envs import EnvConfig
from deepvfa.evaluation.config import EvalConfig
from deepvfa.evaluation.rollout import MAX_EVAL_ENVS, ActionFn, iter_rollout_steps, select_first_valid_actions
from deepvfa.policies.fixed import FixedPolicy, PolicyPair

MIN_DISCOUNT = 1e-3  # a rollout ends once gamma^t is below this


class StartState(NamedTuple):
    """The state that an environment reaches from `seed` by taking `actions`."""

    seed: int
    actions: list[int]


class SampledReturns(NamedTuple):
    observations: Observation  # [N, ...]
    returns: Tensor  # [N]
    is_truncated: bool  # whether `eval.max_steps` ended a rollout whose discount was still above `MIN_DISCOUNT`


def sample_returns(
    env_config: EnvConfig, eval_config: EvalConfig, policy_pair: PolicyPair, gamma: float, seed: int
) -> SampledReturns:
    """Return `eval_config.states` observations [N, ...], and the target policy's mean return [N] from each.

    An environment cannot be set to a state, so each state is reached again by repeating a seed and its actions. The
    states come from N episodes of the behavior policy: with fewer, one rare long episode could decide the result.
    """
    rng = np.random.default_rng(derive_seeds(seed, "rollouts"))
    behavior_fn, target_fn = _build_action_fn(policy_pair.behavior, rng), _build_action_fn(policy_pair.target, rng)
    seeds = derive_seeds(seed, "evaluation", eval_config.states)
    episodes = [
        actions
        for seed_batch in itertools.batched(seeds, MAX_EVAL_ENVS)
        for actions in _collect_action_sequences(env_config, behavior_fn, seed_batch, eval_config.max_steps)
    ]
    lengths = np.array([len(actions) for actions in episodes])
    episode_indices = rng.choice(len(seeds), eval_config.states, p=lengths / lengths.sum())
    start_states = [
        StartState(seeds[index], episodes[index][: rng.integers(lengths[index])]) for index in episode_indices
    ]
    start_states.sort(key=lambda start_state: len(start_state.actions))
    rollout_count = eval_config.rollouts
    repeated_states = (start_state for start_state in start_states for _ in range(rollout_count))
    results = [
        _compute_rollout_returns(env_config, target_fn, start_batch, gamma, eval_config.max_steps)
        for start_batch in itertools.batched(repeated_states, MAX_EVAL_ENVS)
    ]
    observations = tree_map(lambda *parts: torch.cat(parts), *(result.observations for result in results))
    return SampledReturns(
        select_rows(observations, slice(None, None, rollout_count)),
        torch.cat([result.returns for result in results]).view(-1, rollout_count).mean(1),
        any(result.is_truncated for result in results),
    )


def _build_action_fn(policy: FixedPolicy, rng: np.random.Generator) -> ActionFn:
    def sample_actions(observation: Observation, is_active: np.ndarray) -> np.ndarray:
        rows = tree_map(lambda leaf: torch.from_numpy(leaf[is_active]).to(policy.params.device), observation)
        probabilities = policy.compute_probabilities(policy.params, rows)
        uniform_samples = torch.from_numpy(rng.random(len(probabilities)))
        return rules.sample_categorical(probabilities.cpu().double().cumsum(-1), uniform_samples).numpy()

    return sample_actions


def _collect_action_sequences(
    env_config: EnvConfig, action_fn: ActionFn, seeds: Sequence[int], max_steps: int
) -> list[list[int]]:
    """Return the actions of one episode from each of `seeds`."""
    episodes: list[list[int]] = [[] for _ in seeds]
    with closing(env_config.build_host_env(len(seeds))) as env:
        for step in iter_rollout_steps(action_fn, env, seeds, max_steps):
            for env_index in step.is_active.nonzero()[0]:
                episodes[env_index].append(int(step.action[env_index]))
    return episodes


def _compute_rollout_returns(
    env_config: EnvConfig, action_fn: ActionFn, start_states: Sequence[StartState], gamma: float, max_steps: int
) -> SampledReturns:
    """Return the observation [E, ...] of each start state, and the discounted return [E] of one rollout from it.

    The environment has no time limit here, because learned values bootstrap through it.
    """
    num_envs, horizon = len(start_states), max_steps
    if gamma < 1:
        horizon = min(horizon, math.ceil(math.log(MIN_DISCOUNT) / math.log(gamma)) if gamma else 1)
    start_steps = np.array([len(start_state.actions) for start_state in start_states])
    rewards, episode_ends, is_finished = [], [], np.zeros(num_envs, bool)
    with closing(env_config.build_host_env(num_envs, time_limit=False)) as env:
        observation = env.reset([start_state.seed for start_state in start_states])
        start_observations = tree_map(np.zeros_like, observation)
        for step in range(start_steps.max() + horizon):
            for start_leaf, leaf in zip(get_leaves(start_observations), get_leaves(observation), strict=True):
                start_leaf[start_steps == step] = leaf[start_steps == step]
            actions = select_first_valid_actions(observation, num_envs)
            actions[step < start_steps] = [prefix[step] for _, prefix in start_states if step < len(prefix)]
            if (is_rolling_out := (step >= start_steps) & ~is_finished).any():
                actions[is_rolling_out] = action_fn(observation, is_rolling_out)
            env.step_async(actions)
            result = env.step_wait()
            observation = result.observation
            rewards.append(torch.tensor(result.reward, dtype=torch.float64))
            episode_ends.append(torch.tensor(result.terminated | result.done))
            is_finished |= is_rolling_out & (result.terminated | result.done)
            if is_finished.all():
                break
    reward = torch.stack(rewards)
    returns = rules.compute_lambda_returns(
        reward, torch.full_like(reward, gamma), torch.zeros_like(reward), torch.stack(episode_ends), lam=1
    )
    start_returns = returns[torch.from_numpy(start_steps), torch.arange(num_envs)]
    is_truncated = not is_finished.all() and gamma**horizon > MIN_DISCOUNT
    return SampledReturns(tree_map(torch.from_numpy, start_observations), start_returns, is_truncated)
