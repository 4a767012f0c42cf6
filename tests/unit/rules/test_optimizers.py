import pytest
import torch

from deepvfa.rules.optimizers import clip_norm


@pytest.mark.parametrize(
    ("vector", "max_norm", "expected"),
    [([3.0, 4.0], 1, [0.6, 0.8]), ([3.0, 4.0], 9, [3, 4]), ([3.0, 4.0], torch.inf, [3, 4]), ([0.0, 0.0], 1, [0, 0])],
)
def test_clip_norm_returns_clipped_vector_and_original_norm(vector, max_norm, expected):
    clipped, norm = clip_norm(torch.tensor(vector), torch.tensor(max_norm))
    assert clipped.tolist() == pytest.approx(expected)
    assert norm == torch.tensor(vector).norm()
