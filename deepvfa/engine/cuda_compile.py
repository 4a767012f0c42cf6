"""Compiles step functions to GPU kernels with Inductor, and caches them so that a warm start does not even trace."""

import hashlib
import io
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import filelock
import torch
from torch import Tensor
from torch.fx import GraphModule

from deepvfa.core.tree import State, flatten_tree
from deepvfa.core.zip_utils import is_valid_zip
from deepvfa.engine import private_api
from deepvfa.engine.cpu_aot import get_cache_directory
from deepvfa.engine.tracing import trace_step

logger = logging.getLogger(__name__)

PACKAGE_DIRECTORY = Path(__file__).parents[1]


class CompiledStep(TypedDict):
    artifact: bytes  # takes the leaves at `paths`, and then `constants`
    paths: list[str]
    constants: list[Tensor]


def compile_steps(
    step_fns: Sequence[Callable[[State], Any]], state: State, description: str | None
) -> list[Callable[[], Any]]:
    """Return a function for each of `step_fns` that launches its kernels on `state`.

    The result is cached if there is a `description`. Together with the source of this package and the layout of
    `state`, that must determine what `step_fns` compute.
    """
    leaves = flatten_tree(state)
    if description is None:
        steps = [_compile_step(step_fn, state) for step_fn in step_fns]
    else:
        path = get_cache_directory() / f"{compute_cache_key(description, leaves)}.pt"
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):  # concurrent processes compile each program once
            if not is_valid_zip(path):
                logger.info("Compiling for these tensor shapes. The result will be cached in %s.", path.parent)
                torch.save([_compile_step(step_fn, state) for step_fn in step_fns], buffer := io.BytesIO())
                path.write_bytes(buffer.getvalue())
            steps = torch.load(path, weights_only=True)
    return [
        partial(private_api.load_artifact(step["artifact"]), *map(leaves.get, step["paths"]), *step["constants"])
        for step in steps
    ]


def compute_cache_key(description: str, leaves: dict[str, Tensor]) -> str:
    """Return a digest of everything that the kernels for the state `leaves` depend on."""
    layouts = {path: (leaf.shape, leaf.stride(), leaf.dtype, leaf.device) for path, leaf in leaves.items()}
    gpu_name = torch.cuda.is_available() and torch.cuda.get_device_name()
    precision = (torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.fp32_precision)
    digest = hashlib.sha256(repr((description, layouts, torch.__version__, gpu_name, precision)).encode())
    for source_path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(source_path.read_bytes())
    return digest.hexdigest()[:32]


def _compile_step(step_fn: Callable[[State], Any], state: State) -> CompiledStep:
    module, arguments = trace_step(step_fn, state)
    # Captured tensors become arguments, because Inductor's own cache need not distinguish their values.
    constants, last_input = [], module.graph.find_nodes(op="placeholder")[-1]
    for node in module.graph.find_nodes(op="get_attr"):
        constants.append(getattr(module, str(node.target)).detach())
        with module.graph.inserting_after(last_input):
            last_input = module.graph.placeholder(f"constant_{len(constants)}")
        node.replace_all_uses_with(last_input)
        module.graph.erase_node(node)
    paths = {id(leaf): path for path, leaf in flatten_tree(state).items()}
    artifact = private_api.compile_artifact(GraphModule({}, module.graph), [*arguments, *constants])
    return CompiledStep(artifact=artifact, paths=[paths[id(leaf)] for leaf in arguments], constants=constants)
