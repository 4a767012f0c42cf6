"""Detects logged data that lacks actions of the target policy, for which importance sampling is biased.

If the data covers the policy, rho has the expectation 1 in every state. Otherwise that expectation is 1 minus the
policy's probability of the missing actions.
"""

import math
from typing import NoReturn

import torch
from torch import Tensor

from deepvfa.core.errors import InputError
from deepvfa.core.tree import get_leaves, select_rows
from deepvfa.data.dataset import TransitionDataset
from deepvfa.data.importance import PROBABILITY_CHUNK_SIZE
from deepvfa.policies.fixed import FixedPolicy

MIN_MISSING_PROBABILITY = 0.02  # smaller gaps are accepted
MIN_ROW_COUNT = 20  # for a statistical test
MAX_STANDARD_ERRORS = 6
MAX_LOG_ODDS = 14  # a state fails if sampling explains its rows with a probability below exp(-14), about 1e-6


def validate_coverage(dataset: TransitionDataset, target: FixedPolicy | None) -> None:
    """Raise InputError if the off-policy `dataset` lacks actions of the target policy. `target` is None if unknown."""
    if "rho" not in dataset.columns:
        return
    if "action" not in dataset.columns:
        target = None
    if target is not None:
        _validate_actions(dataset, target)
    if all(leaf.dtype != torch.uint8 for leaf in get_leaves(dataset.columns["observation"])):  # images rarely repeat
        _validate_repeated_states(dataset, target)
    rho = dataset.columns["rho"].double()
    if len(rho) >= MIN_ROW_COUNT:
        margin = max(MIN_MISSING_PROBABILITY, MAX_STANDARD_ERRORS * rho.std().item() / math.sqrt(len(rho)))
        if rho.mean() < 1 - margin:
            _raise_coverage_error(f"the mean of rho is {rho.mean():.3g}, expected 1")


def _validate_actions(dataset: TransitionDataset, target: FixedPolicy) -> None:
    """Check for actions that occur in no row."""
    rows = dataset.sample_fixed_subset(PROBABILITY_CHUNK_SIZE)
    probabilities = target.compute_probabilities(target.params, rows["observation"]).mean(0)
    missing = probabilities * (dataset.columns["action"].bincount(minlength=len(probabilities)) == 0)
    if missing.sum() > MIN_MISSING_PROBABILITY:
        _raise_coverage_error(f"action {missing.argmax()} never occurs, but has mean probability {missing.max():.3g}")


def _validate_repeated_states(dataset: TransitionDataset, target: FixedPolicy | None) -> None:
    """Check each observation that occurs in many rows, with the largest rho as the bound on rho's second moment."""
    columns = dataset.columns
    rho, (state_indices, counts) = columns["rho"].double(), _index_states(dataset)
    max_rho, log_odds = max(1, rho.max().item()), MAX_LOG_ODDS + math.log(len(counts))
    row_indices = torch.arange(len(rho), device=rho.device)
    first_rows = torch.full_like(counts, len(rho)).scatter_reduce(0, state_indices, row_indices, "amin")

    frequent_states = (counts >= MIN_ROW_COUNT).nonzero()[:, 0]
    if target is not None and len(frequent_states):
        observations = select_rows(columns["observation"], first_rows[frequent_states])
        probabilities = target.compute_probabilities(target.params, observations)
        action_count = probabilities.shape[1]
        pair_indices = frequent_states[:, None] * action_count + torch.arange(action_count, device=rho.device)
        missing = probabilities * ~torch.isin(pair_indices, state_indices * action_count + columns["action"])
        is_significant = counts[frequent_states, None] * missing / max_rho > log_odds  # b(a|s) >= pi(a|s) / max_rho
        for index, action in (is_significant & (missing > MIN_MISSING_PROBABILITY)).nonzero().tolist():
            _raise_coverage_error(
                f"action {action} never occurs with the observation of row {first_rows[frequent_states[index]]}, "
                f"but has probability {missing[index, action]:.3g} there"
            )

    deficits = 1 - rho.new_zeros(len(counts)).index_add(0, state_indices, rho) / counts
    is_significant = counts * deficits.square() / (2 * max_rho) > log_odds  # the lower tail bound of Maurer 2003
    for state in (is_significant & (deficits > MIN_MISSING_PROBABILITY)).nonzero()[:, 0].tolist():
        _raise_coverage_error(
            f"the mean of rho is {1 - deficits[state]:.3g} for the observation of row {first_rows[state]}, expected 1"
        )


def _index_states(dataset: TransitionDataset) -> tuple[Tensor, Tensor]:
    """Return the index [N] of each row's distinct observation, and the row count of each such observation."""
    generator, projections = torch.Generator().manual_seed(0), torch.zeros_like(dataset.columns["reward"]).double()
    for leaf in get_leaves(dataset.columns["observation"]):
        weights = torch.rand(leaf[0].numel(), generator=generator, device="cpu").to(leaf.device, torch.float64)
        projections += torch.cat([(chunk.flatten(1) * weights).sum(1) for chunk in leaf.split(PROBABILITY_CHUNK_SIZE)])
    return projections.unique(return_inverse=True, return_counts=True)[1:]


def _raise_coverage_error(evidence: str) -> NoReturn:
    raise InputError(
        f"the data has a coverage gap: it lacks actions of the target policy ({evidence}), so the values would be "
        "biased; log data with a behaviour policy that takes every action of the target policy"
    )
