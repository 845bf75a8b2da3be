"""Pools a small graph's features without working out again that the call can be fused, and by which kernel.

SAGEConv and GINConv do so little that on a mini-batch the host's checks would take longer than the gather.
"""

from collections.abc import Callable
from operator import attrgetter, itemgetter
from typing import Any

import torch
from torch import Tensor
from torch._C import _len_torch_dispatch_stack, _len_torch_function_stack
from torch.compiler import is_dynamo_compiling

from . import _kernels
from ._eager import dynamo_callback, passes_for
from ._edges import MOST_VERTICES, Edges
from ._graph import Arguments
from ._layer import HOOKS, Layer, is_transformed
from ._linear_maps import LINEAR_REDUCTIONS, is_quick_to_gather
from ._scatters import Scatter

_PLAIN_FEATURES = (Tensor, torch.nn.Parameter)
_watchers_in = itemgetter("_explain", *HOOKS)
_storage_of = attrgetter("dtype", "device", "layout")
_role_of = attrgetter("__class__", "dtype", "ndim", "requires_grad")


class Shortcut:
    """For the calls of one kind of layer, with one kind of features and of edge_index."""

    def __init__(self, reduction: str) -> None:
        self.reduction, self.is_linear = reduction, reduction in LINEAR_REDUCTIONS
        self._runs: dict[tuple[Any, ...], Callable[[Edges, Arguments], Any]] = {}

    def pooled(self, edges: Edges, arguments: Arguments) -> Any:
        """The arguments are those of a kernel of `_kernels.pooling`."""
        key = torch.is_grad_enabled(), *map(_role_of, arguments.values())
        run = self._runs.get(key) or self._runs.setdefault(key, self._run_for(edges, arguments))
        return run(edges, arguments)[0]

    def _run_for(self, edges: Edges, arguments: Arguments) -> Callable[[Edges, Arguments], Any]:
        x, index = arguments["X"], edges.edge_index
        form = _kernels.Form(self.reduction, "eps" in arguments, x.dim() == 3, "bias" in arguments)
        kernel = _kernels.pooling(form)
        passes = passes_for(kernel, index, arguments)
        if passes is None:
            return lambda edges, arguments: [kernel(edges, **arguments)]
        # For narrower types, a scatter's plan would hold a wide copy of the result.
        types = {each.dtype for each in arguments.values()}
        if not self.is_linear or types not in ({torch.float32}, {torch.float64}):
            return passes.run
        typed = _kernels.scatter(form, edges.targets_first)._typed_for({"edge_index": index, **arguments})
        return Scatter(passes, typed, x.device).run


_shortcuts: dict[tuple[Any, ...], Shortcut] = {}


def shortcut_for(layer: Layer, x: Any, index: Any) -> tuple[Shortcut, Edges] | None:
    """None if the layer must take the long way."""
    if is_dynamo_compiling() or dynamo_callback() or is_transformed():
        return None
    if type(x) not in _PLAIN_FEATURES or type(index) is not Tensor:
        return None
    own, shape, index_shape = layer.__dict__, x.shape, index.shape
    if len(shape) != 2 or index_shape[:-1] != (2,) or not is_quick_to_gather(x, index_shape[1]):
        return None
    if shape[0] > MOST_VERTICES or any(_watchers_in(own)) or "message" in own:
        return None
    modes = _len_torch_dispatch_stack() + _len_torch_function_stack()
    # With the checks above, this must cover all that Layer._edges_of looks at.
    aggregation, flow = own["_modules"].get("aggr_module"), own["flow"]
    kind = type(layer), type(aggregation), own["node_dim"], flow, modes, _storage_of(x), _storage_of(index)
    if (shortcut := _shortcuts.get(kind)) is None:
        if isinstance(layer._edges_of(x, index), str):
            return None
        shortcut = _shortcuts.setdefault(kind, Shortcut(layer._reduction() or ""))
    return shortcut, Edges(index, shape[0], shape[0], False, flow == "target_to_source")
