"""The layers that aggregate their neighbours' features with fixed weights."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric import nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from . import _kernels
from ._edges import Edges
from ._graph import Arguments
from ._layer import Features, Layer, Size, pair_of
from ._linear_maps import (
    LINEAR_REDUCTIONS,
    first_and_rest,
    is_quick_to_gather,
    maps_first,
    may_move,
    paired,
    plus_mapped,
    weights_of,
)
from ._shortcut import Shortcut, shortcut_for

Pool = Callable[[Edges, Arguments], Tensor]


def _promoted(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(torch.promote_types(dtype, tensor.dtype))


def _offset(bias: Tensor | None, x: Tensor, *others: torch.dtype) -> Tensor:
    """A kernel's bias. Its type becomes the result's, so it is promoted as PyG's sums and products would."""
    dtype = functools.reduce(torch.promote_types, others, x.dtype)
    return x.new_zeros(x.shape[1], dtype=dtype) if bias is None else _promoted(bias, dtype)


def _may_map_first(reduction: str, x: Tensor, edges: Edges) -> bool:
    return reduction in LINEAR_REDUCTIONS and (
        torch.compiler.is_compiling() or not is_quick_to_gather(x, edges.entries())
    )


def _with_loops(weight: Tensor, edges: Edges, fill: float) -> Tensor:
    """A self loop among the edges hands its weight to the one that follows them."""
    target, source = edges.ends()
    is_loop = target == source
    slots = torch.where(is_loop, target, edges.targets)  # The last one takes the other edges' weights.
    of_loops = weight.new_full((edges.targets + 1,), fill).index_put((slots,), weight)
    return torch.cat([weight.masked_fill(is_loop, 0), of_loops[:-1]])


class GCNConv(Layer, nn.GCNConv):
    """As torch_geometric.nn.GCNConv."""

    _cached_edge_index: tuple[Tensor, Tensor] | None

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        cache = self._cached_edge_index if self.normalize else None
        index, weight = (edge_index, edge_weight) if cache is None else cache
        normalizes = self.normalize and cache is None
        edges = self._edges_of(x, index, looped=normalizes and self.add_self_loops)
        if not isinstance(x, Tensor):
            edges = "a bipartite graph"
        elif weight is not None and not isinstance(edges, str) and weight.shape != index.shape[1:]:
            edges = "edge weights of this shape"
        if isinstance(edges, str):
            return self._by_pyg(edges, x, edge_index, edge_weight)
        if normalizes and self.cached:
            self._cached_edge_index = gcn_norm(
                index, weight, x.shape[0], self.improved, self.add_self_loops, self.flow, x.dtype
            )
            return GCNConv.forward(self, x, edge_index)

        # PyG gives edges with no weights ones of the input's type.
        weight_type = [x.dtype] * normalizes if weight is None else [weight.dtype]
        linear = self.lin
        can_wait = (
            may_move(linear, x) and linear.bias is None and all(each == x.dtype for each in weight_type)
        )
        if can_wait and not maps_first(linear, x, edges):
            sums = self._sum(edges, x, weight, _offset(None, x), normalizes)
            return F.linear(sums, linear.weight, self.bias)
        x = linear(x)
        return self._sum(edges, x, weight, _offset(self.bias, x, *weight_type), normalizes)

    def _sum(self, edges: Edges, x: Tensor, weight: Tensor | None, bias: Tensor, normalizes: bool) -> Tensor:
        if weight is None:
            # As in PyG, `improved` changes nothing where there are no weights.
            normalizing = _kernels.LOOPED_GCN if edges.looped else _kernels.GCN
            return (normalizing if normalizes else _kernels.AGGREGATE_WITH_BIAS["sum"])(edges, X=x, bias=bias)
        weight = weight.to(bias.dtype)
        if edges.looped:
            weight = _with_loops(weight, edges, 2.0 if self.improved else 1.0)
        kernel = _kernels.WEIGHTED_GCN if normalizes else _kernels.WEIGHTED_SUM
        return kernel(edges, weight=weight, X=x, bias=bias)


class _Pooling(Layer):
    """Gathers its input as it is, with any of the plain reductions."""

    _reductions = tuple(_kernels.AGGREGATE)

    def _obstacle_in_call(self, source: Tensor, target: Tensor | None, edge_index: Any) -> str | None:
        obstacle = super()._obstacle_in_call(source, target, edge_index)
        return obstacle or (None if source.layout == torch.strided else "sparse features")


