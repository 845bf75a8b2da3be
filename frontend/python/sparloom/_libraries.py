"""Finds the library that an array belongs to."""

import functools
import sys
from collections.abc import Sequence
from numbers import Number
from typing import Any

from numpy import asarray, from_dlpack

from ._library import HOST, JAX, CuPy, Library, NumPy
from ._pytorch import PyTorch
from ._reports import refusal

_KNOWN: dict[str, type[Library]] = {
    "numpy": NumPy,
    "torch": PyTorch,
    "cupy": CuPy,
    "jax": JAX,
}


@functools.lru_cache(maxsize=256)
def _package_of(kind: type) -> str | None:
    """A subclass belongs to the library of its base."""
    packages = [str(each.__module__).partition(".")[0].replace("jaxlib", "jax") for each in kind.__mro__]
    is_jax_tracer = "jax" in packages and hasattr(kind, "__dlpack__")
    if not hasattr(kind, "__dlpack_device__") and not is_jax_tracer:
        return None
    return next((package for package in packages if package in _KNOWN), packages[0])


@functools.cache
def _library(package: str, ordinal: int) -> Library:
    kind = _KNOWN.get(package, Library)
    # A package that cannot take an array through DLPack gets NumPy's.
    if kind is Library and ordinal == HOST and not hasattr(sys.modules.get(package), "from_dlpack"):
        return _WithNumPyOutputs(package, ordinal)
    return kind(package, ordinal)


class _WithNumPyOutputs(Library):
    def empty(self, name: str, element: str, shape: Sequence[int]) -> Any:
        return numpy().empty(name, element, shape)


def numpy() -> Library:
    return _library("numpy", HOST)


def copy_of(name: str, value: Any) -> Any:
    """Of an array of any library. A number stays as it is."""
    if library := library_of(name, value):
        return library.copy_of(library.plain(name, value, False))
    if value is None or isinstance(value, Number):
        return value
    return numpy().copy_of(from_dlpack(value) if hasattr(value, "__dlpack__") else asarray(value))


def library_of(name: str, array: Any) -> Library | None:
    """None if it does not speak DLPack. Native code then takes it as a buffer, or refuses it."""
    kind: type = type(array)
    if package := _package_of(kind):
        return _library(package, _KNOWN.get(package, Library).ordinal_of(name, array))
    if kind.__module__.startswith("torch.fx."):
        raise refusal(name, "is being traced by torch.fx, so it has no values")
    return None
