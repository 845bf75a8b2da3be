"""A layer's usual call: eager, and with plain tensors.

The host sets the pace of a step on mini-batches. So what PyTorch's operator works out for every call is here
kept for each choice of types and of learned inputs, and the backward pass does not look for its graph again.
"""

import weakref
from typing import TYPE_CHECKING, Any

import torch

from .. import _libraries, _operator, _recording
from ._edges import Edges
from ._graph import Arguments, run_over
from ._sightings import sighting_of

if TYPE_CHECKING:
    from ._edge_kernel import EdgeKernel

# Dynamo may watch for new frames although it has given up on the caller's. Older versions do not tell.
_dynamo_callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: True)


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
        self.unread = [name for name in arguments if name in training.unread]
        self.numbers = [name for name in arguments if name not in kernel._signature.inputs]
        self.kept = [name for name in arguments if name not in self.unread + self.numbers]
        self.output_count = len(kernel._signature.outputs)


def outputs_if_plain(kernel: "EdgeKernel", edges: Edges, arguments: Arguments) -> Any:
    """None if the call needs the operator. The layers pass only tensors and floats."""
    index, values = edges.edge_index, arguments.values()
    library: Any = _libraries.library_of("edge_index", index)
    if _dynamo_callback() or not library.takes_as_they_are((index, *values)):
        return None
    kinds = [(each.dtype, each.requires_grad) for each in values if type(each) is not float]
    key = library, torch.is_grad_enabled(), *arguments, *kinds
    passes = kernel._passes.get(key) or kernel._passes.setdefault(key, Passes(kernel, library, arguments))
    if not passes.learned:
        return run_over(edges, sighting_of(edges), passes.typed._kernel, library, True, arguments)
    return _apply((passes, edges, arguments), *[arguments[name] for name in passes.learned])


def _forward(context: Any, call: tuple[Passes, Edges, Arguments], *_: Any) -> tuple[Any, ...]:
    passes, edges, arguments = call
    sighting = sighting_of(edges)
    results = run_over(edges, sighting, passes.forward, passes.library, True, arguments)
    # In the operator's order, since a checkpoint may repeat the call by that.
    saved = [results[place] for place in passes.saved.values()]
    context.save_for_backward(*saved, edges.edge_index, *[arguments[name] for name in passes.kept])
    others = {name: arguments[name] for name in passes.numbers}
    for name in passes.unread:
        others[name] = _recording.stand_in_for(arguments[name])
    # A loss that is kept must not keep the graph's plans.
    context.call = passes, edges[1:], sighting and weakref.ref(sighting), others
    return tuple(results[: passes.output_count])


def _backward(context: Any, *slopes: Any) -> tuple[Any, ...]:
    passes, graph, sighting, others = context.call
    stored, count, library = context.saved_tensors, len(passes.saved), passes.library
    edges = Edges(stored[count], *graph)
    arguments = dict(zip(passes.kept, stored[count + 1 :], strict=True), **others)
    if torch.is_grad_enabled() or not library.takes_as_they_are(slopes + stored):
        arguments |= edges._asdict()
        return None, *_operator.gradients_of(passes.typed, arguments, passes.learned, slopes, stored, 0)
    arguments.update(zip(passes.saved, stored, strict=False))
    for name, place in passes.slopes.items():
        arguments[name] = slopes[place].contiguous()
    return None, *run_over(edges, sighting and sighting(), passes.backward, library, True, arguments)


_apply = _recording.applier(torch, _forward, _backward)
