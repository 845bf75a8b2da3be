"""Turns the objects that a caller passes into what native code takes, and back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy

from . import _libraries, _native, _results, _sparse
from ._library import DTYPES, HOST, Library
from ._pytorch import PyTorch
from ._reports import refusal
from ._sparse import Matrix
from ._streams import History, Order, UnfinishedOutput

_MATRICES = ("sparse", "pattern")


class Parameter(NamedTuple):
    name: str
    role: str  # input, output or inout
    kind: str  # scalar, dense, sparse, pattern, like or ragged
    type: str  # as in the kernel's text


class Signature:
    def __init__(self, parameters: Sequence[Parameter], has_list: bool = False) -> None:
        self.parameters = tuple(parameters)
        self.tensors = {each.name: each for each in parameters if each.kind != "scalar"}
        self.inputs = {name: each for name, each in self.tensors.items() if each.role != "output"}
        # Whether each has values.
        self.matrices = {each.name: each.kind == "sparse" for each in parameters if each.kind in _MATRICES}
        self.first_input = min(self.inputs, key=self.matrices.__contains__, default="")  # dense, if any is
        self.outputs = {each.name: each.type for each in parameters if each.role == "output"}
        self.inouts = [each.name for each in parameters if each.role == "inout"]
        self.generic = {name: each.type for name, each in self.tensors.items() if each.type not in DTYPES}
        self.has_generic_outputs = not DTYPES.keys() >= set(self.outputs.values())
        self.has_ragged = any(each.kind == "ragged" for each in parameters)
        self.new_patterns = self.matrices.keys() & self.outputs.keys()
        # PyTorch's operators take and give dense tensors, and a matrix as three of them.
        self.is_operator = not self.new_patterns and not has_list

    @staticmethod
    def of(kernel: _native.Kernel) -> "Signature":
        return Signature([Parameter(*each) for each in kernel.parameters()], kernel.has_list())

    def result(self, arguments: dict[str, Any]) -> Any:
        return as_result([arguments[name] for name in self.outputs])


def as_result(outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def as_outputs(result: Any) -> list[Any]:
    """The other way round."""
    return list(result) if type(result) is tuple else [] if result is None else [result]


def _leader(libraries: list[Library | None], planned_with: Library | None) -> Library:
    """PyTorch if it takes part, else the first."""
    if type(planned_with) is PyTorch:
        return planned_with
    first = None
    for library in libraries:
        if type(library) is PyTorch:
            return library
        first = first or library
    return first or planned_with or _libraries.numpy()


class Call:
    """One use of some arguments. Native code may take `arguments`, on `stream`, inside a `with` block."""

    stream = 0
    _order: Order | None = None
    # Once one array has been found to need no care, the rest of its type are taken quickly.
    _ordinary_type: type | None = None
    _ordinary_library: Library | None = None

    def __init__(
        self,
        signature: Signature,
        given: dict[str, Any],
        planned_with: Library | None = None,
        history: History | None = None,
        only_values: bool = False,
    ) -> None:
        self._signature = signature
        self._given = given
        self._history = history
        self._copies: list[tuple[Any, Any]] = []  # each written array that has gaps, and its stand-in
        # Each array to borrow on a GPU: its name, its library, and its place among the arguments.
        self._on_gpu: list[tuple[str, Library, Any, Any]] = []
        self.arguments = arguments = dict(given)
        if planned_with:
            planned_with.refuse_tracing()
        of_tensors, of_matrices = [], []
        for name, value in given.items():
            parameter = signature.tensors.get(name)
            if parameter is None:
                if isinstance(value, numpy.generic):
                    arguments[name] = value.item()
            elif name not in signature.matrices:
                of_tensors.append(self._take(name, arguments, name, parameter.role != "input"))
            elif only_values or _sparse.is_dense(value):
                written = parameter.role != "input" and not only_values
                of_tensors.append(self._take_without_gaps(name, arguments, name, written))
            else:
                of_matrices.append(self._take_matrix(parameter))
        self.library = _leader(of_tensors + of_matrices, planned_with)

    def _take(self, name: str, holder: Any, key: Any, written: bool) -> Library | None:
        array = holder[key]
        if type(array) is self._ordinary_type:
            return self._ordinary_library
        library = _libraries.library_of(name, array)
        if library is None:
            return None
        if library.takes_as_they_are((array,)):
            self._ordinary_type, self._ordinary_library = type(array), library
            return library
        library.refuse_tracing()
        if written and library.is_immutable:
            raise refusal(name, "is written by the kernel, but its library's arrays are immutable")
        holder[key] = library.plain(name, array, written)
        if library.ordinal != HOST and type(library) is not PyTorch:  # PyTorch leads, on its own stream.
            self._on_gpu.append((name, library, holder, key))
        return library

    def _take_without_gaps(self, name: str, holder: Any, key: Any, written: bool) -> Library | None:
        library = self._take(name, holder, key, written)
        if library and (copy := library.without_gaps(holder[key], written)) is not holder[key]:
            if written:
                self._copies.append((holder[key], copy))
            holder[key] = copy
        return library

    def _take_matrix(self, parameter: Parameter) -> Library | None:
        name = parameter.name
        # Taking a matrix apart would be traced, and would hide that it is a fake.
        self._take(name, self.arguments, name, written=False)
        self.arguments[name] = parts = _sparse.parts_of(name, self.arguments[name])
        if parameter.kind == "sparse":
            self._take_without_gaps(name, parts, _sparse.VALUES, parameter.role != "input")
        of_offsets = self._take_without_gaps(name, parts, _sparse.OFFSETS, False)
        return self._take_without_gaps(name, parts, _sparse.INDICES, False) or of_offsets

    def __enter__(self) -> "Call":
        lead = self.library
        if lead.ordinal == HOST or not (self._on_gpu or self._history):
            self.stream = lead.stream()
            return self
        # Native code refuses the arrays of any other device.
        here = [each for each in self._on_gpu if each[1].ordinal == lead.ordinal]
        self._order = order = Order(lead, [library for _, library, _, _ in here], self._history)
        self.stream = order.stream
        for name, library, holder, key in here:
            holder[key] = order.borrow(name, library, holder[key])
        return self

    def __exit__(self, *exception: object) -> None:
        if self._order:
            self._order.close(self.arguments)

    def run(
        self,
        run: Callable[[dict[str, Any], int], None],
        shape_of: Callable[[str], Sequence[int]],
        generic: _native.Kernel | None = None,
        patterns: Mapping[str, Matrix] | None = None,
        kind: _results.Kind | None = None,
    ) -> Any:
        """Allocates the outputs that were not given, runs, and gives them all.

        `generic` is the kernel, if the arguments decide the outputs' types. A plan has the `patterns`
        of its sparse outputs, and the `kind` of matrix that it gives.
        """
        given, library = self._given, self.library
        with self:
            typed = Signature.of(generic.instance(self.arguments)) if generic else self._signature
            missing = {name: element for name, element in typed.outputs.items() if name not in given}
            for name, element in missing.items():
                is_unknown = name in typed.new_patterns and not patterns
                self.arguments[name] = (
                    _native.Result() if is_unknown else library.empty(name, element, shape_of(name))
                )
            run(self.arguments, self.stream)
        for original, copy in self._copies:
            original[...] = copy
        for name, element in missing.items():
            output = self.arguments[name]
            if name in typed.new_patterns:
                matrix = patterns[name]._replace(values=output) if patterns else Matrix(*output.parts())
                kind = kind or _results.kind_for(library, given.values())
                given[name] = _results.assemble(name, kind, library, matrix, is_shared=bool(patterns))
                continue
            if library.is_immutable and self._order and self._order.end:
                output = UnfinishedOutput(output, self._order.end)
            given[name] = library.adopt(name, element, output)
        return self._signature.result(given)
