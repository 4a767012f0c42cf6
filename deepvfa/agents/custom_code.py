"""Runs an agent that calls custom code: a network, a rule, or a fixed policy with a custom network."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext

from torch import Tensor

from deepvfa.agents.base import Agent, Metrics
from deepvfa.agents.last_layer import LastLayerModel
from deepvfa.core.global_rng import seed_global_rngs
from deepvfa.core.rng import create_rng
from deepvfa.core.transition import TimeStep, Transition
from deepvfa.core.tree import Batch, State, copy_tree_
from deepvfa.engine.python_state import PythonSnapshot
from deepvfa.engine.saved_variables import SavedVariables, list_unsaved_names
from deepvfa.networks import Approximator
from deepvfa.networks.custom_approximator import CustomApproximator
from deepvfa.policies.captured import CapturedState, validate_captured_tensors
from deepvfa.runs.checkpoint import Checkpoint

logger = logging.getLogger(__name__)


class CustomCodeAgent(Agent):
    """Delegates to `agent`, with a custom network bound to `state["buffers"]`, in training mode during updates.

    Impure code runs eagerly. The global generators are then seeded for each call from `state["custom_stream"]`, so
    that its random numbers follow the run's seed and are the same after a resume.
    """

    def __init__(self, agent: Agent, network: Approximator, roots: Mapping[str, object], is_pure: bool) -> None:
        """`roots` are the objects with custom code, by display name."""
        self.agent, self.roots, self.is_pure = agent, roots, is_pure
        self._network = network if isinstance(network, CustomApproximator) else None
        self._device = network.device
        self._captured_state: CapturedState | None = None
        self._snapshot: PythonSnapshot | None = None
        self._saved_variables: SavedVariables | None = None
        self.schedule, self.prefetch_count = agent.schedule, agent.prefetch_count
        self.samples_per_update, self.storage_bytes = agent.samples_per_update, agent.storage_bytes
        self.is_traceable = agent.is_traceable and is_pure
        # A least-squares method treats everything before the output layer as fixed features.
        self.trains_all_layers = not isinstance(getattr(agent, "model", None), LastLayerModel)

    def init_state(self, seed: int) -> State:
        state: State = self.agent.init_state(seed) | {"custom_stream": create_rng(seed, "custom code")}
        if self._network:
            state["buffers"] = self._network.init_buffers(seed)
            self._captured_state = CapturedState(self._network.module)
            if "target_copies" in state:
                state["target_buffers"] = {
                    name: state["buffers"][name].clone()
                    for name in sorted(self._network.mutable_names)
                    if state["buffers"][name].is_floating_point()
                }
        if not self.is_pure:
            self._saved_variables = SavedVariables(self.roots)
        return state

    def select_action(self, state: State, timestep: TimeStep) -> Tensor:
        with self._bind_state(state):
            return self.agent.select_action(state, timestep)

    def observe_transition(self, state: State, transition: Transition) -> None:
        with self._bind_state(state):
            self.agent.observe_transition(state, transition)

    def sample_batches(self, state: State) -> Batch:
        with self._bind_state(state, uses_target=True):
            return self.agent.sample_batches(state)

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        with self._bind_state(state, is_training=self.trains_all_layers):
            return self.agent.update_parameters(state, batch)

    def get_metrics(self, state: State) -> Metrics:
        with self._network.bind_buffers(state["buffers"]) if self._network else nullcontext():
            return self.agent.get_metrics(state)

    def get_state_dict(self, state: State) -> dict[str, Tensor]:
        captured_entries = self._captured_state.get_state_dict() if self._captured_state else {}
        return self.agent.get_state_dict(state) | captured_entries

    def get_experience_paths(self) -> tuple[str, ...]:
        return self.agent.get_experience_paths()

    def has_converged(self, state: State) -> bool:
        return self.agent.has_converged(state)

    def restore_network(self, state: State, checkpoint: Checkpoint) -> None:
        if self._network and self._captured_state:
            # Before release 0.5.0, runs used the tensors of seed 0, and saved only those in the module's state dict.
            defaults = self._network.build_module(seed=0).state_dict()
            self._captured_state.restore_variables(checkpoint.weights, self._device)
            self._network.load_buffers(state["buffers"], defaults | checkpoint.weights)
            validate_captured_tensors(self._network.module, checkpoint.weights)
            if "agent/custom_stream" not in checkpoint.state:
                copy_tree_(state.get("target_buffers", {}), state["buffers"])

    def serialize_python_variables(self) -> str:
        return self._saved_variables.serialize_changes() if self._saved_variables else ""

    def restore_python_variables(self, serialized: str) -> None:
        if self._saved_variables:
            self._saved_variables.restore_changes(serialized, self._device)
        for name in list_unsaved_names(serialized)[:1]:
            logger.warning(
                "Custom code uses '%s', whose type cannot be saved, so it continues from its current value. "
                "To have it restored, hold it as a number, an array, or a container of these.",
                name,
            )

    def find_changed_input(self) -> str | None:
        self._snapshot = self._snapshot or PythonSnapshot(self.roots)
        return self._snapshot.find_changed_variable()

    @contextmanager
    def _bind_state(self, state: State, is_training: bool = False, uses_target: bool = False) -> Iterator[None]:
        """Within the block, custom code uses the buffers and the random numbers of `state`, and updates them."""
        with ExitStack() as stack:
            if not self.is_pure:
                stream = state["custom_stream"]
                stack.enter_context(seed_global_rngs(int(stream.add_(1)), stream.device))
            if self._network is None:
                yield
                return
            buffers = state["buffers"] | (state.get("target_buffers", {}) if uses_target else {})
            with self._network.bind_buffers(buffers, is_training) as new_buffers:
                yield
            for name, value in new_buffers.items():
                if value is not buffers[name]:
                    buffers[name].copy_(value)
