"""A JIT compiler for sparse and gather kernels on GPUs and CPUs."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from . import _arrays, _native
from ._native import Error

__all__ = ["Error", "Kernel", "Parameter", "Plan", "compile", "load"]
__version__ = _native.version()

Barriers = Literal["auto", "block", "manual"]
Target = Literal["cpu", "cuda", "sim"]
_BARRIERS = ("auto", "block", "manual")
_TARGETS = ("cpu", "cuda", "sim")


class Parameter(NamedTuple):
    name: str
    role: str  # input, output or inout
    kind: str  # scalar, dense, sparse, pattern, like or ragged
    type: str  # as in the kernel's text


def _choice(what: str, value: str, choices: Sequence[str]) -> int:
    if value not in choices:
        raise _arrays.argument_error(f"{what} must be one of {', '.join(choices)}, not {value!r}")
    return choices.index(value)


class _Signature:
    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.matrices = [each.name for each in parameters if each.kind in ("sparse", "pattern")]
        self.outputs = {each.name: each.type for each in parameters if each.role == "output"}

    def take_matrices_apart(self, arguments: dict[str, Any]) -> dict[str, Any]:
        for name in self.matrices:
            if name in arguments:
                arguments[name] = _arrays.matrix_parts(name, arguments[name])
        return arguments

    def call(
        self,
        run: Callable[[dict[str, Any], int], None],
        arguments: dict[str, Any],
        library: _arrays.Library,
        shape_of: Callable[[str], Sequence[int]],
    ) -> Any:
        made = []
        for name, element in self.outputs.items():
            if name not in arguments:
                arguments[name] = library.empty(element, shape_of(name))
                made.append(name)
        run(arguments, library.stream())
        if library.adopt:
            arguments.update({name: library.adopt(arguments[name]) for name in made})
        if len(self.outputs) == 1:
            return arguments[name]
        return tuple(arguments[name] for name in self.outputs) or None


class Plan:
    """A kernel fixed to sizes, layouts and patterns. One thread may use it at a time."""

    def __init__(
        self,
        native: _native.Plan,
        signature: _Signature,
        library: _arrays.Library,
        shapes: dict[str, list[int]],
    ) -> None:
        self._native = native
        self._signature = signature
        self._library = library
        self._shape_of = shapes.__getitem__

    def __call__(self, /, **arguments: Any) -> Any:
        """Takes every parameter that is not constant, and gives the outputs as a kernel's call does."""
        self._signature.take_matrices_apart(arguments)
        library = self._library
        # A plan made from SciPy's matrix alone may be run on another library's tensors.
        if type(library) is not _arrays.PyTorch:
            library = _arrays.library_of(arguments.values(), library)
        return self._signature.call(self._native.run, arguments, library, self._shape_of)

    def check(self) -> None:
        """Waits for the current stream, and raises the first index error since the last check."""
        self._native.check(self._library.stream())

    def set_values(self, name: str, values: Any) -> None:
        """Gives a constant sparse matrix new values, in its stored order."""
        _arrays.notice_torch()
        self._native.set_values(name, values, self._library.stream())

    def source(self) -> str:
        return self._native.source()

    def explain(self) -> str:
        return self._native.explain()

    @property
    def memory_bytes(self) -> int:
        return self._native.memory_bytes()


class Kernel:
    """A program that runs where its arguments are. Any number of threads may use it at once."""

    def __init__(
        self, program: _native.Program, barriers: Barriers, unchecked: bool, deterministic: bool, threads: int
    ) -> None:
        self._program = program
        self._options = (_choice("barriers", barriers, _BARRIERS), unchecked, deterministic, threads)
        self._compiled: dict[tuple[str, int], _native.Kernel] = {}
        self._used: dict[int, _arrays.Library] = {}  # by GPU
        described = self._compiled_for("sim", 0)  # the one target that every build has
        self.name = described.name()
        self.parameters = tuple(Parameter(*each) for each in described.parameters())
        self._signature = _Signature(self.parameters)

    def __call__(self, /, **arguments: Any) -> Any:
        """Gives the output, a tuple of several, or None. An output that is not passed in is allocated."""
        native, library = self._place(self._signature.take_matrices_apart(arguments))
        if library.ordinal != _arrays.HOST:
            self._used[library.ordinal] = library
        return self._signature.call(
            native.run, arguments, library, lambda name: native.shape_of(name, arguments, library.stream())
        )

    def check(self) -> None:
        """Waits for each used GPU's current stream, and raises the first index error not yet reported."""
        for ordinal, library in list(self._used.items()):
            self._compiled_for("cuda", ordinal).check(library.stream())

    def plan(
        self,
        named: Mapping[str, Any] | None = None,
        /,
        *,
        constant: Sequence[str] = (),
        tune: bool = False,
        tune_seconds: float = 10,
        tuning_file: str | os.PathLike[str] = "",
        **arguments: Any,
    ) -> Plan:
        """Needs the patterns, the extents, the constants, and enough tensors to fix every size.

        `named` holds arguments whose names clash with the options'.
        """
        arguments = self._signature.take_matrices_apart({**(named or {}), **arguments})
        native, library = self._place(arguments)
        names = [constant] if isinstance(constant, str) else list(constant)
        plan = native.plan(arguments, library.stream(), names, tune, tune_seconds, os.fspath(tuning_file))
        shapes = {
            name: native.shape_of(name, arguments, library.stream()) for name in self._signature.outputs
        }
        return Plan(plan, self._signature, library, shapes)

    def source(self, target: Target | None = None, /, **arguments: Any) -> str:
        """CUDA C++ or LLVM IR for a call with these arguments, or for a typical one. Needs no GPU."""
        return self._to_describe(target, arguments).source(arguments)

    def explain(self, target: Target | None = None, /, **arguments: Any) -> str:
        return self._to_describe(target, arguments).explain(arguments)

    def _compiled_for(self, target: str, ordinal: int) -> _native.Kernel:
        if (target, ordinal) not in self._compiled:
            native = self._program.compile(_choice("the target", target, _TARGETS), ordinal, *self._options)
            self._compiled.setdefault((target, ordinal), native)
        return self._compiled[target, ordinal]

    def _place(self, arguments: dict[str, Any]) -> tuple[_native.Kernel, _arrays.Library]:
        library = _arrays.library_of(arguments.values())
        on_host = library.ordinal == _arrays.HOST
        return self._compiled_for("cpu" if on_host else "cuda", max(library.ordinal, 0)), library

    def _to_describe(self, target: Target | None, arguments: dict[str, Any]) -> _native.Kernel:
        self._signature.take_matrices_apart(arguments)
        if target is None:
            return self._place(arguments)[0]
        ordinal = _arrays.library_of(arguments.values()).ordinal
        return self._compiled_for(target, max(ordinal, 0) if target == "cuda" else 0)


def compile(
    text: str,
    *,
    barriers: Barriers = "auto",
    unchecked: bool = False,
    deterministic: bool = False,
    threads: int = 0,
) -> Kernel:
    """Checks the kernel's text now. Code is generated when it is first called or planned."""
    return Kernel(_native.parse(text), barriers, unchecked, deterministic, threads)


def load(
    path: str | os.PathLike[str],
    *,
    barriers: Barriers = "auto",
    unchecked: bool = False,
    deterministic: bool = False,
    threads: int = 0,
) -> Kernel:
    """As `compile`, from a .loom file."""
    return Kernel(_native.load(os.fspath(path)), barriers, unchecked, deterministic, threads)
