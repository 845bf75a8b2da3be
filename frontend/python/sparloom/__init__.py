"""A JIT compiler for sparse and gather kernels on GPUs and CPUs."""

import atexit

from . import _native, _operator, _pytorch
from ._call import Parameter
from ._kernel import Barriers, Kernel, Target, compile, load
from ._native import Error
from ._pattern import Pattern, pattern
from ._plan import Plan
from ._reports import KernelWarning

__all__ = [
    "Barriers",
    "Error",
    "Kernel",
    "KernelWarning",
    "Parameter",
    "Pattern",
    "Plan",
    "Target",
    "compile",
    "load",
    "pattern",
]
__version__ = _native.version()

atexit.register(_native.prepare_for_exit)
atexit.register(_pytorch.let_collectives_end)
# So that a program that was exported can be loaded.
_operator.register()
