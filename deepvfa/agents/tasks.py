"""Tasks: how an agent acts, and how a batch becomes a `Backup`. They let one update rule serve v and q alike.

Each `state` is the agent's. A task keeps its own tensors in `state["task"]`.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from deepvfa import analysis, rules
from deepvfa.agents.base import Metrics
from deepvfa.agents.exploration import EpsilonGreedyExploration
from deepvfa.agents.targets import BootstrapTarget, GreedyTarget, ImportanceSampledTarget, SampledTarget
from deepvfa.core.transition import Observation, TimeStep, Transition, get_action_mask
from deepvfa.core.tree import Batch, State, TensorSpec
from deepvfa.networks import Approximator
from deepvfa.policies.fixed import PolicyPair, RandomPolicy, enumerate_states, sample_action
from deepvfa.replay import ColumnSpecs


class Task(ABC):
    extra_fields: ColumnSpecs  # the columns that it needs stored with each transition

    def init_state(self) -> State:
        """Return the initial value of `state["task"]`."""
        return {}

    @abstractmethod
    def select_action(self, state: State, timestep: TimeStep) -> Tensor:
        """Return an action index [E] for each environment."""

    def compute_extras(self, state: State, transition: Transition) -> Batch:
        """Return the `extra_fields` [E] of `transition`. By default, `select_action` left them in the state."""
        return {name: state["task"][name] for name in self.extra_fields}

    @abstractmethod
    def build_backup(self, state: State, batch: Batch) -> rules.Backup:
        """Return `batch`, which has the column "discount", with its values as functions of theta."""

    def get_metrics(self, state: State) -> Metrics:
        return {}


class PredictionTask(Task):
    """Learns v(s) of the target policy, from the actions of the behavior policy."""

    def __init__(self, network: Approximator, policy_pair: PolicyPair, num_envs: int) -> None:
        self.network, self.policy_pair, self.num_envs = network, policy_pair, num_envs
        self.extra_fields = {} if policy_pair.is_on_policy else {"rho": TensorSpec((), torch.get_default_dtype())}

    def init_state(self) -> State:
        task_state = {"policy": self.policy_pair.target.params.clone()}
        if self.policy_pair.is_on_policy:
            return task_state
        return task_state | {"behaviour": self.policy_pair.behavior.params.clone(), "rho": torch.ones(self.num_envs)}

    def select_action(self, state: State, timestep: TimeStep) -> Tensor:
        if self.policy_pair.is_on_policy:
            return self.sample_target_action(state, timestep.observation)
        task_state = state["task"]
        b = self.policy_pair.behavior.compute_probabilities(task_state["behaviour"], timestep.observation)
        action = sample_action(b, state["streams"]["exploration"])
        pi = self.policy_pair.target.compute_probabilities(task_state["policy"], timestep.observation)
        task_state["rho"].copy_(rules.gather_action_values(pi, action) / rules.gather_action_values(b, action))
        return action

    def sample_target_action(self, state: State, observation: Observation) -> Tensor:
        """Return actions [B] sampled from the target policy at `observation` [B, ...]."""
        pi = self.policy_pair.target.compute_probabilities(state["task"]["policy"], observation)
        return sample_action(pi, state["streams"]["exploration"])

    def build_backup(self, state: State, batch: Batch) -> rules.Backup:
        return rules.Backup(
            value=lambda theta: self.network(theta, batch["observation"])[:, 0],
            next_value=lambda theta: self.network(theta, batch["next_observation"])[:, 0],
            reward=batch["reward"],
            discount=batch["discount"],
            rho=batch.get("rho", 1),
            weight=1 / len(batch["reward"]),
        )


class ExpectedPredictionTask(PredictionTask):
    """Ignores the batch: the backup has each state once, weighted by d(s), with its exact expected lambda-return.

    Given the state, each rule's update direction is linear in the outcome, so this gives its exact expectation.
    """

    def __init__(
        self,
        network: Approximator,
        policy_pair: PolicyPair,
        num_envs: int,
        exact_solution: analysis.Prediction,
        lam: float,
    ) -> None:
        super().__init__(network, policy_pair, num_envs)
        offset, matrix = exact_solution.compute_bellman_operator(lam)
        self._arrays = {"d": exact_solution.d, "offset": offset, "matrix": matrix}

    def init_state(self) -> State:
        tensors = {name: torch.tensor(array, dtype=torch.get_default_dtype()) for name, array in self._arrays.items()}
        return super().init_state() | tensors

    def build_backup(self, state: State, batch: Batch) -> rules.Backup:
        d, offset, matrix = (state["task"][name] for name in self._arrays)

        def compute_value(theta: Tensor) -> Tensor:
            return self.network(theta, enumerate_states(len(d), theta))[:, 0]

        def compute_next_value(theta: Tensor) -> Tensor:
            return (matrix * compute_value(theta)).sum(-1)

        return rules.Backup(compute_value, compute_next_value, offset, torch.ones_like(d), rho=1, weight=d)


class ControlTask(Task):
    """Learns q(s, .), and acts epsilon-greedily on it. `bootstrap_target` defines the value of s'."""

    def __init__(
        self, network: Approximator, exploration: EpsilonGreedyExploration, bootstrap_target: BootstrapTarget
    ) -> None:
        self.network, self.exploration, self.bootstrap_target = network, exploration, bootstrap_target
        self.extra_fields = {}

    def select_action(self, state: State, timestep: TimeStep) -> Tensor:
        q = self.network(state["theta"], timestep.observation)
        return self.exploration.sample_action(state, q, timestep.observation)

    def build_backup(self, state: State, batch: Batch) -> rules.Backup:
        def compute_next_value(theta: Tensor) -> Tensor:
            next_q = self.network(theta, batch["next_observation"])
            return (self.bootstrap_target.compute_action_weights(state, batch, next_q) * next_q).sum(-1)

        return rules.Backup(
            value=lambda theta: rules.gather_action_values(self.network(theta, batch["observation"]), batch["action"]),
            next_value=compute_next_value,
            reward=batch["reward"],
            discount=batch["discount"],
            rho=1,
            weight=1 / len(batch["reward"]),
        )

    def get_metrics(self, state: State) -> Metrics:
        return {"train/epsilon": self.exploration.compute_epsilon(state)}


