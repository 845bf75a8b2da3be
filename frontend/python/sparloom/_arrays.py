"""What differs between array libraries: sparse layouts, new outputs and streams."""

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import _native

HOST = -1
_FORMATS = ("csr", "csc", "coo")
_DLPACK_GPUS = (2, 13)
# In the order of the library's types.
_DTYPES = {
    "bool": "bool",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}


def argument_error(message: str) -> _native.Error:
    error = _native.Error(f"error: {message}")
    error.kind = "argument"
    return error


@functools.cache
def _torch() -> Any:
    torch = sys.modules["torch"]
    dtypes = [getattr(torch, name) for name in _DTYPES.values()]
    _native.register_torch(torch.Tensor, dtypes, torch.is_grad_enabled)
    return torch


def notice_torch() -> Any:
    """PyTorch, if the program has imported it. Call this before its tensors reach native code."""
    return _torch() if "torch" in sys.modules else None


def _torch_parts(name: str, matrix: Any) -> Any:
    torch = _torch()
    if matrix.layout == torch.sparse_csr:
        form, arrays = "csr", (matrix.crow_indices(), matrix.col_indices(), matrix.values())
    elif matrix.layout == torch.sparse_csc:
        form, arrays = "csc", (matrix.ccol_indices(), matrix.row_indices(), matrix.values())
    elif matrix.layout == torch.sparse_coo and matrix.sparse_dim() == 2:
        values = matrix._values()  # the public accessor wants repeats added up, and this one detaches
        form, arrays = "coo", (matrix._indices()[0], matrix._indices()[1], values)
        if matrix.requires_grad:
            arrays = (*arrays[:2], values.detach().requires_grad_())
    else:
        raise argument_error(f"'{name}' must be a csr, csc or coo matrix, but its layout is {matrix.layout}")
    return _FORMATS.index(form), *matrix.shape, *arrays


def _scipy_parts(name: str, matrix: Any) -> Any:
    if matrix.format not in _FORMATS:
        raise argument_error(f"'{name}' must be a csr, csc or coo matrix, but it is {matrix.format}")
    arrays = (matrix.row, matrix.col) if matrix.format == "coo" else (matrix.indptr, matrix.indices)
    return _FORMATS.index(matrix.format), *matrix.shape, *arrays, matrix.data


def matrix_parts(name: str, matrix: Any) -> Any:
    """(format, rows, columns, offsets, indices, values) of a sparse matrix. A dense tensor stays as it is."""
    torch = notice_torch()
    is_torch = torch is not None and isinstance(matrix, torch.Tensor)
    if (matrix.layout == torch.strided) if is_torch else hasattr(matrix, "__dlpack__"):
        return matrix
    if not is_torch and not hasattr(matrix, "tocoo"):
        raise argument_error(f"'{name}' must be a sparse matrix, but it is a {type(matrix).__name__}")
    if len(matrix.shape) != 2:
        raise argument_error(f"'{name}' must be a matrix, but its shape is {tuple(matrix.shape)}")
    return _torch_parts(name, matrix) if is_torch else _scipy_parts(name, matrix)


class Library:
    """Any library that speaks DLPack. Its arrays are ready on the default stream."""

    def __init__(self, ordinal: int, from_dlpack: Callable[[Any], Any] | None = None) -> None:
        self.ordinal = ordinal
        self.stream: Callable[[], int] = int
        self.adopt = from_dlpack  # turns what `empty` made into the caller's kind of array

    def empty(self, element: str, shape: Sequence[int]) -> Any:
        return _native.zeros(element, shape, self.ordinal)


class NumPy(Library):
    def empty(self, element: str, shape: Sequence[int]) -> Any:
        import numpy

        if element == "bf16":
            raise argument_error("NumPy has no type for a bf16 output; pass one from another library")
        return numpy.empty(shape, _DTYPES[element])


class PyTorch(Library):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        torch = _torch()
        self._empty = torch.empty
        self._dtypes = {element: getattr(torch, name) for element, name in _DTYPES.items()}
        self._device = torch.device("cpu") if ordinal == HOST else torch.device("cuda", ordinal)
        if ordinal != HOST:
            # The public way makes a Stream object, which costs more than the rest of a call.
            raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
            self.stream = functools.partial(
                raw or (lambda at: torch.cuda.current_stream(at).cuda_stream), ordinal
            )

    def empty(self, element: str, shape: Sequence[int]) -> Any:
        return self._empty(shape, dtype=self._dtypes[element], device=self._device)


@functools.cache
def _library(module: str, ordinal: int) -> Library:
    if module == "torch":
        return PyTorch(ordinal)
    if module == "numpy":
        return NumPy(ordinal)
    from_dlpack = getattr(
        sys.modules.get("jax.numpy" if module.startswith("jax") else module), "from_dlpack", None
    )
    return Library(ordinal, from_dlpack) if from_dlpack or ordinal != HOST else NumPy(ordinal)


def library_of(values: Iterable[Any], otherwise: Library | None = None) -> Library:
    """That of the first PyTorch tensor, else of the first dense tensor, else of the first sparse one."""
    torch = notice_torch()
    found = None
    for value in sorted(values, key=lambda value: isinstance(value, tuple)):
        tensor = value[4] if isinstance(value, tuple) and len(value) == 6 else value
        if torch is not None and isinstance(tensor, torch.Tensor):
            return _library("torch", tensor.get_device() if tensor.is_cuda else HOST)
        if found is None and hasattr(tensor, "__dlpack_device__"):
            kind, ordinal = tensor.__dlpack_device__()
            found = _library(
                type(tensor).__module__.partition(".")[0], ordinal if kind in _DLPACK_GPUS else HOST
            )
    return found or otherwise or _library("numpy", HOST)
