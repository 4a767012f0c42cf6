"""The config of `env=none`, for runs that learn from a dataset only."""

from typing import Literal, NoReturn

from deepvfa.core.errors import InputError
from deepvfa.envs.base import EnvConfig


class OfflineEnvConfig(EnvConfig):
    is_offline = True

    name: Literal["none"]

    def build_env(self, num_envs: int) -> NoReturn:
        raise InputError("env=none requires a dataset, but data=null; set data=FILE.npz or select an environment")

    def build_host_env(self, num_envs: int, time_limit: bool = True) -> NoReturn:
        raise InputError("env=none has no environment to evaluate in; select one, such as env=cartpole")

    def get_evaluation_metadata(self) -> dict[str, str]:
        return {"environment": "logged data", "protocol": "none"}
