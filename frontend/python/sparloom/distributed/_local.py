"""The kernel that a rank runs, and the checks of a call's arguments against it."""

import zlib
from numbers import Real
from typing import Any

import numpy
import torch

from .. import _kernel
from .._pytorch import element_of
from .._reports import refusal
from ._additive import is_additive
from ._matrix import Matrix
from ._tree import Tree, name_of
from ._writer import Operand, Share, Writer


class LocalKernel:
    """For one choice of a kernel's types."""

    def __init__(self, whole: _kernel.Kernel) -> None:
        tree = Tree(whole)
        if by_columns := [name_of(each["id"]) for each in tree.parameters if each["kind"] == "csc"]:
            # Index notation follows the stored order, and a rank stores rows.
            tree = Tree(whole._variant("edge_lists", tuple(by_columns), by_columns))
        writer = Writer(tree)
        self.name, self.digest = whole.name, f"{zlib.crc32(writer.text.encode()):08x}"
        self.kernel = whole._like_this(writer.text, file_name=f"<one rank's {whole.name}>")
        self.inputs, self.outputs, self.ids = writer.inputs, writer.outputs, writer.ids
        self.is_additive = is_additive(tree)
        self.matrix = name_of(writer.matrix["id"])
        self.inouts = whole._signature.inouts
        self.sources = list(dict.fromkeys(each.source for each in self.inputs))
        self._matrix_sizes = [name_of(each["id"]) for each in writer.matrix["shape"]]
        self.other_sizes = {name_of(each) for each in tree.root["sizes"]} - set(self._matrix_sizes)
        self._scalars = {each.name for each in whole.parameters if each.kind == "scalar"}

    def tensors_among(self, matrix: Matrix, arguments: dict[str, Any]) -> dict[str, Any]:
        """By the user's names, in the order of `sources`. The matrix stands for its values."""
        given = {**arguments, self.matrix: matrix.values}
        for operand in self.inputs:
            tensor = given.get(operand.source)
            if tensor is None:
                raise refusal(
                    operand.source,
                    "has no values; give them to split"
                    if operand.source == self.matrix
                    else "has no argument",
                )
            _require_fit(operand, tensor, matrix)
            if operand.source in self.inouts and tensor.requires_grad and torch.is_grad_enabled():
                raise refusal(
                    operand.source,
                    "is an inout that requires a gradient; make it an input, and give an output",
                )
        return {name: given[name] for name in self.sources}

    def numbers_among(self, matrix: Matrix, arguments: dict[str, Any]) -> dict[str, Any]:
        """The scalars, the sizes that were named, and the whole matrix's sizes."""
        height, width = self._matrix_sizes
        if height == width and matrix.own_columns is not matrix.own_rows:
            raise refusal(
                self.matrix,
                f"is declared [{height}, {width}], so it must be square and split with no own_columns",
            )
        numbers: dict[str, Any] = dict(zip(self._matrix_sizes, matrix.shape, strict=True))
        for name, value in arguments.items():
            if name == self.matrix or name in self.sources:
                continue
            if any(name == each.source for each in self.outputs):
                raise refusal(name, "is an output, which a distributed call always allocates")
            if name not in {*self._scalars, *self.other_sizes, *self._matrix_sizes}:
                raise refusal(name, f"is no parameter or size of '{self.name}'")
            number = value.item() if isinstance(value, numpy.generic) else value
            if not isinstance(number, Real):
                raise refusal(name, f"must be a number, but it is a {type(value).__name__}")
            if name in self._matrix_sizes and number != numbers[name]:
                raise refusal(name, f"is {number}, but the whole matrix makes it {numbers[name]}")
            numbers[name] = number
        return numbers


def _require_fit(operand: Operand, tensor: Any, matrix: Matrix) -> None:
    name = operand.source
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        raise refusal(name, f"must be a dense tensor of PyTorch's, but it is a {type(tensor).__name__}")
    if tensor.device != matrix.device:
        raise refusal(name, f"is on {tensor.device}, but the matrix is on {matrix.device}")
    if element_of(tensor) != operand.type:
        raise refusal(name, f"must hold {operand.type}, but it holds {element_of(tensor) or tensor.dtype}")
    if tensor.dim() != operand.rank:
        raise refusal(name, f"must have {operand.rank} axes, but its shape is {tuple(tensor.shape)}")
    if operand.share is not Share.WHOLE and tensor.shape[operand.axis] != matrix._count(operand.share):
        raise refusal(
            name,
            f"has {tensor.shape[operand.axis]} along axis {operand.axis}, but this rank has "
            f"{matrix._count(operand.share)} {operand.share.name.lower()} of the matrix; pass only its own",
        )
