"""Run a baseline library for benchmark.py, in the baselines' virtual environment.

Commands:
  speed LIBRARY WORKLOAD NUM_ENVS DEVICE   print steps per second, or nan if LIBRARY does not support the workload
  run WORKLOAD NUM_ENVS STEPS              train Stable-Baselines3 for STEPS steps; the caller times the process
  use                                      print Stable-Baselines3's seconds to act, evaluate, save and load
  solve SEED STEPS                         train Stable-Baselines3 on CartPole, and print its evaluations
"""

import importlib
import math
import sys
import time

from workloads import EPSILON, REPLAY_CAPACITY, TARGET_UPDATE_PERIOD, WARMUP_STEPS, WORKLOADS, Workload


def measure_sb3_speed(library: str, workload: Workload, num_envs: int, device: str, untimed_steps: int = 0) -> float:
    """Return the steps/s of Stable-Baselines3, or of SBX, which has the same interface.

    If `untimed_steps` is positive, only train for that many steps, and return NaN.
    """
    import torch
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

    if workload.is_atari:
        # On the CPU, the updates occupy all cores, so subprocesses would not help.
        vec_env_class = SubprocVecEnv if device == "cuda" else None
        env = VecFrameStack(
            make_atari_env(f"ale_py:{workload.env.title()}NoFrameskip-v4", num_envs, seed=0, vec_env_cls=vec_env_class),
            4,
        )
    else:
        # More threads slow down a small network.
        torch.set_num_threads(1 if workload.hidden_sizes[0] < 256 else torch.get_num_threads())
        env = make_vec_env(workload.env, num_envs, seed=0)
    train_frequency = max(1, workload.update_every // num_envs)
    module = importlib.import_module(
        "sb3_contrib" if workload.quantile_count else {"sb3": "stable_baselines3", "sbx": "sbx"}[library]
    )
    policy_kwargs = {"net_arch": list(workload.hidden_sizes)}
    if workload.is_atari:
        policy_kwargs = (
            {}
            if workload.hidden_sizes == (512,)
            else {"features_extractor_kwargs": {"features_dim": workload.hidden_sizes[0]}}
        )
    model = (module.QRDQN if workload.quantile_count else module.DQN)(
        "CnnPolicy" if workload.is_atari else "MlpPolicy",
        env,
        batch_size=workload.batch_size,
        buffer_size=REPLAY_CAPACITY,
        learning_starts=WARMUP_STEPS,
        train_freq=train_frequency,
        gradient_steps=train_frequency * num_envs * workload.update_count // workload.update_every,
        target_update_interval=TARGET_UPDATE_PERIOD,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        policy_kwargs=policy_kwargs | ({"n_quantiles": workload.quantile_count} if workload.quantile_count else {}),
        seed=0,
        device=device,
    )
    if untimed_steps:
        model.learn(untimed_steps)
        return math.nan
    model.learn(2 * WARMUP_STEPS)  # SBX compiles here
    initial_steps, start_time = model.num_timesteps, time.perf_counter()
    model.learn(workload.steps // 20, reset_num_timesteps=False)
    return (model.num_timesteps - initial_steps) / (time.perf_counter() - start_time)


def measure_rejax_speed(workload: Workload, num_envs: int) -> float:
    """Return the steps/s of Rejax summed over seeds, or NaN if it cannot match the update schedule."""
    import jax
    import rejax

    updates_per_step, remainder = divmod(num_envs * workload.update_count, workload.update_every)
    if remainder:  # Rejax updates after every step of its environments
        return math.nan
    algorithm = rejax.DQN.create(
        env=workload.env,
        agent="QNetwork",
        agent_kwargs={"activation": "relu"},
        num_envs=num_envs,
        num_epochs=updates_per_step,
        batch_size=workload.batch_size,
        buffer_size=REPLAY_CAPACITY,
        fill_buffer=0,  # timing starts at the first step, so there must be no warm-up without updates
        target_update_freq=TARGET_UPDATE_PERIOD,
        eps_start=EPSILON,
        eps_end=EPSILON,
        ddqn=False,
        total_timesteps=workload.steps,
        eval_freq=workload.steps,
        skip_initial_evaluation=True,
    )
    network = algorithm.agent.clone(hidden_layer_sizes=workload.hidden_sizes)
    algorithm = algorithm.replace(eval_callback=lambda *_: (), agent=network)
    keys = jax.random.split(jax.random.PRNGKey(0), workload.seed_count)
    train = jax.vmap(algorithm.train) if workload.seed_count > 1 else lambda keys: algorithm.train(keys[0])
    compiled_train = jax.jit(train).lower(keys).compile()
    start_time = time.perf_counter()
    jax.block_until_ready(compiled_train(keys))
    return workload.seed_count * workload.steps / (time.perf_counter() - start_time)


def solve_cartpole(seed: int, steps: int) -> None:
    """Train Stable-Baselines3 with the hyperparameters of RL Baselines3 Zoo, and print its evaluations."""
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    model = DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=2.3e-3,
        batch_size=64,
        buffer_size=100_000,
        learning_starts=1000,
        target_update_interval=10,
        train_freq=256,
        gradient_steps=128,
        exploration_fraction=0.16,
        exploration_final_eps=0.04,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
        device="cpu",
    )
    eval_callback = EvalCallback(make_vec_env("CartPole-v1", 10, seed=seed + 1), n_eval_episodes=10, eval_freq=5000)
    model.learn(steps, callback=eval_callback)


def print_call_seconds() -> None:
    """Print the seconds per call for the calls that `api_benchmarks.iter_agent_rows` times, on a 64-64 network."""
    import tempfile
    import timeit

    import gymnasium
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    model = DQN("MlpPolicy", "MountainCar-v0", device="cpu").learn(200)
    observation = gymnasium.make("MountainCar-v0").reset()[0]
    with tempfile.TemporaryDirectory() as output_directory:
        calls = [
            lambda: model.predict(observation, deterministic=True),
            lambda: evaluate_policy(model, make_vec_env("MountainCar-v0", 20), 20),
            lambda: model.save(f"{output_directory}/model"),
            lambda: DQN.load(f"{output_directory}/model", device="cpu"),
        ]
        print(*(min(timeit.repeat(call, number=5, repeat=5)) / 5 for call in calls))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["speed", "rejax", workload_name, num_envs, _]:
            print(measure_rejax_speed(WORKLOADS[workload_name], int(num_envs)))
        case ["speed", library, workload_name, num_envs, device]:
            print(measure_sb3_speed(library, WORKLOADS[workload_name], int(num_envs), device))
        case ["run", workload_name, num_envs, steps]:
            measure_sb3_speed("sb3", WORKLOADS[workload_name], int(num_envs), "cpu", untimed_steps=int(steps))
        case ["solve", seed, steps]:
            solve_cartpole(int(seed), int(steps))
        case ["use"]:
            print_call_seconds()
        case _:
            sys.exit(__doc__)
