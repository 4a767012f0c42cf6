"""A finite Markov decision process, with S states and A actions."""

import numpy as np
from numpy.typing import ArrayLike

from deepvfa.core.arrays import to_numeric_array
from deepvfa.core.errors import InputError

PROBABILITY_SUM_ATOL = 1e-5  # accepts float32 probabilities, and decimals rounded for printing


class FiniteMDP:
    """A tabular model with S nonterminal states, K terminal states and A actions."""

    def __init__(self, transitions: ArrayLike, rewards: ArrayLike, start: ArrayLike | None = None) -> None:
        """transitions: probabilities [S, A, S + K], whose last K columns, if any, are the terminal states.

        rewards: [S, A] or [S, A, S + K]. start: the initial state distribution [S], uniform if None.
        """
        shape = to_finite_array("transitions", transitions).shape
        if len(shape) != 3 or shape[2] < shape[0] or 0 in shape:
            raise InputError(f"transitions should have shape [S, A, S + K], not {list(shape)}")
        self.num_states, self.num_actions = shape[:2]
        self.transitions = validate_distribution("transitions", transitions, shape)
        rewards = to_finite_array("rewards", rewards)
        if rewards.shape not in (shape, shape[:2]):
            raise InputError(f"rewards should have shape {list(shape[:2])} or {list(shape)}, not {list(rewards.shape)}")
        self.rewards = np.broadcast_to(np.atleast_3d(rewards), shape)
        self.start = validate_distribution("start", start, shape[:1])

    @property
    def has_terminal_states(self) -> bool:
        return bool(self.transitions[..., self.num_states :].any())

    def validate_policy(self, probabilities: ArrayLike | None, name: str = "policy") -> np.ndarray:
        """Return `probabilities` as a validated policy [S, A], uniform if None. Error messages begin with `name`."""
        return validate_distribution(name, probabilities, (self.num_states, self.num_actions))

    def compute_transition_matrix(self, policy: np.ndarray) -> np.ndarray:
        """Return P[s, s'] [S, S] under `policy` [S, A]. A row sums to less than 1 where the episode can terminate."""
        return np.einsum("sa,sat->st", policy, self.transitions[..., : self.num_states])

    def compute_expectation(self, quantity: np.ndarray) -> np.ndarray:
        """Return the expectation [S, A] of `quantity` [S, A, S + K] over the next state."""
        return (self.transitions * quantity).sum(-1)

    def compute_td_targets(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """Return r + gamma * v(s') [S, A, S + K], where v is `values` [S], and 0 in terminal states."""
        return self.rewards + gamma * np.pad(values, (0, self.transitions.shape[2] - self.num_states))

    def values(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        """Return the state values [S] of `policy` [S, A]."""
        expected_rewards = (policy * self.compute_expectation(self.rewards)).sum(1)
        return solve_discounted_sum(self.compute_transition_matrix(policy), gamma, expected_rewards)

    def visits(self, policy: np.ndarray) -> np.ndarray:
        """Return the stationary state distribution [S] of `policy` [S, A], restarting each terminated episode."""
        transition_matrix = self.compute_transition_matrix(policy)
        restart_matrix = transition_matrix + np.outer(1 - transition_matrix.sum(1), self.start)
        is_reachable = _find_reachable_states(restart_matrix, self.start > 0)
        reachable_count = is_reachable.sum()
        # Solve a linear system, because power iteration does not converge for a periodic Markov chain.
        balance_equations = restart_matrix[np.ix_(is_reachable, is_reachable)].T - np.eye(reachable_count)
        system = np.vstack([balance_equations, np.ones(reachable_count)])
        solution, _, rank, _ = np.linalg.lstsq(system, np.eye(reachable_count + 1)[-1])
        if rank < reachable_count:
            raise InputError("the states form several closed sets, so the stationary state distribution is not unique")
        distribution = np.zeros(self.num_states)
        distribution[is_reachable] = solution.clip(0)
        return distribution

    def optimal_action_values(self, gamma: float) -> np.ndarray:
        """Return q* [S, A], computed by policy iteration from the uniform policy."""
        values = self.values(self.validate_policy(None), gamma)
        while True:
            q = self.compute_expectation(self.compute_td_targets(values, gamma))
            if np.allclose(q.max(1), values, rtol=1e-12, atol=1e-12):
                return q
            values = self.values(np.eye(self.num_actions)[q.argmax(1)], gamma)


def solve_discounted_sum(transition_matrix: np.ndarray, discount: float, rewards: np.ndarray) -> np.ndarray:
    """Return (I - discount * transition_matrix)^-1 rewards. transition_matrix: [S, S]; rewards and result: [S, ...]."""
    if discount >= 1 and not _find_reachable_states(transition_matrix.T, transition_matrix.sum(1) < 1 - 1e-12).all():
        raise InputError("gamma=1 needs every episode to end, but from some states the policy never terminates")
    return np.linalg.solve(np.eye(len(transition_matrix)) - discount * transition_matrix, rewards)


def _find_reachable_states(transition_matrix: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return the mask [S] of the states that are reachable from those in the mask `sources` [S]."""
    is_reachable, frontier = sources.copy(), sources
    while frontier.any():
        frontier = (transition_matrix[frontier] > 0).any(0) & ~is_reachable
        is_reachable |= frontier
    return is_reachable


def to_finite_array(name: str, values: ArrayLike) -> np.ndarray:
    """Return `values` as a float64 array, or raise InputError, naming `name`, if an element is not finite."""
    array = to_numeric_array(name, values).astype(np.float64)
    if not np.isfinite(array).all():
        raise InputError(f"{name}{np.argwhere(~np.isfinite(array))[0].tolist()} is not finite")
    return array


def validate_distribution(name: str, values: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    """Return `values` as probabilities along the last axis of `shape`, uniform if None, or raise InputError."""
    array = np.full(shape, 1 / shape[-1]) if values is None else to_finite_array(name, values)
    if array.shape != shape:
        raise InputError(f"{name} should have shape {list(shape)}, not {list(array.shape)}")
    is_invalid = (array < 0).any(-1) | (abs(array.sum(-1) - 1) > PROBABILITY_SUM_ATOL)
    if is_invalid.any():
        row_index = np.argwhere(is_invalid)[0].tolist() or ""
        raise InputError(f"{name}{row_index} should hold probabilities that sum to 1")
    return array / array.sum(-1, keepdims=True)
