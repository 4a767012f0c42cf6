"""Nonlinear gradient TD for custom training loops: it takes parameters as dicts, and validates its inputs."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from deepvfa.rules.gradient_td import GTDVariant, compute_gradient_td_update
from deepvfa.rules.parameters import Params, unflatten_parameters
from deepvfa.rules.td import Backup


def gtd_directions(
    value_fn: Callable[[Params, Any], Tensor],
    theta: Params,
    w: Params,
    obs: Any,
    reward: Tensor,
    discount: Tensor,
    next_obs: Any,
    rho: Tensor | None = None,
    variant: GTDVariant = "tdc",
    hessian: bool = True,
) -> tuple[Params, Params]:
    """Return the batch-mean update directions to ADD to `theta` and to `w` (Maei et al. 2009).

    `theta` and `w` are dicts of tensors with the same names and shapes, as in torch.func. Initialize `w` to zero.
    `value_fn(theta, obs)` -> [B] must be deterministic, and must process each sample independently.
    reward, discount (gamma, or 0 at termination) and rho (pi / b, 1 if None): [B].
    `hessian=False` omits the Hessian term from the direction of `theta`.
    """
    if variant not in ("gtd2", "tdc"):
        raise ValueError(f"variant should be 'gtd2' or 'tdc', not {variant!r}")
    shapes = {name: tensor.shape for name, tensor in theta.items()}
    w_shapes = {name: tensor.shape for name, tensor in w.items()}
    if shapes != w_shapes:
        mismatched_names = [name for name in shapes | w_shapes if shapes.get(name) != w_shapes.get(name)]
        raise ValueError(f"w should have the same names and shapes as theta, but they differ in {mismatched_names}")
    if reward.ndim != 1 or any(tensor is not None and tensor.shape != reward.shape for tensor in (discount, rho)):
        actual_shapes = [list(tensor.shape) for tensor in (reward, discount, rho) if tensor is not None]
        raise ValueError(f"reward, discount and rho should all have shape [B], but have shapes {actual_shapes}")

    def flatten_parameters(params: Params) -> Tensor:
        return torch.cat([params[name].detach().flatten() for name in shapes])

    def bind_observation(observation: Any) -> Callable[[Tensor], Tensor]:
        def compute_values(flat_theta: Tensor) -> Tensor:
            with _ForbidTrainingLayersMode():
                values = value_fn(unflatten_parameters(flat_theta, shapes), observation)
            if values.shape != reward.shape:
                raise ValueError(f"value_fn should return shape {list(reward.shape)}, not {list(values.shape)}")
            return values

        return compute_values

    backup = Backup(
        bind_observation(obs), bind_observation(next_obs), reward, discount, 1 if rho is None else rho, 1 / len(reward)
    )
    directions = compute_gradient_td_update(backup, flatten_parameters(theta), flatten_parameters(w), variant, hessian)
    assert directions.w is not None
    return unflatten_parameters(directions.theta, shapes), unflatten_parameters(directions.w, shapes)


class _ForbidTrainingLayersMode(TorchFunctionMode):
    """Raises ValueError when Dropout or BatchNorm runs in training mode."""

    DROPOUT_FUNCTIONS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout, F.feature_alpha_dropout)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in self.DROPOUT_FUNCTIONS and kwargs["training"] and kwargs["p"] > 0:
            raise ValueError("gradient TD needs deterministic values, but value_fn uses Dropout; remove it")
        # In training mode, BatchNorm first increments `num_batches_tracked` in place, which torch.func forbids.
        increments_batch_count = func is Tensor.add_ and args[0].dtype == torch.int64 and args[0].ndim == 0
        if increments_batch_count or (func is F.batch_norm and kwargs["training"]):
            raise ValueError("gradient TD needs per-sample values, but value_fn uses BatchNorm; use LayerNorm")
        return func(*args, **kwargs)
