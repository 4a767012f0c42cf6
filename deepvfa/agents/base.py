"""The interface between an algorithm and the training loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from deepvfa.core.transition import TimeStep, Transition
from deepvfa.core.tree import Batch, State
from deepvfa.runs.checkpoint import Checkpoint

Metrics = dict[str, Tensor]  # scalars, by TensorBoard tag


@dataclass(frozen=True)
class UpdateSchedule:
    """After `warmup_steps` environment steps, run `updates` updates every `update_every` environment steps."""

    warmup_steps: int = 0
    update_every: int = 1
    updates: int = 1

    def count_updates(self, env_steps: int) -> int:
        """Return the total number of updates that are due after `env_steps` environment steps."""
        return self.updates * max(0, env_steps // self.update_every - self.warmup_steps // self.update_every)


class Agent(ABC):
    """An algorithm, as functions that update `state`, the "agent" subtree of one run, in place.

    `select_action`, `observe_transition`, `sample_batches` and `update_parameters` may be traced, compiled and
    vectorized over runs. So they must not read a tensor's value into Python or branch on one, must sample only from
    RNG states in `state`, and must read batchable hyperparameters from `state["hyper"]`, not from `self`.

    The loop adds `state["steps"]`, the count of environment steps, and checks `state["theta"]` for divergence.
    """

    schedule: UpdateSchedule
    prefetch_count = 1  # the number of batches that one call of `sample_batches` returns
    samples_per_update = 1  # for choosing the number of threads
    storage_bytes = 0  # the memory that a run needs besides its network
    is_traceable = True  # if false, the loop calls the agent eagerly and for one run at a time

    @abstractmethod
    def init_state(self, seed: int) -> State:
        """Return the initial state of the run with `seed`."""

    def select_action(self, state: State, timestep: TimeStep) -> Tensor:
        """Return an action index [E] for each environment. Agents that only learn from a dataset omit it."""
        raise NotImplementedError

    def observe_transition(self, state: State, transition: Transition) -> None:
        """Store one transition of each environment. Agents that only learn from a dataset omit it."""
        raise NotImplementedError

    def sample_batches(self, state: State) -> Batch:
        """Return the batches of the next `prefetch_count` updates, as columns [prefetch_count, B, ...]."""
        return {}

    @abstractmethod
    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        """Run one update on `batch`, and return metrics that the loop averages over each logging interval.

        An agent that is not traceable returns none, and logs through `get_metrics`.
        """

    @abstractmethod
    def get_state_dict(self, state: State) -> dict[str, Tensor]:
        """Return the network's parameters and buffers by name, for a checkpoint. They may be views of `state`."""

    def restore_network(self, state: State, checkpoint: Checkpoint) -> None:  # noqa: B027
        """When a run resumes, restore what only `checkpoint.weights` holds, after the tensors of `state`."""

    def serialize_python_variables(self) -> str:
        """Return the Python variables that custom code has changed, for a resume archive, or "" if it has none."""
        return ""

    def restore_python_variables(self, serialized: str) -> None:  # noqa: B027
        """When a run resumes, assign the variables in `serialized`, a result of `serialize_python_variables`."""

    def find_changed_input(self) -> str | None:
        """Return the name of a Python variable that a trace depends on and that changed since the first call."""
        return None

    def get_experience_paths(self) -> tuple[str, ...]:
        """Return the keys of `state` that start from their initial value if a run resumes without its replay."""
        return ()

    def has_converged(self, state: State) -> bool:
        """Return whether further updates would change nothing, which ends the run."""
        return False

    def get_metrics(self, state: State) -> Metrics:
        """Return metrics of `state`, without changing it. The loop calls it once per logging interval."""
        return {}
