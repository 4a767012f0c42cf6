"""Agents: an update rule, a network and a sampler, combined into the functions that the training loop calls."""

from deepvfa.agents.algorithms import custom, dqn, fitted, gradient_td, least_squares, pqn, td, traces
from deepvfa.agents.base import Agent, UpdateSchedule
from deepvfa.agents.config import AgentDependencies
from deepvfa.agents.optimizers import AnyOptimizerConfig

# The schemas of the `algo` section. The value of `algo.rule` selects one.
AnyAlgorithmConfig = (
    dqn.DQNConfig
    | td.SemiGradientConfig
    | td.ResidualGradientConfig
    | gradient_td.GradientTDConfig
    | gradient_td.QRCConfig
    | traces.TDLambdaConfig
    | traces.TrueOnlineConfig
    | traces.LambdaReturnConfig
    | traces.MonteCarloConfig
    | traces.QRCLambdaConfig
    | least_squares.LSTDConfig
    | least_squares.LSMCConfig
    | least_squares.LSPIConfig
    | fitted.FittedConfig
    | pqn.PQNConfig
    | custom.CustomRuleConfig
)

__all__ = ["Agent", "AgentDependencies", "AnyAlgorithmConfig", "AnyOptimizerConfig", "UpdateSchedule"]
