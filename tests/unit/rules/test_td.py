import pytest
import torch

from deepvfa import rules


@pytest.mark.parametrize("batch_size", [1, 2, 3, 7])
def test_gather_action_values_matches_per_sample_indexing(batch_size):
    torch.manual_seed(batch_size)
    q, action = torch.randn(batch_size, 3), torch.randint(3, (batch_size,))
    assert rules.gather_action_values(q, action).tolist() == [q[i, action[i]].item() for i in range(batch_size)]
