"""Conversion from the flat parameter vector that rules use to the named tensors that modules use."""

import torch
from torch import Tensor

Params = dict[str, Tensor]


def unflatten_parameters(theta: Tensor, shapes: dict[str, torch.Size]) -> Params:
    """Return views of `theta` [P] with the names and shapes in `shapes`, in that order."""
    chunks = theta.split([shape.numel() for shape in shapes.values()])
    return {name: chunk.view(shape) for (name, shape), chunk in zip(shapes.items(), chunks, strict=True)}
