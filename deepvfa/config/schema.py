"""The schema of a whole run, and the validation that involves more than one section."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, ValidationError, model_validator

from deepvfa.agents import AnyAlgorithmConfig, AnyOptimizerConfig
from deepvfa.agents.full_batch import FullBatchConfig
from deepvfa.config.errors import format_validation_error
from deepvfa.core.config_base import (
    BaseConfig,
    DimensionSize,
    Integer,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    UnitInterval,
)
from deepvfa.core.errors import InputError
from deepvfa.core.user_code import UserObjects, bind_user_object
from deepvfa.envs import AnyEnvConfig
from deepvfa.envs.tensor.finite import FiniteConfig
from deepvfa.evaluation.config import EvalConfig
from deepvfa.networks import AnyNetworkConfig
from deepvfa.networks.linear import LinearModelConfig
from deepvfa.policies.factory import PolicySpec

ATARI_C51_SUPPORT = {"v_min": -10.0, "v_max": 10.0}  # rewards are clipped to [-1, 1]
LUNAR_LANDER_C51_SUPPORT = {"v_min": -300.0, "v_max": 300.0}  # the last reward alone is -100 or 100
AUTO_N_STEP = 3


class ResumeConfig(BaseConfig):
    every_seconds: NonNegativeFloat
    replay: StrictBool


class RunConfig(BaseConfig):
    """conf/config.yaml explains each key."""

    algo: Annotated[AnyAlgorithmConfig, Field(discriminator="rule")]
    optimizer: Annotated[AnyOptimizerConfig, Field(discriminator="name")]
    network: Annotated[AnyNetworkConfig, Field(discriminator="name")]
    env: Annotated[AnyEnvConfig, Field(discriminator="name")]
    data: str | None
    init_from: str | None
    save_transitions: StrictBool
    trust: StrictBool
    resume: ResumeConfig
    policy: str | None
    behaviour: str | None
    policy_epsilon: UnitInterval
    behaviour_epsilon: UnitInterval
    steps: PositiveInt
    seed: Annotated[Integer, Field(ge=0, lt=2**63)]
    num_envs: DimensionSize
    device: Literal["auto", "cpu", "cuda"]
    compile: Literal["auto", True, False]
    threads: Annotated[Integer, Field(ge=0, le=1024)]
    log_every: PositiveInt
    progress: StrictBool
    divergence_limit: PositiveFloat
    eval: EvalConfig

    @model_validator(mode="before")
    @classmethod
    def _fill_dqn_defaults(cls, config_dict: dict[str, Any]) -> dict[str, Any]:
        """Fill the DQN defaults that depend on another section."""
        algo, env = config_dict.get("algo"), config_dict.get("env")
        if not (isinstance(algo, dict) and isinstance(env, dict)):
            return config_dict
        if algo.get("head") == "c51":
            support = ATARI_C51_SUPPORT if env.get("name") == "atari" else {}
            support = LUNAR_LANDER_C51_SUPPORT if env.get("id") == "LunarLander-v3" else support
            algo = algo | {key: value for key, value in support.items() if algo.get(key) is None}
        if algo.get("n_step") == "auto":
            algo = algo | {"n_step": AUTO_N_STEP if config_dict.get("data") is None else 1}
        return config_dict | {"algo": algo}

    @property
    def is_full_batch(self) -> bool:
        """Whether the algorithm iterates over a whole dataset, so that its curves and periods count iterations."""
        return isinstance(self.algo, FullBatchConfig)

    @property
    def collects_dataset(self) -> bool:
        """Whether it is a full-batch run that gets its dataset from the environment."""
        return self.is_full_batch and self.data is None

    @property
    def features_policy_name(self) -> str | None:
        """The saved policy, if any, whose network replaces the `network` section."""
        return self.algo.features if isinstance(self.algo, FullBatchConfig) else None

    @property
    def target_policy_spec(self) -> PolicySpec:
        return PolicySpec("policy", self.policy, self.policy_epsilon)

    @property
    def behavior_policy_spec(self) -> PolicySpec:
        return PolicySpec("behaviour", self.behaviour, self.behaviour_epsilon)

    def bind_user_objects(self, user_objects: UserObjects) -> Self:
        """Return a copy whose `algo`, `network` and `env` sections use their entries of `user_objects`."""
        sections = {key: bind_user_object(getattr(self, key), user_objects) for key in ("algo", "network", "env")}
        return self.model_copy(update=sections)

    def find_import_target(self) -> str | None:
        """Return the name of some code outside deepvfa that the run would import, or None."""
        import_targets = [
            self.env.find_import_target(),
            self.network.find_import_target() if self.network.name == "custom" else None,
            self.algo.find_import_target() if self.algo.rule == "custom" else None,
            "the networks of the policies that it loads" if self.trust else None,
        ]
        return next(filter(None, import_targets), None)

    def get_unused_keys(self) -> dict[str, str]:
        """Return the reason for each dotted key, or whole section, that this run does not read."""
        algo, network, has_data = self.algo, self.network, self.data is not None
        is_finite, is_offline = isinstance(self.env, FiniteConfig), self.env.is_offline
        has_rollouts = not (is_finite or is_offline or (has_data and self.policy is None))
        rules = [  # (whether the keys are unused, the keys, the reason)
            (self.policy in (None, "random"), "policy_epsilon", "policy is not a saved policy"),
            (self.behaviour in (None, "random"), "behaviour_epsilon", "behaviour is not a saved policy"),
            (has_data or not algo.has_replay, "resume.replay", "the run has no replay buffer"),
            (self.save_transitions, "resume.replay", "save_transitions=true always saves replay"),
            (self.is_full_batch, "log_every", f"algo={algo.name} logs every iteration"),
            (self.is_full_batch and (has_data or algo.expected), "steps num_envs", "the run collects no transitions"),
            (self.features_policy_name is not None, "network", "algo.features replaces the network"),
            (
                network.name == "mlp" and not network.hidden,
                "network.activation network.layer_norm",
                "network.hidden is empty",
            ),
            (
                getattr(self.env, "theta0", None) != getattr(network, "theta0", None),
                "env.theta0",
                "it is only the default of network.theta0, which network=linear has",
            ),
            (is_offline, "eval.episodes eval.max_steps", "env=none has no environment to evaluate in"),
            (algo.is_prediction, "eval.episodes eval.epsilon", f"algo={algo.name} is a prediction algorithm"),
            (not algo.is_prediction, "eval.states eval.rollouts", f"algo={algo.name} is a control algorithm"),
            (
                algo.is_prediction and not has_rollouts,
                "eval.states eval.rollouts eval.max_steps",
                "the errors of a finite MDP are exact" if is_finite else "rollouts need both env and policy",
            ),
        ]
        reasons = {key: reason for is_unused, keys, reason in rules if is_unused for key in keys.split()}
        return reasons | algo.get_unused_keys(has_data, isinstance(network, LinearModelConfig))

    def validate_for_training(self) -> None:
        """Raise InputError for a combination of sections that cannot be trained."""
        if self.save_transitions and (self.data is not None or (self.is_full_batch and self.algo.expected)):
            raise InputError("save_transitions=true has nothing to save, because the run steps no environment")
        if self.algo.is_prediction:
            if self.behaviour not in (None, "random") and self.behaviour_epsilon == 0:
                raise InputError("behaviour_epsilon=0 would omit actions that the policy takes; make it positive")
            if self.eval.clip:
                raise InputError(f"eval.clip=true is only for control algorithms, but algo={self.algo.name} predicts")
            return
        for key in ("policy",) if self.collects_dataset else ("policy", "behaviour"):
            if (value := getattr(self, key)) is not None:
                raise InputError(
                    f"{key}={value} is only for prediction algorithms, but algo={self.algo.name} learns its own policy"
                )


def validate_config(config_dict: dict[str, Any]) -> RunConfig:
    """Return `config_dict` as a `RunConfig`. Raises InputError for the first invalid key."""
    return validate_schema(RunConfig, config_dict)


def validate_new_config(config_dict: dict[str, Any], user_objects: UserObjects) -> RunConfig:
    """`validate_config` for a config that has the placeholders of `user_objects`."""
    if "rule" in user_objects and config_dict["algo"]["rule"] != "custom":
        raise InputError("rule=... needs algo=custom, or algo=custom_control")
    return validate_config(config_dict)


def validate_schema[Schema: BaseConfig](schema: type[Schema], config_dict: dict[str, Any], prefix: str = "") -> Schema:
    """Return `config_dict` as an instance of `schema`. Raises InputError, with `prefix` before the invalid key."""
    try:
        return schema.model_validate(config_dict)
    except ValidationError as error:
        raise InputError(prefix + format_validation_error(error.errors()[0], config_dict)) from None
