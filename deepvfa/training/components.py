"""Builds the components of a run from its config. Invalid input is rejected here, before anything is written."""

import logging
import zlib
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import torch

from deepvfa.agents import Agent, AgentDependencies
from deepvfa.config.input_checksums import compute_input_checksums
from deepvfa.config.schema import RunConfig
from deepvfa.core.errors import InputError
from deepvfa.core.gc_utils import pause_gc
from deepvfa.core.global_rng import seed_global_rngs
from deepvfa.core.rng import derive_seeds
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.tree import Batch, get_leaves
from deepvfa.core.user_code import NO_USER_OBJECTS, UserObjects
from deepvfa.data.coverage import validate_coverage
from deepvfa.data.dataset import TransitionDataset
from deepvfa.data.enumeration import enumerate_transitions
from deepvfa.data.importance import add_importance_ratios
from deepvfa.data.loading import DatasetLoader
from deepvfa.engine import Engine
from deepvfa.engine import device as devices
from deepvfa.envs import Environment
from deepvfa.evaluation import evaluators
from deepvfa.evaluation.plots import validate_2d_observations
from deepvfa.evaluation.video import validate_renderable
from deepvfa.networks import Approximator, build_network
from deepvfa.networks.approximator import build_seeded_module
from deepvfa.networks.custom_approximator import CustomApproximator
from deepvfa.policies.factory import PolicyFactory, solve_prediction_problem, validate_compatible_spaces
from deepvfa.policies.fixed import PolicyPair
from deepvfa.policies.trained import Policy
from deepvfa.training import resources
from deepvfa.training.collection import DatasetCollector
from deepvfa.training.custom_code import CustomCode, inspect_custom_code
from deepvfa.training.initial_policy import load_initial_policy
from deepvfa.training.stepper import OfflineStepper, OnlineStepper, Stepper
from deepvfa.training.timeline import Timeline

logger = logging.getLogger(__name__)

CHECKSUM_ROW_COUNT = 256


@dataclass(frozen=True)
class RunComponents:
    """The objects of one run. They hold no training state: that belongs to the `TrainingLoop`."""

    config: RunConfig  # as it is saved: `algo.features` replaces the network section
    agent: Agent
    dependencies: AgentDependencies
    resources: resources.ResourceRequirements
    timeline: Timeline
    user_objects: UserObjects
    dataset_collector: DatasetCollector | None  # if the dataset has yet to be collected
    input_checksums: dict[str, str]  # of the files and code that the config names, by config key
    custom_code: CustomCode | None
    init_from_error: InputError | None  # deferred, because a run that resumes from a checkpoint does not need it

    def validate_initial_policy(self) -> None:
        """Raise InputError if `init_from` could not be loaded. Call it before a run starts from step 0."""
        if self.init_from_error:
            raise self.init_from_error

    def replace_dataset(self, columns: Batch) -> Self:
        """Return a copy whose agent learns from `columns`, the result of `dataset_collector`."""
        dataset = _build_dataset(self.config, columns, self.dependencies.policy_pair)
        return replace(self.rebuild_agent(replace(self.dependencies, dataset=dataset)), dataset_collector=None)

    def rebuild_agent(self, dependencies: AgentDependencies) -> Self:
        """Return a copy with a new agent, built from `config.algo` and `dependencies`."""
        agent = self.config.algo.build_agent(dependencies)
        agent = self.custom_code.wrap_agent(agent, dependencies) if self.custom_code else agent
        return replace(self, agent=agent, dependencies=dependencies)

    def build_stepper(self) -> Stepper:
        return _build_stepper(self.dependencies, self.agent, self.config.steps if self.config.save_transitions else 0)

    def seed_user_code(self) -> AbstractContextManager[None]:
        """Return a context in which the global RNGs follow the seed, if the run may call code that samples them."""
        seed = derive_seeds(self.config.seed, "custom code outside the agent")[0]
        has_user_code = self.custom_code or self.config.env.name == "gymnasium"
        return seed_global_rngs(seed, self.resources.device) if has_user_code else nullcontext()

    @property
    def call_count(self) -> int:
        """The work of the whole run, in program calls that only act."""
        total = self.timeline.total
        update_count = self.agent.schedule.count_updates(total)
        return total // self.dependencies.num_envs + resources.UPDATE_COST_FACTOR * update_count

    def build_engine(self, run_count: int = 1, compile_gain_factor: int = 1) -> Engine:
        """Return the engine for `run_count` runs, in the execution mode that is fastest for their length.

        In a sweep, compiling saves `compile_gain_factor` times as much time as for a single run, because several runs
        use one program. So shorter runs are compiled.
        """
        device = self.resources.device
        if not self.agent.is_traceable:
            if self.custom_code and self.config.compile is not False and not self.config.is_full_batch:
                logger.warning(self.custom_code.format_warning())
            return Engine(device)
        is_large = self.dependencies.network.parameter_count >= resources.LARGE_NETWORK_PARAMETER_COUNT
        gain_factor = compile_gain_factor * (resources.LARGE_NETWORK_COMPILE_GAIN_FACTOR if is_large else 1)
        allows_tracing = (
            self.resources.max_useful_threads < resources.COMPUTE_BOUND_THREAD_COUNT or device.type != "cpu"
        )
        mode = resources.select_execution_mode(self.config, device, self.call_count, gain_factor, allows_tracing)
        return Engine(device, mode, run_count)

    def build_evaluator(self) -> evaluators.Evaluator:
        config, dependencies = self.config, self.dependencies
        # The network is the run's own, so it is trusted.
        build_policy = partial(Policy, device=self.resources.device, trust=True, user_objects=self.user_objects)
        context = evaluators.EvaluationContext(config.env, config.eval, config.seed, build_policy)
        if dependencies.exact_solution:
            return evaluators.ExactErrorEvaluator(context, dependencies.network, dependencies.exact_solution)
        if config.env.is_offline:
            return evaluators.Evaluator(context)
        if dependencies.policy_pair is None:
            return evaluators.EpisodeReturnEvaluator(context)
        if (
            config.data is not None and config.policy is None
        ):  # the data's policy is unknown, so it cannot be rolled out
            return evaluators.Evaluator(context)
        return evaluators.MonteCarloErrorEvaluator(context, dependencies.policy_pair, config.algo.gamma)

    @cached_property
    def input_checksum(self) -> int | None:
        """A checksum of the run's input files, for validating a resume. Of a dataset it covers a sample, for speed."""
        config, dependencies, arrays = self.config, self.dependencies, []
        if config.data is not None and dependencies.dataset is not None:
            rows = dependencies.dataset.sample_fixed_subset(CHECKSUM_ROW_COUNT)
            arrays += [leaf.numpy(force=True) for leaf in (*get_leaves(rows["observation"]), rows["reward"])]
        if dependencies.policy_pair and (config.policy or config.behaviour):
            arrays += [policy.params.numpy(force=True) for policy in dependencies.policy_pair]
        if config.env.loads_file and dependencies.env and (problem := dependencies.env.exact_model):
            arrays += [problem.mdp.transitions, problem.mdp.rewards]
        return zlib.crc32(b"".join(array.astype("float32").tobytes() for array in arrays)) if arrays else None


