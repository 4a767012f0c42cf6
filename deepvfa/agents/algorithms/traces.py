"""Algorithms with eligibility traces: TD(lambda), true online TD, the lambda-return, Monte Carlo and QRC(lambda)."""

from abc import abstractmethod
from typing import Annotated, Literal

import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.agents.algorithms.td import SemiGradientAgent
from deepvfa.agents.base import Agent, Metrics
from deepvfa.agents.config import AgentDependencies
from deepvfa.agents.incremental import AgentComponents, IncrementalAgent
from deepvfa.agents.incremental_config import IncrementalConfig
from deepvfa.agents.optimizers import SGD
from deepvfa.agents.secondary import SecondaryWeightsConfig, SecondNetworkWeights, estimate_mspbe
from deepvfa.agents.tasks import Task, WatkinsTask
from deepvfa.core.config_base import BATCHABLE, UnitInterval
from deepvfa.core.errors import InputError
from deepvfa.core.transition import Transition
from deepvfa.core.tree import Batch, State, copy_tree_, tree_map
from deepvfa.networks.linear import LinearModel

PARAMETER_COPIES_PER_ENV = 4  # the traces, and the gradients that are added to them


class EligibilityTraceAgent(IncrementalAgent[IncrementalConfig]):
    """Keeps traces for each environment, and after every step moves theta by the mean of their update directions."""

    def __init__(self, config: IncrementalConfig, components: AgentComponents) -> None:
        super().__init__(config, components)
        self.storage_bytes += PARAMETER_COPIES_PER_ENV * components.num_envs * self.network.nbytes

    def init_traces(self, theta: Tensor) -> State:
        """Return the traces of one environment at the start of an episode. Each is a vector of zeros."""
        return {"z": torch.zeros_like(theta)}

    @abstractmethod
    def compute_trace_update(self, state: State, traces: State, sample: Batch) -> tuple[rules.Directions, State]:
        """Return the update for `sample`, one environment's transition (B = 1), and that environment's new `traces`."""

    def init_state(self, seed: int) -> State:
        state = super().init_state(seed)
        traces = self.init_traces(state["theta"])
        return state | {"traces": tree_map(lambda trace: torch.stack([trace] * self.components.num_envs), traces)}

    def get_experience_paths(self) -> tuple[str, ...]:
        return (*super().get_experience_paths(), "traces")

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        return self.apply_update(state, self.compute_mean_trace_update(state, batch))

    def compute_mean_trace_update(self, state: State, batch: Batch) -> rules.Directions:
        """Return the mean update over environments. It stores their new traces, or zeros where an episode ended."""

        def update_env(traces: State, transition: Batch) -> tuple[State, State]:
            sample = tree_map(lambda column: column[None], transition)
            directions, traces = self.compute_trace_update(state, traces, sample)
            return {name: value for name, value in directions._asdict().items() if value is not None}, traces

        env_directions, traces = torch.vmap(update_env, randomness="different")(state["traces"], batch)
        copy_tree_(
            state["traces"], tree_map(lambda trace: torch.where(_is_episode_end(batch)[:, None], 0, trace), traces)
        )
        return rules.Directions(
            **{name: value.mean(0) if name in ("theta", "w") else value[:, 0] for name, value in env_directions.items()}
        )

    def compute_trace_decay(self, state: State, sample: Batch) -> Tensor:
        """Return gamma * lambda, or 0 if the task marked the action as not greedy (Watkins's cutoff)."""
        return state["hyper"]["gamma"] * state["hyper"]["lam"] * sample.get("greedy", 1)


def _is_episode_end(batch: Batch) -> Tensor:
    return batch["terminated"] | batch["done"]


class TDLambdaAgent(EligibilityTraceAgent):
    def compute_trace_update(self, state: State, traces: State, sample: Batch) -> tuple[rules.Directions, State]:
        backup, decay = self.task.build_backup(state, sample), self.compute_trace_decay(state, sample)
        directions, z = rules.compute_td_lambda_update(backup, state["theta"], traces["z"], decay)
        return directions, {"z": z}


class TrueOnlineTDAgent(EligibilityTraceAgent):
    def init_traces(self, theta: Tensor) -> State:
        return super().init_traces(theta) | {"old_value": theta.new_zeros(1)}

    def compute_trace_update(self, state: State, traces: State, sample: Batch) -> tuple[rules.Directions, State]:
        backup, decay = self.task.build_backup(state, sample), self.compute_trace_decay(state, sample)
        lr = state["hyper"]["lr"] * self.compute_lr_multiplier(state)
        directions, z, old_value = rules.compute_true_online_td_update(
            backup, state["theta"], traces["z"], traces["old_value"], decay, lr
        )
        return directions, {"z": z, "old_value": old_value}


