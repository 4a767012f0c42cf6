"""Output layers that replace a network's last `nn.Linear`."""

from torch import Tensor, nn


class DuelingHead(nn.Module):
    """q = v + a - mean(a) (Wang et al. 2016). v uses the first half of the input features, and a the second half."""

    def __init__(self, in_features: int, num_actions: int, num_atoms: int) -> None:
        super().__init__()
        self.value = nn.Linear(in_features // 2, num_atoms)
        self.advantage = nn.Linear(in_features - in_features // 2, num_actions * num_atoms)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` [B, in_features] to outputs [B, num_actions * num_atoms]."""
        value = self.value(features[:, : self.value.in_features])[:, None]
        advantage = self.advantage(features[:, self.value.in_features :]).unflatten(1, (-1, self.value.out_features))
        return (value + advantage - advantage.mean(1, keepdim=True)).flatten(1)
