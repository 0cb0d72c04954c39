"""The buffers from which a recorded program reads its arguments."""

from collections.abc import Sequence

from torch import Tensor


class FixedInputs:
    def __init__(self, example: Sequence[Tensor]) -> None:
        self.tensors = [tensor.clone() for tensor in example]
        self.latest: Sequence[Tensor] = self.tensors

    def fill(self, tensors: Sequence[Tensor], *, overwritten: int) -> None:
        """A tensor that was given last time too is not copied again, unless the program has written over it."""
        for index, (fixed, tensor, previous) in enumerate(zip(self.tensors, tensors, self.latest, strict=True)):
            if tensor is not fixed and (tensor is not previous or index < overwritten):
                fixed.copy_(tensor)
        self.latest = tensors
