"""Reads and compares against `fixtures/reference_values.json`."""

import json

import numpy as np
import torch

from tests.support import FIXTURES_DIRECTORY

REFERENCE_VALUES = json.loads((FIXTURES_DIRECTORY / "reference_values.json").read_text())


def make_reference_batch(inputs, observation_key="s", **extra_keys):
    """Return the batch of transitions in `inputs`. `extra_keys` maps further column names to keys of `inputs`."""
    terminated, truncated = torch.tensor([inputs["terminated"], inputs["truncated"]]).bool()
    keys = {"observation": observation_key, "next_observation": f"{observation_key}_next", "reward": "r", "action": "a"}
    batch = {name: torch.tensor(inputs[key]) for name, key in (keys | extra_keys).items() if key in inputs}
    discount = torch.tensor(inputs["gamma"]) * ~terminated
    return batch | {"terminated": terminated, "done": terminated | truncated, "discount": discount}


def assert_matches(actual, expected):
    """Assert equality within float64 tolerance."""
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-10)
