"""A network that keeps copies of its parameters from along its training, and predicts with draws based on them."""

from operator import attrgetter

import torch
from torch import Tensor, nn
from torch.func import functional_call


class Snapshots(nn.Module):
    """Each call runs `net` with a fresh `draw` of its trainable parameters. Training calls `net` itself."""

    snapshots: Tensor  # (capacity, parameters), the latest first
    count: Tensor

    def __init__(self, net: nn.Module, capacity: int) -> None:
        super().__init__()
        self.net, self.names = net, [name for name, value in net.named_parameters() if value.requires_grad]
        self.register_buffer("snapshots", torch.zeros(capacity, sum(value.numel() for value in self.trained())))
        self.register_buffer("count", torch.zeros(()))

    def trained(self) -> list[Tensor]:
        return [attrgetter(name)(self.net) for name in self.names]

    def vector(self) -> Tensor:
        return torch.cat([value.flatten() for value in self.trained()])

    def take(self) -> None:
        self.snapshots.copy_(torch.cat([self.vector()[None], self.snapshots[:-1]]))
        self.count.copy_((self.count + 1).clamp(max=len(self.snapshots)))

    def draw(self) -> Tensor:
        """One of the snapshots, at random."""
        index = (torch.rand(1) * self.count).long().clamp(max=len(self.snapshots) - 1)
        return self.snapshots.index_select(0, index)[0]

    def forward(self, x: Tensor) -> Tensor:
        trained, drawn = self.trained(), torch.where(self.count > 0, self.draw(), self.vector())
        parts = zip(self.names, drawn.split([value.numel() for value in trained]), trained, strict=True)
        return functional_call(self.net, {name: part.view(like.shape) for name, part, like in parts}, (x,))
