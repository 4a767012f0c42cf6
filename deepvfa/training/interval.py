"""Reads the metrics of one logging interval from the state of all runs, in one transfer to the host."""

from typing import NamedTuple

import numpy as np
import torch

from deepvfa.agents import Agent
from deepvfa.core.tree import State
from deepvfa.engine import Engine

_PARAMETER_MAGNITUDE = "parameter_magnitude"


class IntervalMetrics(NamedTuple):
    """The metrics of one run for one call of `TrainingLoop.run_steps`."""

    episodes: np.ndarray  # [N, 3]: the end step, the return and the length of each episode, in order
    scalars: dict[str, float]  # by tag
    parameter_magnitude: float  # max |theta| at the end of the interval


def read_interval_metrics(
    engine: Engine, agent: Agent, state: State, start_step: int, row_count: int, update_count: int
) -> list[IntervalMetrics]:
    """Return each run's metrics for the `row_count` loop steps and `update_count` updates since `start_step`.

    Step t of environment e counts as step t * num_envs + e + 1, so no two episodes end at the same step. TensorBoard
    keeps only one point per step.
    """

    def compute_scalars(run_state: State) -> State:
        sums = run_state["scratch"]["metric_sums"] if update_count else {}
        scalars = agent.get_metrics(run_state["agent"]) | {tag: sums[tag].double() / update_count for tag in sums}
        theta = run_state["agent"].get("theta")  # an agent that only acts has none
        return scalars | {_PARAMETER_MAGNITUDE: run_state["agent"]["steps"] * 0 if theta is None else theta.abs().max()}

    scalars = engine.apply_to_runs(compute_scalars, state)
    episode_log = engine.add_run_dimension(state["scratch"]["episode_log"])[:, :row_count]
    columns = [value.view(-1, 1) for value in scalars.values()]
    table = torch.cat([*columns, episode_log.flatten(1)], dim=1).numpy(force=True)

    returns, lengths = table[:, len(scalars) :: 2], table[:, len(scalars) + 1 :: 2]
    run_indices, offsets = np.divmod(np.flatnonzero(lengths > 0), max(1, lengths.shape[1]))
    episodes = np.column_stack([start_step + offsets + 1, returns[run_indices, offsets], lengths[run_indices, offsets]])
    bounds = run_indices.searchsorted(np.arange(engine.run_count + 1)).tolist()
    return [
        IntervalMetrics(episodes[start:stop], dict(zip(scalars, row[:-1], strict=False)), row[-1])
        for start, stop, row in zip(bounds, bounds[1:], table[:, : len(scalars)].tolist(), strict=False)
    ]