@pause_gc()
def build_components(
    config: RunConfig,
    user_objects: UserObjects = NO_USER_OBJECTS,
    dataset_loader: DatasetLoader | None = None,
    shared_dataset: TransitionDataset | None = None,
) -> RunComponents:
    """Return the components of `config`, or raise InputError. It loads a dataset, but does not collect one.

    A sweep passes one `dataset_loader` for all of its jobs, and `shared_dataset` for those of one job batch.
    """
    config.validate_for_training()
    config, device = config.bind_user_objects(user_objects), devices.resolve_device(config.device)
    policy_factory = PolicyFactory(device, config.trust, user_objects)
    env, env_spec, columns = _build_env_and_data(config, device, user_objects, dataset_loader or DatasetLoader())

    pretrained_params = None
    if (features_name := config.features_policy_name) is not None:
        saved_policy = policy_factory.load_saved_policy("algo.features", features_name)
        validate_compatible_spaces(f"algo.features={features_name}", saved_policy, env_spec, compare_actions=False)
        config = config.model_copy(update={"network": saved_policy.network_config})
        # The saved observation space stays, because its bounds define the grid of tile, Fourier and RBF features.
        action_entries = {"actions": env_spec.to_dict()["actions"], "mask_source": env_spec.mask_source}
        env_spec = EnvSpec.from_dict(saved_policy.env_spec.to_dict() | action_entries)
        pretrained_params = {
            name.removeprefix("body."): value for name, value in saved_policy.network.state_dict().items()
        }

    network_fn = partial(
        build_network, config.network, env_spec, config.algo.get_output_spec(), devices.has_bfloat16(device)
    )
    is_custom_network = config.network.name == "custom"
    with torch.device("meta"):  # but a custom network may hold real tensors
        module = build_seeded_module(network_fn, 0, "cpu") if is_custom_network else network_fn()
    parameter_count = sum(parameter.numel() for parameter in module.parameters())
    resources.validate_network_memory(parameter_count, device)
    if config.eval.picture:
        validate_2d_observations(env_spec)
    if config.eval.clip:
        validate_renderable(config.env)
    network = (CustomApproximator if is_custom_network else Approximator)(network_fn, device, pretrained_params)

    init_from_error = None
    if config.init_from is not None:
        try:
            load_initial_policy(config, network, user_objects)
        except InputError as error:
            init_from_error = error
    dependencies = AgentDependencies(network, config.optimizer, env_spec, config.num_envs, env)
    if config.algo.is_prediction:
        with seed_global_rngs(config.seed, device):  # a policy's custom network may sample random numbers
            dependencies = _add_prediction_problem(config, dependencies, policy_factory)
    if config.algo.expected and (dependencies.exact_solution is None or config.data is not None):
        raise InputError("algo.expected=true needs a prediction algorithm on a finite MDP, and no data")

    dataset, dataset_collector = None, None
    if columns is not None:
        dataset = shared_dataset or _build_dataset(config, columns, dependencies.policy_pair)
    elif config.is_full_batch and config.algo.expected and dependencies.exact_solution:
        with device:
            dataset = shared_dataset or TransitionDataset(enumerate_transitions(dependencies.exact_solution))
    elif config.is_full_batch and env:
        dataset, dataset_collector = TransitionDataset({}), _build_collector(config, env, dependencies, policy_factory)
    if dataset is not None:
        dependencies = replace(
            dependencies, env=None, dataset=dataset, num_envs=1 if config.is_full_batch else config.num_envs
        )

    agent = config.algo.build_agent(dependencies)
    requirements = resources.estimate_resources(config, agent, dependencies, device)
    policies = dependencies.policy_pair or ([dataset_collector.behavior] if dataset_collector else [])
    build_stepper = None if dataset_collector else partial(_build_stepper, dependencies)
    if custom_code := inspect_custom_code(agent, dependencies, policies, build_stepper):
        agent = custom_code.wrap_agent(agent, dependencies)
        if custom_code.impurity and dataset_collector:
            dataset_collector = replace(dataset_collector, config=config.model_copy(update={"compile": False}))
    timeline = Timeline.from_config(config)
    return RunComponents(
        config,
        agent,
        dependencies,
        requirements,
        timeline,
        user_objects,
        dataset_collector,
        compute_input_checksums(config.model_dump(), user_objects),
        custom_code,
        init_from_error,
    )


