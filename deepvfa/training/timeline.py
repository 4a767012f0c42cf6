"""How a run counts its progress: in environment steps, or in iterations for a full-batch algorithm."""

from dataclasses import dataclass
from typing import Literal, Self

from deepvfa.agents.full_batch import FullBatchConfig
from deepvfa.config.schema import RunConfig


@dataclass(frozen=True)
class Timeline:
    unit: Literal["step", "iteration"]
    total: int  # the count at which the run ends
    periods: tuple[int, ...]  # the loop returns to the trainer at each multiple of these

    @classmethod
    def from_config(cls, config: RunConfig) -> Self:
        if isinstance(config.algo, FullBatchConfig):
            return cls("iteration", config.algo.iterations, (1,))
        return cls("step", config.steps, tuple(filter(None, (config.log_every, config.eval.every))))

    def get_next_boundary(self, count: int, warmup_steps: int) -> int:
        """Return the first count above `count` that ends a period, the warm-up or the run."""
        boundaries = [self.total, warmup_steps, *((count // period + 1) * period for period in self.periods)]
        return min(boundary for boundary in boundaries if boundary > count)

    def format_count(self, count: int) -> str:
        """Return text such as "step 1,000"."""
        return f"{self.unit} {count:,}"
