"""Traced and compiled modes on a GPU: captures the kernels of each step function in a CUDA graph."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch

from deepvfa.core.tree import State
from deepvfa.engine import cuda_compile
from deepvfa.engine.tracing import trace_step

WARMUP_CALL_COUNT = 3


class CudaGraphProgram:
    """Replays the kernels that `launch_fns` launch, in order, on each call. The constructor does not run them."""

    def __init__(self, launch_fns: Sequence[Callable[[], Any]]) -> None:
        self.launch_fns = launch_fns  # a CUDA graph holds only addresses, so the owners of that memory must outlive it
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            for launch_fn in launch_fns:
                launch_fn()

    def __call__(self) -> None:
        self._graph.replay()


def capture_program(launch_fn: Callable[[], Any]) -> Callable[[], Any]:
    """Return `launch_fn` as a CUDA graph. It is first run a few times, because a capture cannot compile or autotune."""
    side_stream = torch.cuda.Stream()
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        for _ in range(WARMUP_CALL_COUNT):
            launch_fn()
    torch.cuda.current_stream().wait_stream(side_stream)
    return CudaGraphProgram([launch_fn])


def chain_programs(programs: Sequence[Callable[[], Any]]) -> CudaGraphProgram:
    """Return one graph with the kernels of `programs`, which come from `capture_program`."""
    return CudaGraphProgram([fn for program in programs for fn in cast(CudaGraphProgram, program).launch_fns])


def capture_graphs(step_fns: Sequence[Callable[[State], Any]], state: State) -> list[Callable[[], Any]]:
    """Return a program for each of `step_fns`, bound to `state`, that is traced and captured without compiling."""
    traces = [trace_step(step_fn, state) for step_fn in step_fns]
    return [capture_program(partial(graph, *arguments)) for graph, arguments in traces]


def build_programs(
    step_fns: Sequence[Callable[[State], Any]], state: State, description: str | None = None
) -> list[Callable[[], Any]]:
    """Return a program for each of `step_fns`, bound to `state`, that is compiled and captured."""
    return list(map(capture_program, cuda_compile.compile_steps(step_fns, state, description)))
