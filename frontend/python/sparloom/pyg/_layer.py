"""What the layers share: deciding whether a call can be fused, and leaving it to PyG if not."""

import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, aggr

from .._reports import KernelWarning
from ._edges import MOST_VERTICES, Edges

Features: TypeAlias = Tensor | tuple[Tensor, Tensor | None]
Size = Sequence[int | None] | None

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
# The steps of message passing that a kernel stands for.
_STEPS = ("message", "aggregate", "update", "edge_update")
_LOOPS = ("propagate", "edge_updater")  # which PyG generates for each class
HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
)


def pair_of(x: Features) -> tuple[Tensor, Tensor | None]:
    return (x, x) if isinstance(x, Tensor) else (x[0], x[1])


def _is_matrix(x: object) -> bool:
    return isinstance(x, Tensor) and x.dim() == 2 and x.is_floating_point()


def is_transformed() -> bool:
    return bool(
        torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


# Under torch.compile it then runs once, while the graph is traced.
@torch.compiler.assume_constant_result
def _warn(message: str) -> None:
    warnings.warn(message, KernelWarning, stacklevel=1)


class Layer(MessagePassing):
    """Stands before one of PyG's layers among a class's bases."""

    _reductions: tuple[str, ...] = ("sum",)  # that its kernels have
    _overridden = ""  # a step that a subclass has its own code for
    _warned_of: tuple[str, ...] = ()

    # An explainer needs the general one, and would otherwise inherit what PyG generated for its layer.
    propagate = MessagePassing.propagate

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = [step for step in _STEPS if not getattr(cls, step).__module__.startswith("torch_geometric.")]
        own += [loop for loop in _LOOPS if loop in vars(cls)]
        cls._overridden = own[0] if own else cls._overridden

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        # PyG writes propagate() from its layer's source, which it remembers by the name that ours has too.
        self.inspector.get_source(self._class_in_pyg())
        super()._set_jittable_templates(raise_on_error)

    def __prepare_scriptable__(self) -> Any:
        """TorchScript gets PyG's own layer, with the same parameters."""
        if not type(self).__module__.startswith(__package__):
            return self
        kind = self._class_in_pyg()
        theirs = kind.__new__(kind)
        theirs.__setstate__(dict(self.__dict__))
        self._warn_of("TorchScript")
        return theirs

    def _class_in_pyg(self) -> Any:
        return next(each for each in type(self).__mro__ if each.__module__.startswith("torch_geometric."))

    def _reduction(self) -> str | None:
        return _REDUCTIONS.get(type(self._modules.get("aggr_module")))

    def _edges_of(self, x: Features, edge_index: Any, size: Size = None, looped: bool = False) -> Edges | str:
        """The graph of a call, or else what keeps the call from being fused."""
        source, target = pair_of(x)
        if obstacle := self._obstacle_in_layer() or self._obstacle_in_call(source, target, edge_index):
            return obstacle
        targets_first = self.flow == "target_to_source"
        if targets_first and source is not x:
            return "a bipartite graph with flow='target_to_source'"
        if isinstance(edge_index, EdgeIndex):
            size, edge_index = edge_index.sparse_size(), edge_index.as_tensor()
        stated_sources, stated_targets = (None, None) if size is None else size
        sources = source.shape[0]
        targets = stated_targets if target is None else target.shape[0]
        targets = sources if targets is None else targets
        for stated, count in (stated_sources, sources), (stated_targets, targets):
            if stated is not None and stated != count:
                return "a size that differs from the features'"
            if count > MOST_VERTICES:
                return "so many vertices"
        return Edges(edge_index, targets, sources, bool(looped), targets_first)

    def _obstacle_in_layer(self) -> str | None:
        if self._reduction() not in self._reductions:
            return f"aggr={self.aggr}"
        if self._overridden:
            return f"a subclass's {self._overridden}()"
        if "message" in self.__dict__:
            return "a message() of its own"
        if self.explain:
            return "explaining"
        for hooks in HOOKS:
            if getattr(self, hooks):
                return "a hook on message passing"
        return None

    def _obstacle_in_call(self, source: Tensor, target: Tensor | None, edge_index: Any) -> str | None:
        if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
            return "a sparse matrix in place of edge_index"
        if (
            edge_index.dim() != 2
            or edge_index.shape[0] != 2
            or edge_index.dtype not in (torch.int64, torch.int32)
        ):
            return "this kind of edge_index"
        if (
            not _is_matrix(source)
            or not (target is None or target is source or _is_matrix(target))
            or self.node_dim not in (0, -2)
        ):
            return "features other than a row of floats for each vertex"
        if source.dtype not in _FLOATS or not (source.is_cuda or source.is_cpu):
            return f"{source.dtype} on {source.device.type}"
        if source.device != edge_index.device:
            return "an edge_index on another device"
        if not torch.compiler.is_compiling() and is_transformed():
            return "torch.func, forward mode or torch.jit.trace"
        return None

    def _by_pyg(self, obstacle: str, *arguments: Any) -> Any:
        """The warning comes last, so that a call which PyG refuses gets only PyG's error."""
        result = super().forward(*arguments)
        self._warn_of(obstacle)
        return result

    def _warn_of(self, obstacle: str) -> None:
        if obstacle not in self._warned_of:
            if not torch.compiler.is_compiling():
                self._warned_of += (obstacle,)
            _warn(f"{type(self).__name__} has no fused kernel for {obstacle}, so PyG's own code runs")
