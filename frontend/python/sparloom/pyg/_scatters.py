"""Pools a small graph that passes, such as a mini-batch, straight along its edge_index.

A matrix's direct call groups the edges, and prepares its launches again for each new size. Here a plan with
dynamic sizes serves all batches of about one size, which leaves the host far less to do.
"""

import functools
import re
from threading import get_ident
from typing import Any

import torch
from torch import are_deterministic_algorithms_enabled as is_deterministic

from .. import _native, _recording
from .._kernel import Kernel
from .._plan import Plan
from .._pytorch import dtype_of
from ._eager import Passes, gradients_of
from ._edges import Edges
from ._graph import Arguments, explained
from ._guards import against_strays
from ._sightings import sighting_of, steps

_MOST_PLANS = 64

Sizes = tuple[int, int, int]  # the next powers of four above the edges and the vertices, and the width


@functools.lru_cache(_MOST_PLANS)
def _plan_of(kernel: Kernel, device: torch.device, sizes: Sizes, *_user: int) -> Plan:
    """Each stream and each thread has its own. The counts are odd, so that one variant serves all others."""
    edges, vertices = (4**power // 2 + 1 for power in sizes[:2])
    index = torch.empty(2, edges, dtype=dtype_of(kernel._signature.tensors["edge_index"].type), device=device)
    return kernel.plan(edge_index=index, M=vertices, F=sizes[2], dynamic=["E", "M"])


@functools.cache
def _without(backward: Kernel, *unread: str) -> Kernel:
    """The slope and the edge_index give all the sizes, so the other unread inputs need no stand-ins."""
    text = backward._recipe["text"]
    for name in set(unread) - {"edge_index"}:
        text, removed = re.subn(rf",\s+{name}: \w+\[.*?\]", "", text, count=1)
        assert removed  # Each is dense, and follows the edge_index.
    return backward._like_this(text)


class Scatter:
    """Stands in for a call's passes. Its kernels save what theirs do, so either may repeat or end a call."""

    def __init__(self, passes: Passes, kernel: Kernel, device: torch.device) -> None:
        # A layer that learns nothing, as a first one may, then shares the plan of those that learn X.
        training: Any = kernel._training(passes.learned or ("X",))
        self.passes, self.device, self.forward = passes, device, training.forward
        self.backward = _without(training.backward, *training.unread)

    def run(self, edges: Edges, arguments: Arguments) -> Any:
        passes, sighting = self.passes, sighting_of(edges)
        if steps.note_call() or not sighting or sighting.stays() or is_deterministic():
            return passes.run(edges, arguments)
        library, index = passes.library, edges.edge_index
        entries, width = index.shape[1], arguments["X"].shape[-1]
        sizes = (entries.bit_length() + 1) // 2, (edges.targets.bit_length() + 1) // 2, width
        plan = _plan_of(self.forward, self.device, sizes, library.stream(), get_ident())
        arguments["edge_index"] = index
        guard = None if sighting.calls else against_strays(library, edges)
        try:
            if passes.learned:
                outputs = _apply((self, plan, sizes, edges, arguments), *map(arguments.get, passes.learned))
            else:
                outputs = plan._run_plainly(library, arguments)
            if guard and not guard.passes():
                plan._native.check(library.stream())  # A GPU would only tell a later call.
        except _native.Error as failure:
            raise explained(failure) from None
        sighting.note_call()
        return outputs


def _forward(context: Any, call: tuple[Scatter, Plan, Sizes, Edges, Arguments], *_: Any) -> tuple[Any]:
    scatter, plan, sizes, edges, arguments = call
    passes = scatter.passes
    context.call = scatter, sizes, edges[1:], [arguments[name].shape for name in passes.unread]
    pooled, *saved = plan._run_plainly(passes.library, arguments)
    context.save_for_backward(*saved, edges.edge_index, *map(arguments.get, passes.kept))
    return (pooled,)


def _backward(context: Any, slope: Any) -> tuple[Any, ...]:
    scatter, sizes, graph, shapes = context.call
    passes, stored = scatter.passes, context.saved_tensors
    library = passes.library
    if torch.is_grad_enabled() or is_deterministic() or not library.takes_as_they_are((slope, *stored)):
        unread = {
            name: slope.new_empty(()).expand(shape) for name, shape in zip(passes.unread, shapes, strict=True)
        }
        return None, *gradients_of(passes, graph, None, unread, stored, (slope,))
    steps.note_call()
    arguments = dict(zip(passes.stored, stored, strict=True), d_Y=slope.contiguous())
    plan = _plan_of(scatter.backward, scatter.device, sizes, library.stream(), get_ident())
    return None, *plan._run_plainly(library, arguments)


_apply = _recording.applier(torch, _forward, _backward)
