"""What a run needs of the machine: its memory, its threads, and the execution mode that is fastest for it."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from deepvfa.agents import Agent, AgentDependencies
from deepvfa.agents.full_batch import METRICS_BATCH_SIZE
from deepvfa.config.schema import RunConfig
from deepvfa.core.errors import InputError
from deepvfa.core.global_rng import seed_global_rngs
from deepvfa.core.spaces import EnvSpec
from deepvfa.engine import ExecutionMode, cpu_aot
from deepvfa.engine import device as devices
from deepvfa.envs.tensor.base import TensorEnvironment
from deepvfa.networks.custom_approximator import CustomApproximator
from deepvfa.replay import build_replay_buffer

logger = logging.getLogger(__name__)

# Parameters, target, two optimizer moments, gradient, and a copy of the first four; 4 bytes each.
BYTES_PER_PARAMETER = 9 * 4
BYTES_PER_ENV = 1024 * 2 * 8  # the loop's log of the episodes that end in one logging interval
# Parameters times batch size. With less than this for each thread, synchronization costs more than a thread saves.
MIN_WORK_PER_THREAD = 2**22
LARGE_NETWORK_PARAMETER_COUNT = 200_000  # from here on, every core helps at any batch size
COMPUTE_BOUND_THREAD_COUNT = 4  # from this many useful threads on, tracing saves little time and holds much memory
# A GPU is faster once the runs of a job batch together have this much work, in parameters times batch size.
MIN_WORK_FOR_GPU = MIN_WORK_PER_THREAD
MIN_WORK_PER_RUN = 2**16  # the cost of stepping one run with even the smallest network, in the same unit

# The number of program calls that amortizes the setup of each mode. The unit is a call that only acts.
MIN_CALLS_TO_TRACE = 1500
MIN_CALLS_TO_COMPILE = 180_000
UPDATE_COST_FACTOR = 5  # an update counts as this many calls
LARGE_NETWORK_COMPILE_GAIN_FACTOR = 12  # compiling saves a large network this many times more per call


class InsufficientMemoryError(InputError):
    """The run does not fit in the free memory of its device."""


@dataclass(frozen=True)
class ResourceRequirements:
    """What scheduling one run takes. It holds neither the network nor the dataset."""

    device: torch.device
    configured_thread_count: int  # the key `threads`; 0 is automatic
    max_useful_threads: float  # fractional: below 1, an update is too small to saturate even one core
    nbytes: int
    work: float  # the parameter count times the size of the largest batch
    has_host_env: bool

    def get_thread_count(self, core_count: int) -> int:
        """Return the number of threads for a run that may use `core_count` cores, within the process's CPU quota."""
        core_count = min(core_count, devices.get_device_count(torch.device("cpu")))
        return self.configured_thread_count or max(1, int(min(core_count, self.max_useful_threads)))

    def is_faster_on_gpu(self, run_count: int) -> bool:
        """Return whether `run_count` such runs, vectorized, have enough work to outweigh a GPU's kernel launches."""
        return run_count * max(self.work, MIN_WORK_PER_RUN) >= MIN_WORK_FOR_GPU


def validate_network_memory(parameter_count: int, device: torch.device) -> None:
    """Raise InputError if a network of `parameter_count` parameters cannot be trained on `device`."""
    _validate_memory(parameter_count * BYTES_PER_PARAMETER, device, "the network needs", "network.hidden")


