"""Detects learned values that cannot be right: far beyond any return, or clipped by the support of C51."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from deepvfa.agents.algorithms.dqn import DQNConfig
from deepvfa.agents.config import MAX_REWARD_TAG
from deepvfa.agents.distributions import CLIPPED_REWARD_TAG, MEAN_REWARD_TAG
from deepvfa.config.schema import ATARI_C51_SUPPORT
from deepvfa.core.errors import InputError
from deepvfa.policies.fixed import enumerate_states
from deepvfa.runs.resume_archive import ResumeMetadata
from deepvfa.training.components import RunComponents

RETURN_BOUND_FACTOR = 3  # approximation error and overestimation can exceed the largest return, but not by this factor
INITIAL_VALUE_FACTOR = 10
PROBE_ROW_COUNT = 256
# The fraction of the rewards' magnitude that the support may clip. An untrained network has mass on the outer atoms.
MAX_CLIPPED_FRACTION, MAX_FINAL_CLIPPED_FRACTION = 0.5, 0.1


@dataclass
class DivergenceDetector:
    """Accumulates the interval scalars of one run. `statistics` is JSON-serializable, and is its whole state."""

    components: RunComponents
    statistics: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_metadata(cls, components: RunComponents, metadata: ResumeMetadata) -> Self:
        """If the earlier rewards of a resumed run were not saved, its latest value counts as an initial value."""
        initial_statistics = {"resumed_value": abs(metadata.metrics.get("train/value", 0))}
        return cls(components, dict(metadata.divergence or initial_statistics))

    def consume_scalars(self, scalars: dict[str, float]) -> None:
        """Record one interval's `scalars`, and remove from them the tags that are not meant to be logged."""
        statistics = self.statistics
        statistics["max_reward"] = max(statistics.get("max_reward", 0), scalars.pop(MAX_REWARD_TAG, 0))
        if "train/value" in scalars:
            statistics["value"] = scalars["train/value"]
        clipped_reward, mean_reward = scalars.pop(CLIPPED_REWARD_TAG, 0), scalars.pop(MEAN_REWARD_TAG, 0)
        if mean_reward:
            statistics["clipped_fraction"] = clipped_reward / mean_reward

    def validate_support(self, is_final: bool) -> None:
        """Raise InputError if the support of C51 clipped the targets of the latest interval."""
        algo, fraction = self.components.config.algo, self.statistics.get("clipped_fraction", 0)
        max_fraction = MAX_FINAL_CLIPPED_FRACTION if is_final else MAX_CLIPPED_FRACTION
        if not isinstance(algo, DQNConfig) or fraction <= max_fraction:
            return
        if self.components.config.env.atari_game and {"v_min": algo.v_min, "v_max": algo.v_max} == ATARI_C51_SUPPORT:
            return  # the published algorithm clips these returns
        raise InputError(
            f"returns lie outside the support from algo.v_min={algo.v_min:g} to algo.v_max={algo.v_max:g}, which clips "
            f"{fraction:.0%} of the rewards' magnitude; widen it (no return exceeds {self._compute_return_bound():.4g} "
            "in magnitude), or use algo.head=quantile"
        )

    def find_divergence(self, observations: Tensor | None) -> str | None:
        """Return why the final values have diverged, or None. `observations` [E, ...] are the run's current ones.

        Call it when the run ends: TD can overshoot by orders of magnitude and still converge.
        """
        value, bound = self.statistics.get("value", 0), self._compute_return_bound()
        if abs(value) <= max(RETURN_BOUND_FACTOR * bound, INITIAL_VALUE_FACTOR):
            return None
        initial_value = max(self._compute_initial_value(observations), self.statistics.get("resumed_value", 0))
        if abs(value) <= INITIAL_VALUE_FACTOR * initial_value:
            return None
        return (
            f"the mean value is {value:.4g}, but no return exceeds {bound:.4g} in magnitude, "
            f"and no initial value exceeded {initial_value:.3g}"
        )

    def _compute_return_bound(self) -> float:
        """Return max|r| / (1 - gamma). With gamma = 1, the run's number of transitions bounds an episode's length."""
        config, dependencies = self.components.config, self.components.dependencies
        max_reward, transition_count = self.statistics.get("max_reward", 0), config.steps
        if dataset := dependencies.dataset:
            max_reward = dataset.columns["reward"].abs().max().item()
            transition_count = max(transition_count, len(dataset))
        bound = max_reward * (1 / (1 - config.algo.gamma) if config.algo.gamma < 1 else transition_count)
        if solution := dependencies.exact_solution:  # expected updates use rewards that may never have been sampled
            return max(bound, float(abs(solution.values).max()))
        return bound

    def _compute_initial_value(self, observations: Tensor | None) -> float:
        """Return the largest magnitude of the untrained network's outputs."""
        dependencies = self.components.dependencies
        theta = dependencies.network.init_parameters(self.components.config.seed)
        if dependencies.exact_solution:
            observations = enumerate_states(dependencies.exact_solution.mdp.num_states, theta)
        elif dependencies.dataset:
            observations = dependencies.dataset.sample_fixed_subset(PROBE_ROW_COUNT)["observation"]
        assert observations is not None
        with torch.no_grad():
            return dependencies.network(theta, observations).abs().max().item()
