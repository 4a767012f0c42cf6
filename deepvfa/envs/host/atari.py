"""Atari games on ale-py's native vector environment."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, field_validator

from deepvfa.core.config_base import Integer
from deepvfa.core.errors import format_suggestion
from deepvfa.core.spaces import EnvSpec
from deepvfa.envs.base import EnvConfig, HostVectorEnv, StepResult
from deepvfa.envs.host.adapter import HostEnvAdapter

FRAME_STACK = 4
UNLIMITED_FRAMES = 2**30
STANDARD_SETTINGS = {"frame_skip": 4, "max_frames": 108_000}  # other values are added to the protocol label


@dataclass(frozen=True)
class AtariProtocol:
    """The emulator settings that `env.protocol` selects."""

    sticky_probability: float  # probability that the emulator repeats the previous action
    noop_max: int  # maximum number of no-op actions after a reset
    terminal_on_life_loss: bool  # losing a life sets `terminated`, but does not reset the game


PROTOCOLS = {
    "sticky": AtariProtocol(0.25, noop_max=0, terminal_on_life_loss=False),  # Machado et al. 2018
    "noop": AtariProtocol(0.0, noop_max=30, terminal_on_life_loss=True),  # Mnih et al. 2015
}


class AtariHostEnv(HostVectorEnv):
    """A `HostVectorEnv` whose emulators run on ale-py's threads between `step_async` and `step_wait`."""

    def __init__(
        self, game: str, num_envs: int, protocol: AtariProtocol, frame_skip: int, max_frames: int, **image_kwargs: Any
    ) -> None:
        import ale_py  # imported lazily: registering its games would slow the startup of non-Atari runs

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._protocol = protocol
        self._games = ale_py.vector_env.AtariVectorEnv(
            game,
            num_envs,
            num_threads=min(num_envs, torch.get_num_threads()),  # by default, ale-py uses every core
            autoreset_mode="SameStep",
            stack_num=FRAME_STACK,
            frameskip=frame_skip,
            maxpool=frame_skip > 1,
            max_num_frames_per_episode=max_frames,
            repeat_action_probability=protocol.sticky_probability,
            noop_max=protocol.noop_max and protocol.noop_max + 1,  # ale-py's bound is exclusive
            use_fire_reset=False,
            # `step_wait` handles reward clipping and life loss: ale-py's `reward_clipping` discards the raw reward,
            # `episodic_life` restarts the game, and `life_loss_info` corrupts the final observation.
            reward_clipping=False,
            **image_kwargs,
        )
        self.env_spec = EnvSpec(self._games.single_observation_space, self._games.single_action_space, FRAME_STACK)
        self._lives = np.zeros(num_envs, np.int32)

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        observation, info = self._games.reset(seed=np.array(seeds) % 2**31)
        self._lives = info["lives"].copy()
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        if actions.min() < 0 or actions.max() >= self.env_spec.num_actions:  # ale-py would hang indefinitely
            raise ValueError(f"actions must lie in 0..{self.env_spec.num_actions - 1}, but got {actions}")
        self._games.send(actions)

    def step_wait(self) -> StepResult[np.ndarray]:
        observation, raw_reward, game_over, truncated, info = self._games.recv()
        done = game_over | truncated
        terminated = game_over
        if self._protocol.terminal_on_life_loss:
            terminated = game_over | (~done & (info["lives"] < self._lives))
            self._lives = info["lives"].copy()
        final_observation = info.get("final_obs", observation)
        return StepResult(observation, final_observation, raw_reward.clip(-1, 1), raw_reward, terminated, done)

    def close(self) -> None:
        del self._games  # ale-py stops its threads only when the object is deallocated


class AtariRenderEnv(AtariHostEnv):
    """A `RenderableEnv` for Atari.

    ale-py's vector environment cannot render, so a second emulator receives the same seeds and actions, and its
    full-resolution RGB observations are the frames.
    """

    def __init__(self, game: str, protocol: AtariProtocol, frame_skip: int, max_frames: int) -> None:
        super().__init__(game, 1, protocol, frame_skip, max_frames)
        self._rgb_env = AtariHostEnv(
            game, 1, protocol, frame_skip, max_frames, grayscale=False, img_height=210, img_width=160
        )

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        self._rgb_frames = self._rgb_env.reset(seeds)
        return super().reset(seeds)

    def step_async(self, actions: np.ndarray) -> None:
        super().step_async(actions)
        self._rgb_env.step_async(actions)

    def step_wait(self) -> StepResult[np.ndarray]:
        self._rgb_frames = self._rgb_env.step_wait().observation
        return super().step_wait()

    def render(self) -> np.ndarray:
        return self._rgb_frames[0, -1].copy()

    def close(self) -> None:
        super().close()
        self._rgb_env.close()


class AtariConfig(EnvConfig):
    name: Literal["atari"]
    game: str
    protocol: Literal["sticky", "noop"]
    frame_skip: Annotated[Integer, Field(ge=1, le=100)]
    max_frames: Annotated[Integer, Field(ge=1, lt=2**31)]

    @property
    def atari_game(self) -> str:
        return self.game

    @field_validator("game")
    @classmethod
    def _validate_game(cls, game: str) -> str:
        """Return the ROM id that matches `game`, ignoring case, spaces and underscores."""
        from ale_py import ALEInterface, roms

        rom_ids = {name.replace("_", ""): name for name in roms.get_all_rom_ids()}
        normalized_name = re.sub(r"[_ ]", "", game).lower()
        if normalized_name in rom_ids:
            rom_path = roms.get_rom_path(rom_ids[normalized_name])
            if not (rom_path and ALEInterface.isSupportedROM(rom_path)):  # loading it would terminate the process
                raise ValueError("needs two players, which ale-py does not support")
            return rom_ids[normalized_name]
        # A Gymnasium id is rejected, not converted: it implies a protocol, which could conflict with env.protocol.
        base_name = re.sub(r"^ale/|(noframeskip|deterministic)?-v\d+$", "", normalized_name)
        raise ValueError(f"is not an Atari game{format_suggestion(base_name, rom_ids.values())}")

    def build_env(self, num_envs: int) -> HostEnvAdapter:
        with closing(self.build_host_env(1)) as host_env:
            return HostEnvAdapter(self.build_host_env, host_env.env_spec, num_envs)

    def build_host_env(self, num_envs: int, time_limit: bool = True) -> AtariHostEnv:
        max_frames = self.max_frames if time_limit else UNLIMITED_FRAMES
        return AtariHostEnv(self.game, num_envs, PROTOCOLS[self.protocol], self.frame_skip, max_frames)

    def build_render_env(self) -> AtariRenderEnv:
        return AtariRenderEnv(self.game, PROTOCOLS[self.protocol], self.frame_skip, self.max_frames)

    def get_evaluation_metadata(self) -> dict[str, str]:
        overrides = [
            f"{key}={getattr(self, key)}" for key, value in STANDARD_SETTINGS.items() if getattr(self, key) != value
        ]
        return {"environment": self.game, "protocol": ", ".join([self.protocol, *overrides])}
