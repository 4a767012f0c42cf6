"""Resolves `device=auto` on a machine with a GPU, from the size of the network and its batches, never from timing."""

from contextlib import suppress
from dataclasses import replace

import torch

from deepvfa.config.schema import RunConfig
from deepvfa.core.user_code import NO_USER_OBJECTS, UserObjects
from deepvfa.data.loading import DatasetLoader
from deepvfa.training.components import RunComponents, build_components
from deepvfa.training.resources import InsufficientMemoryError


def build_on_fastest_device(
    config: RunConfig,
    user_objects: UserObjects = NO_USER_OBJECTS,
    dataset_loader: DatasetLoader | None = None,
    run_count: int = 1,
) -> RunComponents:
    """Return `build_components` of `config`, on the device that is fastest for `run_count` vectorized runs."""
    if config.device == "auto" and torch.cuda.is_available():
        with suppress(InsufficientMemoryError):
            components = build_on_cpu(config, user_objects, dataset_loader)
            if not components.resources.is_faster_on_gpu(run_count if components.agent.is_traceable else 1):
                return components
    return build_components(config, user_objects, dataset_loader)


def build_on_cpu(config: RunConfig, user_objects: UserObjects, dataset_loader: DatasetLoader | None) -> RunComponents:
    """Return `build_components` of `config` on the CPU. The config that is saved keeps its value of `device`."""
    components = build_components(config.model_copy(update={"device": "cpu"}), user_objects, dataset_loader)
    return replace(components, config=components.config.model_copy(update={"device": config.device}))
