"""PyG's graph layers, with their messages fused into kernels. Importing this imports PyTorch and PyG."""

from ._attention import GATConv, GATv2Conv, TransformerConv
from ._convolutions import GCNConv, GINConv, SAGEConv

__all__ = ["GATConv", "GATv2Conv", "GCNConv", "GINConv", "SAGEConv", "TransformerConv"]
