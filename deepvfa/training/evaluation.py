"""Runs the evaluations of a job batch: all of its runs together, and in the background where that saves time."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import torch

from deepvfa.engine import Engine, ExecutionMode
from deepvfa.evaluation import job_batch
from deepvfa.evaluation.evaluators import EpisodeReturnEvaluator, EvaluationReport, build_return_report
from deepvfa.evaluation.rollout import summarize_episodes
from deepvfa.runs.checkpoint import Checkpoint
from deepvfa.training.components import RunComponents
from deepvfa.training.monitor import RunMonitor

logger = logging.getLogger(__name__)

MAX_BATCH_EVAL_ENVS = 1280

# By run index: the arguments of `RunMonitor.log_evaluation`, or what evaluating that run raised.
Outcomes = dict[int, tuple[Checkpoint, EvaluationReport | None, dict[str, bytes]] | Exception]


class EvaluationRunner:
    """Runs one evaluation at a time. Its result depends only on the checkpoints, and so never on timing."""

    def __init__(self, components: RunComponents, engine: Engine, has_callback: bool) -> None:
        self._config, self._engine = components.config, engine
        self._tensor_rollouts: dict[tuple[int, ...], job_batch.TensorRollout] = {}  # of the runs that are still active
        self.runs_in_background = can_overlap_evaluation(components, engine) and not has_callback
        self._executor, self._cancel_event = ThreadPoolExecutor(1), threading.Event()
        self._future: Future[Outcomes] | None = None
        self._get_outcomes: Callable[[], Outcomes] | None = None
        self.pending_step: int | None = None  # the step of the evaluation that has started and is not yet logged

    @property
    def has_outcomes(self) -> bool:
        return self._future is not None and self._future.done()

    def start_evaluation(self, monitors: Sequence[RunMonitor], is_final: bool) -> None:
        """Start evaluating the last valid checkpoint of each of `monitors`."""
        checkpoints = [monitor.checkpoint_manager.last_valid.checkpoint for monitor in monitors]
        self.pending_step = checkpoints[0].steps
        self._get_outcomes = partial(self._evaluate_runs, monitors, checkpoints, is_final)
        if self.runs_in_background:
            stream = torch.cuda.Stream() if self._engine.device.type == "cuda" else None
            self._future = self._executor.submit(_call_on_stream, self._get_outcomes, stream)
            self._get_outcomes = self._future.result

    def wait_for_outcomes(self) -> Outcomes:
        """Finish the pending evaluation. It changes no run, so a signal may interrupt it."""
        assert self._get_outcomes is not None
        outcomes = self._get_outcomes()
        self.pending_step = self._get_outcomes = self._future = None
        return outcomes

    def close(self) -> None:
        self._cancel_event.set()
        self._executor.shutdown()
        self._get_outcomes = self._future = None

    def _evaluate_runs(self, monitors: Sequence[RunMonitor], checkpoints: list[Checkpoint], is_final: bool) -> Outcomes:
        reports = self._evaluate_together(monitors, checkpoints, is_final)
        outcomes: Outcomes = {}
        for monitor, checkpoint in zip(monitors, checkpoints, strict=True):
            evaluator = monitor.evaluator
            try:
                report = reports.get(monitor.run_index) or evaluator.evaluate_checkpoint(checkpoint, self._cancel_event)
                outcomes[monitor.run_index] = (checkpoint, report, evaluator.render_images(checkpoint))
            except Exception as error:
                outcomes[monitor.run_index] = error
        return outcomes

    def _evaluate_together(
        self, monitors: Sequence[RunMonitor], checkpoints: list[Checkpoint], is_final: bool
    ) -> dict[int, EvaluationReport]:
        """Return the reports by run index, or none if the runs have to be evaluated one at a time."""
        env_config, eval_config, evaluator = self._config.env, self._config.eval, monitors[0].evaluator
        # An environment of the user's may be large, so there are no more copies than in training.
        training_env_count = (
            MAX_BATCH_EVAL_ENVS if env_config.has_tensor_copy else len(monitors) * self._config.num_envs
        )
        max_env_count = min(MAX_BATCH_EVAL_ENVS, training_env_count)
        if len(monitors) == 1 or not isinstance(evaluator, EpisodeReturnEvaluator):
            return {}
        if not 0 < eval_config.episodes <= max_env_count:
            return {}
        run_indices = tuple(monitor.run_index for monitor in monitors)
        try:
            policy = evaluator.context.build_policy(checkpoints[0])
            if is_final or not env_config.has_tensor_copy:
                episodes = job_batch.run_host_episodes(policy, checkpoints, env_config, eval_config, max_env_count)
            else:
                if run_indices not in self._tensor_rollouts:
                    mode: ExecutionMode = "eager" if self._engine.mode == "eager" else "traced"  # too short to compile
                    engine = Engine(self._engine.device, mode, len(monitors))
                    rollouts = job_batch.TensorRollout(policy, checkpoints, env_config, eval_config, engine)
                    self._tensor_rollouts = {run_indices: rollouts}
                episodes = self._tensor_rollouts[run_indices].run_episodes(checkpoints)
        except Exception:  # only separate evaluations show which run's environment failed
            logger.debug("The runs could not be evaluated together:", exc_info=True)
            return {}
        results = (summarize_episodes(each, checkpoints[0].steps, env_config, eval_config) for each in episodes)
        return dict(zip(run_indices, map(build_return_report, results), strict=True))


def can_overlap_evaluation(components: RunComponents, engine: Engine) -> bool:
    """Return whether a thread can evaluate during training: ale-py's emulators and a GPU work without the GIL."""
    is_gpu_program = engine.device.type == "cuda" and engine.mode != "eager"
    return is_gpu_program and engine.run_count == 1 and components.config.env.atari_game is not None


def _call_on_stream(function: Callable[[], Outcomes], stream: torch.cuda.Stream | None) -> Outcomes:
    """Return `function()`. On their own `stream`, its kernels do not wait for those of training."""
    if stream is not None:
        torch.cuda.set_device(stream.device)  # the current device is per thread
    with torch.cuda.stream(stream):
        return function()
