"""Executes step functions eagerly, traced or compiled. Only `private_api` uses PyTorch's private interfaces."""

from deepvfa.engine.engine import Engine, ExecutionMode, StepProgram

__all__ = ["Engine", "ExecutionMode", "StepProgram"]
