"""A kernel fixed to patterns and sizes."""

import functools
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _libraries, _native, _operator, _results, _runners, _shapes, _sparse
from ._call import Call, Signature, as_result
from ._library import HOST, Library
from ._pytorch import PyTorch, element_of, needs_gradient, not_compiled
from ._reports import refusal
from ._runners import Runner, stream_to_check
from ._sparse import Matrix
from ._streams import History

if TYPE_CHECKING:
    from ._kernel import Kernel

_UNTUNED = (False, 1.0, "")
_NO_LIBRARY = Library("", HOST)


def _require_no_gradient(name: str, constant: Any) -> None:
    if needs_gradient([constant]):
        raise refusal(
            name, "requires a gradient, so it cannot be constant; detach it, or pass it to each call"
        )


def _copy_of_matrix(name: str, matrix: Any, with_values: bool) -> Matrix:
    *head, offsets, indices, values = _sparse.parts_of(name, matrix)
    arrays = offsets, indices, values if with_values else None
    return Matrix(*head, *(_libraries.copy_of(name, array) for array in arrays))


class Plan(Runner):
    """A kernel fixed to patterns, and to sizes and layouts unless they are dynamic.

    One thread may use it at a time.
    """

    __module__ = "sparloom"

    def __init__(
        self,
        kernel: "Kernel",
        arguments: dict[str, Any],
        constant: list[str],
        dynamic: list[str],
        tuning: tuple[bool, float, str] = _UNTUNED,
    ) -> None:
        for name in constant:
            _require_no_gradient(name, arguments.get(name))
        self._kernel, self._constant, self._dynamic, self._tuning = kernel, constant, dynamic, tuning
        self._make(arguments)
        self._kind = _results.kind_for(self._library, arguments.values())
        kernel = kernel._with_types(self._types_of(kernel))
        self._describe(kernel, self._fixed_among(arguments), dict(self._native.sizes()))

    def _types_of(self, generic: "Kernel") -> dict[str, str]:
        types = {name: each.type for name, each in self._signature.tensors.items()}
        return {parameter: types[name] for name, parameter in generic._signature.generic.items()}

    def _fixed_among(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Copies of what the plan is fixed to, from which its gradients' plans and its copies are made."""
        tensors = self._signature.tensors
        fixed = {}
        for name, value in arguments.items():
            if name in self._signature.matrices:
                fixed[name] = _copy_of_matrix(name, value, tensors[name].kind == "sparse")
            elif name in self._constant or (self._signature.has_ragged and _may_give_extents(value)):
                fixed[name] = _libraries.copy_of(name, value)
        return fixed

    def _describe(self, kernel: "Kernel", fixed: dict[str, Any], sizes: dict[str, int]) -> None:
        self._kernel, self._fixed, self._sizes = kernel, fixed, sizes
        self._warnings = kernel._warnings
        super().__init__(kernel._signature, uuid.uuid4().hex)

    @staticmethod
    def _made_later(
        kernel: "Kernel", matrices: dict[str, Any], sizes: dict[str, int] | None = None
    ) -> "Plan":
        """The matrices are not copied, so they must stay as they are."""
        return Plan.__new__(Plan)._unmade(kernel, matrices, sizes or {}, [], [])

    def _unmade(
        self,
        kernel: "Kernel",
        fixed: dict[str, Any],
        sizes: dict[str, int],
        constant: list[str],
        dynamic: list[str],
        kind: _results.Kind = "array",
    ) -> "Plan":
        """Sets up a blank object. The plan is made at its first use, and takes its layouts from that."""
        self._constant, self._dynamic, self._tuning = constant, dynamic, _UNTUNED
        self._is_made, self._likely_library, self._kind = False, _NO_LIBRARY, kind
        self._describe(kernel, dict(fixed), sizes)
        return self

    def _make(self, arguments: dict[str, Any]) -> None:
        kernel = self._kernel
        with kernel._warnings, Call(kernel._signature, arguments) as call:
            native = kernel._compiled_beside(call.library).instance(call.arguments)
            self._native: _native.Plan = native.plan(
                call.arguments, call.stream, self._constant, *self._tuning, self._dynamic
            )
            shapes = {name: self._native.shape_of(name, call.arguments) for name in kernel._signature.outputs}
        self._signature = Signature.of(native)
        self._patterns = {
            name: Matrix(*self._native.pattern_of(name)) for name in self._signature.new_patterns
        }
        self._library = call.library
        self._likely_library = call.library  # of the next call
        self._shapes = None if self._dynamic else shapes  # of the outputs
        # A plan made from PyTorch's tensors is always on PyTorch's stream, whose order is the caller's.
        self._history = None if isinstance(call.library, PyTorch) else History()
        self._is_made = True

    def _made(self, first: dict[str, Any] | None = None) -> _native.Plan:
        if not self._is_made:
            sizes = {
                name: size for name, size in self._sizes.items() if not first or name not in self._dynamic
            }
            self._make({**sizes, **(first or {}), **self._fixed})
        return self._native

    def _may_fail(self) -> bool:
        """Whether a run may fail although it has the right arguments and enough memory."""
        return not self._is_made or self._has_checks

    @functools.cached_property
    def _has_checks(self) -> bool:
        return self._native.has_checks()

    def __getstate__(self) -> dict[str, Any]:
        matrices = self._signature.matrices
        return {
            "version": _runners.FORMAT_VERSION,
            "kernel": self._kernel,
            "matrices": {name: list(value) for name, value in self._fixed.items() if name in matrices},
            "others": {name: value for name, value in self._fixed.items() if name not in matrices},
            "sizes": self._sizes,
            "constant": self._constant,
            "dynamic": self._dynamic,
            "kind": self._kind,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = _runners.checked_state(state, "plan")
        matrices = {name: Matrix(*parts) for name, parts in fields.pop("matrices").items()}
        self._unmade(fixed=matrices | fields.pop("others"), **fields)

    def __call__(self, /, **arguments: Any) -> Any:
        """Takes every parameter that is not constant, and gives the outputs as a kernel's call does."""
        library = self._likely_library
        if not self._runs_plainly(arguments):
            return _operator.dispatch(self, arguments)
        try:
            return as_result(self._native.call(arguments, library.stream(), library.empty))
        finally:
            self._warnings.issue()

    def _run_plainly(self, library: Library, arguments: dict[str, Any]) -> list[Any]:
        if library is not self._likely_library or not self._signature.matrices.keys().isdisjoint(arguments):
            return super()._run_plainly(library, arguments)
        try:
            return self._native.call(arguments, library.stream(), library.empty)
        finally:
            self._warnings.issue()

    def _runs_plainly(self, arguments: dict[str, Any]) -> bool:
        return (
            self._likely_library.runs_plainly(arguments.values())
            and self._signature.matrices.keys().isdisjoint(arguments)
            and not self._signature.new_patterns
        )

    def _run(self, arguments: dict[str, Any]) -> Any:
        if self._runs_plainly(arguments):
            return self(**arguments)
        native = self._made(arguments)
        with self._warnings:
            call = Call(self._signature, dict(arguments), self._library, self._history)
            # A plan made from SciPy's matrix may always be run on PyTorch's tensors.
            if call.library.ordinal == HOST and not self._signature.inputs.keys().isdisjoint(arguments):
                self._likely_library = call.library
            shapes = self._shapes
            return call.run(
                native.run,
                shapes.__getitem__ if shapes else lambda name: native.shape_of(name, call.arguments),
                patterns=self._patterns,
                kind=self._kind,
            )

    @not_compiled
    def check(self) -> None:
        """Waits for the GPU, and raises the first index error since the last check."""
        if self._is_made:
            self._native.check(stream_to_check(self._library))
        self._check_helpers()

    @not_compiled
    def set_values(self, name: str, values: Any) -> None:
        """Gives a constant sparse matrix new values, in its stored order."""
        _require_no_gradient(name, values)
        self._made()
        self._take_values(name, values, None)

    def _take_values(self, name: str, values: Any, copy: Any) -> None:
        if self._is_made:
            call = Call(self._signature, {name: values}, self._library, self._history, only_values=True)
            with self._warnings, call:
                self._native.set_values(name, call.arguments[name], call.stream)
        copy = _libraries.copy_of(name, values) if copy is None else copy
        self._fixed[name] = self._fixed[name]._replace(values=copy)
        self._values_set += 1
        for helper in list(self._helpers):
            assert isinstance(helper, Plan)
            helper._take_values(name, values, copy)

    @not_compiled
    def source(self) -> str:
        return self._made().source()

    @not_compiled
    def explain(self) -> str:
        return self._made().explain()

    @property
    def memory_bytes(self) -> int:
        """With the plans that training has made."""
        helpers = [each for each in self._helpers if isinstance(each, Plan) and each._is_made]
        return self._made().memory_bytes() + sum(each.memory_bytes for each in helpers)

    def _gradient_texts(self, with_respect_to: Sequence[str]) -> tuple[str, str, str]:
        return self._kernel._gradient_texts(with_respect_to)

    def _derived(self, text: str, is_gradient: bool) -> "Plan":
        kernel = self._kernel._like_this(text, **{"deterministic": True} if is_gradient else {})
        return Plan.__new__(Plan)._unmade(kernel, self._fixed, self._sizes, self._constant, self._dynamic)

    def _describe_outputs(self, arguments: dict[str, Any]) -> _shapes.Outputs:
        sizes = {name: size for name, size in self._sizes.items() if name not in self._dynamic}
        return self._kernel._declarations.outputs({**sizes, **arguments, **self._fixed})


def _may_give_extents(value: Any) -> bool:
    return getattr(value, "ndim", 0) == 1 and str(element_of(value))[0] in "iu"