class LambdaReturnAgent(EligibilityTraceAgent):
    """The forward view: at the end of an episode, one step along sum(rho * (G - v) * phi), at its initial theta.

    The sum is accumulated during the episode, so no transition is stored and the episode may have any length.
    """

    def init_traces(self, theta: Tensor) -> State:
        accumulators = {name: torch.zeros_like(theta) for name in ("sum", "theta")}
        return super().init_traces(theta) | accumulators | {"steps": theta.new_zeros(1)}

    def compute_trace_update(self, state: State, traces: State, sample: Batch) -> tuple[rules.Directions, State]:
        initial_theta = torch.where(traces["steps"] == 0, state["theta"], traces["theta"])
        directions, z = self.compute_step_contribution(state, initial_theta, traces["z"], sample)
        episode_sum = traces["sum"] + directions.theta
        traces = {"z": z, "sum": episode_sum, "theta": initial_theta, "steps": traces["steps"] + 1}
        return directions._replace(theta=episode_sum * _is_episode_end(sample)), traces

    def compute_step_contribution(
        self, state: State, theta: Tensor, z: Tensor, sample: Batch
    ) -> tuple[rules.Directions, Tensor]:
        """Return the term that `sample` adds to the episode's sum, and the new trace `z`."""
        backup = self.task.build_backup(state, sample)
        return rules.compute_td_lambda_update(backup, theta, z, self.compute_trace_decay(state, sample))

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        directions, is_episode_end = self.compute_mean_trace_update(state, batch), _is_episode_end(batch)
        mean_over_episodes = directions.theta * len(is_episode_end) / is_episode_end.sum().clamp(min=1)
        return self.apply_update(state, directions._replace(theta=mean_over_episodes), is_episode_end.any())


class MonteCarloAgent(LambdaReturnAgent):
    def compute_step_contribution(
        self, state: State, theta: Tensor, z: Tensor, sample: Batch
    ) -> tuple[rules.Directions, Tensor]:
        backup = self.task.build_backup(state, sample)
        return rules.compute_monte_carlo_update(backup, theta, z, state["hyper"]["gamma"], _is_episode_end(sample))


class QRCLambdaAgent(EligibilityTraceAgent):
    """Its `gtd/` ratios are those of lambda = 0, because the traces already include the batch that measures them."""

    def observe_transition(self, state: State, transition: Transition) -> None:
        super().observe_transition(state, transition)
        self.normalizer.copy_stats_to(state, state["w"])

    def init_traces(self, theta: Tensor) -> State:
        return super().init_traces(theta) | {"z_u": theta.new_zeros(1), "z_w": torch.zeros_like(theta)}

    def compute_trace_update(self, state: State, traces: State, sample: Batch) -> tuple[rules.Directions, State]:
        backup, decay = self.task.build_backup(state, sample), self.compute_trace_decay(state, sample)
        return rules.compute_qrc_lambda_update(backup, backup.value, state["theta"], state["w"], traces, decay)

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        directions = self.compute_mean_trace_update(state, batch)
        return estimate_mspbe(directions, self.task.build_backup(state, batch)) | self.apply_update(state, directions)


class MultiStepConfig(IncrementalConfig):
    def get_lambda(self) -> float:
        return 1

    def build_task(self, dependencies: AgentDependencies) -> Task:
        if self.bootstrap != "greedy":
            return super().build_task(dependencies)
        return WatkinsTask(dependencies.network, self.build_exploration(dependencies.num_envs), dependencies.num_envs)

    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        exact_model = dependencies.env and dependencies.env.exact_model
        if exact_model and exact_model.independent_states:
            raise InputError(f"algo={self.name} needs episodes, but env.sampling=uniform samples states independently")
        if self.expected:  # in expectation, each of these is the semi-gradient step toward the lambda-return
            return SemiGradientAgent(self, self.build_agent_components(dependencies))
        return self.build_sampled_agent(dependencies)

    @abstractmethod
    def build_sampled_agent(self, dependencies: AgentDependencies) -> Agent:
        """Return the agent for `algo.expected=false`."""


class LambdaConfig(MultiStepConfig):
    lam: Annotated[UnitInterval, BATCHABLE]

    def get_lambda(self) -> float:
        return self.lam


class TDLambdaConfig(LambdaConfig):
    rule: Literal["td_lambda"]
    bootstrap: Literal["state", "sampled", "greedy"]

    def build_sampled_agent(self, dependencies: AgentDependencies) -> Agent:
        return TDLambdaAgent(self, self.build_agent_components(dependencies))


class TrueOnlineConfig(LambdaConfig):
    rule: Literal["true_online"]
    bootstrap: Literal["state"]

    def build_sampled_agent(self, dependencies: AgentDependencies) -> Agent:
        is_linear = isinstance(dependencies.network.module, LinearModel)
        requirements = {
            "a linear model, such as network=linear or network=tiles": is_linear,
            "optimizer=sgd": isinstance(dependencies.optimizer, SGD),
            "num_envs=1": dependencies.num_envs == 1,
        }
        if missing_requirements := [requirement for requirement, is_met in requirements.items() if not is_met]:
            raise InputError(f"algo={self.name} is exact only with {'; and '.join(missing_requirements)}")
        return TrueOnlineTDAgent(self, self.build_agent_components(dependencies))


class LambdaReturnConfig(LambdaConfig):
    rule: Literal["lambda_return"]
    bootstrap: Literal["state"]

    def build_sampled_agent(self, dependencies: AgentDependencies) -> Agent:
        dependencies.validate_episodic(self.name, alternative_name="td_lambda")
        return LambdaReturnAgent(self, self.build_agent_components(dependencies))


class MonteCarloConfig(MultiStepConfig):
    rule: Literal["monte_carlo"]
    bootstrap: Literal["state"]

    def build_sampled_agent(self, dependencies: AgentDependencies) -> Agent:
        dependencies.validate_episodic(self.name, alternative_name="td_lambda")
        return MonteCarloAgent(self, self.build_agent_components(dependencies))


class QRCLambdaConfig(LambdaConfig, SecondaryWeightsConfig):
    rule: Literal["qrc_lambda"]
    bootstrap: Literal["greedy"]

    def build_sampled_agent(self, dependencies: AgentDependencies) -> Agent:
        secondary_weights = SecondNetworkWeights(dependencies.network, dependencies.optimizer)
        return QRCLambdaAgent(self, self.build_agent_components(dependencies, secondary_weights))
