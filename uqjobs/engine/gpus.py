"""Whether a GPU can run this torch's kernels. Asking starts CUDA, after which a process cannot fork."""

import torch

from uqjobs.errors import first_line


def gpu_fault(index: int = 0) -> str | None:
    """What goes wrong with a kernel and a matrix product, if anything. CUDA counts as available even where all fail."""
    try:
        ones = torch.ones(2, 8, 8, device=torch.device("cuda", index))
        total = torch.bmm(ones, ones).sum().item()
    except RuntimeError as error:
        return first_line(error)
    return None if total == 2 * 8**3 else "a matrix product gives a wrong result"
