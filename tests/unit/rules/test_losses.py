import torch
import torch.nn.functional as F

from deepvfa import rules


def test_huber_loss_matches_torch_and_clips_gradient():
    error = torch.linspace(-3, 3, 13)
    torch.testing.assert_close(rules.compute_huber_loss(error), F.huber_loss(error, torch.zeros(13), reduction="none"))
    gradient = torch.func.grad(lambda error: rules.compute_huber_loss(error).sum())(error)
    torch.testing.assert_close(gradient, error.clamp(-1, 1))
