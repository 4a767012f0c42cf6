"""The schemas that incremental algorithms share. They select and validate the components of an agent."""

from typing import Annotated, Self

from pydantic import Field, StrictBool, model_validator

from deepvfa.agents.base import UpdateSchedule
from deepvfa.agents.config import AgentDependencies, AlgorithmConfig
from deepvfa.agents.exploration import EpsilonGreedyExploration
from deepvfa.agents.incremental import AgentComponents
from deepvfa.agents.normalization import Normalizer
from deepvfa.agents.secondary import SecondaryWeights
from deepvfa.agents.targets import ExpectedTarget, GreedyTarget
from deepvfa.agents.tasks import ControlTask, ExpectedPredictionTask, PredictionTask, SarsaTask, Task
from deepvfa.core.config_base import (
    BATCHABLE,
    DimensionSize,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    UnitInterval,
)
from deepvfa.core.errors import InputError
from deepvfa.replay import ColumnSpecs, LatestSampler, ReplayBuffer, Sampler, UniformSampler, build_replay_buffer


class IncrementalConfig(AlgorithmConfig):
    """An algorithm that learns from each transition once, in order. The keys are in conf/algo/parts/common.yaml."""

    lr: Annotated[NonNegativeFloat, BATCHABLE]
    lr_end_factor: Annotated[UnitInterval, BATCHABLE]
    lr_steps: Annotated[PositiveInt, BATCHABLE]
    max_grad_norm: Annotated[PositiveFloat | None, BATCHABLE]
    radius: Annotated[PositiveFloat | None, BATCHABLE]
    normalize_lr: StrictBool
    # Only control algorithms set these, in conf/algo/parts/control.yaml.
    normalize_rewards: StrictBool = False
    epsilon_start: Annotated[UnitInterval | None, BATCHABLE] = None
    epsilon_end: Annotated[UnitInterval | None, BATCHABLE] = None
    epsilon_steps: Annotated[PositiveInt | None, BATCHABLE] = None

    @model_validator(mode="after")
    def _validate_control_keys(self) -> Self:
        for key in ("epsilon_start", "epsilon_end", "epsilon_steps", "normalize_rewards"):
            value = getattr(self, key)
            if self.is_prediction and value is not None and value is not False:
                raise ValueError(f"algo.{key}={value} is only for control algorithms, but algo={self.name} predicts")
            if not self.is_prediction and value is None:
                raise ValueError(f"algo.{key} needs a value")
        return self

    def get_unused_keys(self, has_data: bool, is_linear: bool) -> dict[str, str]:
        reasons = {}
        if self.lr_end_factor == 1:
            reasons["algo.lr_steps"] = "algo.lr_end_factor=1 keeps the learning rate constant"
        if has_data and self.bootstrap == "greedy":
            epsilon_keys = ("algo.epsilon_start", "algo.epsilon_end", "algo.epsilon_steps")
            reasons |= dict.fromkeys(epsilon_keys, "a run on data selects no actions")
        return reasons

    def build_agent_components(
        self, dependencies: AgentDependencies, secondary_weights: SecondaryWeights | None = None
    ) -> AgentComponents:
        """Return the components that this config selects. Raises InputError if they do not fit `dependencies`."""
        self._validate_dependencies(dependencies)
        network, exact_solution = dependencies.network, dependencies.exact_solution
        task = self.build_task(dependencies)
        return AgentComponents(
            network=network,
            task=task,
            sampler=self.build_sampler(dependencies, task.extra_fields),
            optimizer=dependencies.optimizer,
            normalizer=Normalizer(
                network, dependencies.env_spec.size, dependencies.num_envs, self.normalize_rewards, dependencies.dataset
            ),
            secondary_weights=secondary_weights,
            schedule=self.build_schedule(dependencies.num_envs),
            batch_size=self.get_batch_size(dependencies),
            num_envs=dependencies.num_envs,
            projects_theta=self.radius is not None,
            lr_normalization_state_count=exact_solution.mdp.num_states
            if self.normalize_lr and exact_solution
            else None,
        )

    @property
    def supports_dataset(self) -> bool:
        """Whether it can learn from transitions that it did not generate, in any order."""
        return False

    def get_lambda(self) -> float:
        """Return the lambda of the expected lambda-return that `algo.expected=true` uses as its target."""
        return 0

    def get_batch_size(self, dependencies: AgentDependencies) -> int:
        """Return the number of transitions in one update."""
        return self.build_schedule(dependencies.num_envs).update_every

    def build_schedule(self, num_envs: int) -> UpdateSchedule:
        return UpdateSchedule(update_every=num_envs)

    def build_exploration(self, num_envs: int) -> EpsilonGreedyExploration:
        return EpsilonGreedyExploration(self.build_schedule(num_envs).warmup_steps)

    def build_task(self, dependencies: AgentDependencies) -> Task:
        """Return the task that `bootstrap` and `expected` select."""
        network, num_envs, policy_pair = dependencies.network, dependencies.num_envs, dependencies.policy_pair
        if policy_pair is not None:
            if self.expected and (exact_solution := dependencies.exact_solution):
                return ExpectedPredictionTask(network, policy_pair, num_envs, exact_solution, self.get_lambda())
            return PredictionTask(network, policy_pair, num_envs)
        exploration = self.build_exploration(num_envs)
        if self.bootstrap == "sampled":
            return SarsaTask(network, exploration, num_envs, self.has_replay)
        bootstrap_target = ExpectedTarget(exploration) if self.bootstrap == "expected" else GreedyTarget()
        return ControlTask(network, exploration, bootstrap_target)

    def build_sampler(self, dependencies: AgentDependencies, extra_fields: ColumnSpecs) -> Sampler:
        """Return the sampler, with a buffer that also stores `extra_fields`."""
        capacity = self.build_schedule(dependencies.num_envs).update_every
        return LatestSampler(ReplayBuffer(dependencies.env_spec, capacity, dependencies.num_envs, extra_fields))

    def _validate_dependencies(self, dependencies: AgentDependencies) -> None:
        if self.normalize_lr and dependencies.exact_solution is None:
            raise InputError("algo.normalize_lr=true needs a prediction algorithm on a finite MDP")
        if dependencies.dataset is not None and not self.supports_dataset:
            raise InputError(f"algo={self.name} learns from its own actions in order, so it cannot use data")
        if dependencies.network.normalizer_name is not None and self.radius is not None:
            raise InputError(
                f"algo.radius={self.radius} is incompatible with network.normalize=true: the projection would rescale "
                "the normalization statistics; set algo.radius=null or network.normalize=false"
            )
        if self.normalize_rewards and dependencies.dataset is not None:
            raise InputError("algo.normalize_rewards=true tracks episodes as they run, so it cannot use data")


