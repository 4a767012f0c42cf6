"""Time deepvfa, Stable-Baselines3, SBX and Rejax sequentially. Run this on an idle machine."""

import argparse
import math
import os
import re
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from api_benchmarks import iter_agent_rows, iter_lstd_rows
from timing import DEEPVFA_COMMAND, TRAIN_COMMAND, CommandResult, measure_training_speed, print_table, time_command
from workloads import EPSILON, REPLAY_CAPACITY, SOLVED_RETURN, TARGET_UPDATE_PERIOD, WARMUP_STEPS, WORKLOADS, Workload

BASELINE_SCRIPT = str(Path(__file__).resolve().with_name("baseline_libraries.py"))
LIBRARY_NAMES = {"deepvfa": "deepvfa", "sb3": "Stable-Baselines3", "sbx": "SBX", "rejax": "Rejax"}
TENSOR_ENVS = {"CartPole-v1": "cartpole", "Acrobot-v1": "acrobot"}
# Matches the mean return in the evaluation output of deepvfa and of Stable-Baselines3.
EVALUATION_PATTERN = re.compile(r"(?:Evaluation at step [\d,]+: |episode_reward=)([\d.]+)")
NO_EVALUATION_OVERRIDES = ["eval.episodes=0", "eval.states=0"]

# (workload name, num_envs, steps). Some step counts are on either side of a threshold of `compile=auto`.
SHORT_RUNS = [
    *(("online", 1, steps) for steps in (400, 500, 3000, 30_000, 31_000)),
    *(("small", 1, steps) for steps in (5000, 120_000, 121_000)),
    ("zoo", 1, 10_000),
    *(("lunar", 4, steps) for steps in (10_000, 121_000)),
    *(("pong", 16, steps) for steps in (1000, 3000)),
]

Rows = Iterator[list[str]]


def build_overrides(workload: Workload, num_envs: int, steps: int) -> list[str]:
    """Return the arguments of `deepvfa train` that run `workload` without evaluation."""
    if workload.is_atari:
        env_values = {"env": "atari", "env.game": workload.env}
    elif workload.env in TENSOR_ENVS:
        env_values = {"env": TENSOR_ENVS[workload.env]}
    else:
        env_values = {"env": "gymnasium", "env.id": workload.env}
    config_values = env_values | {
        **({"algo.head": "quantile", "algo.atoms": workload.quantile_count} if workload.quantile_count else {}),
        "network.hidden": list(workload.hidden_sizes),
        "network.layer_norm": False,
        "algo.batch_size": workload.batch_size,
        "algo.updates": workload.update_count,
        "algo.update_every": workload.update_every,
        "algo.target_every": TARGET_UPDATE_PERIOD,
        "algo.replay_capacity": REPLAY_CAPACITY,
        "algo.warmup_steps": WARMUP_STEPS,
        "algo.epsilon_start": EPSILON,
        "algo.epsilon_end": EPSILON,
        "algo.lr": 1e-4,
        "num_envs": num_envs,
        "steps": steps,
    }
    sweep_arguments = ["-m", f"seed=range({workload.seed_count})"] if workload.seed_count > 1 else []
    return [*sweep_arguments, *(f"{key}={value}" for key, value in config_values.items()), *NO_EVALUATION_OVERRIDES]


def measure_deepvfa_speed(workload: Workload, num_envs: int, device: str, *overrides: str) -> tuple[float, float]:
    """Return deepvfa's steps/s and peak megabytes on `workload` in compiled mode."""
    workload_overrides = build_overrides(workload, num_envs, WARMUP_STEPS + workload.steps)
    return measure_training_speed(*workload_overrides, "compile=true", f"device={device}", *overrides)


def time_baseline(baseline_python: str, *arguments: object) -> CommandResult:
    """Run and measure baseline_libraries.py with `arguments`, in the interpreter `baseline_python`."""
    return time_command([baseline_python, BASELINE_SCRIPT, *map(str, arguments)])


