"""Random and human scores on 57 Atari games.

The scores are from DQN Zoo (google-deepmind/dqn_zoo, `atari_data.py`, Apache-2.0), measured with no-op starts
and a limit of 108,000 frames.
"""

import csv
from functools import cache
from pathlib import Path

STANDARD_PROTOCOLS = ("sticky", "noop")  # any deviation, such as max_frames or max_steps, extends the label


@cache
def load_atari_scores() -> dict[str, tuple[float, float]]:
    """Return (random score, human score) by game name."""
    with Path(__file__).with_name("atari_baselines.csv").open(encoding="utf-8") as file:
        return {row["game"]: (float(row["random"]), float(row["human"])) for row in csv.DictReader(file)}


def has_human_score(game: str, protocol: str) -> bool:
    """Return whether a score on `game` with the label `protocol` is comparable with the random and human scores."""
    return protocol in STANDARD_PROTOCOLS and game in load_atari_scores()


def compute_human_normalized_score(game: str, score: float) -> float:
    """Return `score` rescaled so that the random score of `game` is 0 and its human score is 1."""
    random_score, human_score = load_atari_scores()[game]
    return (score - random_score) / (human_score - random_score)
