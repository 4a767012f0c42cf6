"""Function approximators: `nn.Module`s from encoded observations [B, ...] to outputs [B, N]."""

from deepvfa.networks.approximator import Approximator
from deepvfa.networks.factory import AnyNetworkConfig, build_network
from deepvfa.networks.q_network import QNetworkConfig

__all__ = ["AnyNetworkConfig", "Approximator", "QNetworkConfig", "build_network"]
