"""The base class of every config schema, and the shared field types. Default values are in conf/."""

from typing import Annotated, Any

import torch
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

BATCHABLE = "batchable"
"""Marks a field that the step function reads as a tensor, so runs that differ in it share one compiled program."""


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Integer = Annotated[int, BeforeValidator(_reject_bool)]
Float = Annotated[float, BeforeValidator(_reject_bool)]
NonNegativeInt = Annotated[Integer, Field(ge=0, le=10**15)]
PositiveInt = Annotated[Integer, Field(ge=1, le=10**15)]
DimensionSize = Annotated[Integer, Field(ge=1, le=65_536)]
UnitInterval = Annotated[Float, Field(ge=0, le=1)]
DecayRate = Annotated[Float, Field(ge=0, lt=1)]
PositiveFloat = Annotated[Float, Field(gt=0)]
NonNegativeFloat = Annotated[Float, Field(ge=0)]


class BaseConfig(BaseModel):
    """An immutable, validated config section that rejects unknown keys, infinity and NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def get_batchable_fields(cls) -> list[str]:
        """Return the names of the fields that are marked `BATCHABLE`."""
        return [name for name, field in cls.model_fields.items() if BATCHABLE in field.metadata]

    def get_static_values(self) -> dict[str, Any]:
        """Return the values that determine the traced graph. For a batchable field, that is only whether it is None."""
        values = self.model_dump()
        return values | {name: values[name] is None for name in self.get_batchable_fields()}

    def get_hyperparameter_tensors(self) -> dict[str, Any]:
        """Return the batchable fields as scalar tensors. None, which means no limit, becomes infinity."""
        values = {name: getattr(self, name) for name in self.get_batchable_fields()}
        return {name: torch.tensor(torch.inf if value is None else value) for name, value in values.items()}
