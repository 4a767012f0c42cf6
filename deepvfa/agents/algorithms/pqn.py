"""PQN (Gallici et al. 2025): Q(lambda) on parallel environments, with neither replay nor a target network."""

from typing import Annotated, Literal

import torch

from deepvfa import rules
from deepvfa.agents.base import Agent, Metrics, UpdateSchedule
from deepvfa.agents.config import AgentDependencies
from deepvfa.agents.exploration import EpsilonGreedyExploration
from deepvfa.agents.incremental import AgentComponents, IncrementalAgent
from deepvfa.agents.incremental_config import IncrementalConfig
from deepvfa.agents.targets import GreedyTarget
from deepvfa.agents.tasks import ControlTask, Task
from deepvfa.core.config_base import BATCHABLE, DimensionSize, UnitInterval
from deepvfa.core.errors import InputError
from deepvfa.core.rng import sample_uniform
from deepvfa.core.transition import Transition, get_action_mask
from deepvfa.core.tree import Batch, State, TensorSpec
from deepvfa.networks import Approximator
from deepvfa.replay import LatestSampler, add_discount


class PQNConfig(IncrementalConfig):
    rule: Literal["pqn"]
    bootstrap: Literal["greedy"]
    lam: Annotated[UnitInterval, BATCHABLE]
    rollout: DimensionSize
    epochs: DimensionSize
    minibatches: DimensionSize

    def build_schedule(self, num_envs: int) -> UpdateSchedule:
        return UpdateSchedule(update_every=self.rollout * num_envs, updates=self.epochs * self.minibatches)

    def get_batch_size(self, dependencies: AgentDependencies) -> int:
        return self.rollout * dependencies.num_envs // self.minibatches

    def build_task(self, dependencies: AgentDependencies) -> Task:
        return PQNTask(dependencies.network, self.build_exploration(dependencies.num_envs))

    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        if (rollout_size := self.rollout * dependencies.num_envs) % self.minibatches:
            raise InputError(
                f"algo.minibatches={self.minibatches} should divide algo.rollout * num_envs = {rollout_size}"
            )
        return PQNAgent(self, self.build_agent_components(dependencies))


class PQNTask(ControlTask):
    """Stores max_a q(s', a) with each transition. theta is constant during a rollout, so this avoids one huge batch."""

    def __init__(self, network: Approximator, exploration: EpsilonGreedyExploration) -> None:
        super().__init__(network, exploration, GreedyTarget())
        self.extra_fields = {"next_value": TensorSpec((), torch.get_default_dtype())}

    def compute_extras(self, state: State, transition: Transition) -> Batch:
        next_q = self.network(state["theta"], transition.next_observation)
        return {"next_value": rules.compute_greedy_value(next_q, get_action_mask(transition.next_observation))}


class PQNAgent(IncrementalAgent[PQNConfig]):
    """After each rollout, regresses on its lambda-returns, which exploration does not cut (Peng 1996).

    G = r + discount * (lam * G' + (1 - lam) * max_a q(s', a))
    """

    sampler: LatestSampler

    def __init__(self, config: PQNConfig, components: AgentComponents) -> None:
        super().__init__(config, components)
        self.prefetch_count = self.schedule.updates

    def sample_batches(self, state: State) -> Batch:
        """Return the shuffled minibatches of all epochs, as each transition's "index" and "return"."""
        buffer, memory = self.sampler.source, state["memory"]
        indices = buffer.get_all_indices(memory)
        rollout = buffer.get_columns(memory, indices, ("reward", "terminated", "done", "next_value"))
        rollout = self.normalizer.normalize_rewards(state, add_discount(rollout, state["hyper"]["gamma"]))
        reward, discount, terminated, done, next_value = (
            rollout[name].view(self.config.rollout, -1)
            for name in ("reward", "discount", "terminated", "done", "next_value")
        )
        returns = rules.compute_lambda_returns(reward, discount, next_value, terminated | done, state["hyper"]["lam"])
        sort_keys = sample_uniform(state["streams"]["replay"], self.config.epochs, len(indices))
        order = sort_keys.argsort(stable=True).flatten()
        return self.split_into_batches({"index": indices[order], "return": returns.flatten()[order]})

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        transitions = self.sampler.source.get_transitions(state["memory"], batch["index"])
        backup = self.task.build_backup(state, add_discount(transitions, state["hyper"]["gamma"]))
        directions = rules.compute_semi_gradient_update(backup.replace_target(batch["return"]), state["theta"])
        return self.apply_update(state, directions)
