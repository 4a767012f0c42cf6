"""Times the custom rules in examples/, compiled, beside the built-in algorithms that they equal.

python benchmarks/custom_rules.py [key=value ...]
"""

import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from timing import measure_training_speed, print_table

REPEAT_COUNT = 3
COMMON_OVERRIDES = ["compile=true", "device=cpu", "steps=1000000", "eval.every=0", "eval.episodes=0", "eval.states=0"]
REPLAY_OVERRIDES = ["algo.lr=1e-3", "algo.replay_capacity=50000", "algo.warmup_steps=1000", "algo.update_every=16"]
# For each case: the overrides of both runs, of the built-in algorithm, and of the custom rule.
CASES = {
    "TDRC": (
        ["algo.lr=1e-3"],
        ["algo=tdrc"],
        ["algo=custom", "algo._target_=examples.tdrc.TDRC", "+algo.params.secondary_lr=1e-3"],
    ),
    "Q-learning with a target network": (
        [*REPLAY_OVERRIDES, "algo.batch_size=64", "algo.updates=1"],
        ["algo=dqn"],
        ["algo=custom_control", "algo._target_=examples.target_q_learning.TargetQLearning"],
    ),
}


def iter_rows() -> Iterator[list[str]]:
    for name, (shared_overrides, *variants) in CASES.items():
        overrides = ["env=cartpole", "network.hidden=[64,64]", *COMMON_OVERRIDES, *shared_overrides, *sys.argv[1:]]
        # The two variants alternate, so that a change in the machine's load affects both.
        rates = [[measure_training_speed(*variant, *overrides)[0] for variant in variants] for _ in range(REPEAT_COUNT)]
        builtin_rate, custom_rate = map(statistics.median, zip(*rates, strict=True))
        yield [name, f"{builtin_rate:,.0f}", f"{custom_rate:,.0f}", f"{custom_rate / builtin_rate:.0%}"]


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])  # for `examples`
    print_table(["Algorithm", "Built-in, steps/s", "Custom, steps/s", "Ratio"], iter_rows)
