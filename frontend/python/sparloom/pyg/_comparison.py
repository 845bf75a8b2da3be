"""Compares an edge_index with the copy that its plans were made from."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._kernel import compile
from .._library import HOST, Library
from .._pytorch import element_of

# A difference is an index error, since a GPU reports one to the host with no further copy or launch.
_REQUIRE_SAME = """
kernel require_same<I>(edges: I[2, E], first: i32[N], second: i32[N]) -> (nowhere: u8[0]) {
  for e in 0..E {
    if (edges[0, e] != first[e]) | (edges[1, e] != second[e]) { nowhere[e] = 1 }
  }
}"""


class _Comparer:
    """Serves one call at a time, since a kernel's error goes to whoever asks first."""

    def __init__(self, library: Library, edges: Tensor) -> None:
        self._library = library
        self._kernel = compile(_REQUIRE_SAME, types={"I": str(element_of(edges))})
        if library.ordinal != HOST:
            self._stream, self._compared = torch.cuda.current_stream(edges.device), torch.cuda.Event()

    def run_beside(self, arguments: dict[str, Tensor], work: Callable[[], list[Any]]) -> list[Any]:
        kernel, library = self._kernel, self._library
        if library.takes_as_they_are(arguments.values()):
            kernel._run_plainly(library, arguments)
        else:
            kernel._run_directly(arguments)
        if library.ordinal == HOST:
            return work()
        # The work is queued before the host waits, so that the GPU is busy meanwhile.
        self._compared.record(self._stream)
        result = work()
        self._compared.synchronize()
        kernel._compiled_to_run(library).check_finished(library.stream())
        return result


_idle: defaultdict[tuple[Any, ...], list[_Comparer]] = defaultdict(list)


def if_unchanged(
    library: Library, edges: Tensor, first: Tensor, second: Tensor, work: Callable[[], list[Any]]
) -> list[Any] | None:
    """What `work` gives, or None if the edges' two rows no longer start these. It may be run either way."""
    idle = _idle[library, library.stream(), edges.dtype]
    try:
        comparer = idle.pop()
    except IndexError:
        comparer = _Comparer(library, edges)
    try:
        return comparer.run_beside({"edges": edges, "first": first, "second": second}, work)
    except _native.Error as failure:
        if failure.kind != "data":
            raise
        return None
    finally:
        idle.append(comparer)
