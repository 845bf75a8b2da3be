"""Takes the sparse matrices of SciPy, PyTorch and their like apart."""

import sys
from typing import Any, NamedTuple

import numpy

from ._reports import refusal

# Native code takes a matrix as [format, rows, columns, offsets, indices, values].
OFFSETS, INDICES, VALUES = 3, 4, 5
FORMATS = ("csr", "csc", "coo", "bsr")
_CSR, _CSC, COO, _BSR = range(4)


class Matrix(NamedTuple):
    """One that has been taken apart.

    With other than two axes, `rows` is the shape, and `offsets` has a row of coordinates for each axis.
    """

    format: int
    rows: Any
    columns: int
    offsets: Any
    indices: Any
    values: Any  # None for a pattern


def torch_parts(name: str, matrix: Any, with_values: bool = True) -> list[Any]:
    torch, layout = sys.modules["torch"], matrix.layout
    if layout in (torch.sparse_csr, torch.sparse_bsr):
        form = _CSR if layout == torch.sparse_csr else _BSR
        values = matrix.values() if with_values else None
        return [form, *matrix.shape, matrix.crow_indices(), matrix.col_indices(), values]
    if layout == torch.sparse_csc:
        values = matrix.values() if with_values else None
        return [_CSC, *matrix.shape, matrix.ccol_indices(), matrix.row_indices(), values]
    if layout == torch.sparse_coo and matrix.dense_dim() == 0:
        # The public accessor wants repeats added up, and the other one detaches.
        is_learned = matrix.requires_grad and torch.is_grad_enabled()
        if is_learned and not matrix.is_coalesced():
            raise refusal(name, "requires a gradient, which PyTorch passes to it only after coalesce()")
        values = (matrix.values() if is_learned else matrix._values()) if with_values else None
        if matrix.dim() != 2:
            return [COO, tuple(matrix.shape), 0, matrix._indices(), None, values]
        return [COO, *matrix.shape, *matrix._indices().unbind(), values]
    raise refusal(name, f"must be a csr, csc, coo or bsr matrix, but its layout is {layout}")


def _scipy_parts(name: str, matrix: Any) -> list[Any]:
    form = matrix.format
    if form in ("csr", "csc", "bsr"):
        return [FORMATS.index(form), *matrix.shape, matrix.indptr, matrix.indices, matrix.data]
    if form == "coo" and len(matrix.shape) != 2:
        return [COO, tuple(matrix.shape), 0, numpy.asarray(matrix.coords), None, matrix.data]
    if form == "coo":
        return [COO, *matrix.shape, matrix.row, matrix.col, matrix.data]
    raise refusal(name, f"must be a csr, csc, coo or bsr matrix, but it is {form}")


def _is_torch(matrix: Any) -> bool:
    return "torch" in sys.modules and isinstance(matrix, sys.modules["torch"].Tensor)


def is_dense(value: Any) -> bool:
    """A plan takes a dense tensor as a matrix's values."""
    if _is_torch(value):
        return bool(value.layout == sys.modules["torch"].strided or value.is_nested)
    return hasattr(value, "__dlpack__")


def parts_of(name: str, matrix: Any) -> list[Any]:
    if isinstance(matrix, Matrix):
        return list(matrix)
    if hasattr(matrix, "_matrix"):
        return list(matrix._matrix())
    is_torch = _is_torch(matrix)
    if not is_torch and not hasattr(matrix, "tocoo"):
        raise refusal(name, f"must be a sparse matrix, but it is a {type(matrix).__name__}")
    is_coo = matrix.layout == sys.modules["torch"].sparse_coo if is_torch else matrix.format == "coo"
    if len(matrix.shape) != 2 and not is_coo:
        raise refusal(name, f"must be a matrix, but its shape is {tuple(matrix.shape)}")
    return torch_parts(name, matrix) if is_torch else _scipy_parts(name, matrix)
