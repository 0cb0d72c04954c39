"""What the tabular network puts before its first Linear.

The periodic embedding of numbers is from Gorishniy et al. (2022), and the learnt scale of each input from RealMLP
(Holzmüller et al., 2024).
"""

import math
from itertools import accumulate

import torch
from torch import Tensor, nn

from uqjobs.data.layout import Layout
from uqjobs.methods.networks.settings import TabularSettings

# Adam moves every parameter about equally fast. One that is stored divided by a factor learns so many times faster.
WAVE_RATE, SCALE_RATE = 2.4, 25.0
WAVE_GAIN = 0.5  # at the start, so that a number's own value leads
FREQUENCY_SPREAD = 0.7  # in their logarithm, so that a few waves are much finer than the rest
USUAL_WIDTH = 128  # the outputs are scaled so that the next layer learns as fast as if there were so many


class Embedding(nn.Module):
    """From `(rows, features)` to `(rows, width)`. Methods leave it alone, as they do the inputs themselves."""

    def __init__(self, settings: TabularSettings, layout: Layout) -> None:
        super().__init__()
        starts = accumulate((span.width for span in layout), initial=0)
        spans = [(span, range(start, start + span.width)) for span, start in zip(layout, starts, strict=False)]
        self.numbers = [at for span, inputs in spans if span.kind == "number" for at in inputs]
        self.embedded = [(inputs.start, inputs.stop) for span, inputs in spans if settings.embeds(span)]
        self.others = [
            at for span, inputs in spans if span.kind != "number" and not settings.embeds(span) for at in inputs
        ]
        self.width = settings.embedded_width(layout)

        self.waves = _Waves(len(self.numbers), settings) if self.numbers and settings.number_embedding else None
        size = settings.category_embedding  # each vector starts about as long as a one-hot one
        vectors = (torch.randn(size, stop - start) / (math.sqrt(size) * WAVE_RATE) for start, stop in self.embedded)
        self.categories = nn.ParameterList(vectors)
        self.no_decay = [name for name, _ in self.named_parameters()]
        # Weight decay fades out the inputs that are of no use.
        self.scale = nn.Parameter(torch.full((self.width,), 1 / SCALE_RATE))

    def forward(self, x: Tensor) -> Tensor:
        """The rows are the last axis throughout, so that every loop vectorises however few the features are."""
        columns = x.T
        parts = [columns[self.others]] if self.others else []
        if self.numbers:
            parts.append(numbers := columns[self.numbers])
            if self.waves:
                parts.append(self.waves(numbers))
        for vectors, (start, stop) in zip(self.categories, self.embedded, strict=True):
            parts.append(vectors * WAVE_RATE @ columns[start:stop])
        return (torch.cat(parts) * (self.scale[:, None] * (SCALE_RATE * math.sqrt(USUAL_WIDTH / self.width)))).T


class _Waves(nn.Module):
    """From `(numbers, rows)` to `(numbers × size, rows)`: for each number, sums of cosines with learnt frequencies."""

    def __init__(self, numbers: int, settings: TabularSettings) -> None:
        super().__init__()
        count, size = settings.frequencies, settings.number_embedding
        frequency = torch.randn(numbers, count, 1) * (FREQUENCY_SPREAD * torch.randn(numbers, count, 1)).exp()
        self.frequency = nn.Parameter(frequency * (settings.frequency_scale / WAVE_RATE))
        self.phase = nn.Parameter(torch.rand(numbers, count, 1) * (math.tau / WAVE_RATE))
        self.weight = nn.Parameter(torch.randn(numbers, size, count) * (WAVE_GAIN / WAVE_RATE))
        self.bias = nn.Parameter(torch.zeros(numbers, size, 1))

    def forward(self, numbers: Tensor) -> Tensor:
        waves = torch.addcmul(self.phase * WAVE_RATE, self.frequency * (math.tau * WAVE_RATE), numbers[:, None]).cos()
        weight = self.weight * (WAVE_RATE / math.sqrt(self.weight.shape[-1]))
        return (weight @ waves + self.bias * WAVE_RATE).flatten(0, 1)
