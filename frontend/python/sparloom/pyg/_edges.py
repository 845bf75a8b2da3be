"""An edge_index as a layer sees it, and as a kernel's matrix."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._kernel import compile
from .._sparse import COO, Matrix

MOST_VERTICES = 2**31 - 1

# A vertex that 32 bits cannot hold stays out of range.
_LIST_ENTRIES = compile(f"""
fn narrowed(vertex) = i32(max(-1, min(i64(vertex), {MOST_VERTICES})))

kernel list_entries<I>(edges: I[2, E]) -> (first: i32[E + L], second: i32[E + L], counts: bool[E + L]) {{
  for e in 0..E + L {{
    first[e] = select(e < E, narrowed(edges[0, e]), i32(e - E))
    second[e] = select(e < E, narrowed(edges[1, e]), i32(e - E))
    counts[e] = e >= E or edges[0, e] != edges[1, e]
  }}
}}""")


class Edges(NamedTuple):
    """Its matrix has a row for each target and a column for each source.

    If it is `looped`, a self loop for each vertex follows the edges. Self loops among the edges then do not
    count. They keep their entries, so that no shape depends on data and nothing waits for the device.
    """

    edge_index: Tensor
    targets: int
    sources: int
    looped: bool
    targets_first: bool

    def ends(self) -> tuple[Tensor, Tensor]:
        """Each edge's target and source."""
        first, second = self.edge_index.unbind()
        return (first, second) if self.targets_first else (second, first)

    def loops(self) -> int:
        if not self.looped:
            return 0
        # Dynamo keeps min() symbolic, and some of its versions cannot trace sym_min() of plain integers.
        are_plain = type(self.targets) is int and type(self.sources) is int
        least = min if are_plain or torch.compiler.is_dynamo_compiling() else torch.sym_min
        count: int = least(self.targets, self.sources)
        return count

    def entries(self) -> int:
        count: int = self.edge_index.shape[1] + self.loops()
        return count

    def listed(self) -> tuple[Matrix, Tensor]:
        """A copy of the entries, and for each whether it counts if the graph is looped."""
        first, second, counts = _LIST_ENTRIES._run_directly({"edges": self.edge_index, "L": self.loops()})
        rows, columns = (first, second) if self.targets_first else (second, first)
        return Matrix(COO, self.targets, self.sources, rows, columns, None), counts

    def in_place(self) -> Matrix:
        """Of a graph that is not looped."""
        rows, columns = self.ends()
        return Matrix(COO, self.targets, self.sources, rows.contiguous(), columns.contiguous(), None)
