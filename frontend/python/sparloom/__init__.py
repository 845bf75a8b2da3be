"""A JIT compiler for sparse and gather kernels on GPUs and CPUs."""

import atexit
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal

from . import _cuda, _native
from ._call import Call, Parameter, Signature
from ._library import HOST, Library
from ._native import Error
from ._pytorch import PyTorch, not_compiled
from ._reports import KernelWarning, Warnings, error
from ._streams import History

__all__ = ["Error", "Kernel", "KernelWarning", "Parameter", "Plan", "compile", "load"]
__version__ = _native.version()

Barriers = Literal["auto", "block", "manual"]
Target = Literal["cpu", "cuda", "sim"]
_BARRIERS = ("auto", "block", "manual")
_TARGETS = ("cpu", "cuda", "sim")

atexit.register(_native.prepare_for_exit)


def _choice(what: str, value: str, choices: Sequence[str]) -> int:
    if value not in choices:
        raise error("argument", f"{what} must be one of {', '.join(choices)}, not {value!r}")
    return choices.index(value)


def _names_of_sizes(dynamic: object) -> list[str]:
    names = list(dynamic) if isinstance(dynamic, Collection) and not isinstance(dynamic, str) else [dynamic]
    if not all(isinstance(name, str) for name in names):
        raise error("argument", f'dynamic must name sizes, as in ["T"], not {dynamic!r}')
    return [str(name) for name in names]


def _pairs_of_types(types: object) -> list[tuple[str, str]]:
    if not isinstance(types, Mapping) or not all(
        isinstance(word, str) for pair in types.items() for word in pair
    ):
        raise error("argument", f'types must name element types, as in {{"T": "f64"}}, not {types!r}')
    return list(types.items())


def _point_out_nvidia_packages() -> None:
    for folder in sys.path:
        if isinstance(folder, str) and os.path.isdir(os.path.join(folder, "nvidia")):
            _native.add_package_folder(os.fsencode(os.path.abspath(folder)))


def _stream_to_check(library: Library) -> int:
    # Runs with the arrays of other libraries may have gone to several streams.
    if library.ordinal != HOST and not isinstance(library, PyTorch):
        _cuda.wait_for_gpu(library.ordinal)
    return library.stream()


