"""Turns an edge_index into a pattern, and keeps the patterns of graphs that stay."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from .._kernel import compile
from .._pattern import Pattern
from ._comparison import if_unchanged

MOST_VERTICES = 2**31 - 1
# Of graphs whose tensors are alive. Mini-batches that wait on the device would otherwise fill it with plans.
_MOST_GRAPHS = 64
# A graph is planned after this many forward calls at the latest: a guess at how many repay a plan.
_CALLS_WORTH_A_PLAN = 32

# A vertex that 32 bits cannot hold stays out of range.
_LIST_ENTRIES = compile(f"""
fn narrowed(vertex) = i32(max(-1, min(i64(vertex), {MOST_VERTICES})))

kernel list_entries<I>(target: I[E], source: I[E]) -> (
    rows: i32[E + L], columns: i32[E + L], counts: bool[E + L]) {{
  for e in 0..E + L {{
    rows[e] = select(e < E, narrowed(target[e]), i32(e - E))
    columns[e] = select(e < E, narrowed(source[e]), i32(e - E))
    counts[e] = e >= E or target[e] != source[e]
  }}
}}""")


class Edges(NamedTuple):
    """A graph as a layer sees it. Its matrix has a row for each target and a column for each source.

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
        least = min if torch.compiler.is_dynamo_compiling() else torch.sym_min
        count: int = least(self.targets, self.sources)
        return count

    def entries(self) -> int:
        count: int = self.edge_index.shape[1] + self.loops()
        return count


class Graph(NamedTuple):
    pattern: Pattern
    counts: Tensor | None  # false at the self loops among the edges of a looped graph


# Runs a kernel on a graph.
Use = Callable[[Graph], list[Any]]


def _graph_of(edges: Edges, keeps_plans: bool) -> Graph:
    rows, columns = edges.ends()
    counts = None
    if edges.looped or keeps_plans:
        rows, columns, counts = _LIST_ENTRIES._run({"target": rows, "source": columns, "L": edges.loops()})
    pattern = Pattern(rows, columns, (edges.targets, edges.sources), is_own=keeps_plans)
    pattern._plans_at_once = keeps_plans
    return Graph(pattern, counts if edges.looped else None)


def _use_if_unchanged(graph: Graph, edges: Edges, use: Use) -> list[Any] | None:
    """Gives None if they have changed. A tensor's version does not tell of writes through NumPy or .data."""
    rows, columns = graph.pattern._rows, graph.pattern._columns
    first, second = (rows, columns) if edges.targets_first else (columns, rows)
    result: list[Any] | None = if_unchanged(edges.edge_index, first, second, lambda: use(graph))
    return result


class _Steps:
    """Counts training steps: one starts with the first forward call after a backward pass."""

    def __init__(self) -> None:
        self.count = 0
        self._was_in_backward = False

    def note_call(self) -> bool:
        """Gives whether the call belongs to a backward pass, as one that a checkpoint repeats does too."""
        in_backward = bool(torch._C._current_graph_task_id() != -1)
        self.count += self._was_in_backward and not in_backward
        self._was_in_backward = in_backward
        return in_backward


class _Sighting:
    """What is known of the edges at one place in memory. It is dropped when that memory is freed."""

    # The size classes of graphs that went soon after they were planned, as a mini-batch does that serves a
    # few steps. Coming back says nothing about others of that size.
    short_lived: ClassVar[set[int]] = set()

    def __init__(self, key: Hashable, index: Tensor, version: int | None) -> None:
        self.version = version
        self.graph: Graph | None = None
        self._calls, self._step = 0, _steps.count
        self._size_class = index.shape[1].bit_length()
        table = _sightings  # which outlives the module's names when Python exits
        self._storage = weakref.ref(index.untyped_storage(), lambda _: table.pop(key, None))

    def __del__(self) -> None:
        self.start_again()

    def start_again(self) -> None:
        if self.graph is not None and self._calls < _CALLS_WORTH_A_PLAN // 2:
            self.short_lived.add(self._size_class)
        self.graph, self._calls = None, 0

    def is_new(self) -> bool:
        return self._calls == 0

    def note_call(self) -> bool:
        """Gives whether the graph stays. A mini-batch serves several layers, but seldom two steps."""
        came_back = self._calls > 0 and self._step == _steps.count - 1
        self._calls, self._step = self._calls + 1, _steps.count
        return self._calls > _CALLS_WORTH_A_PLAN or (came_back and self._size_class not in self.short_lived)


_steps = _Steps()
_sightings: OrderedDict[Hashable, _Sighting] = OrderedDict()


def _sighting_of(edges: Edges) -> _Sighting:
    # Not by the tensor's identity: a view such as edge_index[:, :n] is a new object each time.
    index = edges.edge_index
    place = id(index.untyped_storage()), index.storage_offset(), index.shape, index.stride()
    key = (*place, index.dtype, *edges[1:])
    version = None if index.is_inference() else index._version
    sighting = _sightings.pop(key, None)
    if sighting is None or sighting.version != version:
        sighting = _Sighting(key, index, version)
    _sightings[key] = sighting
    if len(_sightings) > _MOST_GRAPHS:
        _sightings.popitem(last=False)
    return sighting


def with_graph(edges: Edges, use: Use, check: Callable[[], None]) -> list[Any]:
    """Calls `use` with a graph that keeps its plans if these edges stay, else with one for a direct call.

    `check` waits for a direct call, and raises its index error. A GPU would only tell a later call.
    """
    # A replay must read what the edges' memory holds then.
    if edges.edge_index.is_cuda and torch.cuda.is_current_stream_capturing():
        return use(_graph_of(edges, keeps_plans=False))
    in_backward = _steps.note_call()
    sighting = _sighting_of(edges)
    if in_backward:  # The forward call has compared the edges, and autograd has compared their version.
        return use(sighting.graph or _graph_of(edges, keeps_plans=False))
    if sighting.graph is not None:
        if (result := _use_if_unchanged(sighting.graph, edges, use)) is not None:
            sighting.note_call()
            return result
        sighting.start_again()
    if sighting.is_new():
        result = use(_graph_of(edges, keeps_plans=False))
        check()
        sighting.note_call()
        return result
    if sighting.note_call():
        sighting.graph = _graph_of(edges, keeps_plans=True)
    return use(sighting.graph or _graph_of(edges, keeps_plans=False))
