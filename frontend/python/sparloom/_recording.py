"""Records an eager call for autograd, at a fraction of what the operator costs.

On a GPU the backward pass has a thread of its own, so both passes start with cold caches. Each function that
they call then takes several times as long as in a loop, and a call with plain tensors is kept to few.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from . import _libraries, _operator
from ._pattern import Pattern
from ._pytorch import PyTorch
from ._sparse import Matrix

if TYPE_CHECKING:
    from ._runners import Runner


def record_if_plain(runner: "Runner", given: dict[str, Any]) -> Sequence[Any] | None:
    """Gives the outputs, or None if the call needs more care or nothing in it is learned."""
    signature = runner._signature
    library = _libraries.library_of(signature.first_input, given.get(signature.first_input))
    if type(library) is not PyTorch or signature.inouts or not signature.outputs.keys().isdisjoint(given):
        return None
    arguments = library.plain_arguments(given, signature.matrices)
    if arguments is None or library.is_transforming():
        return None
    learned = _operator.learned_among(runner, arguments)
    return record(runner, arguments, learned, library) if learned else None


def record(
    runner: "Runner", arguments: dict[str, Any], learned: dict[str, Any], library: PyTorch | None = None
) -> Sequence[Any]:
    """`library` is given if the arguments are its plain ones."""
    typed = runner._typed_for(arguments)
    call = typed, arguments, tuple(learned), None if typed._signature.has_generic_outputs else library
    results: Sequence[Any] = applier(sys.modules["torch"], _forward, _backward)(call, *learned.values())
    return results


@functools.lru_cache(maxsize=64)
def _hollow(shape: Any, dtype: Any, device: Any) -> Any:
    return sys.modules["torch"].empty_strided(shape, (0,) * len(shape), dtype=dtype, device=device)


def stand_in_for(unread: Any) -> Any:
    """For an input that the backward pass does not read."""
    return _hollow(unread.shape, unread.dtype, unread.device)


def _forward(context: Any, call: tuple[Any, ...], *_: Any) -> tuple[Any, ...]:
    runner, arguments, learned, library = call
    signature, training = runner._signature, runner._training(learned)
    if library:
        results = training.forward._run_plainly(library, arguments)
    else:
        results = _operator.run(runner, arguments, learned)
    # Autograd keeps the tensors, so that it sees their changes and its hooks see them.
    tensors = [results[place] for place in training.saved.values()]
    places, others = {}, {name: value for name, value in arguments.items() if name not in signature.outputs}
    for name in others.keys() & training.unread:
        others[name] = stand_in_for(others[name])
    for name in training.read:
        value = others.get(name)
        if type(value) is Matrix:
            places[name], others[name] = len(tensors), value[:3]
            tensors += value[3:]
        elif value is not None and type(value) is not Pattern:
            places[name] = len(tensors)
            tensors.append(others.pop(name))
    context.save_for_backward(*tensors)
    context.call = runner, learned, library, places, others, runner._values_set
    return tuple(results[: len(signature.outputs) + len(signature.inouts)])


def _backward(context: Any, *slopes: Any) -> tuple[Any, ...]:
    runner, learned, library, places, others, values_set = context.call
    stored, arguments = context.saved_tensors, dict(others)
    for name, at in places.items():
        arguments[name] = Matrix(*others[name], *stored[at : at + 3]) if name in others else stored[at]
    if library and not library.takes_as_they_are([*slopes, *(each for each in stored if each is not None)]):
        library = None
    return None, *_operator.gradients_of(runner, arguments, learned, slopes, stored, values_set, library)


@functools.cache
def applier(torch: Any, forward_pass: Callable[..., Any], backward_pass: Callable[..., Any]) -> Any:
    class Kernel(torch.autograd.Function):  # type: ignore[misc]
        forward = staticmethod(forward_pass)
        backward = staticmethod(backward_pass)

    # Function.apply adds only what torch.func's transforms need, and those have been refused.
    return super(torch.autograd.Function, Kernel).apply
