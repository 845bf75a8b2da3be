"""A kernel that is called with an edge_index in place of its matrix."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _libraries, _operator, _shapes
from .._call import Parameter, Signature, as_result
from .._kernel import Kernel
from .._runners import Runner
from .._sparse import COO, Matrix
from ._eager import Passes, passes_for
from ._edges import Edges
from ._graph import COUNTS, MATRIX, run_over
from ._sightings import sighting_of


class EdgeKernel(Runner):
    """Wraps a kernel that gathers `X` over `A: coo[M, K]`, and may take the graph's `counts: bool like A`.

    The pattern is found when the operator runs. So a traced graph holds only the edge_index, yet gets plans.
    """

    def __init__(self, kernel: Kernel, description: str) -> None:
        self._kernel = kernel
        own = [each for each in kernel.parameters if each.name not in (MATRIX, COUNTS)]
        signature = Signature([Parameter("edge_index", "input", "dense", "i64"), *own])
        # Autocast lowers no type here, as it does not in PyG's scatters.
        self._generic, signature.generic = tuple(signature.generic.keys() & signature.inputs.keys()), {}
        self._typed: dict[tuple[Any, ...], EdgeKernel] = {}
        self._passes: dict[tuple[Any, ...], Passes] = {}
        super().__init__(signature, description)

    def __call__(self, edges: Edges, /, **arguments: Any) -> Any:
        if not torch.compiler.is_compiling() and (passes := passes_for(self, edges.edge_index, arguments)):
            return as_result(passes.run(edges, arguments))
        index, targets, sources, looped, targets_first = edges
        graph = {"targets": targets, "sources": sources, "looped": looped, "targets_first": targets_first}
        return _operator.dispatch(self, {"edge_index": index, **graph, **arguments})

    def check(self) -> None:
        self._kernel.check()
        self._check_helpers()

    def _run(self, arguments: dict[str, Any]) -> Any:
        library = _libraries.library_of("edge_index", arguments["edge_index"])
        assert library is not None  # The layers pass only tensors.
        library.refuse_tracing()
        (edges, others), kernel = _split(arguments), self._typed_for(arguments)._kernel
        is_plain = library.takes_as_they_are(arguments.values())
        return as_result(run_over(edges, sighting_of(edges), kernel, library, is_plain, others))

    def _typed_for(self, arguments: dict[str, Any]) -> "EdgeKernel":
        if not self._generic:
            return self
        types = tuple([arguments[name].dtype for name in self._generic])
        if types not in self._typed:
            self._helpers.add(self._typed.setdefault(types, over_edges(self._kernel._typed_for(arguments))))
        return self._typed[types]

    def _gradient_texts(self, with_respect_to: Sequence[str]) -> tuple[str, str, str]:
        return self._kernel._gradient_texts(with_respect_to)

    def _derived(self, text: str, is_gradient: bool) -> "EdgeKernel":
        return over_edges(self._kernel._derived(text, is_gradient))

    def _describe_outputs(self, arguments: dict[str, Any]) -> _shapes.Outputs:
        edges, others = _split(arguments)
        entries = edges.edge_index.new_empty(edges.entries())
        matrix = Matrix(COO, edges.targets, edges.sources, entries, entries, None)
        return self._kernel._describe_outputs({MATRIX: matrix, **others})


def _split(arguments: dict[str, Any]) -> tuple[Edges, dict[str, Any]]:
    others = dict(arguments)
    return Edges._make(map(others.pop, Edges._fields)), others


_wrapped: dict[str, EdgeKernel] = {}


def over_edges(kernel: Kernel) -> EdgeKernel:
    """One for each text and options, so that its key in a compiled graph is the same in every process."""
    description = "over edges " + kernel._key.partition(" ")[2]
    return _wrapped.get(description) or _wrapped.setdefault(description, EdgeKernel(kernel, description))
