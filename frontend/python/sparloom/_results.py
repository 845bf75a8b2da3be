"""Makes the caller's kind of sparse matrix of a new pattern and its values."""

import importlib
import sys
from collections.abc import Iterable
from typing import Any, Literal

from ._library import HOST, CuPy, Library
from ._pytorch import PyTorch
from ._reports import refusal
from ._sparse import COO, FORMATS, Matrix

Kind = Literal["torch", "cupy", "array", "matrix"]  # the last two are SciPy's


def kind_for(library: Library, arguments: Iterable[Any]) -> Kind:
    """That of a SciPy matrix among the arguments, or else of the library that leads the call."""
    scipy = sys.modules.get("scipy.sparse")
    for value in arguments:
        if scipy and scipy.issparse(value):
            return "matrix" if isinstance(value, scipy.spmatrix) else "array"
    return "torch" if isinstance(library, PyTorch) else "cupy" if isinstance(library, CuPy) else "array"


def _for_torch(matrix: Matrix) -> Any:
    torch = sys.modules["torch"]
    offsets, indices, values = (
        each if isinstance(each, torch.Tensor) else torch.from_dlpack(each) for each in matrix[3:]
    )
    shape, unchecked = (matrix.rows, matrix.columns), {"check_invariants": False}
    if matrix.format == COO:
        places = torch.stack([offsets.long(), indices.long()])
        return torch.sparse_coo_tensor(places, values, shape, is_coalesced=True, **unchecked)
    make = getattr(torch, f"sparse_{FORMATS[matrix.format]}_tensor")
    return make(offsets, indices.to(offsets.dtype), values, shape, **unchecked)


def _like_scipy(kind: Kind, matrix: Matrix, is_shared: bool) -> Any:
    arrays = sys.modules["cupy" if kind == "cupy" else "numpy"]
    package = importlib.import_module("cupyx.scipy.sparse" if kind == "cupy" else "scipy.sparse")
    offsets, indices, values = (
        each if isinstance(each, arrays.ndarray) else arrays.from_dlpack(each) for each in matrix[3:]
    )
    # These matrices change their arrays in place, and an older NumPy takes DLPack's as read-only.
    offsets, indices = (each.copy() if is_shared or _is_frozen(each) else each for each in (offsets, indices))
    values = values.copy() if _is_frozen(values) else values
    make = getattr(package, FORMATS[matrix.format] + ("_array" if kind == "array" else "_matrix"))
    parts = (values, (offsets, indices)) if matrix.format == COO else (values, indices, offsets)
    result = make(parts, shape=(matrix.rows, matrix.columns))
    result.has_canonical_format = True
    return result


def _is_frozen(array: Any) -> bool:
    return not getattr(array.flags, "writeable", True)


def assemble(name: str, kind: Kind, library: Library, matrix: Matrix, is_shared: bool) -> Any:
    """`is_shared` says that the index arrays are a plan's."""
    if kind == "torch":
        return _for_torch(matrix)
    if kind != "cupy" and library.ordinal != HOST:
        raise refusal(name, "is a sparse output on a GPU, which takes PyTorch or CuPy")
    try:
        return _like_scipy(kind, matrix, is_shared)
    except (ImportError, BufferError, RuntimeError, TypeError, ValueError) as failure:
        raise refusal(
            name, f"cannot be made a sparse matrix of the arguments' library: {failure}"
        ) from failure
