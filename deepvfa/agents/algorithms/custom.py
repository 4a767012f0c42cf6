"""Runs a custom update rule, from an import path or passed from Python."""

import inspect
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import torch
from omegaconf import OmegaConf
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, model_validator
from torch import Tensor

from deepvfa import rules
from deepvfa.agents.base import Agent, Metrics
from deepvfa.agents.config import AgentDependencies
from deepvfa.agents.incremental import AgentComponents, IncrementalAgent
from deepvfa.agents.incremental_config import OneStepConfig
from deepvfa.agents.optimizers import AnyOptimizerConfig, Optimizer
from deepvfa.agents.rule_state import RuleState
from deepvfa.core.config_base import Float
from deepvfa.core.errors import InputError, format_unknown_key_message
from deepvfa.core.global_rng import seed_global_rngs
from deepvfa.core.resources import CONF
from deepvfa.core.rng import create_rng, derive_seeds
from deepvfa.core.tree import SHARED, STORAGE, Batch, State
from deepvfa.core.user_code import ImportTargetConfig
from deepvfa.replay import LatestSampler

RESERVED_NAMES = ("hyper", "scratch", SHARED, STORAGE)  # keys that have a meaning at any depth of the state tree


class CustomRuleConfig(ImportTargetConfig, OneStepConfig):
    model_config = ConfigDict(extra="allow")
    user_object_keyword = "rule"

    rule: Literal["custom"]
    params: dict[str, Float]

    @model_validator(mode="after")
    def _reject_extra_keys(self) -> Self:
        for key in self.get_kwargs():
            message = format_unknown_key_message(f"algo.{key}", type(self).model_fields)
            raise ValueError(f"{message}; a rule's parameters go in algo.params")
        return self

    def get_hyperparameter_tensors(self) -> dict[str, Any]:
        params = {name: torch.tensor(value) for name, value in self.params.items()}
        return super().get_hyperparameter_tensors() | {"params": params}

    def get_static_values(self) -> dict[str, Any]:
        return super().get_static_values() | {"params": sorted(self.params)}

    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        components, rule = self.build_agent_components(dependencies), self.resolve_target()
        if isinstance(rule, type):
            _validate_signature(rule, "the rule's class is called with no arguments")
            rule = rule()
        if not hasattr(rule, "init_state"):
            _validate_signature(rule, "the rule is called with a backup, theta and algo.params", 2, self.params)
            return CustomRuleAgent(self, components, rule)
        _validate_signature(rule.init_state, "the rule's init_state is called with theta and the batch size", 2)
        _validate_signature(rule, "the rule is called with a backup, theta, its state and algo.params", 3, self.params)
        return StatefulRuleAgent(self, components, rule)


def _validate_signature(function: Any, message: str, argument_count: int = 0, keywords: Iterable[str] = ()) -> None:
    try:
        inspect.signature(function).bind(*range(argument_count), **dict.fromkeys(keywords))
    except TypeError as error:
        raise InputError(f"{message}, but: {error}") from None


class CustomRuleAgent(IncrementalAgent[CustomRuleConfig]):
    def __init__(self, config: CustomRuleConfig, components: AgentComponents, rule: Any) -> None:
        super().__init__(config, components)
        self.rule = rule

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        return self.apply_update(state, self.call_rule(state, batch))

    def call_rule(self, state: State, batch: Batch, *arguments: object) -> rules.Directions:
        """Return the validated result of the rule, which receives `arguments` after the backup and theta."""
        theta = state["theta"]
        directions = self.rule(self.task.build_backup(state, batch), theta, *arguments, **state["hyper"]["params"])
        if not isinstance(directions, rules.Directions) or directions.theta.shape != theta.shape:
            raise InputError(
                "the rule should return Directions(direction, value, delta), "
                f"with direction shaped as theta, {list(theta.shape)}"
            )
        if directions.w is not None:
            raise InputError("the rule returned a direction for w; pass it to state.apply_direction instead")
        return directions


class StatefulRuleAgent(CustomRuleAgent):
    """Keeps the result of the rule's `init_state` in `state["rule"]`."""

    def __init__(self, config: CustomRuleConfig, components: AgentComponents, rule: Any) -> None:
        super().__init__(config, components, rule)
        with torch.device(self.network.device):
            entries = self.init_rule_entries(self.network.init_parameters(0), 0)
        self._optimizers = {
            name: self.optimizer if entry.optimizer is None else _build_optimizer(entry.optimizer)
            for name, entry in entries.items()
            if isinstance(entry, rules.Trainable)
        }
        self.storage_bytes += sum(_get_initial_value(entry).nbytes for entry in entries.values())

    def init_rule_entries(self, theta: Tensor, seed: int) -> dict[str, Tensor | rules.Trainable]:
        """Return the validated result of the rule's `init_state`, whose random numbers follow `seed`."""
        # Without replay, a batch is whole steps of all environments.
        sampler = self.sampler
        batch_size = sampler.source.capacity if isinstance(sampler, LatestSampler) else self.components.batch_size
        with seed_global_rngs(derive_seeds(seed, "rule state")[0], theta.device):
            entries = self.rule.init_state(theta.clone(), batch_size)
        if not isinstance(entries, dict):
            raise InputError(f"the rule's init_state should return a dict, not {type(entries).__name__}")
        for name, entry in entries.items():
            if not isinstance(_get_initial_value(entry), Tensor):
                raise InputError(f"the rule's init_state returns {entry!r} for '{name}'; wrap it in torch.tensor")
            if not str(name).isidentifier() or name in RESERVED_NAMES:
                raise InputError(
                    f"the rule's init_state returns the name {name!r}; use an identifier not in {RESERVED_NAMES}"
                )
        return entries

    def init_state(self, seed: int) -> State:
        state = super().init_state(seed)
        state["streams"]["rule"] = create_rng(seed, "rule")
        tensors = {
            name: _get_initial_value(entry).detach().to(self.network.device).clone()
            for name, entry in self.init_rule_entries(state["theta"], seed).items()
        }
        optimizer_states = {name: optimizer.init_state(tensors[name]) for name, optimizer in self._optimizers.items()}
        return state | {"rule": tensors, "rule_optimizers": optimizer_states}

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        rule_state = RuleState(state, batch, self._optimizers, self.compute_lr_multiplier)
        metrics = self.apply_update(state, self.call_rule(state, batch, rule_state))
        rule_state.commit_assignments()
        return metrics | rule_state.metrics


def _get_initial_value(entry: Tensor | rules.Trainable) -> Tensor:
    return entry.initial_value if isinstance(entry, rules.Trainable) else entry


def _build_optimizer(settings: str | dict[str, Any]) -> Optimizer:
    """Return the optimizer of a `Trainable`, with the defaults in conf/optimizer for the keys that it omits."""
    settings = settings if isinstance(settings, dict) else {"name": settings}
    paths = {path.stem: path for path in (CONF / "optimizer").glob("*.yaml")}
    if settings.get("name") not in paths:
        raise InputError(f"a Trainable's optimizer is {settings.get('name')!r}; choose from {', '.join(sorted(paths))}")
    schema: TypeAdapter[Optimizer] = TypeAdapter(Annotated[AnyOptimizerConfig, Field(discriminator="name")])
    try:
        return schema.validate_python(dict(OmegaConf.merge(OmegaConf.load(paths[settings["name"]]), settings)))
    except ValidationError as error:
        details = error.errors()[0]
        raise InputError(
            f"a Trainable's optimizer has {details['loc'][-1]}={details['input']}: {details['msg']}"
        ) from None