class WatkinsTask(ControlTask):
    """Q-learning that also stores whether each action was "greedy", so that exploration can cut eligibility traces."""

    def __init__(self, network: Approximator, exploration: EpsilonGreedyExploration, num_envs: int) -> None:
        super().__init__(network, exploration, GreedyTarget())
        self.num_envs, self.extra_fields = num_envs, {"greedy": TensorSpec((), torch.bool)}

    def init_state(self) -> State:
        return {"greedy": torch.zeros(self.num_envs, dtype=torch.bool)}

    def select_action(self, state: State, timestep: TimeStep) -> Tensor:
        q = self.network(state["theta"], timestep.observation)
        action = self.exploration.sample_action(state, q, timestep.observation)
        action_value = rules.gather_action_values(q, action)
        greedy_value = rules.compute_greedy_value(q, get_action_mask(timestep.observation))
        # A random action that ties with the greedy one counts as greedy.
        state["task"]["greedy"].copy_(action_value == greedy_value)
        return action


class SarsaTask(ControlTask):
    """Bootstraps from the next action, so it samples that action as soon as it observes s', and keeps it as "planned".

    After a truncation, the next action is sampled but never taken.
    """

    def __init__(
        self, network: Approximator, exploration: EpsilonGreedyExploration, num_envs: int, uses_replay: bool
    ) -> None:
        super().__init__(network, exploration, ImportanceSampledTarget(exploration) if uses_replay else SampledTarget())
        self.num_envs, self.extra_fields = num_envs, {"next_action": TensorSpec((), torch.int64)}
        if uses_replay:
            self.extra_fields["next_chance"] = TensorSpec((), torch.get_default_dtype())  # its probability

    def init_state(self) -> State:
        return {"planned": torch.full((self.num_envs,), -1)}  # -1 at the start of an episode

    def select_action(self, state: State, timestep: TimeStep) -> Tensor:
        planned_action = state["task"]["planned"]
        return torch.where(planned_action >= 0, planned_action, super().select_action(state, timestep))

    def compute_extras(self, state: State, transition: Transition) -> Batch:
        next_q = self.network(state["theta"], transition.next_observation)
        next_action = self.exploration.sample_action(state, next_q, transition.next_observation)
        state["task"]["planned"].copy_(torch.where(transition.done, -1, next_action))
        probabilities = self.exploration.compute_probabilities(state, next_q, transition.next_observation)
        probability = rules.gather_action_values(probabilities, next_action)
        extras = {"next_action": next_action, "next_chance": probability}
        return {name: extras[name] for name in self.extra_fields}


def build_offline_task(network: Approximator, is_prediction: bool) -> Task:
    """Return a task that is only used for `build_backup`, on a dataset whose columns include any rho."""
    if is_prediction:
        unused_policy = RandomPolicy(1)
        return PredictionTask(network, PolicyPair(unused_policy, unused_policy), num_envs=0)
    return ControlTask(network, EpsilonGreedyExploration(), GreedyTarget())
