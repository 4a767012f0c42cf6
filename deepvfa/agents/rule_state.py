"""The state of a custom rule, as the rule sees it during one update."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from deepvfa.agents.base import Metrics
from deepvfa.agents.optimizers import Optimizer
from deepvfa.core.errors import InputError
from deepvfa.core.rng import sample_normal, sample_uniform
from deepvfa.core.tree import Batch, State, copy_tree_


class RuleState:
    """The entries of the rule's `init_state`, by name. Assigning to one leaves earlier reads of it unchanged."""

    def __init__(
        self,
        agent_state: State,
        batch: Batch,
        optimizers: Mapping[str, Optimizer],
        compute_lr_multiplier: Callable[[State], Tensor],
    ) -> None:
        self.steps: Tensor = agent_state["steps"]  # environment steps so far, an int64 scalar
        self.batch = batch  # the columns [B, ...] of the transitions that the backup represents
        self.metrics: Metrics = {}
        self._agent_state, self._optimizers = agent_state, optimizers
        self._compute_lr_multiplier = compute_lr_multiplier
        self._assigned: State = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._agent_state["rule"]:
            raise InputError(f"the rule uses state['{name}'], but init_state returns {list(self._agent_state['rule'])}")
        return self._assigned.get(name, self._agent_state["rule"][name])

    def __setitem__(self, name: str, value: Tensor) -> None:
        current = self[name]
        value = torch.as_tensor(value, device=current.device)
        if value.shape != current.shape or not torch.can_cast(value.dtype, current.dtype):
            raise InputError(
                f"the rule assigns {value.dtype} {list(value.shape)} to state['{name}'], "
                f"but init_state returns {current.dtype} {list(current.shape)}"
            )
        self._assigned[name] = value.clone()  # it may be a view of another entry, which is overwritten first

    def apply_direction(self, name: str, direction: Tensor, lr: Tensor | float) -> None:
        """Take an optimizer step on the `Trainable` entry `name`. `lr` follows the schedule of `algo.lr`."""
        weights = self[name].clone()
        if name not in self._optimizers or direction.shape != weights.shape:
            raise InputError(
                f"apply_direction needs a Trainable entry and a direction of its shape, but got '{name}' "
                f"{list(weights.shape)} and {list(direction.shape)}; the Trainable entries are {list(self._optimizers)}"
            )
        optimizer_state = self._agent_state["rule_optimizers"][name]
        scheduled_lr = lr * self._compute_lr_multiplier(self._agent_state)
        self._optimizers[name].apply_gradient(optimizer_state, weights, -direction, scheduled_lr)
        self._assigned[name] = weights

    def log_scalar(self, tag: str, value: Tensor | float) -> None:
        """Log the mean of `value`, averaged over each logging interval, under the TensorBoard tag `tag`."""
        self.metrics[tag] = torch.as_tensor(value, device=self.steps.device).to(torch.get_default_dtype()).mean()

    def sample_uniform(self, *shape: int) -> Tensor:
        """Return uniform samples [*shape] from [0, 1), which follow the run's seed."""
        return sample_uniform(self._agent_state["streams"]["rule"], *shape)

    def sample_normal(self, *shape: int) -> Tensor:
        """Return standard normal samples [*shape], which follow the run's seed."""
        return sample_normal(self._agent_state["streams"]["rule"], *shape)

    def commit_assignments(self) -> None:
        """Write the assigned values into the agent's state. The agent calls it after the update of theta."""
        copy_tree_({name: self._agent_state["rule"][name] for name in self._assigned}, self._assigned)
