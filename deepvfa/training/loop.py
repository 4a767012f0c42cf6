"""The one training loop, for every algorithm and environment, and for a single run or vectorized runs."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import methodcaller
from typing import NamedTuple

import torch
from torch import Tensor

from deepvfa.agents import Agent
from deepvfa.core.gc_utils import pause_gc
from deepvfa.core.rng import derive_seeds
from deepvfa.core.tree import SHARED, STORAGE, Batch, State, copy_tree_, flatten_tree, get_storage_leaves, tree_map
from deepvfa.engine import Engine, StepProgram
from deepvfa.envs.base import HostConnection
from deepvfa.training.interval import IntervalMetrics, read_interval_metrics
from deepvfa.training.stepper import Stepper

logger = logging.getLogger(__name__)

MAX_INTERVAL_STEPS = 1024  # steps of each environment in one call of `run_steps`: the length of the episode log

SEQUENCE_CALL_COUNT = 64  # the program calls that a `StepSequence` combines, at most
_STEP_ASYNC, _STEP_WAIT = methodcaller("step_async"), methodcaller("step_wait")


class StepSequence(NamedTuple):
    """Several steps of the loop, with their updates, as one program."""

    program: StepProgram
    step_count: int
    period: int  # in steps of the loop. The sequence starts at a multiple of it


@dataclass(frozen=True)
class Snapshot:
    """The state of all runs at one step, without storage. It stays on the device until a run needs a checkpoint."""

    steps: int
    updates: int
    leaves: dict[str, Tensor]  # by path, each [run count, ...]

    @cached_property
    def _host_leaves(self) -> dict[str, Tensor]:
        return tree_map(Tensor.cpu, self.leaves)

    def get_run_state(self, run_index: int = 0) -> dict[str, Tensor]:
        """Return, by path, a copy on the CPU of every tensor that a run's future depends on, except its storage."""
        return {path: leaf[run_index].clone() for path, leaf in self._host_leaves.items()}


