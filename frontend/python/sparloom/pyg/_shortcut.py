"""Pools a small graph's features without working out again that the call can be fused, and by which kernel.

SAGEConv and GINConv do so little that on a mini-batch the host's checks would take longer than the gather.
"""

from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from . import _kernels
from ._eager import Passes, is_watched, passes_for
from ._edges import MOST_VERTICES, Edges
from ._graph import Arguments
from ._layer import HOOKS
from ._linear_maps import LINEAR_REDUCTIONS, is_quick_to_gather
from ._scatters import Scatter

if TYPE_CHECKING:
    from ._convolutions import Pooling

_watchers_in = itemgetter("_explain", *HOOKS)
_kind_of = attrgetter("__class__", "dtype", "device", "layout", "ndim", "requires_grad")
_runners_by_kind: dict[tuple[Any, ...], Passes | Scatter] = {}


def pooled_quickly(layer: "Pooling", index: Any, arguments: Arguments) -> Any:
    """None if the layer must take the long way. `X` holds the features of both sources and targets."""
    x = arguments["X"]
    if is_watched() or type(x) is not Tensor or type(index) is not Tensor:
        return None
    own, shape, index_shape = layer.__dict__, x.shape, index.shape
    if len(shape) != 2 or index_shape[:-1] != (2,) or not is_quick_to_gather(x, index_shape[1]):
        return None
    if shape[0] > MOST_VERTICES or any(_watchers_in(own)) or "message" in own:
        return None
    # With the checks above, this must cover all that Layer._edges_of looks at.
    kind = (
        type(layer),
        type(own["_modules"].get("aggr_module")),
        own["node_dim"],
        own["flow"],
        torch.is_grad_enabled(),
        _kind_of(index),
        *map(_kind_of, arguments.values()),
    )
    runner = _runners_by_kind.get(kind) or _find_runner(kind, layer, index, arguments)
    edges = Edges(index, shape[0], shape[0], False, own["flow"] == "target_to_source")
    return runner and runner.run(edges, arguments)[0]


def _find_runner(
    kind: tuple[Any, ...], layer: "Pooling", index: Tensor, arguments: Arguments
) -> Passes | Scatter | None:
    x, reduction = arguments["X"], layer._reduction() or ""
    edges = layer._edges_of(x, index)
    if isinstance(edges, str) or any(each.dtype != x.dtype for each in arguments.values()):
        return None
    passes = passes_for(layer._kernel_on_one_set(), index, arguments)
    if passes is None:
        return None
    # For narrower types, a scatter's plan would hold a wide copy of the result.
    if reduction not in LINEAR_REDUCTIONS or x.dtype not in (torch.float32, torch.float64):
        return _runners_by_kind.setdefault(kind, passes)
    kernel = _kernels.scatter(reduction, "eps" in arguments, edges.targets_first)
    typed = kernel._typed_for({"edge_index": index, **arguments})
    return _runners_by_kind.setdefault(kind, Scatter(passes, typed, x))
