"""The layers that weigh their neighbours by a softmax of scores."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn
from torch_geometric.utils.loop import compute_loop_attr

from . import _kernels
from ._edges import Edges
from ._layer import Features, Layer, Size, pair_of
from ._linear_maps import mapped_together, only_multiplies

# Older versions do not tell an export from torch.compile.
_is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)


def _weights_of(linear: Any, edge_attr: Tensor, heads: int) -> Tensor:
    """The [features, heads, channels] of a map with no bias. Calling it serves a lazy map too."""
    width = edge_attr.shape[1]
    return linear(torch.eye(width, dtype=edge_attr.dtype, device=edge_attr.device)).unflatten(1, (heads, -1))


class _Attention(Layer):
    def _edges_with(
        self,
        x: Features,
        edge_index: Any,
        edge_attr: Tensor | None,
        size: Size,
        looped: bool,
        returns: object,
    ) -> Edges | str:
        edges = self._edges_of(x, edge_index, size, looped)
        if isinstance(edges, str):
            return edges
        if isinstance(returns, bool):
            return "return_attention_weights"
        if not 0 <= self.dropout <= 1:
            return f"dropout={self.dropout}"
        if edge_attr is None:
            return edges
        if self.lin_edge is None:
            return "edge_attr with no edge_dim"
        if edge_attr.dim() not in (1, 2) or len(edge_attr) != edge_index.shape[1]:
            return "edge_attr of this shape"
        return edges if only_multiplies(self.lin_edge) else "a lin_edge that is more than a product"

    def _by_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.heads, self.out_channels))

    def _merged(self, by_heads: Tensor) -> Tensor:
        return by_heads.flatten(1) if self.concat else by_heads.mean(dim=1)

    def _features_of_entries(self, edges: Edges, edge_attr: Tensor) -> Tensor:
        """The edges', and then those of the self loops that follow them."""
        features = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
        if not edges.looped:
            return features
        # Self loops among the edges go to a spare vertex, so that they are in no other's mean.
        is_loop, spare = edges.edge_index[0] == edges.edge_index[1], edges.targets
        index = edges.edge_index.masked_fill(is_loop, spare).long()
        count = spare + 1 if isinstance(self.fill_value, str) else edges.loops()
        of_loops = compute_loop_attr(index, edge_attr, count, False, self.fill_value)[: edges.loops()]
        return torch.cat(
            [features.masked_fill(is_loop.unsqueeze(1), 0), of_loops.view(-1, features.shape[1])]
        )

    def _dropout_for(self, edges: Edges) -> dict[str, Any]:
        """A kernel's arguments, if it drops any weights."""
        if not self.training or self.dropout == 0:
            return {}
        chance = 1 - float(self.dropout)
        kept = torch.empty(edges.entries(), self.heads, dtype=torch.bool, device=edges.edge_index.device)
        return {"kept": kept.bernoulli_(chance), "boost": 1 / chance if chance > 0 else 0.0}

    def _bias_by_heads(self, like: Tensor) -> Tensor:
        """In the kernel it costs no pass over memory, and its gradient a fraction of what PyTorch's does."""
        if self.bias is None:
            return torch.zeros_like(like)
        return self.bias.view(like.shape) if self.concat else self.bias.repeat(self.heads, 1)

    def _finished(self, by_heads: Tensor, root: Tensor | None) -> Tensor:
        out = self._merged(by_heads)
        return out if root is None or self.res is None else out + self.res(root)


