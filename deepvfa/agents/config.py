"""The base schema of every algorithm, and the objects that an agent is built from. conf/algo explains each key."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import StrictBool

from deepvfa import analysis
from deepvfa.agents.base import Agent
from deepvfa.agents.optimizers import Optimizer
from deepvfa.core.config_base import BATCHABLE, BaseConfig, UnitInterval
from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec
from deepvfa.data.dataset import TransitionDataset
from deepvfa.envs import Environment
from deepvfa.networks import Approximator, QNetworkConfig
from deepvfa.policies.fixed import PolicyPair

MAX_REWARD_TAG = "check/max_reward"  # the largest |r| so far, in the units of the values. It is not logged


@dataclass(frozen=True)
class AgentDependencies:
    """The objects that other config sections provide to `AlgorithmConfig.build_agent`."""

    network: Approximator
    optimizer: Optimizer
    env_spec: EnvSpec
    num_envs: int
    env: Environment | None = None  # None if the agent learns from `dataset`
    policy_pair: PolicyPair | None = None  # None for control
    exact_solution: analysis.Prediction | None = None  # for prediction on a finite MDP
    dataset: TransitionDataset | None = None  # empty while a run that collects its own is only being validated

    def validate_episodic(self, algorithm_name: str, alternative_name: str) -> None:
        """Raise InputError if the MDP is known to have no terminal state. The message suggests `alternative_name`."""
        if self.exact_solution and not self.exact_solution.mdp.has_terminal_states:
            raise InputError(
                f"algo={algorithm_name} learns when an episode ends, but this MDP has no terminal state; "
                f"use algo={alternative_name}"
            )


class AlgorithmConfig(BaseConfig):
    name: str
    bootstrap: Literal["state", "sampled", "expected", "greedy"]  # "state" is prediction; the others are control
    gamma: Annotated[UnitInterval, BATCHABLE]
    expected: StrictBool
    requires_storage_to_resume: ClassVar[bool] = False  # if true, a run without its resume archive restarts at step 0

    @property
    def is_prediction(self) -> bool:
        """Whether it learns the state values of a fixed policy. Otherwise it learns action values for control."""
        return self.bootstrap == "state"

    @property
    def has_replay(self) -> bool:
        return False

    def get_output_spec(self) -> QNetworkConfig | None:
        """Return the form of the action values that the network must output, or None for a state value."""
        return None if self.is_prediction else QNetworkConfig()

    def get_unused_keys(self, has_data: bool, is_linear: bool) -> dict[str, str]:
        """Return the reason for each dotted key, or whole section, that this algorithm does not read.

        `has_data` is whether the key `data` is set, and `is_linear` whether the network is a linear model.
        """
        return {}

    def validate_schedule(self, num_envs: int, has_data: bool) -> None:
        """Raise InputError if updates would reuse or skip transitions. Saved runs are exempt, so that they resume."""

    @abstractmethod
    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        """Return the agent. Raises InputError if this algorithm cannot work with `dependencies`."""
