"""Collects the dataset of a full-batch algorithm, by running the training loop with a fixed policy."""

import logging
from contextlib import closing
from dataclasses import dataclass

import torch
from torch import Tensor

from deepvfa.agents.base import Agent, Metrics, UpdateSchedule
from deepvfa.config.schema import RunConfig
from deepvfa.core.rng import create_rng
from deepvfa.core.transition import TimeStep, Transition
from deepvfa.core.tree import Batch, State, tree_map
from deepvfa.data.npz import iter_episode_chunks
from deepvfa.engine import Engine
from deepvfa.envs import Environment
from deepvfa.policies.fixed import FixedPolicy, sample_action
from deepvfa.training.loop import TrainingLoop
from deepvfa.training.resources import select_execution_mode
from deepvfa.training.stepper import OnlineStepper

logger = logging.getLogger(__name__)


class FixedPolicyAgent(Agent):
    """Acts with `policy`, and learns nothing."""

    schedule = UpdateSchedule(updates=0)

    def __init__(self, policy: FixedPolicy) -> None:
        self._policy = policy

    def init_state(self, seed: int) -> State:
        return {"policy": self._policy.params.clone(), "streams": {"exploration": create_rng(seed, "exploration")}}

    def select_action(self, state: State, timestep: TimeStep) -> Tensor:
        probabilities = self._policy.compute_probabilities(state["policy"], timestep.observation)
        return sample_action(probabilities, state["streams"]["exploration"])

    def observe_transition(self, state: State, transition: Transition) -> None:
        """The stepper's transition log stores it."""

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        return {}

    def get_state_dict(self, state: State) -> dict[str, Tensor]:
        return {}


@dataclass(frozen=True)
class DatasetCollector:
    config: RunConfig
    env: Environment
    behavior: FixedPolicy
    device: torch.device

    def collect_columns(self) -> Batch:
        """Return `config.steps` transitions of `behavior`, in episode order."""
        total_steps, agent = self.config.steps, FixedPolicyAgent(self.behavior)
        logger.info("Collecting %s transitions", f"{total_steps:,}")
        stepper = OnlineStepper(agent, self.env, transition_log_steps=total_steps)
        engine = Engine(self.device, select_execution_mode(self.config, self.device, total_steps // self.env.num_envs))
        with closing(TrainingLoop([(agent, self.config.seed)], stepper, engine)) as loop:
            loop.compile_programs()
            loop.connect_hosts()
            while loop.steps < total_steps:
                loop.run_steps(total_steps - loop.steps)
                if loop.failures:
                    raise loop.failures[0]
            assert stepper.transition_log is not None
            chunks = list(iter_episode_chunks(stepper.transition_log, loop.states[0]["transcript"]))
        return tree_map(lambda *column_chunks: torch.cat(column_chunks), *chunks)
