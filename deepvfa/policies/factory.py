"""Builds the fixed policies that the config keys `policy` and `behaviour` name."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from deepvfa import analysis
from deepvfa.core.actions import format_space
from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.user_code import UserObjects, find_user_object
from deepvfa.envs import PredictionProblem
from deepvfa.networks import Approximator
from deepvfa.networks.custom import copy_module
from deepvfa.networks.custom_approximator import CustomApproximator
from deepvfa.policies.fixed import (
    EpsilonGreedyPolicy,
    FixedPolicy,
    PolicyPair,
    RandomPolicy,
    TabularPolicy,
    enumerate_states,
)
from deepvfa.policies.trained import Policy, load


class PolicySpec(NamedTuple):
    key: str  # the config key
    name: str | None  # its value: "random", a path, a pretrained policy's name, or a placeholder
    epsilon: float  # the exploration rate of a trained policy


@dataclass(frozen=True)
class PolicyFactory:
    device: torch.device
    trust: bool  # whether a saved policy may import its custom network
    user_objects: UserObjects

    def build_policy_pair(
        self, target_spec: PolicySpec, behavior_spec: PolicySpec, env_spec: EnvSpec, problem: PredictionProblem | None
    ) -> PolicyPair:
        """Return both policies. An unnamed one comes from `problem`; failing that, they are one random policy."""
        with self.device:
            if target_spec.name is None and problem and problem.policy is not None:
                target: FixedPolicy = TabularPolicy(problem.policy)
            else:
                target = self.build_fixed_policy(target_spec, env_spec)
            if behavior_spec.name is not None:
                return PolicyPair(target, self.build_fixed_policy(behavior_spec, env_spec))
            if problem and problem.behaviour is not None:
                return PolicyPair(target, TabularPolicy(problem.behaviour))
            return PolicyPair(target, target)

    def build_fixed_policy(self, spec: PolicySpec, env_spec: EnvSpec) -> FixedPolicy:
        """Return the policy that `spec` names, or the random policy if it names none."""
        if not spec.name or spec.name == "random":
            with self.device:
                return RandomPolicy(env_spec.num_actions)
        policy = self.load_saved_policy(spec.key, spec.name, expected="'random' or a saved policy")
        if policy.learns != "q":
            raise InputError(f"{spec.key}={spec.name} has state values, which select no action; expected action values")
        validate_compatible_spaces(f"{spec.key}={spec.name}", policy, env_spec, compare_actions=True)
        approximator_class = CustomApproximator if policy.network_config.name == "custom" else Approximator
        network = approximator_class(lambda: copy_module(policy.network), self.device)
        return EpsilonGreedyPolicy(network, network.init_parameters(seed=0), spec.epsilon)

    def load_saved_policy(self, key: str, name: str, expected: str = "a saved policy") -> Policy:
        """Return the policy passed from Python as `key`, or else `load(name)`."""
        if (policy := find_user_object(self.user_objects, key, name)) is not None:
            return policy
        try:
            with torch.device("cpu"):
                return load(name, trust=self.trust)
        except InputError as error:
            raise InputError(f"{key} should be {expected}, but {error}") from None


def solve_prediction_problem(
    problem: PredictionProblem, policy_pair: PolicyPair, gamma: float, device: torch.device
) -> analysis.Prediction:
    """Return the exact values and error measures of `policy_pair`, which is on `device`, in the MDP of `problem`."""
    states = enumerate_states(problem.mdp.num_states, torch.empty(0, device=device))
    target, behavior = (policy.compute_probabilities(policy.params, states).numpy(force=True) for policy in policy_pair)
    state_distribution = problem.mdp.start if problem.independent_states else None
    return analysis.Prediction(problem.mdp, gamma, target, behavior, state_distribution)


def validate_compatible_spaces(policy_name: str, policy: Policy, env_spec: EnvSpec, compare_actions: bool) -> None:
    """Raise InputError unless `policy` has the observation shape of `env_spec`, and, if compared, its actions."""
    saved_spec = policy.env_spec
    saved_layout, layout = (
        (spec.size, {name: encoding.shape for name, encoding in spec.encodings.items()})
        for spec in (saved_spec, env_spec)
    )
    if saved_layout != layout or (compare_actions and not saved_spec.actions.has_same_indices(env_spec.actions)):
        raise InputError(
            f"{policy_name} was trained for {format_space(saved_spec.observations)} and {saved_spec.actions}, "
            f"but this environment has {format_space(env_spec.observations)} and {env_spec.actions}"
        )
    if compare_actions and saved_spec.has_action_mask and not env_spec.has_action_mask:
        raise InputError(
            f"{policy_name} was trained with action masks, but this environment gives none; "
            "use an environment that provides them, with env.action_mask=auto"
        )
