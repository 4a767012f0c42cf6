"""Value-based deep reinforcement learning in PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from deepvfa.core.gc_utils import pause_gc
from deepvfa.core.version import __version__

if TYPE_CHECKING:
    from deepvfa.api import resume, train
    from deepvfa.core.errors import InputError
    from deepvfa.policies.trained import Policy, load
    from deepvfa.policy_api import evaluate_policy, export_policy
    from deepvfa.report.dataframes import load_curves, load_results
    from deepvfa.report.writer import write_report
    from deepvfa.sweeps.python_api import run_sweep
    from deepvfa.training.run import Run

__all__ = [
    "InputError",
    "Policy",
    "Run",
    "__version__",
    "evaluate_policy",
    "export_policy",
    "load",
    "load_curves",
    "load_results",
    "resume",
    "run_sweep",
    "train",
    "write_report",
]

# The module of each public name. Each is imported on first use, so that `deepvfa --help` does not import PyTorch.
_LAZY_EXPORTS = {
    "InputError": "core.errors",
    "train": "api",
    "resume": "api",
    "run_sweep": "sweeps.python_api",
    "Policy": "policies.trained",
    "load": "policies.trained",
    "evaluate_policy": "policy_api",
    "export_policy": "policy_api",
    "Run": "training.run",
    "load_results": "report.dataframes",
    "load_curves": "report.dataframes",
    "write_report": "report.writer",
}


@pause_gc()
def __getattr__(name: str) -> Any:
    if name in ("analysis", "rules"):
        return importlib.import_module(f"deepvfa.{name}")
    if name in _LAZY_EXPORTS:
        return getattr(importlib.import_module(f"deepvfa.{_LAZY_EXPORTS[name]}"), name)
    raise AttributeError(f"module 'deepvfa' has no attribute '{name}'")
