"""Imported only by the fork server, so that each worker that it forks starts with everything imported."""

import importlib
import os

from deepvfa.core.gc_utils import pause_gc

# Some imports ask whether there is a GPU. By default that initializes the driver, which forked workers cannot then use.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

with pause_gc():
    importlib.import_module("deepvfa.sweeps.processes")
    importlib.import_module("deepvfa.engine.private_api").import_dynamo()