def _build_stepper(dependencies: AgentDependencies, agent: Agent, transition_log_steps: int = 0) -> Stepper:
    if dependencies.env is None:
        return OfflineStepper(dependencies.num_envs)
    return OnlineStepper(agent, dependencies.env, transition_log_steps)


def _build_env_and_data(
    config: RunConfig, device: torch.device, user_objects: UserObjects, dataset_loader: DatasetLoader
) -> tuple[Environment | None, EnvSpec, Batch | None]:
    """Return the environment, the spec to learn in, and the logged transitions.

    The environment is None with env=none, and the transitions are None without `data`.
    """
    env = None
    if not (config.env.is_offline and config.data is not None):
        with device:
            env = config.env.build_env(config.num_envs)
    if config.data is None:
        assert env is not None
        return env, env.env_spec, None
    requires_actions = not config.algo.is_prediction or config.policy is not None
    env_spec = env.env_spec if env else None
    columns, env_spec = dataset_loader.load_columns(config.data, env_spec, device, requires_actions, user_objects)
    return env, env_spec, columns


def _add_prediction_problem(
    config: RunConfig, dependencies: AgentDependencies, policy_factory: PolicyFactory
) -> AgentDependencies:
    """Return `dependencies` with the two policies, and with the exact solution if the environment has a model."""
    problem = dependencies.env.exact_model if dependencies.env else None
    policy_pair = policy_factory.build_policy_pair(
        config.target_policy_spec, config.behavior_policy_spec, dependencies.env_spec, problem
    )
    if problem is None:
        has_monte_carlo_evaluation = config.eval.states and (config.data is None or config.policy is not None)
        if has_monte_carlo_evaluation and not config.env.is_reproducible():
            raise InputError(
                f"eval.states={config.eval.states} needs an environment that repeats its transitions for the same seed "
                "and actions; sample from self.np_random after super().reset(seed=seed), or set eval.states=0"
            )
        return replace(dependencies, policy_pair=policy_pair)
    exact_solution = solve_prediction_problem(problem, policy_pair, config.algo.gamma, policy_factory.device)
    return replace(dependencies, policy_pair=policy_pair, exact_solution=exact_solution)


def _build_collector(
    config: RunConfig, env: Environment, dependencies: AgentDependencies, policy_factory: PolicyFactory
) -> DatasetCollector:
    if dependencies.policy_pair:
        behavior = dependencies.policy_pair.behavior
    else:
        behavior = policy_factory.build_fixed_policy(config.behavior_policy_spec, env.env_spec)
    return DatasetCollector(config, env, behavior, policy_factory.device)


def _build_dataset(config: RunConfig, columns: Batch, policy_pair: PolicyPair | None) -> TransitionDataset:
    has_behavior_config = config.behaviour is not None
    uses_logged_probability = config.data is not None and config.policy is not None and not has_behavior_config
    with seed_global_rngs(0, columns["reward"].device):  # not `seed`, because vectorized runs share the dataset
        dataset = TransitionDataset(
            add_importance_ratios(columns, policy_pair, has_behavior_config, uses_logged_probability)
        )
        if config.data is not None and policy_pair:
            validate_coverage(dataset, policy_pair.target if config.policy or "rho" not in columns else None)
    return dataset
