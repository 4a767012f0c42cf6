"""Exact solutions of finite MDPs, as float64 NumPy arrays: values, errors and the fixed point of each method."""

from deepvfa.analysis.linear import LinearPrediction
from deepvfa.analysis.mdp import FiniteMDP
from deepvfa.analysis.prediction import Prediction

__all__ = ["FiniteMDP", "LinearPrediction", "Prediction"]
