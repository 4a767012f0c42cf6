"""Overrides for the tests that compare execution modes.

Tests that use the same sizes share one compiled program through the compilation cache, which saves a minute each.
"""

# Within 100 steps, warm-up ends, the target network is updated, the buffer wraps around and epsilon reaches its end.
SHORT_SCHEDULE_OVERRIDES = [
    "algo.warmup_steps=10",
    "algo.target_every=16",
    "algo.replay_capacity=64",
    "algo.epsilon_steps=50",
]
SMALL_ATARI_OVERRIDES = [
    "env=atari",
    "env.max_frames=40",
    "num_envs=4",
    "algo.update_every=2",
    "algo.batch_size=4",
    "algo.lr=0.05",
    "algo.epsilon_end=1",
    "network.hidden=[16]",
    "network.precision=float32",
    "optimizer=sgd",
]
