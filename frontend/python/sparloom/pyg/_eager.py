"""A layer's usual call: eager, and with plain tensors.

The host sets the pace of a step on mini-batches. So what PyTorch's operator works out for every call is here
kept for each choice of types and of learned inputs, and the backward pass does not look for its graph again.
"""

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from .. import _libraries, _operator, _recording
from ._edges import Edges
from ._graph import Arguments, run_over
from ._sightings import Sighting, sighting_of

if TYPE_CHECKING:
    from ._edge_kernel import EdgeKernel

# Dynamo may watch for new frames although it has given up on the caller's. Older versions do not tell.
dynamo_callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: True)


class Passes:
    """A call's kernels. If it learns any input, also what its backward pass is given."""

    def __init__(self, kernel: "EdgeKernel", library: Any, arguments: Arguments) -> None:
        self.library, self.typed = library, kernel._typed_for(arguments)
        self.learned = tuple(_operator.learned_among(kernel, arguments)) if torch.is_grad_enabled() else ()
        if not self.learned:
            return
        training: Any = self.typed._training(self.learned)
        self.forward, self.backward = training.forward._kernel, training.backward._kernel
        self.saved, self.slopes = training.saved, training.slopes
        self.unread, self.kept = training.unread, [name for name in training.read if name != "edge_index"]
        self.stored = [*self.saved, "edge_index", *self.kept]
        self.output_count = len(kernel._signature.outputs)

    def run(self, edges: Edges, arguments: Arguments) -> Any:
        """Gives the outputs. `arguments` is not the caller's any more."""
        if self.learned:
            return _apply((self, edges, arguments), *map(arguments.get, self.learned))
        return run_over(edges, sighting_of(edges), self.typed._kernel, self.library, True, arguments)


def passes_for(kernel: "EdgeKernel", index: Any, arguments: Arguments) -> Passes | None:
    """None if the call needs the operator. The layers pass only tensors and floats."""
    values = arguments.values()
    library: Any = _libraries.library_of("edge_index", index)
    if dynamo_callback() or not library.takes_as_they_are((index, *values)):
        return None
    kinds = [(each.dtype, each.requires_grad) for each in values if type(each) is not float]
    key = library, torch.is_grad_enabled(), *arguments, *kinds
    return kernel._passes.get(key) or kernel._passes.setdefault(key, Passes(kernel, library, arguments))


def _forward(context: Any, call: tuple[Passes, Edges, Arguments], *_: Any) -> tuple[Any, ...]:
    passes, edges, arguments = call
    sighting = sighting_of(edges)
    results = run_over(edges, sighting, passes.forward, passes.library, True, arguments)
    saved = map(results.__getitem__, passes.saved.values())
    context.save_for_backward(*saved, edges.edge_index, *map(arguments.pop, passes.kept))
    for name in passes.unread:
        arguments[name] = _recording.stand_in_for(arguments[name])
    # A loss that is kept must not keep the graph's plans.
    planned = weakref.ref(sighting) if sighting and sighting.graph else None
    context.call = passes, edges[1:], planned, arguments
    return tuple(results[: passes.output_count])


def _backward(context: Any, *slopes: Any) -> tuple[Any, ...]:
    passes, graph, planned, others = context.call
    sighting = planned() if planned else None
    return None, *gradients_of(passes, graph, sighting, others, context.saved_tensors, slopes)


def gradients_of(
    passes: Passes,
    graph: tuple[Any, ...],
    sighting: Sighting | None,
    others: Arguments,
    stored: tuple[Any, ...],
    slopes: tuple[Any, ...],
) -> Sequence[Any]:
    """`graph` is the call's edges without their tensor, and `others` the arguments that were not stored."""
    arguments = dict(zip(passes.stored, stored, strict=True), **others)
    edges, library = Edges(arguments.pop("edge_index"), *graph), passes.library
    if torch.is_grad_enabled() or not library.takes_as_they_are(slopes + stored):
        inputs = {name: each for name, each in arguments.items() if name not in passes.saved}
        return _operator.gradients_of(
            passes.typed, inputs | edges._asdict(), passes.learned, slopes, stored, 0
        )
    for name, place in passes.slopes.items():
        arguments[name] = slopes[place].contiguous()
    return run_over(edges, sighting, passes.backward, library, True, arguments)


_apply = _recording.applier(torch, _forward, _backward)
