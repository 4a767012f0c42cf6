"""Running statistics that normalize observations and rewards. Replay stores the raw values."""

from typing import cast

import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.core.transition import Observation, Transition
from deepvfa.core.tree import Batch, State, copy_tree_
from deepvfa.data.dataset import TransitionDataset
from deepvfa.networks import Approximator
from deepvfa.networks.preprocessing import ObservationNormalizer


def fit_observation_normalizer(network: Approximator, theta: Tensor, dataset: TransitionDataset) -> None:
    """Write the observation statistics of `dataset` into `theta`. Pretrained features keep their own statistics."""
    if network.normalizer_name is not None and not network.pretrained_params:
        variance, mean = torch.var_mean(_flatten_inputs(network, dataset.columns["observation"]), dim=0, correction=0)
        network.set_normalization_stats(theta, mean, variance)


def _flatten_inputs(network: Approximator, observation: Observation) -> Tensor:
    """Return the vectors [B, D] that the normalization layer of `network` standardizes."""
    return cast(ObservationNormalizer, network.module.get_submodule(network.normalizer_name or "")).inputs(observation)


class Normalizer:
    """Tracks the statistics in `state["normalizer"]`, where `state` is the agent's.

    Observations are standardized if `network` has a normalization layer. With `normalizes_rewards`, rewards are
    divided by the standard deviation of their discounted running sum.
    """

    def __init__(
        self,
        network: Approximator,
        observation_size: int,
        num_envs: int,
        normalizes_rewards: bool,
        dataset: TransitionDataset | None = None,
    ) -> None:
        self._network, self._observation_size, self._num_envs = network, observation_size, num_envs
        self._normalizes_observations = network.normalizer_name is not None
        self._normalizes_rewards, self._dataset = normalizes_rewards, dataset

    def init_state(self) -> State:
        state: State = {}
        if self._normalizes_observations:
            state["observations"] = rules.init_running_stats(self._observation_size)
        if self._normalizes_rewards:
            state |= {"returns": rules.init_running_stats(), "sums": torch.zeros(self._num_envs)}
        return state

    def fit_to_dataset(self, theta: Tensor) -> None:
        """Write the statistics of the dataset, if there is one, into `theta`. They then never change."""
        if self._dataset is not None:
            fit_observation_normalizer(self._network, theta, self._dataset)

    def observe_transition(self, state: State, transition: Transition) -> None:
        """Add `transition` to the statistics, and copy those of the observations into theta."""
        stats = state["normalizer"]
        if self._normalizes_observations:
            vectors = _flatten_inputs(self._network, transition.observation)
            copy_tree_(stats["observations"], rules.update_running_stats(stats["observations"], vectors))
            self.copy_stats_to(state, state["theta"])
        if self._normalizes_rewards:
            discounted_sums = state["hyper"]["gamma"] * stats["sums"] + transition.reward
            copy_tree_(stats["returns"], rules.update_running_stats(stats["returns"], discounted_sums))
            stats["sums"].copy_(torch.where(transition.done, 0, discounted_sums))

    def copy_stats_to(self, state: State, params: Tensor) -> None:
        """Write the observation statistics into `params` [P], a parameter vector of the network."""
        if stats := state["normalizer"].get("observations"):
            self._network.set_normalization_stats(params, stats["mean"], stats["variance"])

    def normalize_rewards(self, state: State, batch: Batch) -> Batch:
        """Return `batch` with its rewards normalized, or unchanged if reward normalization is off."""
        if not self._normalizes_rewards:
            return batch
        scale = rules.compute_reward_scale(state["normalizer"]["returns"]["variance"])
        return batch | {"reward": batch["reward"] / scale.to(batch["reward"].dtype)}
