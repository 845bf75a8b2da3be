"""Tells the graphs that stay from those that pass, by the memory of their edge_index."""

import weakref
from collections import OrderedDict
from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from ._edges import Edges

if TYPE_CHECKING:
    from ._graph import Graph

# Of graphs whose tensors are alive. Mini-batches that wait on the device would otherwise fill it with plans.
_MOST_GRAPHS = 64
# A graph is planned after this many forward calls at the latest: a guess at how many repay a plan.
_CALLS_WORTH_A_PLAN = 32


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


class Sighting:
    """What is known of the edges at one place in memory. It is dropped when that memory is freed."""

    # The size classes of graphs that went soon after they were planned, as a mini-batch does that serves a
    # few steps. Coming back says nothing about others of that size.
    short_lived: ClassVar[set[int]] = set()

    def __init__(self, key: Hashable, index: Tensor, version: int | None) -> None:
        self.version = version
        self.graph: Graph | None = None
        self.calls, self._step = 0, steps.count
        self._size_class = index.shape[1].bit_length()
        self._storage = weakref.ref(index.untyped_storage(), partial(_sightings.pop, key))

    def start_again(self) -> None:
        if self.graph is not None and self.calls < _CALLS_WORTH_A_PLAN // 2:
            self.short_lived.add(self._size_class)
        self.graph, self.calls = None, 0

    __del__ = start_again

    def stays(self) -> bool:
        """As of the next call. A mini-batch serves several layers, but seldom two steps."""
        if self.graph or self.calls >= _CALLS_WORTH_A_PLAN:
            return True
        return self.calls > 0 and self._step == steps.count - 1 and self._size_class not in self.short_lived

    def note_call(self) -> None:
        self.calls, self._step = self.calls + 1, steps.count


steps = _Steps()
_sightings: OrderedDict[Hashable, Sighting] = OrderedDict()


def sighting_of(edges: Edges) -> Sighting | None:
    """None in a CUDA graph's capture, whose replay must read what the edges' memory holds then."""
    index = edges.edge_index
    if index.is_cuda and torch.cuda.is_current_stream_capturing():
        return None
    # Not by the tensor's identity: a view such as edge_index[:, :n] is a new object each time.
    key = (
        id(index.untyped_storage()),
        index.storage_offset(),
        index.shape,
        index.stride(),
        index.dtype,
        edges[1:],
    )
    version = None if index.is_inference() else index._version
    sighting = _sightings.pop(key, None)
    if sighting is None or sighting.version != version:
        sighting = Sighting(key, index, version)
    _sightings[key] = sighting
    if len(_sightings) > _MOST_GRAPHS:
        _sightings.popitem(last=False)
    return sighting
