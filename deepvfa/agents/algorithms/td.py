"""Semi-gradient TD(0), which is also SARSA and Q-learning, and the residual gradient algorithm."""

from typing import Literal, cast

from pydantic import StrictBool

from deepvfa import rules
from deepvfa.agents.base import Agent, Metrics
from deepvfa.agents.config import AgentDependencies
from deepvfa.agents.incremental import AgentComponents, IncrementalAgent
from deepvfa.agents.incremental_config import IncrementalConfig, OneStepConfig
from deepvfa.agents.tasks import PredictionTask
from deepvfa.core.errors import InputError
from deepvfa.core.tree import Batch, State
from deepvfa.envs import Environment
from deepvfa.replay import add_discount


class SemiGradientConfig(OneStepConfig):
    rule: Literal["semi_gradient"]

    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        return SemiGradientAgent(self, self.build_agent_components(dependencies))


class SemiGradientAgent(IncrementalAgent[IncrementalConfig]):
    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        backup = self.task.build_backup(state, batch)
        return self.apply_update(state, rules.compute_semi_gradient_update(backup, state["theta"]))


class ResidualGradientConfig(OneStepConfig):
    rule: Literal["residual_gradient"]
    bootstrap: Literal["state"]
    double_sampling: StrictBool

    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        env = dependencies.env
        if self.double_sampling and not (env and env.supports_resampling):
            raise InputError(
                "algo=residual_gradient needs two outcomes of each state, which this environment cannot sample; "
                "algo.double_sampling=false uses one, and minimizes the TD error instead"
            )
        if self.expected and not self.double_sampling:
            raise InputError(
                "algo.expected=true averages the double-sampled update, so it needs algo.double_sampling=true"
            )
        return ResidualGradientAgent(
            self, self.build_agent_components(dependencies), env if self.double_sampling else None
        )


class ResidualGradientAgent(IncrementalAgent[ResidualGradientConfig]):
    def __init__(self, config: ResidualGradientConfig, components: AgentComponents, env: Environment | None) -> None:
        """`env` samples the second outcome of each state. If it is None, the first outcome is used twice."""
        super().__init__(config, components)
        self._env = env

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        first_backup = self.task.build_backup(state, batch)
        second_backup = self.task.build_backup(state, self._resample_transitions(state, batch))._replace(rho=1)
        directions = rules.compute_residual_gradient_update(first_backup, second_backup, state["theta"])
        return self.apply_update(state, directions)

    def _resample_transitions(self, state: State, batch: Batch) -> Batch:
        """Return `batch` with second outcomes. Their actions come from the target policy, so they need no rho."""
        if self._env is None:
            return batch
        action = cast(PredictionTask, self.task).sample_target_action(state, batch["observation"])
        outcomes = self._env.resample_transition(batch["observation"], action, state["streams"]["replay"])
        return add_discount(batch | outcomes, state["hyper"]["gamma"])
