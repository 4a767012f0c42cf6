"""Execution modes, vectorization over runs with `vmap`, and the fallback to a slower mode."""

import logging
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import torch

from deepvfa.core.errors import get_first_line
from deepvfa.core.tree import SHARED, State, flatten_tree, tree_map
from deepvfa.engine import cpu_aot, cpu_interpreter, cuda_graph
from deepvfa.engine.tracing import TracingError

StepProgram = Callable[[], Any]
ExecutionMode = Literal["eager", "traced", "compiled"]

logger = logging.getLogger(__name__)


class Engine:
    """Executes step functions, which are written for the state of one run, for `run_count` runs.

    If `run_count` > 1, every leaf of the state has a leading dimension of that size.
    """

    def __init__(self, device: torch.device | str = "cpu", mode: ExecutionMode = "eager", run_count: int = 1) -> None:
        self.device = torch.device(device)
        self.mode = mode
        self.run_count = run_count

    def allocate_state(self, init_fns: Sequence[Callable[[], State]]) -> State:
        """Return the state of all runs on `device`. `init_fns` has one function per run, which returns its state."""
        assert len(init_fns) == self.run_count
        with self.device:
            first_state = init_fns[0]()
            if self.run_count == 1:
                return first_state
            state = self._stack_tree(first_state)
            for run_index in range(1, self.run_count):
                run_leaves = flatten_tree(self.get_run_state(state, run_index))
                for path, leaf in flatten_tree(init_fns[run_index]()).items():
                    if SHARED not in path.split("/"):
                        run_leaves[path].copy_(leaf)
            return state

    def _stack_tree(self, tree: State, is_shared: bool = False) -> State:
        """Return `tree` with each leaf repeated `run_count` times. `SHARED` leaves are broadcast, not copied."""

        def stack_leaf(leaf: torch.Tensor) -> torch.Tensor:
            return leaf.expand(self.run_count, *leaf.shape) if is_shared else torch.stack([leaf] * self.run_count)

        return {
            key: self._stack_tree(value, is_shared or key == SHARED) if isinstance(value, dict) else stack_leaf(value)
            for key, value in tree.items()
        }

    def get_run_state(self, state: State, run_index: int) -> State:
        """Return the state of run `run_index`, as views of the leaves of `state`."""
        return state if self.run_count == 1 else tree_map(lambda leaf: leaf[run_index], state)

    def add_run_dimension(self, leaf: torch.Tensor) -> torch.Tensor:
        """Return a view [run_count, ...] of `leaf`, which has no such dimension if there is only one run."""
        return leaf[None] if self.run_count == 1 else leaf

    def apply_to_runs(self, function: Callable[[State], State | None], state: State) -> State:
        """Apply `function` eagerly to each run's part of `state`, and return its results, stacked like the state."""

        def apply_function(run_state: State) -> State:
            return function(run_state) or {}  # vmap rejects a result of None

        return apply_function(state) if self.run_count == 1 else torch.vmap(apply_function)(state)

    def build_programs(
        self, step_fns: Sequence[Callable[[State], None]], state: State, description: str | None = None
    ) -> list[StepProgram]:
        """Return a program for each of `step_fns`. Each call of a program applies its function to `state` in place.

        Tracing and warm-up may run the functions several times, so set the real values of `state` afterward.
        If building the programs fails, `mode` falls back to a slower one, with a warning.
        `description` determines what the functions compute, if any text does. GPU programs are cached under it.
        """
        eager_fns = [partial(self.apply_to_runs, step_fn) for step_fn in step_fns]
        is_cuda = self.device.type == "cuda"
        build_cuda_programs = partial(cuda_graph.build_programs, description=description)
        builders: dict[str, Callable[..., list[StepProgram]]] = {
            "compiled": build_cuda_programs if is_cuda else cpu_aot.build_programs,
            "traced": cuda_graph.capture_graphs if is_cuda else cpu_interpreter.build_programs,
        }
        while self.mode != "eager":
            try:
                with warnings.catch_warnings(action="ignore"):  # PyTorch warns about its own internals
                    return builders[self.mode](eager_fns, state)
            except Exception as error:
                failed_mode = self.mode
                self.mode = "eager" if failed_mode == "traced" or isinstance(error, TracingError) else "traced"
                logger.warning(
                    "The step function cannot be %s, so the run continues in %s mode, which is slower: %s",
                    failed_mode,
                    self.mode,
                    get_first_line(error),
                )
                logger.debug("Traceback of the failure:", exc_info=True)
        return [partial(eager_fn, state) for eager_fn in eager_fns]

    def chain_programs(self, programs: Sequence[StepProgram]) -> StepProgram:
        """Return a program that runs `programs` in order. On a GPU it is one CUDA graph, so it costs one launch."""
        if self.device.type == "cuda" and self.mode != "eager":
            return cuda_graph.chain_programs(programs)

        def run_programs() -> None:
            for program in programs:
                program()

        return run_programs
