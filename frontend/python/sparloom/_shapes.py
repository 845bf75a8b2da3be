"""The shapes of a kernel's outputs, from those of tensors that have no values and may have symbolic sizes."""

import operator
import sys
from collections.abc import Callable
from typing import Any

from . import _native, _sparse
from ._call import Parameter
from ._reports import refusal

# The element type and the shape of each. Only the data can tell a ragged one's length, which is None.
Outputs = list[tuple[str, list[Any]]]
Extent = list[str]  # in postfix order

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+()": operator.add,
    "-()": operator.sub,
    "*()": operator.mul,
    "/()": operator.floordiv,
    "%()": operator.mod,
    "min()": lambda left, right: sys.modules["torch"].sym_min(left, right),
    "max()": lambda left, right: sys.modules["torch"].sym_max(left, right),
}


def _sizes_in(extent: Extent) -> set[str]:
    return {word for word in extent if word.isidentifier()}


def _value_of(extent: Extent, sizes: dict[str, Any]) -> Any:
    stack: list[Any] = []
    for word in extent:
        if word in _OPERATORS:
            right = stack.pop()
            stack.append(_OPERATORS[word](stack.pop(), right))
        else:
            stack.append(sizes[word] if word.isidentifier() else int(word))
    return stack[0]


def _solve(equations: list[tuple[Extent, Any]], sizes: dict[str, Any]) -> None:
    """Finds each size that is the only unknown of an extent, which is linear in it."""
    for _ in equations:
        for extent, value in equations:
            unknown = _sizes_in(extent) - sizes.keys()
            if len(unknown) != 1 or not {"/()", "%()", "min()", "max()"}.isdisjoint(extent):
                continue
            (name,) = unknown
            start, after_one = (_value_of(extent, {**sizes, name: guess}) for guess in (0, 1))
            if extent.count(name) == 1 and after_one != start:
                sizes[name] = (value - start) // (after_one - start)


class Declarations:
    def __init__(self, kernel: _native.Kernel) -> None:
        parameters = (Parameter(*each) for each in kernel.parameters())
        self._tensors = {each.name: each for each in parameters if each.kind != "scalar"}
        self._extents = {name: kernel.declared_extents(name) for name in self._tensors}
        self._matrices = {name: kernel.matrix_of(name) for name in self._tensors}
        self._blocks = {name: kernel.block_of(name) for name in self._tensors}

    def outputs(self, arguments: dict[str, Any]) -> Outputs:
        sizes = {name: value for name, value in arguments.items() if name not in self._tensors}
        equations: list[tuple[Extent, Any]] = []
        entries: dict[str, list[Any]] = {}
        for name in self._tensors.keys() & arguments.keys():
            if self._tensors[name].kind in ("sparse", "pattern"):
                _, *shape, _, indices, _ = _sparse.parts_of(name, arguments[name])
                entries[name] = [indices.shape[0], *self._blocks[name]]
            else:
                matrix = self._matrices[name]
                shape = list(arguments[name].shape)[1 + len(self._blocks[name]) if matrix else 0 :]
            equations += zip(self._extents[name], shape, strict=False)
        _solve(sorted(equations, key=lambda equation: (len(equation[0]), equation[0])), sizes)
        return [
            (
                each.type,
                list(arguments[name].shape) if name in arguments else self._shape(each, sizes, entries),
            )
            for name, each in self._tensors.items()
            if each.role == "output"
        ]

    def _shape(self, output: Parameter, sizes: dict[str, Any], entries: dict[str, list[Any]]) -> list[Any]:
        if output.kind == "ragged":
            return [None]
        extents, matrix = self._extents[output.name], self._matrices[output.name]
        if matrix and matrix not in entries:
            raise refusal(matrix, "has no argument")
        for extent in extents:
            for size in sorted(_sizes_in(extent) - sizes.keys()):
                raise refusal(size, "is a size that no tensor's shape fixes; pass it by its name")
        return entries.get(matrix, []) + [_value_of(extent, sizes) for extent in extents]
