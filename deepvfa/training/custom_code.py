"""Finds the custom code of a run, and tests before training whether it can be traced."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from deepvfa.agents import Agent, AgentDependencies
from deepvfa.agents.algorithms.custom import CustomRuleAgent, StatefulRuleAgent
from deepvfa.agents.algorithms.gradient_td import GradientTDAgent
from deepvfa.agents.custom_code import CustomCodeAgent
from deepvfa.agents.secondary import SecondNetworkWeights
from deepvfa.core.errors import InputError, get_first_line
from deepvfa.core.global_rng import seed_global_rngs, serialize_global_rngs
from deepvfa.core.spaces import EnvSpec, is_image_space
from deepvfa.engine import Engine, private_api
from deepvfa.engine.purity import find_impurity
from deepvfa.engine.python_state import PythonSnapshot, are_arrays_equal
from deepvfa.networks.attributes import get_attributes
from deepvfa.networks.custom import find_custom_network
from deepvfa.networks.custom_approximator import CustomApproximator
from deepvfa.policies.fixed import EpsilonGreedyPolicy, FixedPolicy
from deepvfa.training.loop import TrainingLoop
from deepvfa.training.stepper import Stepper

COMPARED_SEEDS = range(1, 6)  # several, because two seeds can make the same random choice
TRIAL_BATCH_SIZE = 3
PURITY_HINT = (
    "To trace it, keep state in a module's buffers or in a rule's init_state, and sample with nn.Dropout or a rule's "
    "state.sample_uniform; if this cannot affect results, set is_pure = True on the rule or the module."
)


class CustomCode(NamedTuple):
    """The result of `inspect_custom_code`."""

    roots: dict[str, object]  # the objects with custom code, by display name
    impurity: str | None  # why it must run eagerly, or None

    def wrap_agent(self, agent: Agent, dependencies: AgentDependencies) -> CustomCodeAgent:
        return CustomCodeAgent(agent, dependencies.network, self.roots, is_pure=self.impurity is None)

    def format_warning(self) -> str:
        return f"Custom code {self.impurity}, so it runs eagerly and unvectorized, which is slower. {PURITY_HINT}"


def inspect_custom_code(
    agent: Agent,
    dependencies: AgentDependencies,
    policies: Iterable[FixedPolicy],
    build_stepper: Callable[[Agent], Stepper] | None,
) -> CustomCode | None:
    """Return the custom code that `agent` and `policies` call, or None. Raises InputError if it cannot be trained.

    The trials leave no effect on the code's variables. `build_stepper` is None if `agent` cannot run yet.
    """
    network, device = dependencies.network, torch.device(dependencies.network.device)
    observations = _create_observations(dependencies.env_spec, device)
    roots: dict[str, object] = {"rule": agent.rule} if isinstance(agent, CustomRuleAgent) else {}
    trials: list[Callable[[], object]] = []
    seed_dependence = None
    if isinstance(network, CustomApproximator):
        roots["network"], seed_dependence = network.custom_network.module, _find_seed_dependence(network)
        theta = network.init_parameters(0)
        with PythonSnapshot(roots).restore_on_exit(), seed_global_rngs(0, device):
            _validate_network(network, agent, theta, observations)
        trials += [partial(_call_network, network, theta, observations, is_training) for is_training in (False, True)]
    for index, policy in enumerate(policies):
        if isinstance(policy, EpsilonGreedyPolicy) and isinstance(policy.network, CustomApproximator):
            roots["behaviour" if index else "policy"] = policy.network.custom_network.module
            trials.append(partial(policy.compute_probabilities, policy.params, observations))
    if isinstance(agent, StatefulRuleAgent):
        seed_dependence = seed_dependence or _find_rule_seed_dependence(agent, device)
    if not roots:
        return None

    private_api.import_dynamo()  # so that no trial observes the side effects of an import
    roots = {name: root for name, root in roots.items() if not getattr(root, "is_pure", False)}
    impurity = find_impurity(PythonSnapshot(roots), trials, device)
    if build_stepper and agent.is_traceable:
        trial_agent = CustomCodeAgent(agent, network, roots, is_pure=True)
        with closing(TrainingLoop([(trial_agent, 0)], build_stepper(trial_agent), Engine(device))) as loop:
            # In eager mode, this call only runs one step and one update, to find the shapes of their results.
            trial = partial(_try_update, loop.compile_programs, network)
            impurity = find_impurity(PythonSnapshot(roots), [trial], device) or impurity
    impurity = (impurity if roots else None) or seed_dependence
    if impurity and isinstance(network, CustomApproximator):
        network.mark_impure()
    return CustomCode(roots, impurity)


def _create_observations(env_spec: EnvSpec, device: torch.device) -> Tensor:
    """Return a batch of encoded observations, which differ unless they are state indices."""
    generator = torch.Generator().manual_seed(0)
    values = torch.rand(TRIAL_BATCH_SIZE, *env_spec.shape, generator=generator) * (not env_spec.is_discrete)
    if not env_spec.dtype.is_floating_point:  # the cells of a grid may be indices, so they stay 0 or 1
        values = 255 * values if is_image_space(env_spec.observations) else values.round()
    return values.to(device, env_spec.dtype)


def _call_network(network: CustomApproximator, theta: Tensor, observations: Tensor, is_training: bool) -> None:
    with network.bind_buffers(network.copy_buffers(), is_training):
        network(theta, observations)


def _validate_network(network: CustomApproximator, agent: Agent, theta: Tensor, observations: Tensor) -> None:
    """Call `network` in both modes, set its `mutable_names`, and raise InputError if `agent` cannot train it."""
    buffers, rng_states = network.copy_buffers(), serialize_global_rngs(network.device)
    tensors = network.unflatten_parameters(theta) | buffers
    snapshots = {name: PythonSnapshot({name: tensor}) for name, tensor in buffers.items()}
    for is_training in (False, True):
        with network.bind_buffers(buffers, is_training):
            outputs = network.call_module(tensors, observations)
        if outputs.requires_grad:
            raise InputError(
                "the network uses a trainable tensor other than through a registered attribute, such as from a list, "
                "a closure or a stored view; access it as self.NAME in forward, or set its requires_grad to False"
            )
    for name, tensor in buffers.items():
        if tensors[name].shape != tensor.shape or tensors[name].dtype != tensor.dtype:
            raise InputError(
                f"the network changes {name} from {tensor.dtype} {list(tensor.shape)} to {tensors[name].dtype} "
                f"{list(tensors[name].shape)}; keep its dtype and shape constant, or initialize it to None"
            )
        if tensors[name] is not tensor or snapshots[name].find_changed_variable():
            network.mutable_names.add(name)

    is_random = network.rng_name in network.mutable_names or serialize_global_rngs(network.device) != rng_states
    if is_random and isinstance(agent, GradientTDAgent):
        raise InputError(
            f"algo={agent.config.name} needs deterministic values, but the network samples random numbers, "
            "as dropout does; remove that, or use algo=td or algo=q_learning"
        )
    written_names = sorted(network.mutable_names - {network.rng_name})
    if written_names and isinstance(getattr(agent, "secondary_weights", None), SecondNetworkWeights):
        raise InputError(
            f"algo.rule=qrc_lambda trains two parameter vectors, which cannot share the network's {written_names[0]}; "
            "use a network that does not update its buffers, or algo=qrc"
        )


def _try_update(run_update: Callable[[], object], network: object) -> None:
    """Call `run_update`. Raises InputError if it fails with a `network` that writes to its buffers."""
    try:
        run_update()
    except (RuntimeError, ValueError) as error:
        if isinstance(error, InputError) or not (isinstance(network, CustomApproximator) and network.mutable_names):
            raise
        reason = get_first_line(error).partition(". ")[0]
        raise InputError(
            f"the network updates {min(network.mutable_names)}, and a trial update failed: {reason}. "
            "Use several samples per update and an algorithm with no eligibility traces, or use nn.LayerNorm"
        ) from error


def _find_seed_dependence(network: CustomApproximator) -> str | None:
    """Return a verb phrase if a Python attribute of `network` depends on the seed, or None.

    Raises InputError if a value that a checkpoint cannot store depends on it.
    """
    reference, reason = network.build_module(seed=0), None
    modules = [network.build_module(seed) for seed in COMPARED_SEEDS]  # first, as that may change shared variables
    attributes, expected_values = get_attributes(reference), _list_values(reference)
    for module in modules:
        for name, value in get_attributes(module).items():
            if name not in attributes or not are_arrays_equal(value, attributes[name]):
                reason = f"holds the random value '{name.partition('module.')[2]}' outside a buffer"
        with suppress(RuntimeError):  # the architectures differ, which the comparison reports
            module.load_state_dict(reference.state_dict())
        for (name, expected), (_, actual) in zip(expected_values, _list_values(module), strict=False):
            if not _are_values_equal(expected, actual):
                raise InputError(
                    f"the network's '{name}' differs each time it is built, and a checkpoint cannot store it; "
                    "hold random values as tensor attributes of the module"
                )
    return reason


def _find_rule_seed_dependence(agent: StatefulRuleAgent, device: torch.device) -> str | None:
    """Return a verb phrase if the rule's `init_state` stores a value outside its result, or None."""
    theta, snapshot = agent.network.init_parameters(1), PythonSnapshot({"rule": agent.rule})
    with snapshot.restore_on_exit(), device:
        agent.init_rule_entries(theta, 1)
        name = snapshot.find_changed_variable()
    return name and f"sets '{name}' in init_state"


def _list_values(module: nn.Module) -> Sequence[tuple[str, object]]:
    """Return the numbers, arrays and functions that `module` can reach, other than its parameters and buffers."""
    registered_ids = set(map(id, [*module.parameters(), *module.buffers()]))
    snapshot = PythonSnapshot({"network": find_custom_network(module)[1].module})
    values = [item for item in snapshot.values if id(item[1]) not in registered_ids]
    return [item for item in values if isinstance(item[1], Tensor | np.ndarray | int | float) or callable(item[1])]


def _are_values_equal(first: Any, second: Any) -> bool:
    if callable(first) or callable(second):
        return len({getattr(value, "__qualname__", type(value).__qualname__) for value in (first, second)}) == 1
    return are_arrays_equal(*(value if isinstance(value, Tensor) else np.asarray(value) for value in (first, second)))
