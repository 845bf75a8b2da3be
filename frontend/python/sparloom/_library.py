"""What differs between array libraries: new outputs, streams, and what may be written."""

import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy

from . import _native
from ._reports import refusal

HOST = -1
# Those that native code reads itself.
NUMBERS = frozenset({bool, int, float, numpy.int32, numpy.int64, numpy.float32, numpy.float64})
DTYPES = {
    "bool": "bool",
    "i8": "int8",
    "u8": "uint8",
    "i16": "int16",
    "u16": "uint16",
    "i32": "int32",
    "u32": "uint32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}
_DLPACK_GPUS = (2, 13)
_DLPACK_DEFAULT_STREAM = 1


class Library:
    """The arrays of one package on one device. This class knows only DLPack."""

    has_current_stream = False  # on which its own work and its allocator are ordered
    is_immutable = False

    def __init__(self, package: str, ordinal: int) -> None:
        self.ordinal = ordinal
        self.stream: Callable[[], int] = int
        self._from_dlpack = getattr(sys.modules.get(package), "from_dlpack", None)

    @staticmethod
    def ordinal_of(name: str, array: Any) -> int:
        try:
            kind, ordinal = array.__dlpack_device__()
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise refusal(name, f"cannot be lent by its library: {error}") from error
        return int(ordinal) if kind in _DLPACK_GPUS else HOST

    def takes_as_they_are(self, values: Iterable[Any]) -> bool:
        """Whether these arguments need none of the care that a `Call` takes."""
        return False

    def plain_arguments(self, given: dict[str, Any], matrices: dict[str, bool]) -> dict[str, Any] | None:
        """What native code can take, if that needs no such care. `matrices` says which have values."""
        return given if not matrices and self.takes_as_they_are(given.values()) else None

    def runs_plainly(self, values: Collection[Any]) -> bool:
        """Whether nothing records the call either."""
        return False

    def refuse_tracing(self) -> None:
        """Raises if the library is recording its operations, among which a kernel would be missing."""

    def plain(self, name: str, array: Any, written: bool) -> Any:
        """An array whose memory holds this one's elements."""
        return array

    def copy_of(self, array: Any) -> Any:
        """What later changes to the array do not reach."""
        return numpy.from_dlpack(array).copy() if self.ordinal == HOST and not self.is_immutable else array

    def without_gaps(self, vector: Any, written: bool) -> Any:
        """A copy, if the vector has gaps. One that cannot be written stays, for the kernel to refuse."""
        return vector

    def lend(self, name: str, array: Any, stream: int) -> Any:
        """Makes `stream` wait until an array on a GPU is ready, and keeps its memory from being reused."""
        stream = stream or _DLPACK_DEFAULT_STREAM
        try:
            try:
                capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
            except TypeError:  # as DLPack asks of those who would take an older version too
                capsule = array.__dlpack__(stream=stream)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise refusal(name, f"cannot be lent by its library: {error}") from error
        return _native.Loan(name, capsule)

    def empty(self, name: str, element: str, shape: Sequence[int]) -> Any:
        return _native.zeros(element, shape, self.ordinal)

    def adopt(self, name: str, element: str, output: Any) -> Any:
        """Turns what `empty` made into this library's kind of array."""
        if self._from_dlpack is None:
            return output
        array = self._from_dlpack(output)
        if (found := _native.Loan(name, array).element()) != element:
            raise refusal(name, f"is {element}, which the arguments' library would turn into {found}")
        return array


class _LikeNumPy(Library):
    def __init__(self, package: str, ordinal: int) -> None:
        super().__init__(package, ordinal)
        self._package = sys.modules[package]

    def copy_of(self, array: Any) -> Any:
        return array.copy(order="K")

    def without_gaps(self, vector: Any, written: bool) -> Any:
        if vector.flags.c_contiguous or vector.ndim != 1:
            return vector
        if written and (vector.strides == (0,) or not getattr(vector.flags, "writeable", True)):
            return vector
        return vector.copy()

    def adopt(self, name: str, element: str, output: Any) -> Any:
        return output


class NumPy(_LikeNumPy):
    _plain_types = NUMBERS | {numpy.ndarray}

    @staticmethod
    def ordinal_of(name: str, array: Any) -> int:
        return HOST

    def takes_as_they_are(self, values: Iterable[Any]) -> bool:
        return self._plain_types.issuperset(map(type, values))

    runs_plainly = takes_as_they_are

    def plain(self, name: str, array: Any, written: bool) -> Any:
        if type(array) is not numpy.ndarray and numpy.ma.is_masked(array):
            raise refusal(name, "has masked elements, and a kernel would not see the mask; call filled()")
        return array

    def empty(self, name: str, element: str, shape: Sequence[int]) -> Any:
        if element == "bf16":
            raise refusal(name, "is bf16, for which NumPy has no type; pass one from another library")
        return self._package.empty(shape, DTYPES[element])


class CuPy(_LikeNumPy):
    has_current_stream = True

    def __init__(self, package: str, ordinal: int) -> None:
        super().__init__(package, ordinal)
        self.stream = self._current_stream

    @staticmethod
    def ordinal_of(name: str, array: Any) -> int:
        return int(array.device.id)

    def _device(self) -> Any:
        return self._package.cuda.Device(self.ordinal)

    def _current_stream(self) -> int:
        with self._device():
            return int(self._package.cuda.get_current_stream().ptr)

    def lend(self, name: str, array: Any, stream: int) -> Any:
        with self._device():
            return super().lend(name, array, stream)

    def empty(self, name: str, element: str, shape: Sequence[int]) -> Any:
        with self._device():
            try:
                return self._package.empty(shape, DTYPES[element])
            except TypeError as error:
                raise refusal(name, f"is {element}, for which this CuPy has no type") from error


class JAX(Library):
    is_immutable = True

    def __init__(self, package: str, ordinal: int) -> None:
        super().__init__("jax.numpy", ordinal)
        self._jax = sys.modules["jax"]

    @staticmethod
    def ordinal_of(name: str, array: Any) -> int:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise refusal(
                name,
                "is being traced by jax.jit, grad, vmap or the like, so it has no values yet; "
                "call the kernel outside, or through jax.pure_callback",
            )
        return Library.ordinal_of(name, array)

    def empty(self, name: str, element: str, shape: Sequence[int]) -> Any:
        if element in ("i64", "f64") and not self._jax.config.jax_enable_x64:
            raise refusal(
                name,
                f"is {element}, which JAX would narrow to 32 bits; "
                "set jax_enable_x64, or declare a 32-bit output",
            )
        return super().empty(name, element, shape)

    def adopt(self, name: str, element: str, output: Any) -> Any:
        return self._jax.numpy.from_dlpack(output)