class SAGEConv(_Pooling, nn.SAGEConv):
    """As torch_geometric.nn.SAGEConv."""

    def forward(self, x: Features, edge_index: Any, size: Size = None) -> Tensor:
        if size is None and not self.project and (found := shortcut_for(self, x, edge_index)):
            return self._on_small_graph(*found, x)
        edges = self._edges_of(x, edge_index, size)
        if isinstance(edges, str):
            return self._by_pyg(edges, x, edge_index, size)
        source, root = pair_of(x)
        if self.project:
            source = self.lin(source).relu()
        reduction, linear = self._reduction() or "", self.lin_l
        if (
            _may_map_first(reduction, source, edges)
            and may_move(linear, source)
            and maps_first(linear, source, edges)
        ):
            source = F.linear(source, linear.weight)
            out = _kernels.AGGREGATE_WITH_BIAS[reduction](edges, X=source, bias=_offset(linear.bias, source))
            del source
            return self._finished(out, root, is_ours=True)
        return self._combined(_kernels.AGGREGATE[reduction](edges, X=source), root)

    def _on_small_graph(self, shortcut: Shortcut, edges: Edges, x: Tensor) -> Tensor:
        """Both maps are one product if they may be, since each product costs the host more than a gather."""
        modules = self._modules
        if (
            shortcut.is_linear
            and self.root_weight
            and (both := paired(modules.get("lin_l"), modules.get("lin_r"), x))
        ):
            pairs, bias = both
            out = shortcut.pooled(edges, {"X": pairs} if bias is None else {"X": pairs, "bias": bias})
            return self._finished(out, None, is_ours=True)
        return self._combined(shortcut.pooled(edges, {"X": x}), x)

    def _combined(self, pooled: Tensor, root: Tensor | None) -> Tensor:
        linear = self._modules.get("lin_l") or self.lin_l
        if weights := weights_of(linear, pooled):
            return self._finished(F.linear(pooled, *weights), root, is_ours=True)
        return self._finished(linear(pooled), root, is_ours=False)  # A hook may have kept the result.

    def _finished(self, out: Tensor, root: Tensor | None, is_ours: bool) -> Tensor:
        if self.root_weight and root is not None:
            linear = self._modules.get("lin_r") or self.lin_r
            out = plus_mapped(out, linear, root) if is_ours else out + linear(root)
        return F.normalize(out, dim=-1) if self.normalize else out


class GINConv(_Pooling, nn.GINConv):
    """As torch_geometric.nn.GINConv."""

    def forward(self, x: Features, edge_index: Any, size: Size = None) -> Tensor:
        eps = self.eps
        is_fusable = isinstance(eps, Tensor) and eps.shape == (1,)
        if is_fusable and size is None and (found := shortcut_for(self, x, edge_index)):
            shortcut, small = found
            return self._on_one_set(shortcut.pooled, small, x, eps, shortcut.is_linear)
        edges = self._edges_of(x, edge_index, size)
        if isinstance(edges, str):
            return self._by_pyg(edges, x, edge_index, size)
        source, root = pair_of(x)
        reduction = self._reduction() or ""
        if is_fusable and root is source:
            return self._on_one_set(
                self._pooled, edges, source, eps, _may_map_first(reduction, source, edges)
            )
        out = _kernels.AGGREGATE[reduction](edges, X=source)
        return self.nn(out if root is None else out + (1 + eps) * root)

    def _pooled(self, edges: Edges, arguments: Arguments) -> Tensor:
        return _kernels.GIN[self._reduction() or "", "bias" in arguments](edges, **arguments)

    def _on_one_set(self, pooled: Pool, edges: Edges, x: Tensor, eps: Tensor, may_map_first: bool) -> Tensor:
        eps, network = _promoted(eps, x.dtype), self.nn
        if may_map_first and eps.dtype == x.dtype:
            linear, rest = first_and_rest(network)
            if (weights := weights_of(linear, x)) and maps_first(linear, x, edges):
                weight, bias = weights
                offset = {} if bias is None else {"bias": _promoted(bias, x.dtype)}
                return rest(pooled(edges, {"X": F.linear(x, weight), "eps": eps, **offset}))
        return network(pooled(edges, {"X": x, "eps": eps}))
