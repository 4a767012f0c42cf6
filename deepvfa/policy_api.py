"""Evaluating and exporting a trained policy from Python. `deepvfa evaluate` and `deepvfa export` call these."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from scipy.special import stdtrit

from deepvfa.config.compose import compose_config, parse_overrides
from deepvfa.config.override_values import format_overrides
from deepvfa.config.overrides import apply_overrides
from deepvfa.config.schema import RunConfig, validate_config
from deepvfa.config.user_objects import build_placeholder_overrides, ignore_run_time_state, pop_user_objects
from deepvfa.core.atari_scores import compute_human_normalized_score, has_human_score
from deepvfa.core.errors import InputError, build_untrusted_code_error
from deepvfa.core.global_rng import seed_global_rngs
from deepvfa.core.locking import lock_process_state
from deepvfa.core.rng import derive_seeds
from deepvfa.core.user_code import USER_OBJECT_PREFIX, UserObjects
from deepvfa.engine.device import configure_torch_runtime
from deepvfa.evaluation.rollout import evaluate_episodes, get_episode_seeds
from deepvfa.evaluation.video import render_episode, validate_renderable, write_video
from deepvfa.policies.export import write_program
from deepvfa.policies.factory import validate_compatible_spaces
from deepvfa.policies.trained import NetworkSource, Policy, load
from deepvfa.runs.atomic_io import convert_write_errors
from deepvfa.training.run import Run

OVERRIDABLE_KEYS = ("env", "eval.epsilon", "eval.episodes", "eval.max_steps", "seed")

PolicySource = Policy | Run | str | PathLike[str]


@dataclass(frozen=True)
class PolicyEvaluation:
    """The episodes of a policy, and the conditions under which it played them."""

    mean: float
    interval: tuple[float, float]  # the 95% Student's t interval of the mean; NaN for one episode
    returns: np.ndarray  # [episodes]
    environment: str
    protocol: str
    epsilon: float
    success_rate: float | None  # if the environment returns info["is_success"]
    human_normalized_score: float | None  # for complete Atari games under a standard protocol
    video_paths: list[Path]


@lock_process_state()
def evaluate_policy(
    policy: PolicySource,
    env: str | Callable[[], gymnasium.Env] | None = None,
    episodes: int = 20,
    *overrides: str,
    videos: int = 0,
    video_directory: str | PathLike[str] = "videos",
    network: NetworkSource | None = None,
    trust: bool = False,
    **settings: Any,
) -> PolicyEvaluation:
    """Evaluate `policy` on seeds that training never used, and record the first `videos` episodes.

    `env` is a choice such as "cartpole", or a function that makes an environment. By default it is that of training.
    `overrides` and `settings` may set `env.*`, `eval.epsilon`, `eval.max_steps` and `seed`. `network` and `trust` are
    those of `load`.
    """
    name = "policy" if isinstance(policy, Policy) else Path(_get_path(policy)).resolve().stem
    policy = _load_policy(policy, network, trust)
    policy.validate_action_values()
    leading_settings = {"eval.episodes": episodes} | ({} if env is None else {"env": env})
    user_objects = pop_user_objects(leading_settings)
    all_overrides = [*format_overrides(leading_settings), *overrides, *format_overrides(settings)]
    config = _build_eval_config(policy, all_overrides, user_objects, trust)
    if not 0 <= videos <= config.eval.episodes or not config.eval.episodes:
        raise InputError(
            "episodes should be at least 1, and videos from 0 up to it, "
            f"but they are {config.eval.episodes} and {videos}"
        )
    validate_compatible_spaces(f"the policy {name}", policy, config.env.build_env(1).env_spec, compare_actions=True)
    seed, video_directory = derive_seeds(config.seed, "after training")[0], Path(video_directory).expanduser()
    if video_paths := _find_unused_paths(video_directory, name, videos):
        validate_renderable(config.env)
        with convert_write_errors(video_directory):
            video_directory.mkdir(parents=True, exist_ok=True)
    with configure_torch_runtime(1), seed_global_rngs(seed), ignore_run_time_state(user_objects):
        result = evaluate_episodes(policy, config.env, config.eval, seed)
        for video_path, episode_seed in zip(video_paths, get_episode_seeds(seed, config.eval), strict=False):
            with convert_write_errors(video_path):
                write_video(render_episode(policy, config.env, config.eval, episode_seed), video_path)
    returns, mean, game = np.array(result["returns"]), result["mean"], config.env.atari_game
    is_normalized = game is not None and has_human_score(game, result["protocol"])
    return PolicyEvaluation(
        mean=mean,
        interval=compute_mean_interval(returns),
        returns=returns,
        environment=result["environment"],
        protocol=result["protocol"],
        epsilon=result["epsilon"],
        success_rate=result.get("success_rate"),
        human_normalized_score=compute_human_normalized_score(game, mean) if game and is_normalized else None,
        video_paths=video_paths,
    )


@lock_process_state()
def export_policy(
    policy: PolicySource, path: str | PathLike[str], *, network: NetworkSource | None = None, trust: bool = False
) -> str:
    """Write `policy` to `path` (.pt2 or .onnx) as a program that runs without deepvfa. Return its signature as text."""
    return write_program(_load_policy(policy, network, trust), Path(path).expanduser())


def compute_mean_interval(samples: np.ndarray) -> tuple[float, float]:
    """Return the 95% Student's t interval for the mean of `samples`."""
    count = len(samples)
    margin = stdtrit(count - 1, 0.975) * samples.std(ddof=1) / count**0.5 if count > 1 else math.nan
    return float(samples.mean() - margin), float(samples.mean() + margin)


def _get_path(source: Run | str | PathLike[str]) -> str | PathLike[str]:
    return source.path if isinstance(source, Run) else source


def _load_policy(source: PolicySource, network: NetworkSource | None, trust: bool) -> Policy:
    return source if isinstance(source, Policy) else load(_get_path(source), network, trust)


def _build_eval_config(policy: Policy, overrides: Sequence[str], user_objects: UserObjects, trust: bool) -> RunConfig:
    """Return the config of `policy` with `overrides`, and with the environment in `user_objects` if there is one."""
    config_dict = validate_config(policy.config).model_dump()
    if user_objects:
        group_override, id_override = build_placeholder_overrides("env", user_objects["env"])
        keeps_env_settings = config_dict["env"].get("id", "").startswith(USER_OBJECT_PREFIX)  # such as its wrappers
        overrides = [*([] if keeps_env_settings else [group_override]), id_override, *overrides]
    parsed_overrides = parse_overrides(overrides)
    if "env" in parsed_overrides:  # a different environment, which the user names and therefore trusts
        env_overrides = [override for override in overrides if override.lstrip("+").startswith("env")]
        config_dict["env"], trust = compose_config(env_overrides)[0]["env"], True
        parsed_overrides = {key: value for key, value in parsed_overrides.items() if not key.startswith("env")}
    apply_overrides(config_dict, parsed_overrides, OVERRIDABLE_KEYS)
    config = validate_config(config_dict).bind_user_objects(user_objects)
    if not trust and (import_target := config.env.find_import_target()):
        raise build_untrusted_code_error(import_target)
    if config.env.is_offline:
        raise InputError("this policy was trained on data with env=none; name an environment, as in env=cartpole")
    return config


def _find_unused_paths(directory: Path, stem: str, count: int) -> list[Path]:
    """Return `count` paths `directory`/`stem`-N.mp4 that do not exist, so that no video is overwritten."""
    candidates = (directory / f"{stem}-{index}.mp4" for index in itertools.count(1))
    return list(itertools.islice((path for path in candidates if not path.exists()), count))
