"""Finite MDPs as tensor environments. The observation is the state index."""

from abc import abstractmethod
from typing import Literal

import gymnasium
import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.analysis import FiniteMDP
from deepvfa.analysis.linear import validate_features
from deepvfa.core.arrays import read_npz, validate_array_names
from deepvfa.core.config_base import Float
from deepvfa.core.rng import sample_uniform
from deepvfa.core.spaces import EnvSpec
from deepvfa.envs.base import EnvConfig
from deepvfa.envs.problem import PredictionProblem
from deepvfa.envs.tensor.base import NO_TIME_LIMIT, Dynamics, TensorEnvHostAdapter, TensorEnvironment


class FiniteDynamics(Dynamics):
    """Samples the transitions of `mdp`. The state [E, 1] is the state index, as a float."""

    state_size = 1
    supports_resampling = True

    def __init__(self, mdp: FiniteMDP) -> None:
        self._num_states = mdp.num_states
        self._start_cdf, self._transition_cdf, self._rewards = (
            torch.tensor(table, dtype=torch.get_default_dtype())
            for table in (mdp.start.cumsum(), mdp.transitions.cumsum(-1), mdp.rewards)
        )

    def sample_initial_state(self, uniform_samples: Tensor) -> Tensor:
        return rules.sample_categorical(self._start_cdf[None], uniform_samples[:, 0]).to(uniform_samples.dtype)[:, None]

    def step(self, state: Tensor, action: Tensor, rng_state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        index = state[:, 0].long()
        next_index = rules.sample_categorical(
            self._transition_cdf[index, action], sample_uniform(rng_state, len(action))
        )
        terminated = next_index >= self._num_states
        next_state = torch.where(terminated, index, next_index).to(state.dtype)[:, None]
        return next_state, self._rewards[index, action, next_index], terminated


class FiniteEnvironment(TensorEnvironment):
    """The tensor environment of a `PredictionProblem`, which is its `exact_model`."""

    def __init__(self, problem: PredictionProblem, num_envs: int) -> None:
        mdp, discrete = problem.mdp, gymnasium.spaces.Discrete
        env_spec = EnvSpec(discrete(mdp.num_states), discrete(mdp.num_actions), state_features=problem.features)
        time_limit = 1 if problem.independent_states else NO_TIME_LIMIT
        super().__init__(FiniteDynamics(mdp), env_spec, num_envs, time_limit, exact_model=problem)


class FiniteConfig(EnvConfig):
    """The base class of finite MDP configs. A subclass implements `build_problem`."""

    theta0: list[Float] | None = None  # initial parameters of network=linear, read by conf/network/linear.yaml

    @abstractmethod
    def build_problem(self) -> PredictionProblem: ...

    def build_env(self, num_envs: int) -> FiniteEnvironment:
        return FiniteEnvironment(self.build_problem(), num_envs)

    def build_host_env(self, num_envs: int, time_limit: bool = True) -> TensorEnvHostAdapter:
        return TensorEnvHostAdapter(self.build_env(num_envs), time_limit)

    def get_evaluation_metadata(self) -> dict[str, str]:
        config_dict = self.model_dump(exclude={"theta0"})
        name = config_dict.pop("name")
        parameters = [f"{key}={value}" for key, value in config_dict.items()]
        return {"environment": name, "protocol": ", ".join(["finite", *parameters])}


class FiniteFileConfig(FiniteConfig):
    """A finite MDP loaded from the .npz file `env.file`."""

    loads_file = True

    name: Literal["finite"]
    file: str

    def build_problem(self) -> PredictionProblem:
        arrays = read_npz(self.file, f"env.file={self.file}")
        validate_array_names(
            arrays, ("transitions", "rewards"), ("start", "features", "policy", "behaviour"), self.file
        )
        mdp = FiniteMDP(arrays["transitions"], arrays["rewards"], arrays.get("start"))
        features = validate_features(arrays["features"], mdp.num_states) if "features" in arrays else None
        policy, behaviour = (
            mdp.validate_policy(arrays[name], name) if name in arrays else None for name in ("policy", "behaviour")
        )
        return PredictionProblem(mdp, features, policy, behaviour)
