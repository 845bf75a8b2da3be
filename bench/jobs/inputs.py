"""Random inputs, on PyTorch's default device, and the steps that several peers share."""

import torch
import torch.nn.functional as F
from torch import Tensor


def rand(*shape: int, dtype: torch.dtype = torch.float32, scale: float = 1.0) -> Tensor:
    return (torch.randn(*shape) * scale).to(dtype)


def ints(top: int, *shape: int) -> Tensor:
    return torch.randint(top, shape)


def popular(top: int, count: int) -> Tensor:
    """Numbers below `top`, of which a few are drawn far more often than the rest."""
    return torch.randperm(top)[(torch.rand(count).double() ** 2 * top).long()]


def offsets_of(lengths: Tensor) -> Tensor:
    return F.pad(lengths.cumsum(0), (1, 0))


def csr(row: Tensor, col: Tensor, values: Tensor, shape: tuple[int, int]) -> Tensor:
    offsets = torch.searchsorted(row, torch.arange(shape[0] + 1))
    return torch.sparse_csr_tensor(offsets.int(), col.int(), values, shape)


def graph(vertices: int, edges: int, columns: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Heavy-tailed and sorted by row: the rows, the columns and the CSR matrix."""
    columns = columns or vertices
    key = torch.unique(popular(vertices, edges) * columns + popular(columns, edges))
    row, col = key // columns, key % columns
    return row, col, csr(row, col, torch.ones(len(key)), (vertices, columns))


def scatter_sum(terms: Tensor, row: Tensor, rows: int) -> Tensor:
    return terms.new_zeros(rows, *terms.shape[1:]).index_add(0, row, terms)


def degrees(row: Tensor, rows: int) -> Tensor:
    """As a column of floats, and at least 1."""
    return scatter_sum(row.new_ones(len(row), 1, dtype=torch.float32), row, rows).clamp(min=1)


def scatter_softmax(score: Tensor, row: Tensor, rows: int) -> Tensor:
    index = row[:, None].expand_as(score)
    # The peak cancels out, so it needs no gradient.
    peak = score.new_full((rows, score.shape[1]), -torch.inf).scatter_reduce(0, index, score.detach(), "amax")
    weight = (score - peak[row]).exp()
    return weight / scatter_sum(weight, row, rows)[row]
