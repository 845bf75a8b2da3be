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
_MAPS = (nn.Linear, torch.nn.Linear)
_PLAIN_TENSORS = (torch.nn.Parameter, Tensor, FakeTensor)
_MANY_ENTRIES = 2**20
# To gather so many takes about as long as a move costs the host.
_FLOATS_WORTH_A_MOVE = {"cpu": 2**17, "cuda": 2**26}
# Older versions do not tell.
_saving_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: None)


def _is_in_checkpoint() -> bool:
    """Its two passes must save the same tensors, even if only one finds a hook on a map, or finds it lazy."""
    hooks = None if torch.compiler.is_compiling() else _saving_hooks(False)
    return hooks is not None and getattr(hooks[0], "__module__", None) == "torch.utils.checkpoint"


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


def _parameter(module: Any, name: str) -> Any:
    # A module finds a parameter only after the usual lookup has failed, which is slow.
    return module._parameters[name] if name in module._parameters else getattr(module, name)


def _plain_weight(linear: Any) -> Tensor | None:
    """None unless a call does nothing but apply the weight and the bias. A lazy map has a hook at first."""
    if type(linear) not in _MAPS or _is_watched(linear):
        return None
    # A quantised or sparse weight may have no operation but the map, and that need not be linear.
    weight = _parameter(linear, "weight")
    return weight if type(weight) in _PLAIN_TENSORS and weight.layout == torch.strided else None


def only_multiplies(linear: Any) -> bool:
    """Whether a call is a product with a matrix, which a lazy map makes first."""
    is_lazy = type(linear) is nn.Linear and type(linear.weight) is torch.nn.UninitializedParameter
    return (is_lazy or _plain_weight(linear) is not None) and linear.bias is None


def weights_of(linear: Any, x: Tensor) -> tuple[Tensor, Tensor | None] | None:
    """A map's weight and bias, if they may be applied to x without calling it."""
    weight, device = _plain_weight(linear), "cuda" if x.is_cuda else "cpu"
    if (
        weight is None
        or x.layout != torch.strided
        or torch.is_autocast_enabled(device)
        or _is_in_checkpoint()
    ):
        return None
    return weight, _parameter(linear, "bias")


def may_move(linear: Any, x: Tensor) -> bool:
    return weights_of(linear, x) is not None


def is_quick_to_gather(x: Tensor, entries: int) -> bool:
    """Then the host sets the pace, so a layer takes its shortcut, or else keeps a map after the sum."""
    return bool(entries * x.shape[1] < _FLOATS_WORTH_A_MOVE["cuda" if x.is_cuda else "cpu"])


def maps_first(linear: Any, x: Tensor, edges: Edges) -> bool:
    """Whether mapping before the sum gathers fewer floats. On a tie, it keeps less in memory."""
    # On a large graph, not to keep the sums is worth a walk in the backward pass.
    is_large = not torch.compiler.is_compiling() and edges.entries() >= _MANY_ENTRIES
    walks_as_often = x.requires_grad or is_large or not torch.is_grad_enabled()
    outputs, inputs = _parameter(linear, "weight").shape
    return bool(edges.sources <= edges.targets and outputs * (1 if walks_as_often else 2) <= inputs)


def plus_mapped(total: Tensor, linear: Any, x: Tensor) -> Tensor:
    """The product may be added in place, which saves two passes over memory."""
    weight, bias = weights_of(linear, x) or (None, None)
    if weight is not None and bias is None and total.dtype == x.dtype and total.shape[0] == x.shape[0]:
        return total.addmm_(x, weight.t())
    return total + linear(x)


def mapped_together(linears: Sequence[Any], x: Tensor) -> list[Tensor]:
    """As one product if they may be, so that x gets one gradient and not a sum of several."""
    if len(linears) == 1 or not all(may_move(each, x) for each in linears):
        return [each(x) for each in linears]
    weights = [each.weight for each in linears]
    biases = [x.new_zeros(each.weight.shape[0]) if each.bias is None else each.bias for each in linears]
    joined = F.linear(x, torch.cat(weights), torch.cat(biases))
    return list(joined.split([each.shape[0] for each in weights], dim=1))


def paired(first: Any, second: Any, x: Tensor) -> tuple[Tensor, Tensor | None] | None:
    """Two maps of x as [rows, 2, outputs], and the first's bias, which is not added. None if they widen x."""
    of_first, of_second = weights_of(first, x), weights_of(second, x)
    if not of_first or not of_second or of_second[1] is not None:
        return None
    (weight, bias), other = of_first, of_second[0]
    outputs, inputs = shape = weight.shape
    if outputs > inputs or other.shape != shape or other.dtype != weight.dtype:
        return None
    return F.linear(x, torch.cat((weight, other))).view(x.shape[0], 2, outputs), bias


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