class TrainingLoop:
    """Owns the state of the runs. Each step calls the stepper, and then runs the updates that are due.

    Call `compile_programs`, restore any saved state and counters, call `connect_hosts`, and then `run_steps`.
    A host environment gets its actions before the updates and returns its result after them, so the two overlap.
    """

    def __init__(self, runs: Sequence[tuple[Agent, int]], stepper: Stepper, engine: Engine) -> None:
        """`runs` has the agent and the seed of each run. The agents may differ only in batchable hyperparameters."""
        self.agent, self.stepper, self.engine = runs[0][0], stepper, engine
        self.steps = self.updates = 0
        self.learning_starts = 0  # no update runs up to this step, while a resumed run refills its replay
        self.failures: dict[int, BaseException] = {}  # what each run's environment raised, by run index
        self._seeds = [seed for _, seed in runs]
        self._state = engine.allocate_state([partial(self._init_state, agent, seed) for agent, seed in runs])
        self._connections: dict[int, HostConnection] = {}
        self._programs: dict[str, StepProgram] = {}
        self._sequence: StepSequence | None = None
        self.states = self._split_state()  # a view of the state for each run

    @pause_gc()
    def compile_programs(self, description: str | None = None) -> None:
        """Build the step programs, as `Engine.build_programs` does. That runs them, so the state is then reset."""
        initial_leaves = _clone_persistent_leaves(self._state)
        self._allocate_scratch()
        self._build_programs(description)
        leaves = flatten_tree(self._state)
        for path, initial_value in initial_leaves.items():
            leaves[path].copy_(initial_value)
        # Zeroing images would commit their pages, and none is read before it is written.
        for leaf in get_storage_leaves(self._state).values() if self.agent.is_traceable else ():
            if leaf.dtype != torch.uint8:
                leaf.zero_()
        self.states = self._split_state()

    def connect_hosts(self, is_mid_episode: bool = False) -> None:
        """Start the host environments, and new episodes unless the restored state `is_mid_episode`."""
        for run_index, (seed, state) in enumerate(zip(self._seeds, self.states, strict=True)):
            env_seed = derive_seeds(seed, f"resumed at {self.steps}")[0] if self.steps else seed
            if connection := self.stepper.connect_host(state, env_seed, is_mid_episode):
                self._connections[run_index] = connection
        if not self._connections:
            self._sequence = self._build_sequence()
        if not is_mid_episode:
            self.engine.apply_to_runs(self.stepper.select_first_action, self._state)
            self._call_connections(_STEP_ASYNC)
            self._call_connections(_STEP_WAIT)

    def run_steps(
        self, env_steps: int, pending_signals: Sequence[object] = (), idle_fn: Callable[[], None] | None = None
    ) -> list[IntervalMetrics]:
        """Run `env_steps` steps, rounded up to a multiple of `num_envs`, and return the metrics of each run.

        It returns early after `MAX_INTERVAL_STEPS`, when an environment fails, or once `pending_signals` is not empty.
        `idle_fn` is called once the steps are queued, so on a GPU it overlaps with them.
        """
        self._stop_tracing_if_stale()
        num_envs, scratch = self.stepper.num_envs, self._state["scratch"]
        start_step, start_updates, start_failure_count = self.steps, self.updates, len(self.failures)
        end_step = start_step + num_envs * min(math.ceil(env_steps / num_envs), MAX_INTERVAL_STEPS)
        tree_map(Tensor.zero_, {key: scratch[key] for key in ("step_index", "metric_sums")})
        while self.steps < end_step:
            if not self._run_sequence(end_step):
                self._run_step()
            if pending_signals or len(self.failures) > start_failure_count:
                break
        if idle_fn:
            idle_fn()
        row_count, update_count = (self.steps - start_step) // num_envs, self.updates - start_updates
        intervals = read_interval_metrics(self.engine, self.agent, self._state, start_step, row_count, update_count)
        for run_index, connection in self._connections.items():
            intervals[run_index].scalars.update(connection.pop_info_metrics())
        return intervals

    @property
    def is_asynchronous(self) -> bool:
        """Whether the host only queues the steps, and is then idle until the device has run them."""
        return self.engine.device.type == "cuda" and self.engine.mode != "eager" and not self._connections

    def take_snapshot(self) -> Snapshot:
        leaves = tree_map(self.engine.add_run_dimension, _clone_persistent_leaves(self._state))
        return Snapshot(self.steps, self.updates, leaves)

    def get_storage(self, run_index: int = 0) -> dict[str, Tensor]:
        """Return, by path, a run's storage tensors, such as the replay columns. They are not copied."""
        return get_storage_leaves(self.states[run_index])

    def disconnect_run(self, run_index: int) -> None:
        """Close the host environments of a run, which may have ended before the others."""
        if connection := self._connections.pop(run_index, None):
            connection.close()

    def close(self) -> None:
        for run_index in list(self._connections):
            self.disconnect_run(run_index)
        self._sequence = None
        self._programs.clear()  # they refer to this loop, and the cycle would keep replay in memory after the run

    def _split_state(self) -> list[State]:
        return [self.engine.get_run_state(self._state, run_index) for run_index in range(len(self._seeds))]

    def _call_connections(self, method: Callable[[HostConnection], None]) -> None:
        for run_index, connection in tuple(self._connections.items()):
            try:
                method(connection)
            except (Exception, SystemExit) as error:  # one run's environment must not end the other runs
                self.failures[run_index] = error
                self.disconnect_run(run_index)

    def _stop_tracing_if_stale(self) -> None:
        """Switch to eager mode if a variable that tracing took as a constant has changed, as a callback can cause."""
        if self.engine.mode != "eager" and (name := self.agent.find_changed_input()):
            logger.warning(
                "Custom code reads '%s', which has changed, so the run continues eagerly, which is slower. "
                "To keep it traced, compute schedules from a rule's state.steps.",
                name,
            )
            self.engine.mode, self._sequence = "eager", None
            self._build_programs()

    def _build_programs(self, description: str | None = None) -> None:
        step_fns = {"step": self.stepper.step}
        if self.agent.schedule.updates:
            step_fns["update"] = self._run_update
            if self.agent.prefetch_count > 1:
                step_fns["prefetch"] = self._prefetch_batches
        programs = self.engine.build_programs(list(step_fns.values()), self._state, description)
        self._programs = dict(zip(step_fns, programs, strict=True))

    def _run_step(self) -> None:
        self._programs["step"]()
        self._call_connections(_STEP_ASYNC)
        start_step, self.steps = self.steps, self.steps + self.stepper.num_envs
        if self.steps > self.learning_starts:
            update_count = self._count_updates(start_step)
            for program in self._list_update_programs(update_count):
                program()
            self.updates += update_count
        self._call_connections(_STEP_WAIT)

    def _run_sequence(self, end_step: int) -> bool:
        """Run the step sequence if it is exactly the next steps up to `end_step`, and return whether it was."""
        sequence, num_envs, schedule = self._sequence, self.stepper.num_envs, self.agent.schedule
        if (
            sequence is None
            or self.steps % (sequence.period * num_envs)
            or not max(schedule.warmup_steps, self.learning_starts) <= self.steps
            or self.steps + sequence.step_count * num_envs > end_step
        ):
            return False
        sequence.program()
        start_updates = schedule.count_updates(self.steps)
        self.steps += sequence.step_count * num_envs
        self.updates += schedule.count_updates(self.steps) - start_updates
        return True

    def _build_sequence(self) -> StepSequence | None:
        """Return as many periods of the update schedule as fit in `SEQUENCE_CALL_COUNT` calls, or None if none does."""
        num_envs, schedule = self.stepper.num_envs, self.agent.schedule
        period = math.lcm(schedule.update_every, num_envs) // num_envs
        if period + schedule.updates > SEQUENCE_CALL_COUNT or not self.agent.is_traceable:
            return None
        period_steps, programs = period * num_envs, []
        first_step = math.ceil(schedule.warmup_steps / period_steps) * period_steps
        for step in range(first_step, first_step + period_steps, num_envs):
            programs += [self._programs["step"], *self._list_update_programs(self._count_updates(step))]
        if not (repeat_count := SEQUENCE_CALL_COUNT // len(programs)):
            return None
        return StepSequence(self.engine.chain_programs(programs * repeat_count), period * repeat_count, period)

    def _count_updates(self, step: int) -> int:
        """Return the number of updates in the step of the loop that starts at `step`."""
        count_updates = self.agent.schedule.count_updates
        return count_updates(step + self.stepper.num_envs) - count_updates(step)

    def _list_update_programs(self, update_count: int) -> list[StepProgram]:
        programs = []
        for update_index in range(update_count):
            if self.agent.prefetch_count > 1 and update_index % self.agent.prefetch_count == 0:
                programs.append(self._programs["prefetch"])
            programs.append(self._programs["update"])
        return programs

    def _allocate_scratch(self) -> None:
        """Allocate the prefetched batches and metric sums. One eager step and update gives their shapes and tags."""
        engine, agent, scratch = self.engine, self.agent, self._state["scratch"]
        scratch["metric_sums"] = {}
        if agent.is_traceable:
            engine.apply_to_runs(self.stepper.step, self._state)
            batches = engine.apply_to_runs(lambda state: agent.sample_batches(state["agent"]), self._state)
            scratch["batches"] = tree_map(lambda leaf: leaf.clone(memory_format=torch.contiguous_format), batches)
            metrics = engine.apply_to_runs(
                lambda state: agent.update_parameters(state["agent"], self._get_next_batch(state)), self._state
            )
            scratch["metric_sums"] = tree_map(torch.zeros_like, metrics)

    # The remaining methods are traceable code on the state of one run.

    def _init_state(self, agent: Agent, seed: int) -> State:
        scratch = {
            # The return and the length of each episode, in the row of the step where it ended.
            "episode_log": torch.zeros(MAX_INTERVAL_STEPS, self.stepper.num_envs, 2, dtype=torch.float64),
            "step_index": torch.tensor(0),
            "batch_index": torch.tensor(0),
        }
        agent_state = agent.init_state(seed) | {"steps": torch.tensor(0)}
        return {"agent": agent_state, "scratch": scratch} | self.stepper.init_state(seed)

    def _prefetch_batches(self, state: State) -> None:
        batches = self.agent.sample_batches(state["agent"])
        copy_tree_(state["scratch"].setdefault("batches", batches), batches)  # not allocated unless `is_traceable`
        state["scratch"]["batch_index"].zero_()

    def _get_next_batch(self, state: State) -> Batch:
        if self.agent.prefetch_count == 1:  # the update program then samples too, which saves a call
            return tree_map(lambda column: column[0], self.agent.sample_batches(state["agent"]))
        batch_index = state["scratch"]["batch_index"]
        batch = tree_map(lambda column: column[batch_index[None]][0], state["scratch"]["batches"])
        batch_index.copy_((batch_index + 1) % self.agent.prefetch_count)
        return batch

    def _run_update(self, state: State) -> None:
        metrics = self.agent.update_parameters(state["agent"], self._get_next_batch(state))
        metric_sums = state["scratch"]["metric_sums"]  # starts empty unless `is_traceable`
        metric_sums |= {tag: torch.zeros_like(value) for tag, value in metrics.items() if tag not in metric_sums}
        tree_map(lambda value, total: total.add_(value), metrics, metric_sums)


def _clone_persistent_leaves(state: State) -> dict[str, Tensor]:
    leaves = flatten_tree(state).items()
    return {path: leaf.clone() for path, leaf in leaves if not {"scratch", STORAGE, SHARED} & set(path.split("/"))}