class OneStepConfig(IncrementalConfig):
    """An algorithm that can learn from replay. The added keys are in conf/algo/parts/one_step.yaml."""

    batch_size: DimensionSize
    replay_capacity: Annotated[NonNegativeInt, Field(le=10**9)]
    warmup_steps: NonNegativeInt
    update_every: DimensionSize
    updates: DimensionSize

    @property
    def has_replay(self) -> bool:
        return self.replay_capacity > 0

    @property
    def supports_dataset(self) -> bool:
        return self.bootstrap != "sampled"

    def get_unused_keys(self, has_data: bool, is_linear: bool) -> dict[str, str]:
        reasons = super().get_unused_keys(has_data, is_linear)
        if self.expected:
            reasons |= dict.fromkeys(("algo.batch_size", "algo.replay_capacity"), "algo.expected=true samples no batch")
        elif has_data:
            reasons["algo.replay_capacity"] = "batches are sampled from data"
        elif not self.has_replay:
            reasons["algo.batch_size"] = "algo.replay_capacity=0 makes each batch the last algo.update_every steps"
        return reasons

    def validate_schedule(self, num_envs: int, has_data: bool) -> None:
        if self.update_every % num_envs and not (self.has_replay or has_data or self.expected):
            raise InputError(
                f"algo.update_every={self.update_every} should be a multiple of num_envs={num_envs}, because with "
                "algo.replay_capacity=0 each update uses the transitions since the previous one; "
                "for more updates per step, set algo.updates"
            )

    def get_batch_size(self, dependencies: AgentDependencies) -> int:
        return self.batch_size if self.has_replay or dependencies.dataset is not None else self.update_every

    def build_schedule(self, num_envs: int) -> UpdateSchedule:
        return UpdateSchedule(self.warmup_steps, self.update_every, self.updates)

    def build_sampler(self, dependencies: AgentDependencies, extra_fields: ColumnSpecs) -> Sampler:
        if dependencies.dataset is not None:
            return UniformSampler(dependencies.dataset)
        if not self.has_replay:
            return super().build_sampler(dependencies, extra_fields)
        env_spec, num_envs = dependencies.env_spec, dependencies.num_envs
        return self.build_replay_sampler(build_replay_buffer(env_spec, self.replay_capacity, num_envs, extra_fields))

    def build_replay_sampler(self, buffer: ReplayBuffer) -> Sampler:
        return UniformSampler(buffer)
