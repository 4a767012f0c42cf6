"""Builds the module that a network config describes. A new network's config is added to `AnyNetworkConfig`."""

from torch import nn

from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec
from deepvfa.networks.conv import ConvConfig, MultiInputConfig
from deepvfa.networks.custom import CustomNetworkConfig
from deepvfa.networks.linear import FourierConfig, LinearConfig, RadialConfig, TabularConfig, TileConfig
from deepvfa.networks.mlp import MLPConfig
from deepvfa.networks.nature_cnn import NatureConfig
from deepvfa.networks.q_network import QNetwork, QNetworkConfig
from deepvfa.networks.spiral import SpiralConfig

AnyNetworkConfig = (
    LinearConfig
    | TabularConfig
    | TileConfig
    | FourierConfig
    | RadialConfig
    | MLPConfig
    | NatureConfig
    | ConvConfig
    | MultiInputConfig
    | SpiralConfig
    | CustomNetworkConfig
)


def build_network(
    config: AnyNetworkConfig, env_spec: EnvSpec, q_config: QNetworkConfig | None, use_bfloat16: bool = False
) -> nn.Module:
    """Return a module that outputs action values [B, A], or state values [B, 1] if `q_config` is None.

    `use_bfloat16` selects the compute dtype where `network.precision=auto`.
    """
    if q_config is None:
        return config.build_network(env_spec, 1, use_bfloat16)
    if not q_config.requires_wrapper:
        return config.build_network(env_spec, env_spec.num_actions, use_bfloat16)
    if getattr(config, "action_input", False) and (q_config.dueling or q_config.atoms):
        option = "algo.dueling=true" if q_config.dueling else f"algo.head={q_config.head}"
        raise InputError(f"{option} needs network.action_input=false")
    body = config.build_network(env_spec, env_spec.num_actions * (q_config.atoms or 1), use_bfloat16)
    return QNetwork(body, env_spec.num_actions, q_config)
