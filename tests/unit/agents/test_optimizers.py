import pytest
import torch

from deepvfa.agents.optimizers import SGD, Adam, RMSprop


@pytest.mark.parametrize(
    ("optimizer", "reference_class", "reference_kwargs"),
    [
        (SGD(name="sgd"), torch.optim.SGD, {}),
        (Adam(name="adam", beta1=0.8, beta2=0.99, eps=1e-3), torch.optim.Adam, {"betas": (0.8, 0.99), "eps": 1e-3}),
        *(
            (
                RMSprop(name="rmsprop", decay=0.95, eps=1e-2, centered=centered, eps_in_root=False),
                torch.optim.RMSprop,
                {"alpha": 0.95, "eps": 1e-2, "centered": centered},
            )
            for centered in (False, True)
        ),
    ],
)
def test_optimizer_matches_torch_optim(optimizer, reference_class, reference_kwargs, float64):
    torch.manual_seed(0)
    theta = torch.randn(10)
    reference_theta = theta.clone().requires_grad_()
    state = optimizer.init_state(theta)
    reference_optimizer = reference_class([reference_theta], lr=0.1, **reference_kwargs)
    for _ in range(50):
        reference_theta.grad = torch.randn(10)
        optimizer.apply_gradient(state, theta, reference_theta.grad, torch.tensor(0.1))
        reference_optimizer.step()
        torch.testing.assert_close(theta, reference_theta.detach(), atol=1e-12, rtol=0)