class GATConv(_Attention, nn.GATConv):
    """As torch_geometric.nn.GATConv."""

    def forward(
        self,
        x: Features,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        used = None if self.lin_edge is None else edge_attr
        edges = self._edges_with(x, edge_index, used, size, self.add_self_loops, return_attention_weights)
        if isinstance(edges, str):
            return self._by_pyg(edges, x, edge_index, edge_attr, size, return_attention_weights)
        of_sources, root = pair_of(x)
        source = self._by_heads((self.lin_src if self.lin is None else self.lin)(of_sources))
        to_source, to_target = self.att_src.squeeze(0), self.att_dst.squeeze(0)
        if root is None:
            target, to_target = (
                source.new_zeros(()).expand(edges.targets, *source.shape[1:]),
                to_target.detach(),
            )
        elif root is of_sources and self.lin is not None:
            target = source
        else:
            target = self._by_heads((self.lin_dst if self.lin is None else self.lin)(root))

        arguments = {
            "X": source,
            "to_source": to_source,
            "to_target": to_target,
            "bias": self._bias_by_heads(to_source),
        }
        if target is not source:
            arguments["R"] = target
        if used is not None:
            features = self._features_of_entries(edges, used)
            to_heads = (_weights_of(self.lin_edge, features, self.heads) * self.att_edge).sum(dim=-1)
            arguments["edge"] = (features @ to_heads).to(to_source.dtype)
        dropout = self._dropout_for(edges)
        kernel = _kernels.GAT[target is not source, used is not None, edges.looped, len(dropout) > 0]
        return self._finished(kernel(edges, slope=float(self.negative_slope), **arguments, **dropout), root)


class GATv2Conv(_Attention, nn.GATv2Conv):
    """As torch_geometric.nn.GATv2Conv."""

    def forward(
        self,
        x: Features,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        edges = self._edges_with(
            x, edge_index, edge_attr, None, self.add_self_loops, return_attention_weights
        )
        of_sources, root = pair_of(x)
        if isinstance(edges, str) or root is None:
            obstacle = edges if isinstance(edges, str) else "targets with no features"
            return self._by_pyg(obstacle, x, edge_index, edge_attr, return_attention_weights)
        source = self._by_heads(self.lin_l(of_sources))
        target = source if self.share_weights and root is of_sources else self._by_heads(self.lin_r(root))
        dropout = self._dropout_for(edges)
        kernel = _kernels.GATV2[edge_attr is not None, edges.looped, len(dropout) > 0]
        att = self.att.squeeze(0)
        arguments = {
            "X": source,
            "R": target,
            "att": att,
            "bias": self._bias_by_heads(att),
            "slope": float(self.negative_slope),
            **dropout,
        }
        if edge_attr is None:
            return self._finished(kernel(edges, **arguments), root)

        def attend(features: Tensor) -> Tensor:
            return kernel(edges, edge=self._by_heads(self.lin_edge(features)), **arguments)

        features = self._features_of_entries(edges, edge_attr)
        if _is_exporting():  # A strict export cannot hold a checkpoint.
            return self._finished(attend(features), root)
        # Projected, they have a number for each entry and channel. So they are made again, and not kept.
        return self._finished(checkpoint(attend, features, use_reentrant=False), root)


class TransformerConv(_Attention, nn.TransformerConv):
    """As torch_geometric.nn.TransformerConv."""

    def forward(
        self,
        x: Features,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        edges = self._edges_with(x, edge_index, edge_attr, None, False, return_attention_weights)
        of_sources, root = pair_of(x)
        if root is None or (self.lin_edge is not None and (edge_attr is None or edge_attr.dim() != 2)):
            edges = "missing features"
        if isinstance(edges, str):
            return self._by_pyg(edges, x, edge_index, edge_attr, return_attention_weights)
        key, value, query, *skips = self._mapped(of_sources, root)
        out = self._merged(self._attended(edges, query, key, value, edge_attr))
        if not skips:
            # The backward pass reads the kernel's output, and the caller may change the result in place.
            return out.clone() if out.requires_grad and self.concat and edge_attr is None else out
        (skip,) = skips
        if self.lin_beta is None:
            return out + skip
        gate = self.lin_beta(torch.cat([out, skip, out - skip], dim=-1)).sigmoid()
        return torch.lerp(out, skip.to(out.dtype), gate.to(out.dtype))

    def _mapped(self, of_sources: Tensor, root: Tensor) -> list[Tensor]:
        """The keys, the values, the queries, and what skips the attention if anything does."""
        for_sources = [self.lin_key, self.lin_value]
        for_targets = [self.lin_query, self.lin_skip] if self.root_weight else [self.lin_query]
        if root is of_sources:
            return mapped_together(for_sources + for_targets, root)
        return mapped_together(for_sources, of_sources) + mapped_together(for_targets, root)

    def _attended(
        self, edges: Edges, query: Tensor, key: Tensor, value: Tensor, edge_attr: Tensor | None
    ) -> Tensor:
        query, key, value = self._by_heads(query), self._by_heads(key), self._by_heads(value)
        if query.is_cuda and torch.is_autocast_enabled("cuda"):
            # PyG's scores are a sum, which autocast widens on a GPU, and its result follows them.
            query = query.to(torch.promote_types(query.dtype, torch.float32))
        dropout = self._dropout_for(edges)
        kernel = _kernels.TRANSFORMER[edge_attr is not None, len(dropout) > 0]
        if edge_attr is None:
            return kernel(edges, query=query, key=key, X=value, **dropout)
        weights = _weights_of(self.lin_edge, edge_attr, self.heads)
        of_edges = {
            "edge_query": torch.einsum("ihc,dhc->ihd", query, weights).to(query.dtype).contiguous(),
            "edge": edge_attr.to(query.dtype),
        }
        out, edge_sums = kernel(edges, query=query, key=key, X=value, **of_edges, **dropout)
        return out + torch.einsum("ihd,dhc->ihc", edge_sums, weights)
