"""Evaluators, which measure a checkpoint during training: by its return for control, and its error for prediction."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from threading import Event
from typing import NamedTuple

import numpy as np
import torch

from deepvfa import analysis
from deepvfa.core.rng import derive_seeds
from deepvfa.core.tree import select_rows, tree_map, unflatten_tree
from deepvfa.envs import EnvConfig
from deepvfa.evaluation.config import EvalConfig
from deepvfa.evaluation.monte_carlo import SampledReturns, sample_returns
from deepvfa.evaluation.plots import plot_value_function
from deepvfa.evaluation.rollout import build_q_fn, evaluate_episodes
from deepvfa.evaluation.video import encode_gif, render_episode
from deepvfa.networks import Approximator
from deepvfa.policies.fixed import PolicyPair, enumerate_states
from deepvfa.policies.trained import Policy
from deepvfa.runs.checkpoint import Checkpoint, EvaluationResult

STATE_CHUNK_SIZE = 256
JACOBIAN_RTOL = 1e-6  # relative to the largest; smaller singular values of a float32 Jacobian are rounding error


class EvaluationReport(NamedTuple):
    scalars: dict[str, float]  # to log, by tag
    selection_metric: float  # the checkpoint with the highest one is saved as best.pt
    message: str  # for the console
    result: EvaluationResult | None = None  # the episode returns, for control
    is_truncated: bool = False  # whether `eval.max_steps` shortened a Monte Carlo return


@dataclass(frozen=True)
class EvaluationContext:
    env_config: EnvConfig
    eval_config: EvalConfig
    seed: int
    build_policy: Callable[[Checkpoint], Policy]


class Evaluator:
    """Renders the images that the config asks for, and measures nothing. Subclasses add the measurements."""

    def __init__(self, context: EvaluationContext) -> None:
        self.context = context

    def compute_interval_metrics(self, get_checkpoint: Callable[[], Checkpoint]) -> dict[str, float]:
        """Return, by tag, the metrics that are cheap enough for every logging interval."""
        return {}

    def evaluate_checkpoint(self, checkpoint: Checkpoint, cancel_event: Event | None = None) -> EvaluationReport | None:
        """Return the periodic evaluation, or None if there is none. Once `cancel_event` is set, it may raise."""
        return None

    def render_images(self, checkpoint: Checkpoint) -> dict[str, bytes]:
        """Return, by tag, the encoded images to log with each evaluation."""
        context, images = self.context, {}
        if context.eval_config.picture:
            images["eval/values"] = plot_value_function(context.build_policy(checkpoint))
        if context.eval_config.clip:
            policy, (seed,) = context.build_policy(checkpoint), derive_seeds(context.seed, "evaluation")
            with closing(render_episode(policy, context.env_config, context.eval_config, seed)) as frames:
                images["eval/clip"] = encode_gif(frames)
        return images


class EpisodeReturnEvaluator(Evaluator):
    """The mean return of `eval.episodes` episodes."""

    def evaluate_checkpoint(self, checkpoint: Checkpoint, cancel_event: Event | None = None) -> EvaluationReport | None:
        context = self.context
        if context.eval_config.episodes == 0:
            return None
        policy = context.build_policy(checkpoint)
        q_fn = build_q_fn(policy, cancel_event)
        return build_return_report(
            evaluate_episodes(policy, context.env_config, context.eval_config, context.seed, q_fn)
        )


def build_return_report(result: EvaluationResult) -> EvaluationReport:
    scalars = {"eval/return": result["mean"]}
    if "success_rate" in result:
        scalars["eval/success_rate"] = result["success_rate"]
    return EvaluationReport(scalars, result["mean"], f"{result['mean']:.6g}", result)


class MonteCarloErrorEvaluator(Evaluator):
    """The RMS distance to sampled returns. Its square is the mean squared value error plus the returns' variance."""

    def __init__(self, context: EvaluationContext, policy_pair: PolicyPair, gamma: float) -> None:
        super().__init__(context)
        self._policy_pair, self._gamma = policy_pair, gamma

    @cached_property
    def _reference_returns(self) -> SampledReturns:
        context = self.context
        return sample_returns(context.env_config, context.eval_config, self._policy_pair, self._gamma, context.seed)

    def evaluate_checkpoint(self, checkpoint: Checkpoint, cancel_event: Event | None = None) -> EvaluationReport | None:
        if self.context.eval_config.states == 0:
            return None
        (observations, returns, is_truncated), policy = self._reference_returns, self.context.build_policy(checkpoint)
        chunks = (select_rows(observations, rows) for rows in torch.arange(len(returns)).split(STATE_CHUNK_SIZE))
        values = torch.cat([policy.compute_batch_values(chunk)[:, 0] for chunk in chunks])
        error, constant_error = (values - returns).square().mean().sqrt().item(), returns.std(correction=0).item()
        scalars = {"error/rmsre": error, "error/constant_rmsre": constant_error}
        message = f"RMS error {error:.3g}, where the best constant has {constant_error:.3g}"
        return EvaluationReport(scalars, -error, message, is_truncated=is_truncated)


class ExactErrorEvaluator(Evaluator):
    """The exact value error, Bellman error and projected Bellman error on a finite MDP."""

    def __init__(self, context: EvaluationContext, network: Approximator, exact_solution: analysis.Prediction) -> None:
        super().__init__(context)
        self._network, self._exact_solution = network, exact_solution
        self._jacobian = self._projection = np.empty(0)

    def compute_interval_metrics(self, get_checkpoint: Callable[[], Checkpoint]) -> dict[str, float]:
        solution, agent_state = self._exact_solution, unflatten_tree(get_checkpoint().state)["agent"]
        network_state = {"theta": agent_state["theta"], "buffers": agent_state.get("buffers", {})}
        network_state = tree_map(lambda leaf: leaf.to(self._network.device), network_state)
        states = enumerate_states(solution.mdp.num_states, network_state["theta"])
        outputs = self._network.compute_jacobian(network_state, states)
        jacobian, v = (output.double().numpy(force=True) for output in outputs)
        if not (np.isfinite(v).all() and np.isfinite(jacobian).all()):
            return dict.fromkeys(("error/rmsve", "error/rmsbe", "error/rmspbe"), np.nan)
        if not np.array_equal(jacobian, self._jacobian):  # it is constant for a linear model
            self._jacobian, self._projection = jacobian, solution.compute_projection_matrix(jacobian, JACOBIAN_RTOL)
        mean_squared_errors = {
            "error/rmsve": solution.msve(v),
            "error/rmsbe": solution.msbe(v),
            "error/rmspbe": solution.compute_weighted_mean_square(self._projection @ solution.compute_bellman_error(v)),
        }
        return {tag: value**0.5 for tag, value in mean_squared_errors.items()}

    def evaluate_checkpoint(self, checkpoint: Checkpoint, cancel_event: Event | None = None) -> EvaluationReport:
        errors = self.compute_interval_metrics(lambda: checkpoint)
        message = ", ".join(f"{tag.removeprefix('error/').upper()} {value:.3g}" for tag, value in errors.items())
        return EvaluationReport({}, -errors["error/rmsve"], message)
