"""Runs algorithms on datasets in memory."""

import numpy as np
import torch
from torch import nn

from tests.support.agents import STREAM_INPUTS
from tests.support.loops import make_loop


def make_stream_dataset(policy_case):
    """Return the columns of `STREAM_INPUTS`, with `rho` if `policy_case` is "off_policy"."""
    keys = {"observation": "x", "next_observation": "x_next", "reward": "r", "terminated": "terminated"}
    keys |= {"truncated": "truncated"} | ({"rho": "rho"} if policy_case == "off_policy" else {})
    return {name: np.array(STREAM_INPUTS[key]) for name, key in keys.items()}


def make_bias_free_linear(shape, outputs):
    return nn.Linear(*shape, outputs, bias=False)


def make_dataset_loop(data, *overrides, network=make_bias_free_linear, **kwargs):
    """Return `make_loop` on the columns in `data`. With `network=None`, the config selects the network."""
    user_objects = {"data": data} | ({"network": network} if network else {})
    network_overrides = ["network=custom", "network._target_='(from Python)'"] if network else []
    return make_loop("data='(from Python)'", *network_overrides, *overrides, user_objects=user_objects, **kwargs)


def solve_theta(data, *overrides, iterations=1, theta0=None, **kwargs):
    """Return theta after `iterations` on `data`, starting from `theta0` if it is given."""
    loop = make_dataset_loop(data, *overrides, **kwargs)
    if theta0 is not None:
        loop.states[0]["agent"]["theta"].copy_(torch.tensor(theta0))
    loop.run_steps(iterations)
    return loop.states[0]["agent"]["theta"].numpy()
