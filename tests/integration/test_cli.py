"""`deepvfa train`: its output, its exit code and its use of the compiler."""

import re
import runpy
import sys

import pytest
import torch

from deepvfa.runs.checkpoint import Checkpoint
from tests.support import REPOSITORY_ROOT
from tests.support.summaries import read_all_summaries

pytestmark = pytest.mark.slow

SHORT_OVERRIDES = [
    "steps=300",
    "num_envs=4",
    "algo.update_every=4",
    "algo.warmup_steps=100",
    "eval.episodes=1",
    "device=cpu",
]


@pytest.mark.compile
def test_default_command_solves_cartpole(run_cli_subprocess, tmp_path):
    result = run_cli_subprocess("train")
    assert result.returncode == 0, result.stderr
    (summary,) = read_all_summaries(tmp_path / "runs")
    assert summary["compiled"]
    assert summary["scores"]["final"]["mean"] >= 475
    assert "steps/s" in result.stderr and "left" in result.stderr
    assert not re.search("(?i)warning|deprecat|leak|traceback|CUDA", result.stderr.replace(str(tmp_path), ""))
    assert "\r" not in result.stderr and "\x1b" not in result.stderr


def test_sweep_prints_no_warning(run_cli_subprocess):
    """Forward-mode differentiation, Gymnasium's Acrobot and Hydra's sweeps each involve a deprecated interface."""
    result = run_cli_subprocess("train", "-m", "algo=greedy_gq", "env=acrobot", *SHORT_OVERRIDES, "eval.max_steps=5")
    assert result.returncode == 0
    assert not re.search("Warning|deprecated|leaked", result.stderr), result.stderr


@pytest.mark.compile
def test_cached_and_rebuilt_programs_are_bitwise_identical(run_cli_subprocess, tmp_path):
    empty_caches = {"DEEPVFA_CACHE": str(tmp_path / "cache"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    overrides = ["steps=20000", "eval.episodes=1", "device=cpu", "compile=true"]  # the default command's program
    logs = {
        name: run_cli_subprocess("train", *overrides, f"hydra.run.dir={name}", **environment_variables).stderr
        for name, environment_variables in [("built", {}), ("cached", {}), ("rebuilt", empty_caches)]
    }
    assert "Compiling" in logs["rebuilt"] and "Compiling" not in logs["cached"]
    assert [summary["compiled"] for summary in read_all_summaries(tmp_path)] == [True] * 3
    first_state, *other_states = (Checkpoint.from_path(path).state for path in tmp_path.glob("*/checkpoints/final.pt"))
    torch.testing.assert_close(other_states, [first_state, first_state], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        # Inductor runs until it needs the C++ compiler.
        pytest.param(
            ["compile=true"], "The step function cannot be compiled", id="compile_true", marks=pytest.mark.compile
        ),
        pytest.param(
            ["num_envs=1", "network.hidden=[448,448]", "algo.warmup_steps=300"],
            "No C++ compiler",
            id="compile_auto",
        ),
    ],
)
def test_run_finishes_with_one_warning_without_compiler(overrides, warning, run_cli_subprocess, tmp_path):
    environment_variables = {"CXX": str(tmp_path / "no-compiler"), "DEEPVFA_CACHE": str(tmp_path / "cache")}
    # With this threshold, 300 calls are enough only for a large network.
    script = "from deepvfa.training import resources; resources.MIN_CALLS_TO_COMPILE //= 50; import deepvfa.__main__"
    arguments = ["train", *SHORT_OVERRIDES, *overrides, "progress=false"]
    result = run_cli_subprocess(*arguments, program=["-c", script], **environment_variables)
    assert result.returncode == 0
    assert result.stderr.startswith(warning) and result.stderr.count("\n") == 1, result.stderr
    (summary,) = read_all_summaries(tmp_path)
    assert (summary["status"], summary["compiled"]) == ("finished", False)


# pytest would keep a warning out of stderr. Garbage collection can warn about the resources of earlier tests.
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize(
    "overrides", ["algo.gama=0.9", "algo.gamma=1.5", "env=gymnasium env.id=Pendulum-v1", "device=cuda"]
)
def test_invalid_override_prints_single_line_error_and_creates_no_run(overrides, run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = run_cli("train", *overrides.split())
    assert result.code == 2
    assert result.err.startswith("deepvfa: ") and result.err.count("\n") == 1
    assert not list(tmp_path.glob("runs/*"))


def test_invalid_game_prints_single_line_error_in_new_process(run_cli_subprocess, tmp_path):
    """Imports and the emulator's banner print only once per process."""
    result = run_cli_subprocess("train", "env=atari", "env.game=pongg")
    assert result.returncode == 2
    assert result.stderr.startswith("deepvfa: ") and result.stderr.count("\n") == 1
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.gpu
@pytest.mark.compile
@pytest.mark.parametrize("sweep_arguments", [[], ["-m", "seed=0,1", "hydra.launcher.workers=1"]], ids=["run", "sweep"])
def test_cpu_compilation_prints_no_cuda_traceback_on_gpu_machine(sweep_arguments, run_cli_subprocess, tmp_path):
    script = "import deepvfa.engine.cpu_aot as cpu_aot; cpu_aot.MIN_TORCH_VERSION = '2'; import deepvfa.__main__"
    arguments = ["train", *sweep_arguments, *SHORT_OVERRIDES, "compile=true"]
    result = run_cli_subprocess(*arguments, program=["-c", script], DEEPVFA_CACHE=str(tmp_path / "cache"))
    assert result.returncode == 0 and "Traceback" not in result.stderr and "CUDA" not in result.stderr, result.stderr
    assert {summary["compiled"] for summary in read_all_summaries(tmp_path)} == {True}


def test_diverged_run_exits_with_code_1(tmp_path, monkeypatch, capfd):
    overrides = [*SHORT_OVERRIDES, "optimizer=sgd", "algo.max_grad_norm=null", "algo.lr=1e9"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train.py", *overrides])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(str(REPOSITORY_ROOT / "scripts" / "train.py"), run_name="__main__")
    assert exit_info.value.code == 1
    assert "Diverged between steps 100 and 300" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "expected"), [(["--help"], "deepvfa train"), (["train", "--help"], "gamma: 0.99")]
)
def test_help_does_not_import_pytorch(arguments, expected, run_cli_subprocess):
    result = run_cli_subprocess(*arguments, program=["-X", "importtime", "-m", "deepvfa"])
    assert expected in result.stdout
    assert "argparse" in result.stderr and "torch" not in result.stderr
