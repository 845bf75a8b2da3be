"""An edge list that keeps the plans which group it."""

import operator
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from . import _libraries, _runners
from ._library import HOST
from ._reports import error, refusal
from ._runners import Runner
from ._sparse import COO, Matrix

if TYPE_CHECKING:
    from ._kernel import Kernel
    from ._plan import Plan

_MOST_PLANS = 32
# PyTorch's graphs hold only the arrays. These are the pattern's own, so their address finds it again.
_by_address: "weakref.WeakValueDictionary[tuple[Any, int], Pattern]" = weakref.WeakValueDictionary()


def _is_compiling() -> bool:
    return "torch" in sys.modules and bool(getattr(sys.modules["torch"].compiler, "is_compiling", bool)())


def _address_of(array: Any) -> tuple[Any, int] | None:
    is_plain = "torch" in sys.modules and type(array) is sys.modules["torch"].Tensor
    return (array.device, array.data_ptr()) if is_plain and array.numel() > 0 else None


def _layout_of(value: Any) -> Hashable:
    """All that a plan is fixed to, or None if that cannot be told."""
    if type(value) is Pattern:
        return value._identity
    if getattr(value, "is_sparse", None) is False:
        return type(value), value.shape, value.stride(), value.dtype
    if isinstance(value, float):
        return float
    if isinstance(value, int):
        return value
    strides = getattr(value, "strides", None)
    return None if strides is None else (type(value), tuple(value.shape), strides, value.dtype)


class Pattern:
    """The places of a sparse matrix's entries. `sparloom.pattern` makes one."""

    __module__ = "sparloom"

    def __init__(self, rows: Any, columns: Any, shape: tuple[int, int], is_own: bool = True) -> None:
        self._rows, self._columns, self.shape = rows, columns, shape
        self._plans: OrderedDict[Hashable, Plan | None] | None = None
        if is_own:
            self._plans, self._identity, self._lock = OrderedDict(), object(), threading.Lock()
            self._address, self._library = _address_of(rows), _libraries.library_of("rows", rows)
            if self._address:
                _by_address[self._address] = self

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": _runners.FORMAT_VERSION,
            "rows": self._rows,
            "columns": self._columns,
            "shape": self.shape,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Pattern.__init__(self, **_runners.checked_state(state, "pattern"))

    def _matrix(self) -> Matrix:
        return Matrix(COO, *self.shape, self._rows, self._columns, None)

    def _runner_for(self, kernel: "Kernel", arguments: dict[str, Any]) -> tuple[Runner, dict[str, Any]]:
        """The kernel or a plan of it, and what that takes.

        A first call is direct, so that a pattern which is used once costs no plan.
        """
        plans = self._plans
        if plans is None or (key := self._key_for(kernel, arguments)) is None:
            return kernel, _with_matrices(arguments)
        with self._lock:
            is_repeated, plan = key in plans, plans.setdefault(key)
            plans.move_to_end(key)
            if len(plans) > _MOST_PLANS:
                plans.popitem(last=False)
        if not is_repeated:
            return kernel, _with_matrices(arguments)
        others = dict(arguments)
        patterns = {name: others.pop(name)._matrix() for name in kernel._signature.matrices}
        if plan is None:
            from ._plan import Plan  # noqa: PLC0415, since a plan takes patterns

            plan = plans[key] = Plan._made_later(kernel._typed_for(arguments), patterns)
            kernel._helpers.add(plan)
        return plan, others

    def _key_for(self, kernel: "Kernel", arguments: dict[str, Any]) -> Hashable:
        signature, library = kernel._signature, self._library
        if library is None or signature.has_ragged:
            return None
        for name in signature.matrices:
            if getattr(arguments.get(name), "_plans", None) is None:
                return None
        library.refuse_tracing()
        if library.ordinal != HOST and (self._address is None or _is_capturing()):
            return None
        layouts = tuple(map(_layout_of, arguments.values()))
        # A plan has one set of workspaces.
        return (
            None
            if None in layouts
            else (kernel, *arguments, layouts, threading.get_ident(), library.stream())
        )


def _with_matrices(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: each._matrix() if type(each) is Pattern else each for name, each in arguments.items()}


def _is_capturing() -> bool:
    return bool(sys.modules["torch"].cuda.is_current_stream_capturing())


def found_again(rows: Any, columns: Any, shape: tuple[int, int]) -> Pattern:
    """The pattern that these arrays belong to, or else one that keeps nothing."""
    address = None if _is_compiling() else _address_of(rows)
    known = _by_address.get(address) if address else None
    if known and known.shape == shape and _address_of(known._columns) == _address_of(columns):
        return known
    return Pattern(rows, columns, shape, is_own=False)


def pattern(rows: Any, columns: Any, shape: Sequence[int]) -> Pattern:
    """An edge list in any order, for a parameter with no values that is declared csr, csc or coo.

    The arrays are copied. A tensor that is `like` it has a value for each edge, in this order.
    """
    if _is_compiling():
        return Pattern(rows, columns, (shape[0], shape[1]), is_own=False)
    try:
        height, width = map(operator.index, shape)
    except (TypeError, ValueError):
        raise error("argument", f"a pattern's shape is two integers, not {shape!r}") from None
    for name, array in ("rows", rows), ("columns", columns):
        if _libraries.library_of(name, array) is None or len(array.shape) != 1:
            raise refusal(name, "must be an array with one axis")
    if rows.shape != columns.shape:
        raise error("argument", f"a pattern has {len(rows)} rows for its edges, but {len(columns)} columns")
    return Pattern(_libraries.copy_of("rows", rows), _libraries.copy_of("columns", columns), (height, width))
