"""The exact model of a finite environment."""

from dataclasses import dataclass

import numpy as np

from deepvfa.analysis import FiniteMDP


@dataclass(frozen=True)
class PredictionProblem:
    """A finite MDP of S states and A actions, with the features and policies of a prediction task."""

    mdp: FiniteMDP
    features: np.ndarray | None = None  # [S, D]; None means one-hot
    policy: np.ndarray | None = None  # [S, A], the target policy; None means uniform
    behaviour: np.ndarray | None = None  # [S, A]; None means the same as `policy`
    independent_states: bool = False  # sample the state of every step from `mdp.start`
