"""The base of every algorithm that takes optimizer steps as transitions arrive."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.agents.base import Agent, Metrics, UpdateSchedule
from deepvfa.agents.config import MAX_REWARD_TAG
from deepvfa.agents.normalization import Normalizer
from deepvfa.agents.optimizers import Optimizer
from deepvfa.agents.secondary import SecondaryWeights
from deepvfa.agents.tasks import Task
from deepvfa.core.config_base import BaseConfig
from deepvfa.core.rng import create_rng
from deepvfa.core.transition import TimeStep, Transition
from deepvfa.core.tree import Batch, State, copy_tree_, tree_map
from deepvfa.networks import Approximator
from deepvfa.policies.fixed import enumerate_states
from deepvfa.replay import Sampler
from deepvfa.rules.optimizers import clip_norm


@dataclass(frozen=True)
class AgentComponents:
    """The components of an `IncrementalAgent`, as `IncrementalConfig.build_agent_components` selects them."""

    network: Approximator
    task: Task
    sampler: Sampler
    optimizer: Optimizer
    normalizer: Normalizer
    secondary_weights: SecondaryWeights | None
    schedule: UpdateSchedule
    batch_size: int
    num_envs: int
    projects_theta: bool  # whether `algo.radius` is set
    lr_normalization_state_count: int | None  # with `algo.normalize_lr`, the number of states of the MDP


class IncrementalAgent[Config: BaseConfig](Agent):
    """A subclass adds `update_parameters`, which computes a rule's `Directions` and passes them to `apply_update`."""

    def __init__(self, config: Config, components: AgentComponents) -> None:
        self.config, self.components = config, components
        self.network, self.task, self.sampler = components.network, components.task, components.sampler
        self.optimizer, self.normalizer = components.optimizer, components.normalizer
        self.secondary_weights, self.schedule = components.secondary_weights, components.schedule
        self.samples_per_update, self.storage_bytes = components.batch_size, components.sampler.source.nbytes

    def init_state(self, seed: int) -> State:
        theta = self.network.init_parameters(seed)
        self.normalizer.fit_to_dataset(theta)
        state: State = {
            "hyper": self.config.get_hyperparameter_tensors(),
            "theta": theta,
            "optimizer": self.optimizer.init_state(theta),
            "task": self.task.init_state(),
            "memory": self.sampler.init_state(),
            "normalizer": self.normalizer.init_state(),
            "scratch": {"max_reward": torch.zeros(self.components.num_envs)},  # not saved in checkpoints
            "streams": {label: create_rng(seed, label) for label in ("exploration", "replay")},
        }
        for quantity, statistics in self.network.initial_statistics.items():
            copy_tree_(state["normalizer"][quantity], statistics)
        return state | (self.secondary_weights.init_state(theta, seed) if self.secondary_weights else {})

    def select_action(self, state: State, timestep: TimeStep) -> Tensor:
        return self.task.select_action(state, timestep)

    def observe_transition(self, state: State, transition: Transition) -> None:
        self.normalizer.observe_transition(state, transition)
        state["scratch"]["max_reward"].copy_(torch.maximum(state["scratch"]["max_reward"], transition.reward.abs()))
        self.sampler.add_transition(state["memory"], transition._asdict() | self.task.compute_extras(state, transition))

    def sample_batches(self, state: State) -> Batch:
        return self.split_into_batches(self.sample_transitions(state))

    def sample_transitions(self, state: State) -> Batch:
        """Return the transitions of the next `prefetch_count` updates, with rewards normalized if that is enabled."""
        count, gamma = self.prefetch_count * self.components.batch_size, state["hyper"]["gamma"]
        transitions = self.sampler.sample_batch(state["memory"], state["streams"]["replay"], count, gamma)
        return self.normalizer.normalize_rewards(state, transitions)

    def split_into_batches(self, transitions: Batch) -> Batch:
        """Return `transitions` with each column [prefetch_count * B, ...] reshaped to [prefetch_count, B, ...]."""
        return tree_map(lambda column: column.unflatten(0, (self.prefetch_count, -1)), transitions)

    def apply_update(self, state: State, directions: rules.Directions, is_enabled: Tensor | None = None) -> Metrics:
        """Take an optimizer step along `directions` on theta, and on w if there is one. Returns the `train/` metrics.

        If the boolean scalar `is_enabled` is false, the step on theta is skipped.
        """
        hyper, theta, lr_multiplier = state["hyper"], state["theta"], self.compute_lr_multiplier(state)
        gradient, gradient_norm = clip_norm(-directions.theta, hyper["max_grad_norm"])
        self.optimizer.apply_gradient(state["optimizer"], theta, gradient, hyper["lr"] * lr_multiplier, is_enabled)
        if self.components.projects_theta:
            theta.copy_(clip_norm(theta, hyper["radius"])[0])
        if directions.w is not None:
            assert self.secondary_weights, "the rule returned a direction for w, but the agent has no secondary weights"
            self.secondary_weights.apply_direction(state, directions.w, lr_multiplier)
        loss = rules.compute_squared_loss(directions.delta).mean()
        return {"train/loss": loss, "train/value": directions.value.mean(), "train/grad_norm": gradient_norm}

    def compute_lr_multiplier(self, state: State) -> Tensor:
        """Return the current factor on `lr` and `secondary_lr`: the schedule, and `algo.normalize_lr` if enabled."""
        hyper = state["hyper"]
        multiplier = rules.compute_linear_schedule(1, hyper["lr_end_factor"], state["steps"], hyper["lr_steps"])
        if state_count := self.components.lr_normalization_state_count:
            observations = enumerate_states(state_count, state["theta"])
            phi = torch.func.jacrev(lambda theta: self.network(theta, observations)[:, 0])(state["theta"])
            # The lower bound keeps the learning rate finite when the gradients vanish.
            return multiplier / phi.square().sum(-1).mean().clamp(min=1e-30)
        return multiplier

    def get_state_dict(self, state: State) -> dict[str, Tensor]:
        return self.network.get_state_dict(state)

    def get_experience_paths(self) -> tuple[str, ...]:
        return ("memory", "task")

    def get_metrics(self, state: State) -> Metrics:
        metrics = self.task.get_metrics(state) | {"train/lr": state["hyper"]["lr"] * self.compute_lr_multiplier(state)}
        max_reward = self.normalizer.normalize_rewards(state, {"reward": state["scratch"]["max_reward"]})["reward"]
        metrics[MAX_REWARD_TAG] = max_reward.amax()
        if self.secondary_weights:
            # Separating the terms costs more than an update, so it is done here, on one extra batch. That batch is
            # sampled with copies of the RNG states, so that logging does not change the run.
            batch = self.sample_transitions(state | {"streams": tree_map(Tensor.clone, state["streams"])})
            metrics |= self.secondary_weights.compute_metrics(state, batch, self.task.build_backup(state, batch))
        return metrics