def iter_speed_rows(workload_names: list[str], baseline_python: str, device: str) -> Rows:
    """Yield each library's best steps/s on each workload, and compare deepvfa with the fastest baseline."""
    for name in workload_names:
        workload = WORKLOADS[name]
        best_results = {}  # library -> (steps/s, num_envs, peak megabytes)
        for library in ("deepvfa", *workload.baselines):
            for num_envs in workload.env_counts:
                if library == "deepvfa":
                    speed, peak_megabytes = measure_deepvfa_speed(workload, num_envs, device)
                else:
                    result = time_baseline(baseline_python, "speed", library, name, num_envs, device)
                    speed, peak_megabytes = float(result.output_lines[-1][1]), result.peak_megabytes
                if not math.isnan(speed):
                    best_results[library] = max(best_results.get(library, (0, 0, 0)), (speed, num_envs, peak_megabytes))
        cells = {library: f"{speed:,.0f} ({num_envs})" for library, (speed, num_envs, _) in best_results.items()}
        deepvfa_speed, _, deepvfa_megabytes = best_results["deepvfa"]
        baseline_speed, _, baseline_megabytes = max(best_results[library] for library in workload.baselines)
        yield [
            f"`{name}`",
            *(cells.get(library, "") for library in LIBRARY_NAMES),
            f"{deepvfa_speed / baseline_speed:.2f}",
            f"{deepvfa_megabytes:,.0f} / {baseline_megabytes:,.0f}",
        ]


def iter_replay_rows(device: str) -> Rows:
    """Yield the steps/s on `pong` without and with prioritized replay and 3-step returns."""
    measure_speed = partial(measure_deepvfa_speed, WORKLOADS["pong"], 64, device, "steps=13056")
    uniform_speed, _ = measure_speed()
    yield ["DQN", f"{uniform_speed:,.0f}", ""]
    speed, _ = measure_speed("algo.prioritized=true", "algo.n_step=3")
    yield ["With prioritized replay and 3-step returns", f"{speed:,.0f}", f"{1 - speed / uniform_speed:.0%}"]


def iter_algorithm_rows(device: str) -> Rows:
    """Yield the steps/s of each algorithm family in each execution mode.

    No baseline library implements most of these, so eager mode is the reference. Nothing was tuned for these sizes.
    """
    for algo in ("td", "monte_carlo", "sarsa_lambda", "greedy_gq", "qrc", "rainbow", "pqn"):
        overrides = [f"algo={algo}", "network.hidden=[48,40]", "num_envs=24", f"device={device}"]
        (compiled_speed, peak_megabytes), (traced_speed, _), (eager_speed, _) = (
            measure_training_speed(*overrides, *NO_EVALUATION_OVERRIDES, f"compile={compile_value}", f"steps={steps}")
            for compile_value, steps in [(True, 192_000), ("auto", 38_400), (False, 7680)]
        )
        speed_cells = (f"{speed:,.0f}" for speed in (compiled_speed, traced_speed, eager_speed))
        yield [f"`{algo}`", *speed_cells, f"{compiled_speed / eager_speed:.0f}", f"{peak_megabytes:,.0f}"]


def iter_gradient_td_rows(device: str) -> Rows:
    """Yield the microseconds per update, including the environment steps between updates."""
    mlp_overrides = "algo=tdc num_envs=1 optimizer=sgd network.activation=tanh network.layer_norm=false algo.lr=1e-4"
    atari_overrides = (
        "env=atari num_envs=32 algo.update_every=32 algo.updates=8 algo.replay_capacity=0 algo.warmup_steps=32"
    )
    cases = {
        "`tdc`, 64-64 tanh, batch size 1": (f"{mlp_overrides} compile=true steps=200000", 1),
        "The same, eager": (f"{mlp_overrides} compile=false steps=2000", 1),
        **{
            f"`{algo}`, Nature network, batch size 32": (
                f"algo={algo} {atari_overrides} compile=true steps=1024",
                8 / 32,
            )
            for algo in ("td", "tdc", "q_learning", "greedy_gq")
        },
    }
    for label, (overrides, updates_per_step) in cases.items():
        speed, _ = measure_training_speed(*overrides.split(), *NO_EVALUATION_OVERRIDES, f"device={device}")
        yield [label, f"{1e6 / speed / updates_per_step:,.0f}"]


