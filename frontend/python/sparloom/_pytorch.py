"""PyTorch's tensors, streams and tracers. The program imports PyTorch; this package never does."""

import functools
import sys
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar, cast

from . import _native, _sparse
from ._library import DTYPES, HOST, NUMBERS, Library
from ._reports import error, refusal

Function = TypeVar("Function", bound=Callable[..., Any])
# Other modes, such as a counter of operations, only watch.
_TRACING_MODES = ("ProxyTorchDispatchMode", "FakeTensorMode", "FunctionalTensorMode")
_ELEMENTS = {name: element for element, name in DTYPES.items()}


class TracedError(_native.Error):
    """PyTorch is recording its operations, so only an operator may run."""


def not_compiled(function: Function) -> Function:
    """Has torch.compile run the function as it is, between two graphs."""
    disabled = None

    @functools.wraps(function)
    def wrapper(*arguments: Any, **named: Any) -> Any:
        nonlocal disabled
        if disabled is None:
            # Until the program has loaded the compiler, which takes seconds, nothing is being compiled.
            disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
            if disable is None:
                return function(*arguments, **named)
            disabled = disable(function)
        return disabled(*arguments, **named)

    return cast(Function, wrapper)


@functools.cache
def _register(torch: Any) -> dict[str, Any]:
    """Gives PyTorch's name for each element type, or None: uint16 and uint32 came with version 2.3."""
    dtypes = {element: getattr(torch, name, None) for element, name in DTYPES.items()}
    _native.register_torch(torch.Tensor, dtypes, torch.autograd.graph.increment_version)
    return dtypes


def dtype_of(element: str) -> Any:
    return _register(sys.modules["torch"])[element]


def element_of(array: Any) -> str | None:
    """The element type of a tensor, or None for anything else."""
    name = str(getattr(array, "dtype", "")).removeprefix("torch.")
    return _ELEMENTS.get(name)


def needs_gradient(values: Iterable[Any]) -> bool:
    for value in values:
        if getattr(value, "requires_grad", False) is True:
            return "torch" in sys.modules and bool(sys.modules["torch"].is_grad_enabled())
    return False


