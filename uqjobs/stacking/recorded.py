"""What a replay and a CUDA graph share: a program that reads its arguments from buffers of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor

from uqjobs.stacking.series import Arguments, Repeater


class Recorded(ABC):
    """With `recurrent`, the program writes its outputs over its leading inputs, where they hold until the next call."""

    outputs: Sequence[Tensor]

    def __init__(self, example: Sequence[Tensor], *, recurrent: bool) -> None:
        self.inputs, self.recurrent = [tensor.clone() for tensor in example], recurrent
        self._latest: Sequence[Tensor | None] = self.inputs

    @abstractmethod
    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]: ...

    @abstractmethod
    def repeater(self, arguments: Arguments) -> Repeater:
        """For arguments that have series where these do."""

    def _fill(self, arguments: Arguments) -> list[int]:
        """Which it copied: those that were not given last time too, or that the program has written over."""
        tensors = [each if isinstance(each, Tensor) else None for each in arguments]
        overwritten, copied = len(self.outputs) if self.recurrent else 0, []
        for index, (fixed, tensor, previous) in enumerate(zip(self.inputs, tensors, self._latest, strict=True)):
            if tensor is not None and tensor is not fixed and (tensor is not previous or index < overwritten):
                fixed.copy_(tensor)
                copied.append(index)
        self._latest = tensors
        return copied

    def _results(self) -> Sequence[Tensor]:
        return self.inputs[: len(self.outputs)] if self.recurrent else [output.clone() for output in self.outputs]
