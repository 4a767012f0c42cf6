"""Equivalents of PyTorch's stateful training-mode functions that can be traced, and vectorized over runs."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from deepvfa.core.rng import sample_uniform


class TraceableTrainingMode(TorchFunctionMode):
    """Replaces dropout, BatchNorm and calls with `out=`, which spectral normalization makes."""

    def __init__(self, rng_state: Tensor) -> None:
        """Dropout samples its masks from `rng_state`, and advances it."""
        super().__init__()
        self._rng_state = rng_state

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is F.dropout and kwargs["training"] and 0 < kwargs["p"] < 1:
            return args[0] * (sample_uniform(self._rng_state, *args[0].shape) >= kwargs["p"]) / (1 - kwargs["p"])
        if func is F.batch_norm and kwargs["training"] and args[1] is not None:
            return _apply_batch_norm(*args, **kwargs)
        if isinstance(kwargs.get("out"), Tensor):  # `vmap` does not support `out=`
            return kwargs.pop("out").copy_(func(*args, **kwargs).detach())
        return func(*args, **kwargs)


def _apply_batch_norm(x: Tensor, running_mean: Tensor, running_var: Tensor, momentum: float, **kwargs: Any) -> Tensor:
    """`F.batch_norm` in training mode. Its own operator does not declare that it writes the running statistics."""
    outputs = F.batch_norm(x, None, None, **kwargs)
    variance, mean = torch.var_mean(x.detach(), dim=[0, *range(2, x.ndim)])
    running_mean.add_(momentum * (mean - running_mean))
    running_var.add_(momentum * (variance - running_var))
    return outputs
