"""Deep Q-learning (Mnih et al. 2015), with the options that Rainbow combines (Hessel et al. 2018)."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, cast

import torch
from pydantic import Field, StrictBool, model_validator
from torch import Tensor

from deepvfa import rules
from deepvfa.agents.base import Agent, Metrics
from deepvfa.agents.config import AgentDependencies
from deepvfa.agents.distributions import (
    CategoricalDistribution,
    QuantileDistribution,
    ScalarValue,
    ValueDistribution,
    measure_support_clipping,
)
from deepvfa.agents.incremental import AgentComponents, IncrementalAgent
from deepvfa.agents.incremental_config import OneStepConfig
from deepvfa.agents.target_network import OnlineTargetNetwork, PeriodicTargetNetwork, TargetNetwork
from deepvfa.agents.targets import DoubleTarget, GreedyTarget
from deepvfa.agents.tasks import ControlTask
from deepvfa.core.actions import ACTION_MASK
from deepvfa.core.config_base import BATCHABLE, Float, Integer, NonNegativeInt, PositiveFloat, UnitInterval
from deepvfa.core.errors import InputError
from deepvfa.core.rng import create_rng, sample_normal
from deepvfa.core.transition import Observation, TimeStep, get_action_mask
from deepvfa.core.tree import Batch, State
from deepvfa.networks import Approximator, QNetworkConfig
from deepvfa.networks.q_network import QNetwork
from deepvfa.replay import NStepSampler, PrioritizedSampler, ReplayBuffer, Sampler

MAX_PREFETCH_SAMPLES = 512  # more would only increase the memory of the target network's forward pass
LOSS_FUNCTIONS = {"huber": rules.compute_huber_loss, "squared": rules.compute_squared_loss}

# Keys that belong to an option: the option's key, the values that enable it, and the defaults that then replace null.
OPTION_DEFAULTS: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = [
    ("head", ("scalar",), {"loss": "squared"}),
    ("head", ("c51", "quantile"), {"atoms": 51}),
    ("head", ("c51",), {"v_min": -100.0, "v_max": 100.0}),
    ("prioritized", (True,), {"priority_exponent": 0.5, "beta_start": 0.4, "beta_end": 1.0}),
    ("noisy", (True,), {"noise_scale": 0.5}),
]


class DQNConfig(OneStepConfig):
    rule: Literal["dqn"]
    bootstrap: Literal["greedy"]
    loss: Literal["huber", "squared"] | None
    target_every: Annotated[NonNegativeInt, BATCHABLE]
    target_tau: Annotated[Float, Field(gt=0, le=1), BATCHABLE]
    double: StrictBool
    dueling: StrictBool
    n_step: Annotated[Integer, Field(ge=1, le=1000)]
    prioritized: StrictBool
    priority_exponent: Annotated[UnitInterval | None, BATCHABLE]
    beta_start: Annotated[UnitInterval | None, BATCHABLE]
    beta_end: Annotated[UnitInterval | None, BATCHABLE]
    noisy: StrictBool
    noise_scale: PositiveFloat | None
    head: Literal["scalar", "c51", "quantile"]
    atoms: Annotated[Integer, Field(ge=2, le=1000)] | None
    v_min: Float | None
    v_max: Float | None

    @model_validator(mode="before")
    @classmethod
    def _fill_option_defaults(cls, config_dict: dict[str, Any]) -> dict[str, Any]:
        for option_key, enabling_values, defaults in OPTION_DEFAULTS:
            if config_dict.get(option_key) in enabling_values:
                config_dict = config_dict | {
                    key: value for key, value in defaults.items() if config_dict.get(key) is None
                }
        return config_dict

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        for option_key, enabling_values, defaults in OPTION_DEFAULTS:
            for key in defaults:
                if getattr(self, key) is not None and getattr(self, option_key) not in enabling_values:
                    expected = " or ".join(str(value).lower() for value in enabling_values)
                    raise ValueError(f"algo.{key}={getattr(self, key)} needs algo.{option_key}={expected}")
        requirements = {
            "algo.double=true": (self.double, "target_every"),
            f"algo.target_tau={self.target_tau}": (self.target_tau < 1, "target_every"),
            "algo.prioritized=true": (self.prioritized, "replay_capacity"),
            f"algo.n_step={self.n_step}": (self.n_step > 1, "replay_capacity"),
        }
        for option, (is_enabled, required_key) in requirements.items():
            if is_enabled and not getattr(self, required_key):
                raise ValueError(f"{option} needs algo.{required_key} above 0")
        if self.v_min is not None and self.v_max is not None and self.v_min >= self.v_max:
            raise ValueError(f"algo.v_min={self.v_min} should be below algo.v_max={self.v_max}")
        return self

    def get_static_values(self) -> dict[str, Any]:
        return super().get_static_values() | {"target_every": self.target_every > 0}

    def get_unused_keys(self, has_data: bool, is_linear: bool) -> dict[str, str]:
        reasons = super().get_unused_keys(has_data, is_linear)
        if self.prioritized:  # beta is annealed over algo.lr_steps
            reasons.pop("algo.lr_steps", None)
        return reasons

    def get_output_spec(self) -> QNetworkConfig:
        return QNetworkConfig.from_algo_config(dict(self))

    def build_replay_sampler(self, buffer: ReplayBuffer) -> Sampler:
        if self.prioritized:
            return PrioritizedSampler(buffer, self.n_step)
        return NStepSampler(buffer, self.n_step) if self.n_step > 1 else super().build_replay_sampler(buffer)

    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        has_dataset = dependencies.dataset is not None
        if has_dataset and (self.prioritized or self.n_step > 1):
            option = "algo.prioritized=true" if self.prioritized else f"algo.n_step={self.n_step}"
            raise InputError(f"{option} needs replay, not data")
        prefetch_count = 1
        if self.target_every and (self.has_replay or has_dataset):
            # The stored transitions and the target network are constant within one step, so its batches are sampled
            # together and share one forward pass. New priorities take effect at the next such sample.
            updates_per_step = self.updates * math.ceil(dependencies.num_envs / self.update_every)
            prefetch_count = max(1, min(updates_per_step, MAX_PREFETCH_SAMPLES // self.batch_size))
        target_network = PeriodicTargetNetwork() if self.target_every else OnlineTargetNetwork()
        components, model = self.build_agent_components(dependencies), self._build_model(dependencies.network)
        return DQNAgent(self, components, model, target_network, prefetch_count)

    def _build_model(self, network: Approximator) -> "DQNModel":
        q_network = cast(QNetwork, network.module)  # it is one whenever `head`, `dueling` or `noisy` is set
        distribution: ValueDistribution = QuantileDistribution()
        if self.loss is not None:
            distribution = ScalarValue(LOSS_FUNCTIONS[self.loss])
        elif self.head == "c51":
            distribution = CategoricalDistribution(q_network)
        noise_size = q_network.noise_size if self.noisy else 0
        return DQNModel(network, distribution, self.get_output_spec().requires_wrapper, noise_size)


@dataclass(frozen=True)
class DQNModel:
    """Calls any network for the outputs [B, A, N] that `distribution` interprets. Each `state` is the agent's."""

    network: Approximator
    distribution: ValueDistribution
    is_q_network: bool  # if false, the network returns plain action values [B, A]
    noise_size: int  # 0 without noisy layers

    def sample_noise(self, state: State) -> Tensor | None:
        """Return standard normal noise for the noisy layers, or None if there are none."""
        return sample_normal(state["streams"]["noise"], self.noise_size) if self.noise_size else None

    def compute_outputs(self, params: Tensor, observation: Observation, noise: Tensor | None) -> Tensor:
        if self.is_q_network:
            return self.network(params, observation, noise=noise, return_distribution=True)
        return self.network(params, observation)[..., None]

    def compute_online_q(self, state: State, observation: Observation) -> Tensor:
        """Return the action values [B, A] of theta, with new noise."""
        outputs = self.compute_outputs(state["theta"], observation, self.sample_noise(state))
        return self.distribution.compute_q_values(outputs)


