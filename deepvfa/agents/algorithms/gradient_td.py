"""One-step gradient TD: GTD2, TDC, TDRC, Greedy-GQ and QRC."""

from typing import Annotated, Literal

from pydantic import StrictBool

from deepvfa import rules
from deepvfa.agents.base import Agent, Metrics
from deepvfa.agents.config import AgentDependencies
from deepvfa.agents.incremental import IncrementalAgent
from deepvfa.agents.incremental_config import OneStepConfig
from deepvfa.agents.secondary import LinearHeadWeights, SecondaryWeightsConfig, TangentWeights, estimate_mspbe
from deepvfa.core.config_base import BATCHABLE
from deepvfa.core.errors import InputError
from deepvfa.core.tree import Batch, State
from deepvfa.engine.private_api import BATCH_NORM_AND_DROPOUT_TYPES
from deepvfa.rules.gradient_td import GTDVariant


class GradientTDConfig(OneStepConfig, SecondaryWeightsConfig):
    rule: Literal["gradient_td"]
    bootstrap: Literal["state", "greedy"]
    variant: GTDVariant
    hessian: Annotated[StrictBool, BATCHABLE]

    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        for layer in dependencies.network.module.modules():
            if isinstance(layer, BATCH_NORM_AND_DROPOUT_TYPES):
                raise InputError(
                    f"algo={self.name} needs values that are deterministic and independent across the batch, "
                    f"so it cannot use {type(layer).__name__}"
                )
        secondary_weights = TangentWeights(dependencies.network, dependencies.optimizer)
        return GradientTDAgent(self, self.build_agent_components(dependencies, secondary_weights))


class GradientTDAgent(IncrementalAgent[GradientTDConfig]):
    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        backup = self.task.build_backup(state, batch)
        directions = rules.compute_gradient_td_update(
            backup, state["theta"], state["w"], self.config.variant, state["hyper"]["hessian"]
        )
        return estimate_mspbe(directions, backup) | self.apply_update(state, directions)


class QRCConfig(OneStepConfig, SecondaryWeightsConfig):
    rule: Literal["qrc"]
    bootstrap: Literal["greedy"]

    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        network = dependencies.network
        if network.head is None:
            raise InputError("algo=qrc needs a network that ends in a linear layer")
        shape = (dependencies.env_spec.num_actions, network.head.in_features)
        secondary_weights = LinearHeadWeights(network, dependencies.optimizer, shape)
        return QRCAgent(self, self.build_agent_components(dependencies, secondary_weights))


class QRCAgent(IncrementalAgent[QRCConfig]):
    secondary_weights: LinearHeadWeights

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        backup = self.task.build_backup(state, batch)
        directions = self.secondary_weights.compute_directions(state, batch, backup)
        return estimate_mspbe(directions, backup) | self.apply_update(state, directions)
