"""Tensor environments and host environments, with a common interface."""

from deepvfa.envs.base import EnvConfig, Environment, HostVectorEnv, StepResult
from deepvfa.envs.host.atari import AtariConfig
from deepvfa.envs.host.gymnasium import GymnasiumConfig
from deepvfa.envs.offline import OfflineEnvConfig
from deepvfa.envs.problem import PredictionProblem
from deepvfa.envs.tensor.classic_control import ClassicControlConfig
from deepvfa.envs.tensor.diagnostics import DiagnosticConfig
from deepvfa.envs.tensor.finite import FiniteFileConfig

AnyEnvConfig = (
    ClassicControlConfig | GymnasiumConfig | AtariConfig | DiagnosticConfig | FiniteFileConfig | OfflineEnvConfig
)

__all__ = ["AnyEnvConfig", "EnvConfig", "Environment", "HostVectorEnv", "PredictionProblem", "StepResult"]
