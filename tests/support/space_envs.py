"""An environment with any spaces, random observations and random action masks, which records what it returns."""

import copy
import itertools

import gymnasium
import numpy as np
from gymnasium import spaces

VECTOR = spaces.Box(-1, 1, (3,))
DICT_OF_GRIDS = spaces.Dict(
    image=spaces.Box(0, 255, (5, 4, 3), np.uint8),
    nested=spaces.Dict(board=spaces.Box(0, 1, (4, 4), bool), direction=spaces.Discrete(3, start=1)),
    vector=VECTOR,
)


def list_actions(space):
    """Return every action of `space`, in row-major order."""
    if isinstance(space, spaces.Discrete):
        return list(range(space.start, space.start + space.n))
    sizes, starts = (np.full(space.shape, 2), 0) if isinstance(space, spaces.MultiBinary) else (space.nvec, space.start)
    return [np.reshape(values, space.shape) + starts for values in itertools.product(*map(range, sizes.flat))]


class RecordingEnv(gymnasium.Env):
    """It fails on an invalid action. Episodes alternately terminate, with an empty mask, and are truncated."""

    def __init__(self, observation_space=VECTOR, action_space=None, source="info", transitions=None):
        """`source` is where the mask is given, or None. Each step appends a dict to `transitions`."""
        self.action_space = action_space or spaces.Discrete(6)
        self._actions, self._source = list_actions(self.action_space), source
        self._sampled_space = copy.deepcopy(observation_space)
        self.observation_space = observation_space
        if source == "observation":
            mask_space = spaces.MultiBinary(len(self._actions))
            self.observation_space = spaces.Dict(action_mask=mask_space, observation=observation_space)
        if source == "method":
            self.action_masks = lambda: self._mask
        self.transitions = [] if transitions is None else transitions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._sampled_space.seed(int(self.np_random.integers(2**31)))
        self._step_count, self._terminates = 0, self.np_random.random() < 0.5
        return self._sample_state(is_terminal=False)

    def step(self, action):
        assert self.action_space.contains(action)
        index = next(index for index, candidate in enumerate(self._actions) if np.array_equal(candidate, action))
        assert self._mask[index], f"action {action} is invalid under {self._mask}"
        transition = {"observation": self._observation, "action_mask": self._mask, "action": index}
        self._step_count += 1
        is_done = self._step_count == 4
        terminated = bool(is_done and self._terminates)
        observation, info = self._sample_state(terminated)
        self.transitions.append(transition | {"next_observation": observation, "next_action_mask": self._mask})
        return observation, float(self.np_random.random()), terminated, is_done and not terminated, info

    def _sample_state(self, is_terminal):
        count = len(self._actions)
        self._mask = (self.np_random.permutation(count) < 2) & (not is_terminal) | (self._source is None)
        self._observation = self._sampled_space.sample()
        if self._source == "observation":
            self._observation = {"action_mask": self._mask.astype(np.int8), "observation": self._observation}
        return self._observation, {"action_mask": self._mask.astype(np.int8)} if self._source == "info" else {}