class DQNAgent(IncrementalAgent[DQNConfig]):
    """Semi-gradient Q-learning on replayed transitions, with bootstrap values from a target network.

        a* = argmax_a q(s', a; target), or with `double`, argmax_a q(s', a; theta)
        theta descends mean(weight * loss(q(s, a; theta), r + discount * q(s', a*; target)))

    r and discount span up to `n_step` steps. Without a target network, `target` is theta with no gradient, which is
    minibatch Q-learning. The value distribution defines q and loss.
    """

    task: ControlTask

    def __init__(
        self,
        config: DQNConfig,
        components: AgentComponents,
        model: DQNModel,
        target_network: TargetNetwork,
        prefetch_count: int,
    ) -> None:
        super().__init__(config, components)
        self.model, self.distribution = model, model.distribution
        self.bootstrap_target = DoubleTarget(model.compute_online_q) if config.double else GreedyTarget()
        self.target_network, self.prefetch_count = target_network, prefetch_count

    def init_state(self, seed: int) -> State:
        state = super().init_state(seed)
        if self.model.noise_size:
            state["streams"]["noise"] = create_rng(seed, "noise")
        return state | self.target_network.init_state(state["theta"])

    def select_action(self, state: State, timestep: TimeStep) -> Tensor:
        q = self.model.compute_online_q(state, timestep.observation)
        return self.task.exploration.sample_action(state, q, timestep.observation)

    def sample_batches(self, state: State) -> Batch:
        """Return sampled batches with "next_outputs" [B, A, N], the target network's outputs at s'."""
        transitions = self.sample_transitions(state)
        target_params, noise = self.target_network.sync_target_params(state), self.model.sample_noise(state)
        transitions["next_outputs"] = self.model.compute_outputs(target_params, transitions["next_observation"], noise)
        if not self.config.double:  # only the mask of s' is still needed
            next_mask = get_action_mask(transitions.pop("next_observation"))
            transitions |= {} if next_mask is None else {"next_observation": {ACTION_MASK: next_mask}}
        return self.split_into_batches(
            {name: column for name, column in transitions.items() if name not in ("terminated", "done")}
        )

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        target, noise = self.compute_targets(state, batch), self.model.sample_noise(state)
        importance_weight = self.sampler.compute_importance_weights(batch, state["hyper"], state["steps"])

        def compute_mean_loss(theta: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
            all_outputs = self.model.compute_outputs(theta, batch["observation"], noise)
            outputs = rules.gather_action_outputs(all_outputs, batch["action"])
            losses = self.distribution.compute_loss(target, outputs)
            return (importance_weight * losses).mean(), (outputs, losses)

        gradient, (outputs, losses) = torch.func.grad(compute_mean_loss, has_aux=True)(state["theta"])
        errors = self.distribution.compute_priority_error(target, outputs, losses)
        self.sampler.update_priorities(state["memory"], batch, errors, state["hyper"])
        directions = rules.Directions(-gradient, self.distribution.compute_q_values(outputs), delta=errors)
        metrics = self.apply_update(state, directions) | measure_support_clipping(self.distribution, batch)
        return metrics | {"train/loss": losses.mean()}  # replaces the squared error

    def compute_targets(self, state: State, batch: Batch) -> Tensor:
        """Return the regression targets [B, N] of `batch`."""
        next_q = self.distribution.compute_q_values(batch["next_outputs"])
        action_weights = self.bootstrap_target.compute_action_weights(state, batch, next_q)
        bootstrap_outputs = (action_weights[:, None] * batch["next_outputs"].mT).sum(-1)
        return self.distribution.compute_target(batch["reward"], batch["discount"], bootstrap_outputs)
