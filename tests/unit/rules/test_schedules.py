import torch

from deepvfa import rules


def test_linear_schedule_interpolates_and_clamps():
    steps = torch.tensor([-5, 0, 25, 100, 900])
    values = rules.compute_linear_schedule(1.0, torch.tensor(0.2), steps, torch.tensor(100))
    torch.testing.assert_close(values, torch.tensor([1, 1, 0.8, 0.2, 0.2]))
