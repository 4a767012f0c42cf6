import torch

from deepvfa import rules


def test_discounted_sums_match_recursion(float64):
    values, decays, z = torch.randn(150, 2), torch.rand(150) * (torch.rand(150) > 0.1), torch.ones(2)
    for value, decay, actual in zip(values, decays, rules.compute_discounted_sums(values, decays, z), strict=True):
        z = decay * z + value
        torch.testing.assert_close(actual, z)
