"""The traced step that comes before the updates: stepping the environments, or only counting steps.

Each `state` is the whole state tree of one run.
"""

from typing import Protocol

import torch
from torch import Tensor

from deepvfa.agents import Agent
from deepvfa.core.transition import Observation, TimeStep, Transition
from deepvfa.core.tree import State, copy_tree_, tree_map
from deepvfa.envs.base import Environment, HostConnection
from deepvfa.replay import ReplayBuffer, build_replay_buffer

# The keys that `OnlineStepper` adds to the state. They describe the episodes in progress, and the transition log.
EPISODE_STATE_KEYS = ("env", "observation", "action", "episode", "transcript")


class Stepper(Protocol):
    num_envs: int  # the number of environment steps that one call of `step` counts
    transition_log: ReplayBuffer | None  # the buffer in `state["transcript"]`, if the run keeps its transitions

    def init_state(self, seed: int) -> State:
        """Return the entries to add to the state of the run with `seed`."""

    def connect_host(self, state: State, seed: int, is_mid_episode: bool) -> HostConnection | None:
        """Start the environments that step on the host, if there are any, and return the connection to them.

        With `is_mid_episode`, `state` was restored with episodes in progress.
        """

    def select_first_action(self, state: State) -> None:
        """Select the first action of new episodes."""

    def step(self, state: State) -> None:
        """Advance `state` by one step of every environment, as traceable code."""


class OfflineStepper:
    """For learning from a dataset. It only advances the step counter, so that schedules run as they do online."""

    transition_log: ReplayBuffer | None = None

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs

    def init_state(self, seed: int) -> State:
        return {}

    def connect_host(self, state: State, seed: int, is_mid_episode: bool) -> None:
        return None

    def select_first_action(self, state: State) -> None:
        """There are no episodes."""

    def step(self, state: State) -> None:
        state["agent"]["steps"].add_(self.num_envs)


class OnlineStepper:
    """Steps `env` with the pending actions, passes the transition to `agent`, and selects the next actions."""

    def __init__(self, agent: Agent, env: Environment, transition_log_steps: int = 0) -> None:
        """Each run keeps its last `transition_log_steps` transitions."""
        self.agent, self.env, self.num_envs = agent, env, env.num_envs
        self.transition_log = None
        if transition_log_steps:
            self.transition_log = build_replay_buffer(env.env_spec, transition_log_steps, env.num_envs)

    def init_state(self, seed: int) -> State:
        return {
            "env": self.env.init_state(seed),
            "observation": self.env.env_spec.allocate_observations(self.num_envs),
            "action": torch.zeros(self.num_envs, dtype=torch.int64),
            "episode": torch.zeros(self.num_envs, 2, dtype=torch.float64),  # the return and the length so far
            "transcript": self.transition_log.init_state() if self.transition_log else {},
        }

    def connect_host(self, state: State, seed: int, is_mid_episode: bool) -> HostConnection | None:
        if is_mid_episode:
            # An episode that the resume truncates is not logged. Its length becomes 0 at the next step, and a length
            # of 0 marks an empty entry of the episode log.
            state["episode"][:, 1].masked_fill_(self.env.truncate_open_episodes(state["env"]), -1)
        return self.env.connect_host(seed, state["env"], state["action"])

    def select_first_action(self, state: State) -> None:
        self._select_action(state, self.env.get_observation(state["env"]))

    def step(self, state: State) -> None:
        result = self.env.step(state["env"], state["action"])
        next_observation = tree_map(
            lambda final, current: torch.where(result.done.view(-1, *[1] * (current.ndim - 1)), final, current),
            result.final_observation,
            result.observation,
        )
        transition = Transition(
            state["observation"], state["action"], result.reward, next_observation, result.terminated, result.done
        )
        self.agent.observe_transition(state["agent"], transition)
        if self.transition_log:
            self.transition_log.add_transition(state["transcript"], transition._asdict())
        state["agent"]["steps"].add_(self.num_envs)
        self._update_episode_stats(state, result.score, result.done)
        self._select_action(state, result.observation)

    def _select_action(self, state: State, observation: Observation) -> None:
        copy_tree_(state["observation"], observation)
        state["action"].copy_(self.agent.select_action(state["agent"], TimeStep(observation)))

    def _update_episode_stats(self, state: State, raw_reward: Tensor, done: Tensor) -> None:
        """Add one step to each episode's return and length, and move those of finished episodes to the episode log."""
        scratch = state["scratch"]
        episode_stats = state["episode"] + torch.stack([raw_reward, torch.ones_like(raw_reward)], dim=-1)
        finished_stats = torch.where(done[:, None], episode_stats, 0)
        scratch["episode_log"].index_put_((scratch["step_index"][None],), finished_stats[None])
        scratch["step_index"].add_(1)
        state["episode"].copy_(torch.where(done[:, None], 0, episode_stats))
