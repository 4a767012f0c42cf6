import pytest
import torch

from deepvfa import rules
from tests.support.rainbow import compute_reference_projection


@pytest.mark.parametrize("reward", [-50, -2, 0, 0.3, 1, 50])
@pytest.mark.parametrize("discount", [0, 0.5, 1])
def test_categorical_target_conserves_mass_on_atoms_and_outside_support(reward, discount, float64):
    support, probabilities = torch.linspace(-2, 2, 5), torch.tensor([0.1, 0.2, 0.3, 0.15, 0.25])
    (target,) = rules.compute_categorical_target(
        torch.tensor([reward]), torch.tensor([discount]), probabilities[None], support
    )
    torch.testing.assert_close(target, compute_reference_projection(reward, discount, probabilities, support))
    assert target.sum() == pytest.approx(1)
