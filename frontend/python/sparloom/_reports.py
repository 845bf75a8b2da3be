"""Errors and warnings."""

import sys
import warnings
from types import FrameType
from typing import Literal

from . import _native

# torch.compile puts frames of its own between a caller and this package.
_NOT_THE_CALLER = ("sparloom._", "sparloom.distributed.", "torch._dynamo.")


class KernelWarning(UserWarning):
    """A kernel is legal, but its result is suspect or it is far slower than it could be."""

    __module__ = "sparloom"


def error(kind: Literal["argument", "device"], message: str) -> _native.Error:
    result = _native.Error(f"error: {message}")
    result.kind = kind
    return result


def refusal(name: str, fault: str) -> _native.Error:
    return error("argument", f"'{name}' {fault}")


def _is_ours(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module == "sparloom" or module.startswith(_NOT_THE_CALLER)


def _level_of_caller() -> int:
    level, frame = 1, sys._getframe(1)
    while frame.f_back and _is_ours(frame):
        level, frame = level + 1, frame.f_back
    return level


def _warn(reports: list[str]) -> None:
    if reports:
        try:
            warnings.warn(reports[0], KernelWarning, stacklevel=_level_of_caller())
        finally:
            _warn(reports[1:])  # A filter that makes one an error must not hide the rest.


class Warnings:
    """Those of one kernel, on all its targets. As a context, it issues what was found inside."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self.issue()

    def issue(self) -> None:
        """Issues what this thread's last use of the kernel found, unless it was issued before."""
        if reports := _native.take_warnings():
            new = [report for report in reports if report not in self._seen]
            self._seen.update(new)
            _warn(new)
