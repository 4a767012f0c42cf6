"""The workloads on which each library is timed: DQN with Adam and a constant epsilon."""

from dataclasses import dataclass

EPSILON = 0.05
TARGET_UPDATE_PERIOD = 1000
WARMUP_STEPS = 256
REPLAY_CAPACITY = 10_000
SOLVED_RETURN = 475  # the reward threshold of CartPole-v1


@dataclass(frozen=True)
class Workload:
    """The network, update schedule and environment of one row of the training speed table."""

    hidden_sizes: tuple[int, ...]
    batch_size: int
    update_count: int  # per `update_every` steps
    update_every: int
    env_counts: tuple[int, ...]  # each library is timed with each `num_envs`, and its fastest result is reported
    steps: int  # per seed; Stable-Baselines3 and SBX are timed on a twentieth of this
    baselines: tuple[str, ...] = ("sb3", "sbx", "rejax")
    seed_count: int = 1
    env: str = "CartPole-v1"  # a Gymnasium ID or the name of an Atari game
    quantile_count: int = 0  # a positive count selects QR-DQN

    @property
    def is_atari(self) -> bool:
        return "-v" not in self.env


WORKLOADS = {
    "online": Workload((64, 64), 32, 1, 1, env_counts=(1, 32), steps=128_000),
    "small": Workload((120, 84), 128, 1, 10, env_counts=(10, 160), steps=400_000),
    "zoo": Workload((256, 256), 64, 128, 256, env_counts=(1, 256), steps=51_200),
    "population": Workload((64, 64), 32, 1, 1, env_counts=(1, 32), steps=8_000, baselines=("rejax",), seed_count=32),
    "pong": Workload((512,), 32, 1, 4, env_counts=(16, 64), steps=25_600, baselines=("sb3", "sbx"), env="pong"),
    "lunar": Workload(
        (64, 64), 128, 1, 4, env_counts=(4, 32), steps=100_000, baselines=("sb3", "sbx"), env="LunarLander-v3"
    ),
    "wide": Workload((400, 300), 256, 1, 8, env_counts=(64,), steps=51_200, env="Acrobot-v1"),
    "qr_pong": Workload(
        (512,), 32, 1, 4, env_counts=(64,), steps=12_800, baselines=("sb3",), env="pong", quantile_count=200
    ),
    "seaquest": Workload((256,), 64, 1, 16, env_counts=(32,), steps=25_600, baselines=("sb3",), env="seaquest"),
}
