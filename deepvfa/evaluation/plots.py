"""Plots a value function over a two-dimensional observation space."""

import io

import numpy as np
from gymnasium.spaces import Box

from deepvfa import rules
from deepvfa.core.actions import format_space
from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec
from deepvfa.policies.trained import Policy

GRID_SIZE = 64


def validate_2d_observations(env_spec: EnvSpec) -> Box:
    """Return the observation space of `env_spec`. Raises InputError unless it has two bounded dimensions."""
    box = env_spec.observations
    if not (isinstance(box, Box) and env_spec.shape == (2,) and box.is_bounded()):
        raise InputError(
            "eval.picture=true needs observations with two bounded dimensions, as env=mountain_car has, "
            f"but the space is {format_space(box)}"
        )
    if env_spec.has_action_mask:
        raise InputError(
            "eval.picture=true needs max_a q(s, a) at states whose action masks are unknown; set it to false"
        )
    return box


def plot_value_function(policy: Policy) -> bytes:
    """Return a PNG of v(s), or of max_a q(s, a), over the observation space of `policy`."""
    from matplotlib.figure import Figure

    box = validate_2d_observations(policy.env_spec)
    x, y = np.meshgrid(*np.linspace(box.low.ravel(), box.high.ravel(), GRID_SIZE).T)
    outputs = policy.compute_batch_values(np.stack([x.ravel(), y.ravel()], axis=1))
    values = rules.compute_greedy_value(outputs).numpy() * policy.value_scale
    figure = Figure(figsize=(4.5, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="observation[0]", ylabel="observation[1]")
    figure.colorbar(axes.pcolormesh(x, y, values.reshape(x.shape)), label="value")
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()
