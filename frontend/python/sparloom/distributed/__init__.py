"""Kernels over a matrix whose rows are split among the ranks of torch.distributed."""

from ._kernel import Kernel
from ._matrix import Matrix, split

__all__ = ["Kernel", "Matrix", "split"]