def parse_evaluations(result: CommandResult) -> list[tuple[float, float]]:
    """Return (seconds since the start, mean return) for each evaluation in the output of `result`."""
    return [
        (seconds, float(match[1]))
        for seconds, line in result.output_lines
        if (match := EVALUATION_PATTERN.search(line))
    ]


def iter_time_to_solve_rows(baseline_python: str) -> Rows:
    """Yield the median seconds over three seeds to reach `SOLVED_RETURN` and to exit, and the final returns."""
    command = [*TRAIN_COMMAND, "device=cpu"]
    time_command(command)  # fills the compilation cache
    cases = {
        "deepvfa, warm cache": lambda seed: time_command([*command, f"seed={seed}"]),
        "deepvfa, cold cache": lambda seed: time_command([*command, f"seed={seed}"], cold_cache=True),
        "Stable-Baselines3": lambda seed: time_baseline(baseline_python, "solve", seed, 50_000),
    }
    for label, time_seed in cases.items():
        results = [time_seed(seed) for seed in range(3)]
        curves = [parse_evaluations(result) for result in results]
        solve_seconds = [
            min((seconds for seconds, mean_return in curve if mean_return >= SOLVED_RETURN), default=math.inf)
            for curve in curves
        ]
        yield [
            label,
            f"{statistics.median(solve_seconds):.1f}",
            f"{statistics.median(result.seconds for result in results):.1f}",
            ", ".join(f"{curve[-1][1]:.0f}" for curve in curves),
        ]


def iter_short_run_rows(baseline_python: str) -> Rows:
    """Yield the seconds from process start to exit for each of `SHORT_RUNS`."""
    for name, num_envs, steps in SHORT_RUNS:
        command = [*TRAIN_COMMAND, *build_overrides(WORKLOADS[name], num_envs, steps), "device=cpu"]
        cold_result = time_command(command, cold_cache=True)
        baseline_result = time_baseline(baseline_python, "run", name, num_envs, steps)
        warm_cell = ""
        if "Compiling" in str(cold_result.output_lines):
            time_command([*command, "steps=1", "compile=true"])  # fills the compilation cache
            warm_cell = f"{time_command(command).seconds:.1f}"
        yield [f"`{name}`, {steps:,} steps", f"{cold_result.seconds:.1f}", warm_cell, f"{baseline_result.seconds:.1f}"]


