"""Short kernels that examine an edge_index ahead of a call.

The host queues the call's own work behind one, and then waits for the guard alone. So the GPU stays busy.
A finding is an index error, since a GPU reports one to the host with no further copy or launch.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._kernel import compile
from .._library import HOST, Library
from .._pytorch import element_of
from .._runners import Runner
from ._edges import Edges

_REQUIRE_SAME = """
kernel require_same<I>(edges: I[2, E], first: i32[N], second: i32[N]) -> (nowhere: u8[0]) {
  for e in 0..E {
    if (edges[0, e] != first[e]) | (edges[1, e] != second[e]) { nowhere[e] = 1 }
  }
}"""
_REQUIRE_IN_RANGE = """
fn is_stray(vertex, count) = (vertex < 0) | (i64(vertex) >= count)

kernel require_in_range<I>(edges: I[2, E], firsts: i64, seconds: i64) -> (nowhere: u8[0]) {
  for e in 0..E {
    if is_stray(edges[0, e], firsts) | is_stray(edges[1, e], seconds) { nowhere[e] = 1 }
  }
}"""
# Odd, so that one variant serves all counts.
_TYPICAL_EDGES = 2**17 + 1

Made = tuple[Runner, _native.Kernel | _native.Plan]
Maker = Callable[[Library, Tensor], Made]


class Guard:
    """Serves one call at a time, since a kernel's error goes to whoever asks first.

    It is used again only once it has been asked, so that no call gets another's finding.
    """

    def __init__(self, make: Maker, library: Library, index: Tensor, idle: list["Guard"]) -> None:
        self._library, self._idle = library, idle
        self._runner, self._native = make(library, index)
        if library.ordinal != HOST:
            self._stream, self._finished = torch.cuda.current_stream(index.device), torch.cuda.Event()

    def start(self, arguments: dict[str, Any]) -> None:
        self._has_found = _finds_something(self._run, arguments)

    def _run(self, arguments: dict[str, Any]) -> None:
        if self._library.takes_as_they_are(arguments.values()):
            self._runner._run_plainly(self._library, arguments)
        else:
            self._runner._run(arguments)
        if self._library.ordinal != HOST:
            self._finished.record(self._stream)

    def passes(self) -> bool:
        has_found = self._has_found
        if self._library.ordinal != HOST:
            self._finished.synchronize()
            has_found |= _finds_something(self._native.check_finished, self._library.stream())
        self._idle.append(self)
        return not has_found


def _finds_something(step: Callable[[Any], None], argument: Any) -> bool:
    try:
        step(argument)
    except _native.Error as failure:
        if failure.kind != "data":
            raise
        return True
    return False


_idle: defaultdict[tuple[Any, ...], list[Guard]] = defaultdict(list)


def _started(make: Maker, library: Library, index: Tensor, **others: Any) -> Guard:
    idle = _idle[make, library, library.stream(), index.dtype]
    try:
        guard = idle.pop()
    except IndexError:
        guard = Guard(make, library, index, idle)
    guard.start({"edges": index, **others})
    return guard


def _comparer(library: Library, index: Tensor) -> Made:
    kernel = compile(_REQUIRE_SAME, types={"I": str(element_of(index))})
    return kernel, kernel._compiled_to_run(library)


def _range_checker(_: Library, index: Tensor) -> Made:
    """A plan, since a direct call would prepare its launch again for each mini-batch."""
    typical = torch.empty(2, _TYPICAL_EDGES, dtype=index.dtype, device=index.device)
    plan = compile(_REQUIRE_IN_RANGE).plan(edges=typical, dynamic=["E"])
    return plan, plan._native


def against_change(library: Library, index: Tensor, first: Tensor, second: Tensor) -> Guard:
    """Passes if the two rows of the edge_index still start these."""
    return _started(_comparer, library, index, first=first, second=second)


def against_strays(library: Library, edges: Edges) -> Guard | None:
    """Passes if each vertex has features. None on a CPU, where a call reports its own error at once."""
    if library.ordinal == HOST:
        return None
    index, targets, sources, _, targets_first = edges
    firsts, seconds = (targets, sources) if targets_first else (sources, targets)
    return _started(_range_checker, library, index, firsts=firsts, seconds=seconds)