def let_collectives_end() -> None:
    """Gloo's threads need the GIL to drop their last tensors. A program hangs if they ask as Python ends."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        time.sleep(0.1)


class PyTorch(Library):
    has_current_stream = True

    def __init__(self, package: str, ordinal: int) -> None:
        super().__init__(package, ordinal)
        self._torch = torch = sys.modules["torch"]
        self._dtypes = _register(torch)
        self._empty = torch.empty
        self._device = torch.device("cpu") if ordinal == HOST else torch.device("cuda", ordinal)
        self._tensor, self._layouts = torch.Tensor, (torch.sparse_csr, torch.sparse_csc, torch.sparse_coo)
        self.is_transforming = torch._C._are_functorch_transforms_active
        self._plain_types = NUMBERS | {torch.Tensor, torch.nn.Parameter}
        self._any_requires_grad = getattr(torch._C, "_any_requires_grad", None) or (
            lambda *all: needs_gradient(all)
        )
        self._forward_ad = torch.autograd.forward_ad
        self._is_compiling = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
        self._is_jit_tracing = torch._C._is_tracing
        self._count_dispatch_modes = torch._C._len_torch_dispatch_stack
        self._count_function_modes = torch._C._len_torch_function_stack
        if ordinal != HOST:
            # The public way makes a Stream object, which costs more than the rest of a call.
            raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
            self.stream = functools.partial(
                raw or (lambda at: torch.cuda.current_stream(at).cuda_stream), ordinal
            )

    @staticmethod
    def ordinal_of(name: str, array: Any) -> int:
        return int(array.get_device()) if array.is_cuda else HOST

    def takes_as_they_are(self, values: Iterable[Any]) -> bool:
        return not (
            self._is_compiling()
            or self._is_jit_tracing()
            or self._count_dispatch_modes()
            or self._count_function_modes()
            or self._forward_ad._current_level >= 0
        ) and self._plain_types.issuperset(map(type, values))

    def plain_arguments(self, given: dict[str, Any], matrices: dict[str, bool]) -> dict[str, Any] | None:
        arguments = dict(given)
        taken = {name: arguments.pop(name) for name in matrices if name in given}
        if not self.takes_as_they_are(arguments.values()):
            return None
        for name, matrix in taken.items():
            if type(matrix) is self._tensor and matrix.layout in self._layouts and matrix.dim() == 2:
                parts = _sparse.Matrix(*_sparse.torch_parts(name, matrix, matrices[name]))
            elif type(matrix) is _sparse.Matrix:
                parts = matrix
            else:
                return None
            for array in parts.offsets, parts.indices, parts.values:
                if array is not None and not (type(array) is self._tensor and array.is_contiguous()):
                    return None
            arguments[name] = parts
        return arguments

    def runs_plainly(self, values: Collection[Any]) -> bool:
        return self.takes_as_they_are(values) and not (
            self._any_requires_grad(*values) and self._torch.is_grad_enabled()
        )

    def refuse_tracing(self) -> None:
        if self._is_jit_tracing():
            raise error("argument", "a kernel cannot be traced by torch.jit.trace; use torch.export")
        if (self._count_dispatch_modes() or self._count_function_modes()) and self._has_tracing_mode():
            traced = TracedError("error: only a call can be traced by make_fx, torch.export or a fake mode")
            traced.kind = "argument"
            raise traced

    def _has_tracing_mode(self) -> bool:
        core = self._torch._C
        modes = map(core._get_dispatch_stack_at, range(self._count_dispatch_modes()))
        return any(kind.__name__ in _TRACING_MODES for mode in modes for kind in type(mode).__mro__) or bool(
            core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch)
        )

    def plain(self, name: str, array: Any, written: bool) -> Any:
        if self._forward_ad._current_level >= 0 and self._has_tangent(array):
            raise refusal(
                name,
                "has a forward-mode tangent, which a kernel does not carry; "
                "call it inside a torch.autograd.Function with a jvp, or detach the tensor",
            )
        if type(array).__torch_dispatch__ is self._torch.Tensor.__torch_dispatch__:
            return array
        return self._unwrapped(name, array, written)

    def _has_tangent(self, tensor: Any) -> bool:
        can_have_one = tensor.layout == self._torch.strided and not tensor.is_nested
        return can_have_one and self._forward_ad.unpack_dual(tensor).tangent is not None

    def _unwrapped(self, name: str, tensor: Any, written: bool) -> Any:
        """Only a subclass with operators of its own knows what its elements are."""
        kind = type(tensor)
        if tensor.is_nested:
            raise refusal(name, "is a nested tensor; pass its values and its offsets, or pad it")
        if hasattr(tensor, "fake_mode"):
            raise refusal(name, "is a fake tensor, which has no values")
        if written:
            raise refusal(name, f"is written by the kernel, but {kind.__name__} would not know of the change")
        if kind.__module__.startswith("torch_geometric.") and hasattr(tensor, "as_tensor"):
            return tensor.as_tensor()
        try:
            copy = self._empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
            copy.copy_(tensor)
        except Exception as failure:  # whatever the subclass chooses to raise
            raise refusal(
                name, f"is a {kind.__name__}, which cannot be copied to a plain tensor"
            ) from failure
        return copy

    def copy_of(self, array: Any) -> Any:
        # A copy that is made in inference mode could not take part in training.
        with self._torch.inference_mode(False):
            return array.detach().clone()

    def without_gaps(self, vector: Any, written: bool) -> Any:
        if vector.layout != self._torch.strided or vector.is_contiguous() or vector.dim() != 1:
            return vector
        return vector if written and vector.stride() == (0,) else vector.contiguous()

    def empty(self, name: str, element: str, shape: Sequence[int]) -> Any:
        dtype = self._dtypes[element]
        if dtype is None:
            raise refusal(name, f"is {element}, for which this PyTorch has no type")
        return self._empty(shape, dtype=dtype, device=self._device)

    def adopt(self, name: str, element: str, output: Any) -> Any:
        return output
