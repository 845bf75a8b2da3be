"""A call's arguments as the lists of tensors and numbers that a PyTorch operator takes."""

import functools
import sys
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy

from . import _pattern, _sparse
from ._call import Signature
from ._pattern import Pattern
from ._reports import refusal
from ._sparse import Matrix


class Flat(NamedTuple):
    layout: str  # such as "A:0v,X:t,N:i": a matrix's format, with values or not; or one of the kinds below
    tensors: list[Any]
    integers: list[Any]
    reals: list[float]


_TENSOR, _PATTERN, _INTEGER, _REAL = "t", "p", "i", "r"


def _as_tensor(name: str, array: Any) -> Any:
    torch = sys.modules["torch"]
    if isinstance(array, torch.Tensor):
        return array
    if not hasattr(array, "__dlpack__"):
        raise refusal(name, f"must be a tensor, but it is a {type(array).__name__}")
    return torch.tensor(array) if isinstance(array, numpy.ndarray) else torch.from_dlpack(array)


def with_tensors(signature: Signature, arguments: dict[str, Any]) -> dict[str, Any]:
    """Each array becomes one of PyTorch's, and each sparse matrix a Matrix."""
    result = dict(arguments)
    for name, value in arguments.items():
        parameter = signature.tensors.get(name)
        if parameter is None or isinstance(value, Pattern):
            continue
        if name not in signature.matrices or _sparse.is_dense(value):
            result[name] = _as_tensor(name, value)
            continue
        form, rows, columns, offsets, indices, values = _sparse.parts_of(name, value)
        values = _as_tensor(name, values) if parameter.kind == "sparse" else None
        result[name] = Matrix(
            form, rows, columns, _as_tensor(name, offsets), _as_tensor(name, indices), values
        )
    return result


def flatten(signature: Signature, arguments: dict[str, Any]) -> Flat:
    torch = sys.modules["torch"]
    kinds: list[str] = []
    flat = Flat("", [], [], [])
    for name, value in arguments.items():
        if isinstance(value, (Pattern, Matrix)):
            matrix = value._matrix() if isinstance(value, Pattern) else value
            flat.integers.extend([matrix.rows, matrix.columns])
            flat.tensors.extend([_as_tensor(name, array) for array in matrix[3:] if array is not None])
            kind = _PATTERN if isinstance(value, Pattern) else str(matrix.format)
            kinds.append(name + ":" + kind + ("" if matrix.values is None else "v"))
        elif name in signature.tensors:
            flat.tensors.append(value)
            kinds.append(name + ":" + _TENSOR)
        elif isinstance(value, (int, torch.SymInt, Integral, numpy.bool_)):
            flat.integers.append(value if isinstance(value, torch.SymInt) else int(value))
            kinds.append(name + ":" + _INTEGER)
        elif isinstance(value, (float, Real)):
            flat.reals.append(float(value))
            kinds.append(name + ":" + _REAL)
        else:
            raise refusal(name, "is no tensor of this kernel, so it must be a number")
    return Flat(",".join(kinds), flat.tensors, flat.integers, flat.reals)


@functools.lru_cache(maxsize=1024)
def _entries_of(layout: str) -> list[list[str]]:
    return [entry.split(":") for entry in layout.split(",") if entry]


@functools.lru_cache(maxsize=1024)
def places_of(layout: str) -> dict[str, range]:
    """Where among the tensors each argument's are. Its values come last."""
    places, end = {}, 0
    for name, kind in _entries_of(layout):
        start, end = end, end + {_TENSOR: 1, _INTEGER: 0, _REAL: 0}.get(kind, 3 if "v" in kind else 2)
        places[name] = range(start, end)
    return places


def unflatten(flat: Flat) -> dict[str, Any]:
    tensors, integers, reals = iter(flat.tensors), iter(flat.integers), iter(flat.reals)
    arguments: dict[str, Any] = {}
    for name, kind in _entries_of(flat.layout):
        if kind in (_TENSOR, _INTEGER, _REAL):
            arguments[name] = next(tensors if kind == _TENSOR else integers if kind == _INTEGER else reals)
            continue
        shape, first, second = (next(integers), next(integers)), next(tensors), next(tensors)
        if kind == _PATTERN:
            arguments[name] = _pattern.found_again(first, second, shape)
        else:
            arguments[name] = Matrix(
                int(kind[0]), *shape, first, second, next(tensors) if "v" in kind else None
            )
    return arguments
