"""The checkpoint file. docs/runs.md specifies its format, which every later release must be able to load."""

import io
import pickle
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, BinaryIO, Literal, NotRequired, TypedDict

import torch
from torch import Tensor

from deepvfa.core.errors import InputError
from deepvfa.core.zip_utils import is_valid_zip
from deepvfa.runs.atomic_io import FORMAT_VERSION, open_atomic, validate_format_version
from deepvfa.runs.migrations import migrate_config

FORMAT_NAME = "deepvfa"
THETA = "agent/theta"  # the key of the flat parameter vector in `Checkpoint.state`


class EvaluationResult(TypedDict):
    """The episode returns of one evaluation and its conditions. The keys are stored: do not rename them."""

    mean: float  # the mean of `returns`
    returns: list[float]  # the undiscounted return of each episode
    steps: int  # the training step of the evaluated checkpoint
    epsilon: float  # the exploration probability during the evaluation
    environment: str  # the environment's name
    protocol: str  # the evaluation protocol; only results with equal protocols are comparable
    success_rate: NotRequired[float]  # the fraction of episodes that ended with `info["is_success"]`


@dataclass(frozen=True)
class Checkpoint:
    """The contents of a checkpoint file. The field names are the stored keys: do not rename them."""

    config: dict[str, Any]  # the run's config, as a plain dict
    spaces: dict[str, Any]  # the result of `EnvSpec.to_dict`
    learns: Literal["v", "q"]  # whether the network outputs state values or action values
    steps: int  # environment steps so far, or iterations of a full-batch method
    updates: int  # parameter updates so far
    score: EvaluationResult | None  # the evaluation of these parameters, if there was one
    weights: dict[str, Tensor]  # the network's state dict, which is sufficient for inference
    state: dict[str, Tensor]  # the flattened state tree for resuming, without bulk storage such as replay contents

    def get_normalizer_state(self) -> dict[str, dict[str, Tensor]]:
        """Return the running statistics of "observations" and "returns", for those that the run normalized."""
        statistics: dict[str, dict[str, Tensor]] = {}
        for path, leaf in self.state.items():
            match path.split("/"):
                case ["agent", "normalizer", quantity, name]:
                    statistics.setdefault(quantity, {})[name] = leaf
        return statistics

    def save_to_path(self, path: Path) -> None:
        with open_atomic(path) as file:
            file.write(self.to_bytes())

    def to_bytes(self) -> bytes:
        """Return the file's contents. Given a file, `torch.save` would report a full disk as an internal error."""
        buffer = io.BytesIO()
        torch.save({"format": FORMAT_NAME, "format_version": FORMAT_VERSION} | vars(self), buffer)
        return buffer.getvalue()

    @classmethod
    def from_path(cls, path: Path) -> "Checkpoint":
        with path.open("rb") as file:
            return cls.from_file(file, path)

    @classmethod
    def from_file(cls, file: BinaryIO, path: Path) -> "Checkpoint":
        """Return the checkpoint in `file`, with its config migrated. `path` names the file in error messages."""
        if not is_valid_zip(file):  # torch.load ignores the ZIP checksums, so it would load corrupt parameters
            raise InputError(f"{path} is corrupt, or is not a checkpoint")
        file.seek(0)
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise InputError(f"cannot load {path}: it contains pickled objects, which could run code") from None
        except RuntimeError:  # a ZIP file that torch.save did not write
            content = None
        if not isinstance(content, dict) or content.get("format") != FORMAT_NAME:
            raise InputError(f"{path} is not a deepvfa checkpoint")
        validate_format_version(content["format_version"], path)
        content["config"] = migrate_config(content["config"])
        return cls(**{field.name: content[field.name] for field in fields(cls)})