def estimate_resources(
    config: RunConfig, agent: Agent, dependencies: AgentDependencies, device: torch.device
) -> ResourceRequirements:
    """Return the requirements of one run. Raises InputError if it does not fit in the memory of `device`."""
    parameter_count, env = dependencies.network.parameter_count, dependencies.env
    dataset_size = len(dependencies.dataset or ()) or config.steps
    batch_sizes = {  # of the forward passes, by the setting that determines each
        "num_envs": config.num_envs if env else 0,
        "algo.batch_size"
        if hasattr(config.algo, "batch_size")
        else "num_envs or the rollout": agent.samples_per_update,
        "the number of features": min(dataset_size, METRICS_BATCH_SIZE) if config.is_full_batch else 0,
        "eval.states": config.eval.states if config.algo.is_prediction and not dependencies.exact_solution else 0,
    }
    batch_size_key = max(batch_sizes, key=batch_sizes.__getitem__)
    activation_bytes = batch_sizes[batch_size_key] * _measure_activation_bytes(dependencies, device)
    nbytes = parameter_count * BYTES_PER_PARAMETER + activation_bytes + dependencies.num_envs * BYTES_PER_ENV
    _validate_memory(agent.storage_bytes, device, *_get_memory_hint(config))
    nbytes += agent.storage_bytes
    description = f"with the activations of {batch_sizes[batch_size_key]:,} observations, the run needs"
    _validate_memory(nbytes, device, description, f"{batch_size_key}, or the size of the network")
    nbytes += _estimate_transition_log_bytes(config, dependencies.env_spec)
    _validate_memory(nbytes, device, "with its transitions, the run needs", "steps")

    is_large = parameter_count >= LARGE_NETWORK_PARAMETER_COUNT
    max_useful_threads = parameter_count * agent.samples_per_update / MIN_WORK_PER_THREAD
    if is_large or not agent.is_traceable:
        max_useful_threads = math.inf
    uses_whole_dataset = config.is_full_batch and not agent.is_traceable
    row_count = dataset_size if uses_whole_dataset else max(agent.samples_per_update, batch_sizes["num_envs"])
    work = math.inf if is_large else parameter_count * row_count
    has_host_env = env is not None and not isinstance(env, TensorEnvironment)
    return ResourceRequirements(device, config.threads, max_useful_threads, nbytes, work, has_host_env)


def select_execution_mode(
    config: RunConfig, device: torch.device, call_count: int, compile_gain_factor: int = 1, allows_tracing: bool = True
) -> ExecutionMode:
    """Return the mode that `config.compile` selects for a run of `call_count` program calls.

    Compiling saves `compile_gain_factor` times as much per call as it does for one small network. The choice never
    depends on the cache, so that a command always gives the same result.
    """
    if config.compile != "auto":
        return "compiled" if config.compile else "eager"
    if call_count * compile_gain_factor >= MIN_CALLS_TO_COMPILE:
        if device.type != "cpu" or cpu_aot.has_compiler():
            return "compiled"
        logger.warning("No C++ compiler was found, so the run continues without compiling, which is slower.")
    return "traced" if allows_tracing and call_count >= MIN_CALLS_TO_TRACE else "eager"


def _get_memory_hint(config: RunConfig) -> tuple[str, str]:
    """Return what uses the agent's storage, and what to lower if that does not fit."""
    if config.is_full_batch:
        return "solving for the weights needs", "the number of features"
    if config.algo.has_replay:
        return "replay needs", "algo.replay_capacity"
    return "the algorithm needs", "num_envs"


def _measure_activation_bytes(dependencies: AgentDependencies, device: torch.device) -> int:
    """Return the bytes that each observation in a batch adds to the tensors of a forward pass."""
    network, totals = dependencies.network, []
    with seed_global_rngs(0, device), torch.no_grad():
        # A call may change a custom module, so the run's own one is not called.
        module = network.build_module(0) if isinstance(network, CustomApproximator) else network.module
        for batch_size in (2, 3):  # the difference omits the parameters
            with device, _AllocationRecorder() as recorder:
                module(dependencies.env_spec.allocate_observations(batch_size))
            totals.append(sum(storage.nbytes() for storage in recorder.storages))
    return max(0, totals[1] - totals[0])


class _AllocationRecorder(TorchFunctionMode):
    """Collects the storage of each tensor that a PyTorch function returns. Views add none."""

    def __init__(self) -> None:
        super().__init__()
        self.storages: set[torch.UntypedStorage] = set()

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.layout == torch.strided:
            self.storages.add(result.untyped_storage())
        return result


def _estimate_transition_log_bytes(config: RunConfig, env_spec: EnvSpec) -> int:
    if config.collects_dataset and not config.algo.expected:
        observation_bytes = 2 * env_spec.observation_nbytes
        return 3 * config.steps * (observation_bytes + 16)  # three copies: the buffer, its chunks, and the dataset
    return build_replay_buffer(env_spec, config.steps, config.num_envs).nbytes if config.save_transitions else 0


def _validate_memory(required_bytes: int, device: torch.device, description: str, key: str) -> None:
    free_bytes = devices.get_free_memory_bytes(device)
    if required_bytes > free_bytes:
        raise InsufficientMemoryError(
            f"{description} {required_bytes / 1e9:,.1f} GB, but device={device.type} has "
            f"{free_bytes / 1e9:,.1f} GB free; lower {key}"
        )
