"""Applies a layer's linear maps where they cost least: on either side of a sum, or several as one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.nn.modules import module as all_modules
from torch_geometric import nn

from ._edges import Edges

LINEAR_REDUCTIONS = ("sum", "mean")
_MANY_ENTRIES = 2**20
# A GPU gathers so many floats in about a tenth of a millisecond, which is what a move may cost the host.
_FLOATS_WORTH_A_MOVE = 2**26


def _is_watched(module: torch.nn.Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or all_modules._global_forward_pre_hooks
        or all_modules._global_forward_hooks
        or all_modules._global_backward_pre_hooks
        or all_modules._global_backward_hooks
        or "forward" in module.__dict__
    )


def _is_plain(linear: Any) -> bool:
    """Whether a call does nothing but apply the weight and the bias. A lazy map has a hook at first."""
    if type(linear) not in (nn.Linear, torch.nn.Linear) or _is_watched(linear):
        return False
    # A quantised or sparse weight may have no operation but the map, and that need not be linear.
    weight = linear.weight
    return type(weight) in (torch.nn.Parameter, Tensor, FakeTensor) and weight.layout == torch.strided


def only_multiplies(linear: Any) -> bool:
    """Whether a call is a product with a matrix, which a lazy map makes first."""
    is_lazy = type(linear) is nn.Linear and type(linear.weight) is torch.nn.UninitializedParameter
    return (is_lazy or _is_plain(linear)) and linear.bias is None


def may_move(linear: Any, x: Tensor) -> bool:
    """Whether a map's weights may be used without calling it."""
    device = "cuda" if x.is_cuda else "cpu"
    return _is_plain(linear) and x.layout == torch.strided and not torch.is_autocast_enabled(device)


def is_quick_to_gather(x: Tensor, edges: Edges) -> bool:
    """Then a map stays after the sum. That needs fewer kinds of kernel, and the host sets the pace."""
    if not x.is_cuda or torch.compiler.is_compiling():
        return False
    return bool(edges.entries() * x.shape[1] < _FLOATS_WORTH_A_MOVE)


def maps_first(linear: Any, x: Tensor, edges: Edges) -> bool:
    """Whether mapping before the sum gathers fewer floats. On a tie, it keeps less in memory."""
    # On a large graph, not to keep the sums is worth a walk in the backward pass.
    is_large = not torch.compiler.is_compiling() and edges.entries() >= _MANY_ENTRIES
    walks_as_often = x.requires_grad or is_large or not torch.is_grad_enabled()
    outputs, inputs = linear.weight.shape
    return bool(edges.sources <= edges.targets and outputs * (1 if walks_as_often else 2) <= inputs)


def plus_mapped(total: Tensor, linear: Any, x: Tensor) -> Tensor:
    """The product may be added in place, which saves two passes over memory."""
    if (
        may_move(linear, x)
        and linear.bias is None
        and total.dtype == x.dtype
        and total.shape[0] == x.shape[0]
    ):
        return total.addmm_(x, linear.weight.t())
    return total + linear(x)


def mapped_together(linears: Sequence[Any], x: Tensor) -> list[Tensor]:
    """As one product if they may be, so that x gets one gradient and not a sum of several."""
    if len(linears) == 1 or not all(may_move(each, x) for each in linears):
        return [each(x) for each in linears]
    weights = [each.weight for each in linears]
    biases = [x.new_zeros(each.weight.shape[0]) if each.bias is None else each.bias for each in linears]
    joined = F.linear(x, torch.cat(weights), torch.cat(biases))
    return list(joined.split([each.shape[0] for each in weights], dim=1))


def _unchanged(x: Tensor) -> Tensor:
    return x


def first_and_rest(network: Any) -> tuple[Any, Callable[[Tensor], Tensor]]:
    """A network's first module, and what it does after that. One that cannot be opened is all first."""
    kind = type(network)
    if kind not in (torch.nn.Sequential, nn.MLP) or _is_watched(network) or torch.compiler.is_compiling():
        return network, _unchanged
    if kind is nn.MLP:
        first, *others = network.lins
        modules = {**network._modules, "lins": [_unchanged, *others]}
    else:
        modules = dict(network._modules)
        first = modules.pop(next(iter(modules), None), None)
    rest = object.__new__(kind)  # copy.copy() takes many times as long
    rest.__dict__.update(network.__dict__, _modules=modules)
    return first, rest.forward
