"""Runs a kernel over an edge_index: by a plan if the graph stays, and otherwise directly."""

import functools
import threading
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._call import as_outputs
from .._kernel import Kernel
from .._library import HOST, Library
from .._plan import Plan
from .._sparse import COO, Matrix
from ._edges import Edges
from ._guards import against_change, against_strays
from ._sightings import Sighting, steps

MATRIX, COUNTS = "A", "counts"
_MOST_PLANS = 32
_STRAY_VERTEX = "'edge_index' names a vertex that has no features"
# A CPU's direct call takes edges in their order, partly on one thread. From this many gathered numbers on,
# it is quicker to group them by a plan, even for one use.
_STEPS_WORTH_GROUPING = 2**20

Arguments = dict[str, Any]


def _plan_of(matrix: Matrix, kernel: Kernel, *_key: object) -> Plan:
    kernel._helpers.add(plan := Plan._made_later(kernel, {MATRIX: matrix}))
    return plan


def _with_counts(arguments: Arguments, kernel: Kernel, counts: Tensor | None) -> Arguments:
    return {**arguments, COUNTS: counts} if COUNTS in kernel._signature.tensors else arguments


class Graph:
    """A copy of the entries, and the plans that have been made for them."""

    def __init__(self, edges: Edges) -> None:
        matrix, self._counts = edges.listed()
        ends = matrix.offsets, matrix.indices
        self.ends = ends if edges.targets_first else ends[::-1]  # as in the edge_index
        self._plan_for = functools.lru_cache(_MOST_PLANS)(functools.partial(_plan_of, matrix))

    def run(self, kernel: Kernel, library: Library, is_plain: bool, arguments: Arguments) -> list[Any]:
        # A plan is fixed to layouts, and has one set of workspaces.
        layouts = [(each.shape, each.stride()) for each in arguments.values() if type(each) is not float]
        plan = self._plan_for(kernel, library.stream(), threading.get_ident(), *layouts)
        arguments = _with_counts(arguments, kernel, self._counts)
        return plan._run_plainly(library, arguments) if is_plain else as_outputs(plan._run(arguments))


def _run_once(
    edges: Edges, kernel: Kernel, library: Library, is_plain: bool, arguments: Arguments
) -> list[Any]:
    index, targets, sources, looped, targets_first = edges
    is_grouped = library.ordinal == HOST and _is_long(edges, arguments["X"])
    if is_plain and not (looped or is_grouped):
        # Native code takes the two rows apart far quicker than PyTorch does.
        parts = COO, targets, sources, index.contiguous(), targets_first
        return kernel._run_plainly(library, {**arguments, MATRIX: parts})
    matrix, counts = edges.listed() if looped else (edges.in_place(), None)
    arguments = _with_counts(arguments, kernel, counts)
    if is_grouped:
        return as_outputs(Plan._made_later(kernel, {MATRIX: matrix})._run(arguments))
    arguments = {**arguments, MATRIX: matrix}
    return kernel._run_plainly(library, arguments) if is_plain else as_outputs(kernel._run(arguments))


def _is_long(edges: Edges, gathered: Tensor) -> bool:
    return bool(edges.entries() * gathered.shape[1:].numel() >= _STEPS_WORTH_GROUPING)


def run_over(
    edges: Edges,
    sighting: Sighting | None,
    kernel: Kernel,
    library: Library,
    is_plain: bool,
    arguments: Arguments,
) -> list[Any]:
    """The kernel's types are fixed."""
    if torch.are_deterministic_algorithms_enabled():
        kernel = kernel._variant("deterministic", (True,), True)
    if not edges.targets and edges.edge_index.numel():
        raise IndexError(_STRAY_VERTEX)  # With no row to compute, a kernel reads no edge.
    call, in_backward = (kernel, library, is_plain, arguments), steps.note_call()
    try:
        if sighting is None:
            return _run_once(edges, *call)
        if in_backward:  # The forward call has compared the edges, and autograd has compared their version.
            return sighting.graph.run(*call) if sighting.graph else _run_once(edges, *call)
        if sighting.graph and (outputs := _run_if_unchanged(edges, sighting, sighting.graph, call)):
            return outputs
        guard = None if sighting.calls else against_strays(library, edges)
        if sighting.stays():
            graph = Graph(edges)
            outputs = graph.run(*call)
            sighting.graph = graph  # only now, since planning refuses a stray vertex
        else:
            outputs = _run_once(edges, *call)
        if guard and not guard.passes():
            kernel._compiled_to_run(library).check(library.stream())  # A GPU would only tell a later call.
    except _native.Error as failure:
        raise explained(failure) from None
    sighting.note_call()
    return outputs


def explained(failure: _native.Error) -> Exception:
    if failure.kind != "data":
        return failure
    return IndexError(f"{_STRAY_VERTEX}\n{failure}")


def _run_if_unchanged(
    edges: Edges, sighting: Sighting, graph: Graph, call: tuple[Kernel, Library, bool, Arguments]
) -> list[Any] | None:
    # A tensor's version does not tell of writes through NumPy or .data.
    guard = against_change(call[1], edges.edge_index, *graph.ends)
    outputs = graph.run(*call)
    if guard.passes():
        sighting.note_call()
        return outputs
    sighting.start_again()
    return None
