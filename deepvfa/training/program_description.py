"""Describes the step programs of a run without tracing them, so that a cache can return them."""

from deepvfa.training.components import RunComponents

# No step program reads these keys. Any effect that they have on it shows in the shapes of the state.
HOST_KEYS = {"seed", "steps", "device", "compile", "threads", "log_every", "progress", "resume", "eval"}


def describe_programs(components: RunComponents) -> str | None:
    """Return text that determines the step programs, or None if they depend on code or files outside the package."""
    config = components.config
    uses_saved_policy = config.policy or config.behaviour or config.features_policy_name
    if config.network.name == "custom" or config.algo.rule == "custom" or config.env.loads_file or uses_saved_policy:
        return None
    values = config.model_dump(exclude=HOST_KEYS)
    values |= {"algo": config.algo.get_static_values(), "optimizer": config.optimizer.get_static_values()}
    return repr((values, components.dependencies.env_spec.to_dict()))
