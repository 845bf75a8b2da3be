"""A program, compiled for each device that it is called on."""

import functools
import json
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal

from . import _cuda, _libraries, _native, _operator, _runners, _shapes
from ._call import Call, Signature, as_result
from ._library import HOST, Library
from ._pattern import Pattern
from ._plan import Plan
from ._pytorch import element_of, not_compiled
from ._reports import Warnings, error, refusal
from ._runners import Runner, stream_to_check

Barriers = Literal["auto", "block", "manual"]
Target = Literal["cpu", "cuda", "sim"]
_BARRIERS = ("auto", "block", "manual")
_TARGETS = ("cpu", "cuda", "sim")


def _choice(what: str, value: str, choices: Sequence[str]) -> int:
    if value not in choices:
        raise error("argument", f"{what} must be one of {', '.join(choices)}, not {value!r}")
    return choices.index(value)


def _list_of_names(given: object, demand: str) -> list[str]:
    names = list(given) if isinstance(given, Collection) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise error("argument", f"{demand}, not {given!r}")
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


class Kernel(Runner):
    """A program that runs where its arguments are. Any number of threads may use it at once."""

    __module__ = "sparloom"

    def __init__(
        self,
        program: _native.Program,
        barriers: Barriers,
        unchecked: bool,
        deterministic: bool,
        threads: int,
        types: Mapping[str, str] | None = None,
        edge_lists: Sequence[str] = (),
        tf32: bool = False,
    ) -> None:
        """`edge_lists` names the matrices that are COO, whatever the text declares."""
        self._program = program.with_edge_lists(edge_lists) if edge_lists else program
        self._types = _pairs_of_types(types or {})
        barrier_mode = _choice("barriers", barriers, _BARRIERS)
        self._options = (barrier_mode, bool(unchecked), bool(deterministic), bool(tf32), threads)
        self._compiled: dict[tuple[str, int], _native.Kernel] = {}
        self._compiled_by_library: dict[Library, _native.Kernel] = {}  # for those that it has run with
        self._warnings = Warnings()
        with self._warnings:
            described = self._compiled_for("sim", 0)  # the one target that every build has
        self.name = described.name()
        signature = Signature.of(described)
        self.parameters = signature.parameters
        self._variants: dict[tuple[str, tuple[Any, ...]], Kernel] = {}
        text, file_name = program.source()
        self._recipe: dict[str, Any] = {
            "text": text.decode(errors="replace"),
            "file_name": file_name.decode(errors="replace"),
            "name": self.name,
            "barriers": barriers,
            "unchecked": bool(unchecked),
            "deterministic": bool(deterministic),
            "tf32": bool(tf32),
            "threads": int(threads),
            "types": dict(self._types),
            "edge_lists": list(edge_lists),
        }
        super().__init__(signature, json.dumps(self.__getstate__()))

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _runners.FORMAT_VERSION, **self._recipe}

    def __setstate__(self, state: dict[str, Any]) -> None:
        recipe = _runners.checked_state(state, "kernel")
        program = _native.parse(recipe.pop("text"), recipe.pop("file_name"), recipe.pop("name"))
        Kernel.__init__(self, program, **recipe)

    def __call__(self, /, **arguments: Any) -> Any:
        """Gives the output, a tuple of several, or None. An output that is not passed in is allocated."""
        return _operator.dispatch(self, arguments)

    def _run(self, arguments: dict[str, Any]) -> Any:
        signature = self._signature
        for name in signature.new_patterns & arguments.keys():
            raise refusal(name, "gets a new pattern, so only a plan can write it in place")
        for name in signature.matrices:
            if type(pattern := arguments.get(name)) is Pattern:
                runner, passed = pattern._runner_for(self._for_patterns(arguments), arguments)
                return runner._run(passed)
        return self._run_directly(arguments)

    def _run_plainly(self, library: Library, arguments: dict[str, Any]) -> list[Any]:
        try:
            native = self._compiled_by_library.get(library) or self._compiled_to_run(library)
            return native.call(arguments, library.stream(), library.empty)
        finally:
            self._warnings.issue()

    def _run_directly(self, arguments: dict[str, Any]) -> Any:
        signature = self._signature
        if signature.is_operator and not signature.has_generic_outputs:
            library = _libraries.library_of(signature.first_input, arguments.get(signature.first_input))
            if library and (plain := library.plain_arguments(arguments, signature.matrices)) is not None:
                return as_result(self._run_plainly(library, plain))
        with self._warnings:
            call = Call(self._signature, arguments)
            native = self._compiled_to_run(call.library)
            return call.run(
                native.run,
                lambda name: native.shape_of(name, call.arguments, call.stream),
                native if self._signature.has_generic_outputs else None,
            )

    @not_compiled
    def gradient(self, with_respect_to: Sequence[str]) -> "Kernel":
        """Takes this kernel's inputs, then d_Y for each float output Y, and gives d_X for each X named."""
        names = _list_of_names(with_respect_to, 'a gradient is with respect to inputs, as in ["X"]')
        return self._like_this(self._gradient_texts(names)[0])

    @not_compiled
    def check(self) -> None:
        """Waits for each GPU that was used, and raises the first index error not yet reported."""
        for library in list(self._compiled_by_library):
            if library.ordinal != HOST:
                self._compiled_beside(library).check(stream_to_check(library))
        self._check_helpers()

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
        sizes = _list_of_names(dynamic, 'dynamic must name sizes, as in ["T"]')
        given = {**(named or {}), **arguments}
        tuning = (bool(tune), tune_seconds, os.fspath(tuning_file))
        return Plan(self._for_patterns(given), given, names, sizes, tuning)

    def source(self, target: Target | str | None = None, /, **arguments: Any) -> str:
        """CUDA C++ or LLVM IR for a call with these arguments, or for a typical one. Needs no GPU.

        A target such as "sm_86" schedules for that GPU.
        """
        return self._describe(_native.Kernel.source, target, arguments)

    def explain(self, target: Target | str | None = None, /, **arguments: Any) -> str:
        return self._describe(_native.Kernel.explain, target, arguments)

    def _gradient_texts(self, with_respect_to: Sequence[str]) -> tuple[str, str, str]:
        return self._program.gradient_texts(with_respect_to, self._types)

    def _like_this(self, text: str, **changes: Any) -> "Kernel":
        """A kernel derived from this one, whose text holds the types and the formats."""
        derived = {"text": text, "file_name": "<gradient>", "name": "", "types": {}, "edge_lists": []}
        return restored({**self.__getstate__(), **derived, **changes})

    def _derived(self, text: str, is_gradient: bool) -> "Kernel":
        return self._like_this(text)

    def _variant(self, option: str, choice: tuple[Any, ...], value: Any) -> "Kernel":
        if not choice:
            return self
        if (option, choice) not in self._variants:
            variant = restored({**self.__getstate__(), option: value})
            variant._warnings = self._warnings
            self._helpers.add(self._variants.setdefault((option, choice), variant))
        return self._variants[option, choice]

    def _for_patterns(self, arguments: dict[str, Any]) -> "Kernel":
        names = sorted(name for name in self._signature.matrices if type(arguments.get(name)) is Pattern)
        for name in names:
            if self._signature.tensors[name].kind != "pattern":
                raise refusal(name, f"needs values, which a pattern lacks; declare them as 'like {name}'")
        return self._variant("edge_lists", tuple(names), names)

    def _with_types(self, types: dict[str, str]) -> "Kernel":
        return self._variant("types", tuple(types.items()), {**dict(self._types), **types})

    def _typed_for(self, arguments: dict[str, Any]) -> "Kernel":
        if not self._signature.generic:
            return self
        types: dict[str, str] = {}
        for name, parameter in self._signature.generic.items():
            element = element_of(_operator.values_of(arguments.get(name)))
            if element is not None:
                types.setdefault(parameter, element)
        return self._with_types(types)

    @functools.cached_property
    def _declarations(self) -> _shapes.Declarations:
        return _shapes.Declarations(self._compiled_for("sim", 0).instance({}))

    def _describe_outputs(self, arguments: dict[str, Any]) -> _shapes.Outputs:
        return self._declarations.outputs(arguments)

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

    def _compiled_to_run(self, library: Library) -> _native.Kernel:
        known = self._compiled_by_library
        return known.get(library) or known.setdefault(library, self._compiled_beside(library))

    @not_compiled
    def _describe(
        self,
        describe: Callable[[_native.Kernel, dict[str, Any]], str],
        target: Target | str | None,
        arguments: dict[str, Any],
    ) -> str:
        if (for_patterns := self._for_patterns(arguments)) is not self:
            parts = {name: each._matrix() for name, each in arguments.items() if type(each) is Pattern}
            return for_patterns._describe(describe, target, {**arguments, **parts})
        with self._warnings, Call(self._signature, arguments) as call:
            ordinal = call.library.ordinal
            if ordinal != HOST:
                _cuda.Event(ordinal, call.stream).wait()  # Native code reads extents on the default stream.
            if target is None:
                return describe(self._compiled_beside(call.library), call.arguments)
            native = self._compiled_for(target, max(ordinal, 0) if target == "cuda" else 0)
            return describe(native, call.arguments)


def restored(state: dict[str, Any]) -> Kernel:
    kernel = Kernel.__new__(Kernel)
    kernel.__setstate__(state)
    return kernel


def compile(
    text: str,
    name: str | None = None,
    *,
    types: Mapping[str, str] | None = None,
    barriers: Barriers = "auto",
    unchecked: bool = False,
    deterministic: bool = False,
    tf32: bool = False,
    threads: int = 0,
) -> Kernel:
    """Checks the kernel's text now. Code is generated when it is first called or planned.

    `name` chooses among several kernels. `types` fixes type parameters, which arguments otherwise do.
    """
    program = _native.parse(text, "<kernel>", name or "")
    return Kernel(program, barriers, unchecked, deterministic, threads, types, tf32=tf32)


def load(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    types: Mapping[str, str] | None = None,
    barriers: Barriers = "auto",
    unchecked: bool = False,
    deterministic: bool = False,
    tf32: bool = False,
    threads: int = 0,
) -> Kernel:
    """As `compile`, from a .loom file."""
    program = _native.load(os.fspath(path), name or "")
    return Kernel(program, barriers, unchecked, deterministic, threads, types, tf32=tf32)
