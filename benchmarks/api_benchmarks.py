"""The tables of benchmark.py that time calls to the Python API."""

import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import numpy as np
import torch

import deepvfa
from deepvfa.config.schema import validate_config
from deepvfa.engine.device import configure_torch_runtime
from deepvfa.evaluation.rollout import evaluate_episodes
from deepvfa.runs.checkpoint import Checkpoint

FEATURE_COUNT = 512
CHUNK_SIZE = 8192


def measure_matmul_seconds(row_count: int) -> float:
    """Return the seconds to accumulate Z^T Y and Z^T r over `row_count` rows, using preallocated chunks."""
    z, y = torch.randn(2, CHUNK_SIZE, FEATURE_COUNT, dtype=torch.float64)
    matrix, vector = z.T @ y, z[0].clone()
    chunk_count = row_count // CHUNK_SIZE
    start_time = time.perf_counter()
    for _ in range(chunk_count):
        matrix.addmm_(z.T, y)
        vector.addmv_(z.T, y[:, 0].contiguous())
    return (time.perf_counter() - start_time) * row_count / (chunk_count * CHUNK_SIZE)


def measure_lstd_seconds(row_count: int) -> float:
    """Return the seconds to train LSTD on `row_count` rows, including data validation, the solve and file output."""
    rng = np.random.default_rng(0)
    features = rng.random((row_count + 1, FEATURE_COUNT), np.float32)
    data = {"observation": features[:-1], "next_observation": features[1:], "reward": rng.random(row_count)}
    with tempfile.TemporaryDirectory() as run_directory:
        start_time = time.perf_counter()
        data["terminated"] = rng.random(row_count) < 0.01
        deepvfa.train(algo="lstd", data=data, progress=False, run_dir=run_directory)
        return time.perf_counter() - start_time


def iter_lstd_rows() -> Iterator[list[str]]:
    """Yield the seconds of LSTD and of its matrix multiplications alone, for two dataset sizes."""
    measure_lstd_seconds(1000)  # triggers the lazy imports
    for row_count in (100_000, 1_000_000):
        lstd_seconds, matmul_seconds = measure_lstd_seconds(row_count), measure_matmul_seconds(row_count)
        yield [f"{row_count:,}", f"{lstd_seconds:.2f}", f"{matmul_seconds:.2f}", f"{lstd_seconds / matmul_seconds:.2f}"]


def iter_agent_rows(baseline_call_seconds: list[float]) -> Iterator[list[str]]:
    """Yield the milliseconds to act, evaluate, save and load, next to `baseline_call_seconds` for the same calls.

    The agent is an untrained 64-64 network on MountainCar, so every episode takes 200 steps.
    """
    with tempfile.TemporaryDirectory() as run_directory, configure_torch_runtime(1):
        overrides = ["env=mountain_car", "network.normalize=false", "network.layer_norm=false", "eval.episodes=20"]
        run = deepvfa.train(*overrides, steps=200, progress=False, run_dir=run_directory)
        agent, observation = deepvfa.load(run.path), gymnasium.make("MountainCar-v0").reset()[0]
        config, checkpoint = validate_config(agent.config), Checkpoint.from_path(run.path / "checkpoints" / "final.pt")
        calls = {
            "`agent.act`": lambda: agent.act(observation),
            "Evaluating 20 episodes": lambda: evaluate_episodes(agent, config.env, config.eval, seed=0),
            "Saving a checkpoint": lambda: checkpoint.save_to_path(Path(run_directory, "copy.pt")),
            "`deepvfa.load`": lambda: deepvfa.load(run.path),
        }
        for (label, call), baseline_seconds in zip(calls.items(), baseline_call_seconds, strict=True):
            seconds = min(timeit.repeat(call, number=5, repeat=5)) / 5
            yield [label, f"{1e3 * seconds:.3g}", f"{1e3 * baseline_seconds:.3g}", f"{baseline_seconds / seconds:.2f}"]
