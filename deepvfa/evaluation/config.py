"""The schema of the `eval` section. conf/config.yaml explains each key."""

from typing import Annotated

from pydantic import Field, StrictBool

from deepvfa.core.config_base import BaseConfig, Integer, NonNegativeInt, PositiveInt, UnitInterval


class EvalConfig(BaseConfig):
    every: NonNegativeInt
    episodes: Annotated[Integer, Field(ge=0, le=1_000_000)]
    states: Annotated[Integer, Field(ge=0, le=100_000)]
    epsilon: UnitInterval
    max_steps: PositiveInt
    rollouts: Annotated[Integer, Field(ge=1, le=1000)]
    clip: StrictBool  # whether to log a video clip
    picture: StrictBool  # whether to log a plot of the value function