class Plan:
    """A kernel fixed to patterns, and to sizes and layouts unless they are dynamic.

    One thread may use it at a time.
    """

    def __init__(
        self,
        native: _native.Plan,
        signature: Signature,
        warnings: Warnings,
        library: Library,
        shapes: dict[str, list[int]] | None,
    ) -> None:
        self._native = native
        self._signature = signature
        self._warnings = warnings
        self._library = library
        self._likely_library = library  # of the next call
        self._shapes = shapes  # of the outputs, unless sizes are dynamic
        # A plan made from PyTorch's tensors is always on PyTorch's stream, whose order is the caller's.
        self._history = None if isinstance(library, PyTorch) else History()

    def __call__(self, /, **arguments: Any) -> Any:
        """Takes every parameter that is not constant, and gives the outputs as a kernel's call does."""
        library, signature = self._likely_library, self._signature
        if not library.takes_as_they_are(arguments.values()) or not signature.matrices.isdisjoint(arguments):
            return self._call_with_care(arguments)
        for name, element in signature.outputs.items():
            if name not in arguments:
                shape = self._shapes[name] if self._shapes else self._native.shape_of(name, arguments)
                arguments[name] = library.empty(name, element, shape)
        try:
            self._native.run(arguments, library.stream())
        finally:
            self._warnings.issue()
        return signature.result(arguments)

    @not_compiled
    def _call_with_care(self, arguments: dict[str, Any]) -> Any:
        with self._warnings:
            call = Call(self._signature, arguments, self._library, self._history)
            # A plan made from SciPy's matrix may always be run on PyTorch's tensors.
            if call.library.ordinal == HOST and not self._signature.inputs.isdisjoint(arguments):
                self._likely_library = call.library
            if self._shapes:
                return call.run(self._native.run, self._shapes.__getitem__)
            return call.run(self._native.run, lambda name: self._native.shape_of(name, call.arguments))

    @not_compiled
    def check(self) -> None:
        """Waits for the GPU, and raises the first index error since the last check."""
        self._native.check(_stream_to_check(self._library))

    @not_compiled
    def set_values(self, name: str, values: Any) -> None:
        """Gives a constant sparse matrix new values, in its stored order."""
        call = Call(self._signature, {name: values}, self._library, self._history, only_values=True)
        with self._warnings, call:
            self._native.set_values(name, call.arguments[name], call.stream)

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
        self,
        program: _native.Program,
        barriers: Barriers,
        unchecked: bool,
        deterministic: bool,
        threads: int,
        types: Mapping[str, str] | None = None,
    ) -> None:
        self._program = program
        self._types = _pairs_of_types(types or {})
        barrier_mode = _choice("barriers", barriers, _BARRIERS)
        self._options = (barrier_mode, bool(unchecked), bool(deterministic), threads)
        self._compiled: dict[tuple[str, int], _native.Kernel] = {}
        self._used_on_gpus: set[Library] = set()
        self._warnings = Warnings()
        with self._warnings:
            described = self._compiled_for("sim", 0)  # the one target that every build has
        self.name = described.name()
        self.parameters = tuple(Parameter(*each) for each in described.parameters())
        self._signature = Signature(self.parameters)

    @not_compiled
    def __call__(self, /, **arguments: Any) -> Any:
        """Gives the output, a tuple of several, or None. An output that is not passed in is allocated."""
        with self._warnings:
            call = Call(self._signature, arguments)
            native = self._compiled_beside(call.library)
            if call.library.ordinal != HOST:
                self._used_on_gpus.add(call.library)
            return call.run(
                native.run,
                lambda name: native.shape_of(name, call.arguments, call.stream),
                native if self._signature.has_generic_outputs else None,
            )

    @not_compiled
    def check(self) -> None:
        """Waits for each GPU that was used, and raises the first index error not yet reported."""
        for library in list(self._used_on_gpus):
            self._compiled_beside(library).check(_stream_to_check(library))

    @not_compiled
    def plan(
        self,
        named: Mapping[str, Any] | None = None,
        /,
        *,
        constant: Sequence[str] = (),
        dynamic: Collection[str] = (),
        tune: bool = False,
        tune_seconds: float = 10,
        tuning_file: str | os.PathLike[str] = "",
        **arguments: Any,
    ) -> Plan:
        """Needs the patterns, the extents, the constants, and enough tensors to fix every size.

        `dynamic` names the sizes that may differ from run to run. `named` holds arguments whose names
        clash with the options'.
        """
        names = [constant] if isinstance(constant, str) else list(constant)
        if self._is_own_argument(dynamic):
            arguments["dynamic"], dynamic = dynamic, ()
        sizes = _names_of_sizes(dynamic)
        options = (names, bool(tune), tune_seconds, os.fspath(tuning_file), sizes)
        with self._warnings, Call(self._signature, {**(named or {}), **arguments}) as call:
            native = self._compiled_beside(call.library).instance(call.arguments)
            plan = native.plan(call.arguments, call.stream, *options)
            shapes = {name: plan.shape_of(name, call.arguments) for name in self._signature.outputs}
        return Plan(plan, Signature.of(native), self._warnings, call.library, None if sizes else shapes)

    def source(self, target: Target | str | None = None, /, **arguments: Any) -> str:
        """CUDA C++ or LLVM IR for a call with these arguments, or for a typical one. Needs no GPU.

        A target such as "sm_86" schedules for that GPU.
        """
        return self._describe(_native.Kernel.source, target, arguments)

    def explain(self, target: Target | str | None = None, /, **arguments: Any) -> str:
        return self._describe(_native.Kernel.explain, target, arguments)

    def _is_own_argument(self, dynamic: object) -> bool:
        """Whether `dynamic=` gives the kernel's own parameter or size of that name, and not the option."""
        if isinstance(dynamic, str | list | tuple | set | frozenset):
            return False
        is_size = isinstance(dynamic, Integral) and not isinstance(dynamic, bool)
        return is_size or any(each.name == "dynamic" for each in self.parameters)

    def _compiled_for(self, target: str, ordinal: int) -> _native.Kernel:
        if (target, ordinal) not in self._compiled:
            kind, arch = ("cuda", target) if str(target).startswith("sm_") else (target, "")
            if kind == "cuda":
                _point_out_nvidia_packages()
            native = self._program.compile(
                _choice("the target", kind, _TARGETS), ordinal, *self._options, arch, self._types
            )
            self._compiled.setdefault((target, ordinal), native)
        return self._compiled[target, ordinal]

    def _compiled_beside(self, library: Library) -> _native.Kernel:
        if library.ordinal == HOST:
            return self._compiled_for("cpu", 0)
        return self._compiled_for("cuda", library.ordinal)

    @not_compiled
    def _describe(
        self,
        describe: Callable[[_native.Kernel, dict[str, Any]], str],
        target: Target | str | None,
        arguments: dict[str, Any],
    ) -> str:
        with self._warnings, Call(self._signature, arguments) as call:
            ordinal = call.library.ordinal
            if ordinal != HOST:
                _cuda.Event(ordinal, call.stream).wait()  # Native code reads extents on the default stream.
            if target is None:
                return describe(self._compiled_beside(call.library), call.arguments)
            native = self._compiled_for(target, max(ordinal, 0) if target == "cuda" else 0)
            return describe(native, call.arguments)


def compile(
    text: str,
    name: str | None = None,
    *,
    types: Mapping[str, str] | None = None,
    barriers: Barriers = "auto",
    unchecked: bool = False,
    deterministic: bool = False,
    threads: int = 0,
) -> Kernel:
    """Checks the kernel's text now. Code is generated when it is first called or planned.

    `name` chooses among several kernels. `types` fixes type parameters, which arguments otherwise do.
    """
    return Kernel(_native.parse(text, name or ""), barriers, unchecked, deterministic, threads, types)


def load(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    types: Mapping[str, str] | None = None,
    barriers: Barriers = "auto",
    unchecked: bool = False,
    deterministic: bool = False,
    threads: int = 0,
) -> Kernel:
    """As `compile`, from a .loom file."""
    return Kernel(
        _native.load(os.fspath(path), name or ""), barriers, unchecked, deterministic, threads, types
    )
