"""Compiled mode on the CPU: compiles step functions with AOTInductor, and caches the programs on disk."""

import gc
import hashlib
import logging
import os
import platform
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import filelock
import platformdirs
import torch
from tqdm import tqdm

from deepvfa.core.tree import State
from deepvfa.core.zip_utils import is_valid_zip
from deepvfa.engine import device as devices
from deepvfa.engine import private_api
from deepvfa.engine.inductor import graph_passes, matmul
from deepvfa.engine.tracing import TracedGraph, trace_step

logger = logging.getLogger(__name__)

MIN_TORCH_VERSION = "2.14"  # earlier releases can reorder a read and a write of the same CPU tensor
# Precompiling takes longer than it saves on the two or three programs of a run. It does not change the machine code.
PRECOMPILE_HEADERS = False
OPTIONS = {
    "cpp.vec_isa_ok": True,  # skips a trial build for each instruction set
    "memory_planning": True,  # one allocation for all of a call's temporaries
    "pattern_matcher": False,  # does not speed up these graphs, and would undo the decompositions
}


def has_compiler() -> bool:
    """Return whether the C++ compiler that Inductor would use is installed."""
    default_compiler = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return shutil.which(os.environ.get("CXX", default_compiler)) is not None


def get_cache_directory() -> Path:
    """Return the directory of compiled programs: $DEEPVFA_CACHE, or the user's cache directory."""
    return Path(os.environ.get("DEEPVFA_CACHE") or platformdirs.user_cache_dir("deepvfa"))


def build_programs(step_fns: Sequence[Callable[[State], Any]], state: State) -> list[Callable[[], Any]]:
    """Return a compiled program for each of `step_fns`, bound to `state`. Only cache misses are compiled."""
    if torch.__version__ < MIN_TORCH_VERSION:
        raise RuntimeError(f"compiling for the CPU needs PyTorch {MIN_TORCH_VERSION} or later, not {torch.__version__}")
    traces = [trace_step(step_fn, state, graph_passes.DECOMPOSITIONS) for step_fn in step_fns]
    package_paths = [get_cache_directory() / f"{compute_cache_key(traced)}.pt2" for traced in traces]
    thread_count = torch.get_num_threads()
    jobs = [
        partial(_compile_graph, traced, package_path, thread_count)
        for traced, package_path in zip(traces, package_paths, strict=True)
        if not is_valid_zip(package_path)
    ]
    if jobs:
        logger.info("Compiling for these tensor shapes. The result will be cached in %s.", get_cache_directory())
        _run_in_parallel(jobs)
        gc.collect()  # the compiler's reference cycles include the state, and would keep replay allocated after the run
    programs = map(private_api.load_package, package_paths)
    return [partial(program, traced.arguments) for program, traced in zip(programs, traces, strict=True)]


def compute_cache_key(traced: TracedGraph) -> str:
    """Return a digest of `traced` and of everything else that its machine code depends on."""
    graph, arguments = traced
    constants = [getattr(graph, str(node.target)) for node in graph.graph.find_nodes(op="get_attr")]
    layouts = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in arguments + constants]
    platform_key = (platform.system(), platform.libc_ver(), sorted(torch.cpu.get_capabilities().items()))
    sources = [Path(module.__file__ or "").read_bytes() for module in (private_api, matmul, graph_passes)]
    compiler_key = (torch.__version__, torch.get_num_threads(), OPTIONS, sources)
    digest = hashlib.sha256(repr((graph.code, layouts, platform_key, compiler_key)).encode())
    for constant in constants:
        digest.update(constant.detach().flatten().contiguous().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:32]


def _compile_graph(traced: TracedGraph, package_path: Path, thread_count: int) -> None:
    """Compile `traced` for `thread_count` threads into the file `package_path`, unless that is already valid."""
    package_path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(package_path.with_suffix(".lock")):  # concurrent processes compile each program once
        if is_valid_zip(package_path):
            return
        graph_passes.materialize_reused_values(traced.graph)
        exported_program = torch.export.export(traced.graph, tuple(traced.arguments))
        temporary_path = package_path.with_suffix(".part.pt2")
        options = OPTIONS | {"cpp.threads": thread_count, "aot_inductor.precompile_headers": PRECOMPILE_HEADERS}
        # This logger warns about a CUDA toolkit without a GPU, which is irrelevant to a CPU program.
        logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
        with private_api.patch_onednn_lowering() if matmul.should_bypass_mkl() else nullcontext():
            private_api.compile_package(exported_program, temporary_path, options)
        temporary_path.replace(package_path)


def _run_in_parallel(jobs: Sequence[Callable[[], None]]) -> None:
    """Run `jobs`, which must skip work that is already done. On Linux, each starts in a forked child.

    This process then runs every job itself, so a failure in a child recurs here and is raised.
    """
    if sys.platform == "linux":
        private_api.import_compiler()  # once, instead of in each child
        with ExitStack() as cleanup:
            # The write end closes when this process raises an exception or dies, even of SIGKILL.
            read_descriptor, write_descriptor = os.pipe()
            cleanup.callback(os.close, read_descriptor)
            child_pids: list[int] = []
            cleanup.callback(_wait_for_children, child_pids)
            cleanup.callback(os.close, write_descriptor)
            for job in jobs:
                if (child_pid := os.fork()) == 0:
                    os.close(write_descriptor)
                    _run_in_child(job, read_descriptor)
                child_pids.append(child_pid)
            _wait_for_children(child_pids)
    for job in jobs:
        job()


def _wait_for_children(child_pids: list[int]) -> None:
    """Wait for each process in `child_pids`, and remove it from the list."""
    while child_pids:
        os.waitpid(child_pids[-1], 0)
        child_pids.pop()


def _run_in_child(job: Callable[[], None], read_descriptor: int) -> NoReturn:
    """Run `job` and exit. At end of file on `read_descriptor`, kill this process and the compiler that it started."""

    def kill_process_group() -> None:
        os.read(read_descriptor, 1)
        os.killpg(0, signal.SIGKILL)

    try:
        os.setsid()  # a process group of its own
        threading.Thread(target=kill_process_group, daemon=True).start()
        # Other threads do not survive a fork: neither OpenMP's, nor those that finalizers would try to join.
        torch.set_num_threads(1)
        gc.disable()
        devices.hide_cuda()
        # The compiler uses tqdm, whose default lock is a semaphore that `os._exit` would leak.
        tqdm.set_lock(threading.RLock())
        job()
    finally:
        os._exit(0)
