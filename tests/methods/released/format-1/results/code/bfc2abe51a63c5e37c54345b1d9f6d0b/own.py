from torch import nn

from uqjobs.methods.dropout import Dropout


def make(inputs, outputs):
    frozen = nn.Sequential(nn.Linear(inputs, 3), nn.Tanh()).requires_grad_(False)
    return nn.Sequential(frozen, nn.Linear(3, 3), nn.Dropout(0.3), nn.Linear(3, outputs, bias=False))


class Derived(Dropout):
    def loss(self, model, batch):
        return 2 * super().loss(model, batch)
