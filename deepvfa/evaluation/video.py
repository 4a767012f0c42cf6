"""Renders episodes, and encodes them as MP4 or GIF."""

import io
import itertools
import os
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from deepvfa.core.transition import Observation
from deepvfa.envs.base import EnvConfig, RenderableEnv
from deepvfa.evaluation.config import EvalConfig
from deepvfa.evaluation.rollout import build_action_fn, build_q_fn, iter_rollout_steps
from deepvfa.policies.trained import Policy

FRAMES_PER_SECOND = 30
MAX_GIF_FRAMES, MAX_GIF_SIDE_PIXELS, GIF_FRAME_MILLISECONDS = 300, 256, 30


def _build_headless_render_env(env_config: EnvConfig) -> RenderableEnv:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # pygame then needs neither a display nor a sound card
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    return env_config.build_render_env()


def validate_renderable(env_config: EnvConfig) -> None:
    """Render one frame, to raise InputError before any work starts if the environment cannot."""
    with closing(_build_headless_render_env(env_config)) as env:
        env.reset([0])
        env.render()


def render_episode(
    policy: Policy, env_config: EnvConfig, eval_config: EvalConfig, seed: int
) -> Generator[np.ndarray, None, None]:
    """Yield the uint8 frames [H, W, 3] of the episode of `policy` that starts from `seed`."""
    action_fn, pending_frames = build_action_fn(build_q_fn(policy), eval_config.epsilon, [seed]), []

    def render_and_select_actions(observation: Observation, is_active: np.ndarray) -> np.ndarray:
        pending_frames.append(env.render())  # before the step, because the last step resets the environment
        return action_fn(observation, is_active)

    with closing(_build_headless_render_env(env_config)) as env:
        for _ in iter_rollout_steps(render_and_select_actions, env, [seed], eval_config.max_steps):
            yield pending_frames.pop()


def write_video(frames: Iterable[np.ndarray], path: Path) -> None:
    """Stream `frames` to `path` as H.264 in MP4, which every player supports."""
    import imageio_ffmpeg

    frames = iter(frames)
    first_frame = next(frames)
    encoder = imageio_ffmpeg.write_frames(
        str(path.resolve()),
        first_frame.shape[1::-1],
        fps=FRAMES_PER_SECOND,
        macro_block_size=2,
        ffmpeg_log_level="error",
    )
    with closing(encoder):
        encoder.send(None)
        for frame in itertools.chain([first_frame], frames):
            encoder.send(np.ascontiguousarray(frame))


def encode_gif(frames: Iterable[np.ndarray]) -> bytes:
    """Return the first `MAX_GIF_FRAMES` of `frames` as a small GIF, which TensorBoard plays as an image."""
    images = []
    for frame in itertools.islice(frames, MAX_GIF_FRAMES):
        images.append(Image.fromarray(frame))
        images[-1].thumbnail((MAX_GIF_SIDE_PIXELS, MAX_GIF_SIDE_PIXELS))
    file = io.BytesIO()
    images[0].save(file, "GIF", save_all=True, append_images=images[1:], duration=GIF_FRAME_MILLISECONDS, loop=0)
    return file.getvalue()
