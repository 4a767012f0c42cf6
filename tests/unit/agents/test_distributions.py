import pytest
import torch

from deepvfa import rules
from deepvfa.agents.distributions import ScalarValue


@pytest.mark.parametrize("batch_size", [1, 2, 3, 7])
def test_scalar_target_matches_per_sample_loop(batch_size):
    torch.manual_seed(batch_size)
    reward, discount, q = torch.randn(batch_size), torch.rand(batch_size), torch.randn(batch_size, 3)
    bootstrap_outputs = rules.gather_action_outputs(q[..., None], q.argmax(-1))
    target = ScalarValue(rules.compute_squared_loss).compute_target(reward, discount, bootstrap_outputs)
    expected = torch.stack([reward[i] + discount[i] * max(q[i]) for i in range(batch_size)])
    torch.testing.assert_close(target, expected[:, None])
