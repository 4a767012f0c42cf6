"""Builds agents that a test updates directly, without a training loop, on the inputs of the reference values."""

import gymnasium
import torch

from deepvfa.agents import AgentDependencies
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.tree import tree_map
from deepvfa.networks import Approximator
from deepvfa.networks.linear import LinearModel
from deepvfa.networks.mlp import MLP
from deepvfa.networks.preprocessing import Preprocessor
from deepvfa.policies.fixed import PolicyPair, RandomPolicy
from tests.support.configs import make_config
from tests.support.reference import REFERENCE_VALUES, make_reference_batch

STREAM_REFERENCE = REFERENCE_VALUES["linear_stream"]
STREAM_INPUTS = STREAM_REFERENCE["inputs"]
POLICY_CASES = ["on_policy", "off_policy"]


class IdentityFeatures(Preprocessor):
    size = 2

    def forward(self, observation):
        return observation


def make_small_agent(*overrides, network, num_envs=1, policy_pair=None):
    """Return an agent and its initial state, with plain SGD on `network`, for 2 inputs and 2 actions."""
    config = make_config("optimizer=sgd", "algo.lr_end_factor=1", "algo.max_grad_norm=null", *overrides)
    env_spec = EnvSpec(gymnasium.spaces.Box(-2, 2, (2,)), gymnasium.spaces.Discrete(2))
    dependencies = AgentDependencies(
        Approximator(network), config.optimizer, env_spec, num_envs, policy_pair=policy_pair
    )
    agent = config.algo.build_agent(dependencies)
    return agent, agent.init_state(0) | {"steps": torch.tensor(0)}


def make_prediction_agent(inputs, *overrides, network, num_envs=1):
    """Return `make_small_agent` for the random policy, with the `gamma` and `alpha` of `inputs`."""
    overrides = [f"algo.gamma={inputs['gamma']}", f"algo.lr={inputs['alpha']}", *overrides]
    policy = RandomPolicy(2)
    return make_small_agent(*overrides, network=network, num_envs=num_envs, policy_pair=PolicyPair(policy, policy))


def make_control_agent(inputs, algo, *overrides):
    """Return `make_small_agent` with the hyperparameters and theta of `inputs`."""
    defaults = [f"algo={algo}", f"algo.gamma={inputs['gamma']}", f"algo.lr={inputs['alpha']}", "algo.epsilon_start=0.2"]
    if algo in ("greedy_gq", "qrc", "qrc_lambda"):
        kappa = 0 if algo == "greedy_gq" else inputs["kappa"]
        defaults += [f"algo.secondary_lr={inputs['beta']}", f"algo.kappa={kappa}"]
    agent, state = make_small_agent(*defaults, *overrides, network=lambda: MLP([2, 2, 2], "tanh"))
    return agent, state | {"theta": torch.tensor(inputs.get("theta") or inputs["theta0"])}


def make_linear_stream_agent(*overrides):
    """Return `make_prediction_agent` with the linear model and initial theta of `STREAM_INPUTS`."""
    agent, state = make_prediction_agent(STREAM_INPUTS, *overrides, network=lambda: LinearModel(IdentityFeatures(), 1))
    return agent, state | {"theta": torch.tensor(STREAM_INPUTS["theta0"])}


def make_stream_batch(policy_case):
    """Return the 8 transitions of `STREAM_INPUTS`, with a `rho` column if `policy_case` is "off_policy"."""
    return make_reference_batch(STREAM_INPUTS, "x", **({"rho": "rho"} if policy_case == "off_policy" else {}))


def select_rows(batch, index):
    return tree_map(lambda column: column[index], batch)


def update_sequentially(agent, state, batch, rows=range(8)):
    """Update `agent` once for each of the `rows` of `batch`, and return theta."""
    for row in rows:
        agent.update_parameters(state, select_rows(batch, [row]))
    return state["theta"]
