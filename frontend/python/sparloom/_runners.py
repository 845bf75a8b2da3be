"""What kernels and plans have in common, and the keys by which PyTorch's graphs name them."""

import abc
import functools
import itertools
import json
import re
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from . import _cuda, _shapes
from ._call import Signature, as_outputs
from ._library import DTYPES, HOST, Library
from ._pytorch import PyTorch
from ._reports import error

# Of pickled kernels, plans and patterns, and of the kernels in an exported program.
FORMAT_VERSION = 1

_living: "weakref.WeakValueDictionary[str, Runner]" = weakref.WeakValueDictionary()
_lock = threading.Lock()


def checked_state(state: dict[str, Any], what: str) -> dict[str, Any]:
    """The stored fields, without the version."""
    fields = dict(state)
    if (version := fields.pop("version", None)) != FORMAT_VERSION:
        raise error(
            "argument",
            f"this {what} was stored in format {version}, and this Sparloom reads only {FORMAT_VERSION}",
        )
    return fields


def stream_to_check(library: Library) -> int:
    # Runs with the arrays of other libraries may have gone to several streams.
    if library.ordinal != HOST and not isinstance(library, PyTorch):
        _cuda.wait_for_gpu(library.ordinal)
    return library.stream()


def hollow_like(tensor: Any) -> Any:
    return tensor.new_empty_strided(tensor.shape, (0,) * tensor.dim())


class Training:
    """The kernels or plans that give a runner's gradients with respect to some inputs."""

    def __init__(self, runner: "Runner", learned: tuple[str, ...]) -> None:
        self._runner = weakref.ref(runner)
        self._whole_text, forward_text, backward_text = runner._gradient_texts(learned)
        forward = runner._helper(forward_text, is_gradient=False)
        self.backward = runner._helper(backward_text, is_gradient=True)
        own, produced = runner._signature, list(forward._signature.outputs)
        # The runner itself has its schedule and its tuning.
        self._forward = None if produced == list(own.outputs) else forward
        taken = [name for name in self.backward._signature.tensors if name in self.backward._signature.inputs]
        self.saved = {name: produced.index(name) for name in taken if name in produced}
        given = [name for name in taken if name not in own.tensors and name not in produced]
        # For each d_Y, the place of Y among the results.
        types = [DTYPES.get(element, "float") for element in forward._signature.outputs.values()]
        floats = [place for place, name in enumerate(types) if "float" in name]
        self.slopes = dict(zip(given, floats, strict=False))
        gradients = zip(self.backward._signature.outputs, learned, strict=True)
        self.ragged = {gradient: name for gradient, name in gradients if own.tensors[name].kind == "ragged"}
        # A name that stands once in a text is only declared there.
        words = [re.findall(r"\w+", text) for text in (self._whole_text, backward_text)]
        dense = [name for name in own.inputs if own.tensors[name].kind == "dense"]
        self.unread = sorted(name for name in dense if all(each.count(name) == 1 for each in words))
        # Autograd is given `saved` and then these, however a call is made: a checkpoint may repeat it in
        # another way, and tells the tensors apart only by their order.
        self.read = [name for name in own.inputs if name not in self.unread]

    @property
    def forward(self) -> "Runner":
        return self._forward or self._owner()

    @functools.cached_property
    def whole(self) -> "Runner":
        """It needs nothing saved, so it can be differentiated again."""
        return self._owner()._helper(self._whole_text, is_gradient=True)

    def _owner(self) -> "Runner":
        runner = self._runner()
        assert runner is not None  # only it holds this object
        return runner


class Runner(abc.ABC):
    _values_set = 0  # how often its constants have changed

    def __init__(self, signature: Signature, description: str) -> None:
        self._signature = signature
        self._trainings: dict[tuple[str, ...], Training] = {}
        self._helpers: weakref.WeakSet[Runner] = weakref.WeakSet()  # that run on its behalf
        with _lock:
            keys = (f"{number} {description}" for number in itertools.count())
            self._key = next(key for key in keys if key not in _living)
            _living[self._key] = self

    @abc.abstractmethod
    def check(self) -> None: ...

    @abc.abstractmethod
    def _run(self, arguments: dict[str, Any]) -> Any:
        """A call that nothing records."""

    def _run_plainly(self, library: Library, arguments: dict[str, Any]) -> list[Any]:
        """The outputs, for what `library.plain_arguments` gave."""
        return as_outputs(self._run(arguments))

    @abc.abstractmethod
    def _gradient_texts(self, with_respect_to: Sequence[str]) -> tuple[str, str, str]: ...

    @abc.abstractmethod
    def _derived(self, text: str, is_gradient: bool) -> "Runner":
        """One of the same kind and options, for a kernel that takes this one's inputs."""

    @abc.abstractmethod
    def _describe_outputs(self, arguments: dict[str, Any]) -> _shapes.Outputs: ...

    def _typed_for(self, arguments: dict[str, Any]) -> "Runner":
        """With the types that these tensors fix."""
        return self

    def _helper(self, text: str, is_gradient: bool) -> "Runner":
        self._helpers.add(helper := self._derived(text, is_gradient))
        return helper

    def _training(self, learned: tuple[str, ...]) -> Training:
        if learned not in self._trainings:
            self._trainings.setdefault(learned, Training(self, learned))
        return self._trainings[learned]

    def _check_helpers(self) -> None:
        for helper in list(self._helpers):
            helper.check()


@functools.lru_cache(maxsize=256)
def _rebuilt(description: str) -> Runner:
    from ._kernel import restored  # noqa: PLC0415, since a kernel is a runner

    if not description.startswith("{"):
        raise error("argument", "this graph runs a plan that no longer exists; keep it, or trace the kernel")
    return restored(json.loads(description))


def find(key: str) -> Runner:
    """A kernel's key holds all of it, so that a graph can be run in another process."""
    return _living.get(key) or _rebuilt(key.partition(" ")[2])
