"""CartPole, Acrobot and MountainCar as tensor environments, with the same transitions as Gymnasium's."""

import math
import warnings
from dataclasses import replace
from typing import Literal

import gymnasium
import torch
from torch import Tensor

from deepvfa.core.spaces import EnvSpec
from deepvfa.envs.base import EnvConfig
from deepvfa.envs.host.vector import SerialVectorEnv
from deepvfa.envs.tensor.base import Dynamics, TensorEnvironment

# Gymnasium's Acrobot relies on a type promotion that NumPy has deprecated, which a user cannot change.
warnings.filterwarnings("ignore", r"np\.append converted", FutureWarning, r"gymnasium\.envs\.classic_control")

GRAVITY = 9.8


class CartPole(Dynamics):
    """Barto, Sutton and Anderson 1983, with Euler integration. State: position, velocity, angle, angular velocity."""

    state_size = 4
    supports_resampling = True
    FORCE, TOTAL_MASS, POLE_MASS, HALF_LENGTH, STEP_SECONDS = 10.0, 1.1, 0.1, 0.5, 0.02

    def sample_initial_state(self, uniform_samples: Tensor) -> Tensor:
        return 0.1 * uniform_samples - 0.05

    def step(self, state: Tensor, action: Tensor, rng_state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        _, velocity, angle, angular_velocity = state.unbind(-1)
        sin, cos = angle.sin(), angle.cos()
        mass_length_ratio = self.POLE_MASS * self.HALF_LENGTH / self.TOTAL_MASS
        applied_force_term = (2 * action - 1).to(state.dtype) * (self.FORCE / self.TOTAL_MASS)
        force_term = applied_force_term + mass_length_ratio * angular_velocity.square() * sin
        effective_length = 4 / 3 * self.HALF_LENGTH - mass_length_ratio * cos.square()
        angular_acceleration = (GRAVITY * sin - cos * force_term) / effective_length
        acceleration = force_term - mass_length_ratio * angular_acceleration * cos
        derivatives = torch.stack([velocity, acceleration, angular_velocity, angular_acceleration], -1)
        state = state + self.STEP_SECONDS * derivatives
        terminated = (state[:, 0].abs() > 2.4) | (state[:, 2].abs() > math.radians(12))
        return state, torch.ones_like(velocity), terminated


class MountainCar(Dynamics):
    """Moore 1990. State: position, velocity."""

    state_size = 2
    supports_resampling = True
    MIN_POSITION, MAX_POSITION, GOAL_POSITION, MAX_SPEED = -1.2, 0.6, 0.5, 0.07

    def sample_initial_state(self, uniform_samples: Tensor) -> Tensor:
        return torch.stack([0.2 * uniform_samples[:, 0] - 0.6, torch.zeros_like(uniform_samples[:, 1])], -1)

    def step(self, state: Tensor, action: Tensor, rng_state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        position, velocity = state.unbind(-1)
        velocity = velocity + 0.001 * (action - 1).to(state.dtype) - 0.0025 * (3 * position).cos()
        velocity = velocity.clamp(-self.MAX_SPEED, self.MAX_SPEED)
        position = (position + velocity).clamp(self.MIN_POSITION, self.MAX_POSITION)
        velocity = torch.where((position <= self.MIN_POSITION) & (velocity < 0), 0, velocity)
        terminated = (position >= self.GOAL_POSITION) & (velocity >= 0)
        return torch.stack([position, velocity], -1), -torch.ones_like(position), terminated


class Acrobot(Dynamics):
    """Sutton and Barto's equations, with one fourth-order Runge-Kutta step. State: two angles, two angular velocities.

    Both links have unit length, mass and moment of inertia, with the center of mass at the midpoint.
    """

    state_size = 4
    supports_resampling = True
    STEP_SECONDS, MAX_ANGULAR_SPEEDS = 0.2, (4 * math.pi, 9 * math.pi)

    def sample_initial_state(self, uniform_samples: Tensor) -> Tensor:
        return 0.2 * uniform_samples - 0.1

    def step(self, state: Tensor, action: Tensor, rng_state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        torque = (action - 1).to(state.dtype)
        k1 = self._compute_derivatives(state, torque)
        k2 = self._compute_derivatives(state + self.STEP_SECONDS / 2 * k1, torque)
        k3 = self._compute_derivatives(state + self.STEP_SECONDS / 2 * k2, torque)
        k4 = self._compute_derivatives(state + self.STEP_SECONDS * k3, torque)
        state = state + self.STEP_SECONDS / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        angles = [(state[:, link] + math.pi) % math.tau - math.pi for link in (0, 1)]
        angular_velocities = [
            state[:, 2 + link].clamp(-limit, limit) for link, limit in enumerate(self.MAX_ANGULAR_SPEEDS)
        ]
        terminated = -angles[0].cos() - (angles[0] + angles[1]).cos() > 1
        return torch.stack(angles + angular_velocities, -1), terminated.to(state.dtype) - 1, terminated

    def get_observation(self, state: Tensor) -> Tensor:
        upper_angle, lower_angle, upper_velocity, lower_velocity = state.unbind(-1)
        cos_sin = [upper_angle.cos(), upper_angle.sin(), lower_angle.cos(), lower_angle.sin()]
        return torch.stack([*cos_sin, upper_velocity, lower_velocity], -1)

    def state_from_observation(self, observation: Tensor) -> Tensor:
        angles = torch.atan2(observation[:, 1:4:2], observation[:, 0:4:2])
        return torch.cat([angles, observation[:, 4:]], -1)

    def _compute_derivatives(self, state: Tensor, torque: Tensor) -> Tensor:
        """Return the time derivative of `state` [E, 4]. `d1`, `d2`, `phi1` and `phi2` are the book's symbols."""
        upper_angle, lower_angle, upper_velocity, lower_velocity = state.unbind(-1)
        sin, cos = lower_angle.sin(), lower_angle.cos()
        d1, d2 = 3.5 + cos, 1.25 + cos / 2
        phi2 = GRAVITY / 2 * (upper_angle + lower_angle).sin()
        phi1 = 1.5 * GRAVITY * upper_angle.sin() - lower_velocity * (lower_velocity / 2 + upper_velocity) * sin + phi2
        net_torque = torque + d2 / d1 * phi1 - upper_velocity.square() * sin / 2 - phi2
        lower_acceleration = net_torque / (1.25 - d2.square() / d1)
        upper_acceleration = -(d2 * lower_acceleration + phi1) / d1
        return torch.stack([upper_velocity, lower_velocity, upper_acceleration, lower_acceleration], -1)


DYNAMICS: dict[str, Dynamics] = {"CartPole-v1": CartPole(), "Acrobot-v1": Acrobot(), "MountainCar-v0": MountainCar()}


class ClassicControlConfig(EnvConfig):
    has_tensor_copy = True

    name: Literal["classic_control"]
    id: Literal["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]

    def build_env(self, num_envs: int) -> TensorEnvironment:
        with gymnasium.make(self.id) as reference_env:
            env_spec = EnvSpec(reference_env.observation_space, reference_env.action_space)
        time_limit = gymnasium.spec(self.id).max_episode_steps
        assert time_limit is not None
        return TensorEnvironment(DYNAMICS[self.id], env_spec, num_envs, time_limit)

    def build_host_env(self, num_envs: int, time_limit: bool = True) -> SerialVectorEnv:
        """Return Gymnasium's implementation, without the wrappers that only check its use."""
        registration = replace(gymnasium.spec(self.id), order_enforce=False, disable_env_checker=True)
        return SerialVectorEnv(lambda: gymnasium.make(registration, None if time_limit else -1), num_envs)

    def build_render_env(self) -> SerialVectorEnv:
        return SerialVectorEnv(lambda: gymnasium.make(self.id, render_mode="rgb_array"), 1)

    def get_evaluation_metadata(self) -> dict[str, str]:
        return {"environment": self.id, "protocol": "gymnasium"}