def iter_sweep_rows(baseline_python: str) -> Rows:
    """Yield the seconds and peak megabytes of sweeps and of the other commands.

    Stable-Baselines3 runs one seed, and its time is extrapolated to 32 seeds distributed over all cores.
    """
    workload = WORKLOADS["population"]
    command = [*TRAIN_COMMAND, *build_overrides(workload, 32, 100_000), "eval.episodes=10", "device=cpu"]
    single_seed_seconds = time_baseline(baseline_python, "run", "online", 32, 100_000).seconds
    baseline_seconds = single_seed_seconds * workload.seed_count / os.cpu_count()
    yield ["32 seeds of `online`, 100,000 steps: Stable-Baselines3, scaled", f"{baseline_seconds:.0f}", ""]
    for label, cold_cache in [("cold cache", True), ("warm cache", False)]:
        result = time_command(command, cold_cache=cold_cache)
        yield [f"The same: deepvfa with evaluation, {label}", f"{result.seconds:.1f}", f"{result.peak_megabytes:,.0f}"]
    with tempfile.TemporaryDirectory() as working_directory:
        sweep_arguments = ["-m", "seed=range(128)", "algo.lr=1e-4,2e-4,3e-4,5e-4,1e-3,2e-3,3e-3,5e-3", "steps=1600"]
        commands = {
            "1,024 jobs of 1,600 steps": [*TRAIN_COMMAND, *sweep_arguments, "device=cpu", "hydra.sweep.dir=sweep"],
            "`deepvfa report` on them": [*DEEPVFA_COMMAND, "report", "sweep"],
            "`deepvfa resume` on them, with all jobs finished": [*DEEPVFA_COMMAND, "resume", "sweep"],
            "`deepvfa resume` of one job, for 16 more steps": [*DEEPVFA_COMMAND, "resume", "sweep/0", "steps=1616"],
            "`deepvfa evaluate dqn_cartpole --video`": [*DEEPVFA_COMMAND, "evaluate", "dqn_cartpole", "--video"],
            "`deepvfa --help`": [*DEEPVFA_COMMAND, "--help"],
        }
        for label, command in commands.items():
            result = time_command(command, working_directory)
            yield [label, f"{result.seconds:.2f}", f"{result.peak_megabytes:,.0f}"]


def measure_baseline_call_seconds(baseline_python: str) -> list[float]:
    """Return the seconds that Stable-Baselines3 takes to act, evaluate, save and load."""
    return [float(seconds) for seconds in time_baseline(baseline_python, "use").output_lines[-1][1].split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers",
        dest="baseline_python",
        required=True,
        help="a Python interpreter that has baseline-requirements.txt installed",
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", nargs="+", help="the names of the workloads and other tables to run")
    arguments = parser.parse_args()
    baseline_python, device = str(Path(arguments.baseline_python).absolute()), arguments.device
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"

    tables = {
        "replay": (["`pong`", "Steps/s", "Slowdown"], partial(iter_replay_rows, device)),
        "families": (
            ["CartPole, steps/s", "Compiled", "Traced", "Eager", "Compiled / eager", "Peak MB"],
            partial(iter_algorithm_rows, device),
        ),
        "gtd": (["Gradient TD", "Microseconds per update"], partial(iter_gradient_td_rows, device)),
        "lstd": (["Transitions", "LSTD, seconds", "Matrix multiplications, seconds", "Ratio"], iter_lstd_rows),
        "solving": (
            ["CartPole", f"Seconds to {SOLVED_RETURN}", "Seconds to exit", "Final scores"],
            partial(iter_time_to_solve_rows, baseline_python),
        ),
        "start": (
            ["Seconds to exit", "Cold cache", "Warm cache", LIBRARY_NAMES["sb3"]],
            partial(iter_short_run_rows, baseline_python),
        ),
        "sweeps": (["Command", "Seconds", "Peak MB"], partial(iter_sweep_rows, baseline_python)),
        "agent": (
            ["Milliseconds", "deepvfa", LIBRARY_NAMES["sb3"], "Ratio"],
            lambda: iter_agent_rows(measure_baseline_call_seconds(baseline_python)),
        ),
    }
    valid_names = [*WORKLOADS, *tables]
    selected_names = arguments.only or valid_names
    if unknown_names := set(selected_names) - set(valid_names):
        parser.error(
            f"--only {unknown_names.pop()} is not a workload or table; expected one of {', '.join(valid_names)}"
        )
    if workload_names := [name for name in WORKLOADS if name in selected_names]:
        header = [
            "Steps/s (environments)",
            *LIBRARY_NAMES.values(),
            "Ratio to the fastest baseline",
            "Peak MB, deepvfa / that baseline",
        ]
        print_table(header, partial(iter_speed_rows, workload_names, baseline_python, device))
    for name in selected_names:
        if name in tables:
            print_table(*tables[name])


if __name__ == "__main__":
    main()
