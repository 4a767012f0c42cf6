"""Queries for devices, memory and cores, and the process-wide runtime options that a run sets."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from deepvfa.core import machine
from deepvfa.core.errors import InputError


def resolve_device(name: str) -> torch.device:
    """Return the device for the config value `name`: "cpu", "cuda", or "auto", which prefers a GPU."""
    if name == "cuda" and not torch.cuda.is_available():
        reason = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise InputError(f"device=cuda, but PyTorch {torch.__version__} {reason}; use device=cpu")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def get_free_memory_bytes(device: torch.device) -> int:
    """Return the number of bytes that this process can still allocate on `device`."""
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device.index) - torch.cuda.memory_allocated(device.index)
        return torch.cuda.mem_get_info(device.index)[0] + cached_bytes
    return machine.get_free_memory_bytes()


def get_device_count(device: torch.device) -> int:
    """Return the number of GPUs, or of cores if `device` is the CPU, that this process may use."""
    return torch.cuda.device_count() if device.type == "cuda" else machine.get_core_count()


def set_cuda_device(index: int) -> None:
    """Select the GPU `index` as the one that device=cuda refers to in this process."""
    torch.cuda.set_device(index)


def hide_cuda() -> None:
    """Make PyTorch report no GPU for the rest of this process. Call it in a child process that does CPU work.

    CUDA cannot be initialized after a fork, and PyTorch's compiler initializes it whenever a GPU is available.
    """
    torch.cuda.is_available = lambda: False


@contextmanager
def configure_torch_runtime(threads: int) -> Iterator[None]:
    """Within the block, use `threads` CPU threads and enable cuDNN autotuning. Also tunes malloc, permanently."""
    previous_thread_count, previous_benchmark = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    _tune_allocator()
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)
        torch.backends.cudnn.benchmark = previous_benchmark


def _tune_allocator() -> None:
    """Tune glibc's malloc, whose defaults are slow when every update allocates and frees the same temporaries."""
    if platform.libc_ver()[0] == "glibc":
        m_mxfast, m_trim_threshold, m_mmap_threshold = 1, -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(m_mxfast, 0)  # small blocks: no fast bins, which each aligned allocation would have to merge
        mallopt(m_trim_threshold, 512 * 2**20)  # large blocks: retain them, to avoid page faults on each reuse
        mallopt(m_mmap_threshold, 128 * 2**20)
