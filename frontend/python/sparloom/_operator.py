"""A call as PyTorch sees it: recorded for autograd, and one node of a traced graph.

An operator changes none of its arguments. So it gives the outputs and then each inout's new value, and the
caller copies those to where the user wants them.
"""

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _flat, _recording, _runners
from ._call import as_outputs, as_result
from ._flat import Flat
from ._pattern import Pattern
from ._pytorch import PyTorch, TracedError, dtype_of, needs_gradient, not_compiled
from ._reports import error, refusal
from ._sparse import Matrix

if TYPE_CHECKING:
    from ._runners import Runner

Names = tuple[str, ...]


def dispatch(runner: "Runner", arguments: dict[str, Any]) -> Any:
    """A user's call. torch.compile traces this function."""
    torch = sys.modules.get("torch")
    if not runner._signature.is_operator:
        return _run_unrecorded(runner, arguments)
    if torch is not None and _is_in_dynamo(torch) and _can_trace(torch, arguments) and register():
        return _call(runner, arguments)
    return _dispatch_eagerly(runner, arguments)


def values_of(argument: Any) -> Any:
    return argument.values if isinstance(argument, Matrix) else argument


def _is_in_dynamo(torch: Any) -> bool:
    return hasattr(torch.library, "custom_op") and bool(torch.compiler.is_dynamo_compiling())


def _can_trace(torch: Any, arguments: dict[str, Any]) -> bool:
    for value in arguments.values():
        array = value._rows if isinstance(value, Pattern) else value
        is_dense = isinstance(array, torch.Tensor) and array.layout == torch.strided
        if not is_dense and not isinstance(array, (int, float)):
            return False
    return any(not isinstance(value, (int, float)) for value in arguments.values())


@not_compiled
def _run_unrecorded(runner: "Runner", arguments: dict[str, Any]) -> Any:
    for name, value in arguments.items():
        if needs_gradient([value]):
            raise refusal(
                name,
                "requires a gradient, but a kernel with a sparse output or a COO tensor has none; detach it",
            )
    return runner._run(arguments)


@not_compiled
def _dispatch_eagerly(runner: "Runner", arguments: dict[str, Any]) -> Any:
    casts = runner._signature.generic and "torch" in sys.modules and _is_autocasting()
    if not casts and not needs_gradient(arguments.values()):
        try:
            return runner._run(arguments)
        except TracedError:
            if not register() or runner._signature.tensors.keys().isdisjoint(arguments):
                raise
    elif not casts and (outputs := _recording.record_if_plain(runner, arguments)):
        return as_result(outputs)
    return _call(runner, _flat.with_tensors(runner._signature, arguments), arguments)


def _is_autocasting() -> bool:
    torch = sys.modules["torch"]
    return hasattr(torch, "get_autocast_dtype") and bool(torch._C._is_any_autocast_enabled())


def _autocast(runner: "Runner", arguments: dict[str, Any]) -> dict[str, Any]:
    """As PyTorch does for a matrix product. A type that the kernel writes to a given tensor stays."""
    torch, signature = sys.modules["torch"], runner._signature
    written = [
        kind for name, kind in signature.generic.items() if name in arguments and _is_written(runner, name)
    ]
    result = dict(arguments)
    for name, kind in signature.generic.items():
        array = values_of(arguments.get(name))
        if kind in written or not isinstance(array, torch.Tensor) or not array.is_floating_point():
            continue
        if array.dtype != torch.float64 and torch.is_autocast_enabled(array.device.type):
            result[name] = _with_values(
                arguments[name], array.to(torch.get_autocast_dtype(array.device.type))
            )
    return result


def _with_values(argument: Any, values: Any) -> Any:
    return argument._replace(values=values) if isinstance(argument, Matrix) else values


def _is_written(runner: "Runner", name: str) -> bool:
    return name in runner._signature.outputs or name in runner._signature.inouts


def learned_among(runner: "Runner", arguments: dict[str, Any]) -> dict[str, Any]:
    """The inputs' tensors that require a gradient, in the order of the parameters."""
    learned = {}
    for name in runner._signature.inputs:
        value = arguments.get(name)
        tensor = value.values if type(value) is Matrix else value
        if getattr(tensor, "requires_grad", False):
            learned[name] = tensor
    return learned


def _call(runner: "Runner", arguments: dict[str, Any], given: dict[str, Any] | None = None) -> Any:
    torch, signature = sys.modules["torch"], runner._signature
    if signature.generic and _is_autocasting():
        arguments = _autocast(runner, arguments)
    learned = learned_among(runner, arguments) if torch.is_grad_enabled() else {}
    passed = dict(arguments)
    for name in [*signature.outputs, *signature.inouts]:
        if name not in arguments:
            continue
        if name in learned:
            raise refusal(name, "is an inout that requires a gradient; make it an input, and give an output")
        if given is not None and not isinstance(given[name], torch.Tensor):
            raise refusal(name, "is written by a call that PyTorch records, so it must be one of its tensors")
        if learned and isinstance(arguments[name], Matrix):
            raise refusal(name, "is a sparse inout, through which no gradient can flow; give a 'like' output")
        # What the backward pass is given must not be written afterwards.
        values = values_of(arguments[name]).detach()
        passed[name] = _with_values(
            arguments[name], _private(values, name in signature.inouts) if learned else values
        )
    results = _apply(runner, passed, learned)
    outputs = {}
    for place, name in enumerate([*signature.outputs, *signature.inouts]):
        outputs[name] = (
            values_of(arguments[name]).copy_(results[place]) if name in arguments else results[place]
        )
    return signature.result(outputs)


def _apply(runner: "Runner", arguments: dict[str, Any], learned: dict[str, Any]) -> Sequence[Any]:
    torch = sys.modules["torch"]
    if _is_in_dynamo(torch) or (_is_watched(torch) and register()):
        flat = _flat.flatten(runner._signature, arguments)
        result: list[Any] = torch.ops.sparloom.call(runner._key, ",".join(learned), *flat)
        return result
    if torch._C._are_functorch_transforms_active():
        raise error(
            "argument", "a kernel has no gradient under torch.func's transforms; use torch.autograd.grad"
        )
    return _recording.record(runner, arguments, learned) if learned else run(runner, arguments, ())


def _is_watched(torch: Any) -> bool:
    core = torch._C
    return bool(
        core._len_torch_dispatch_stack()
        or core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch)
    )


def _private(tensor: Any, with_values: bool) -> Any:
    """A tensor of the same layout, which a plan may be fixed to."""
    result = tensor.new_empty_strided(tensor.shape, tensor.stride())
    return result.copy_(tensor) if with_values else result


def _chosen(runner: "Runner", arguments: dict[str, Any], learned: Names) -> "Runner":
    typed = runner._typed_for(arguments)
    return typed._training(learned).forward if learned else typed


def run(runner: "Runner", arguments: dict[str, Any], learned: Names) -> list[Any]:
    """The results; and if some inputs are learned, then what their gradients need."""
    chosen = _chosen(runner, arguments, learned)
    signature, arguments = chosen._signature, dict(arguments)
    for name in arguments:
        if _is_written(chosen, name):
            arguments[name] = _with_values(
                arguments[name], _private(values_of(arguments[name]), name in signature.inouts)
            )
    results = as_outputs(chosen._run(arguments))
    torch = sys.modules["torch"]
    # A plan of another library's that is given no tensor gives that library's arrays.
    results = [each if isinstance(each, torch.Tensor) else torch.from_dlpack(each) for each in results]
    return results + [values_of(arguments[name]) for name in signature.inouts]


def _run_on_fakes(
    runner: "Runner", arguments: dict[str, Any], learned: Names, tensors: list[Any]
) -> list[Any]:
    torch, chosen = sys.modules["torch"], _chosen(runner, arguments, learned)
    device = tensors[0].device
    results = []
    for name, (element, shape) in zip(
        chosen._signature.outputs, chosen._describe_outputs(arguments), strict=True
    ):
        if name in arguments:
            results.append(_private(arguments[name], False))
            continue
        extents = [torch.library.get_ctx().new_dynamic_size() if each is None else each for each in shape]
        results.append(torch.empty(extents, dtype=dtype_of(element), device=device))
    return results + [_private(values_of(arguments[name]), False) for name in chosen._signature.inouts]


def gradients_of(
    runner: "Runner",
    arguments: dict[str, Any],
    learned: Names,
    slopes: Sequence[Any],
    saved: Sequence[Any] | None,
    values_set: int,
    library: PyTorch | None = None,
) -> Sequence[Any]:
    """Of the learned inputs. `saved` starts with what the forward pass kept for them, if it did.

    `library` is given if the arguments are its plain ones.
    """
    if runner._values_set != values_set:
        raise error("argument", "the plan was given new values between a call and its backward pass")
    is_recorded, training = sys.modules["torch"].is_grad_enabled(), runner._training(learned)
    # What was saved has no history, so a gradient that is to be differentiated computes it again.
    if saved is None or is_recorded:
        backward, passed = training.whole, dict(arguments)
    else:
        backward, passed = training.backward, arguments | dict(zip(training.saved, saved, strict=False))
    for name, place in training.slopes.items():
        passed[name] = slopes[place].contiguous()
    for gradient, name in training.ragged.items():
        passed[gradient] = arguments[name].detach().contiguous()  # for its length
    if library and not is_recorded and not training.ragged:
        return backward._run_plainly(library, passed)
    return _apply(backward, passed, learned_among(backward, passed) if is_recorded else {})


def _remember(context: Any, runner: "Runner", learned: Names, flat: Flat, results: Sequence[Any]) -> None:
    arguments = _flat.unflatten(flat)
    typed, wanted = runner._typed_for(arguments), tuple(learned_among(runner, arguments))
    patterns = {name: each for name, each in arguments.items() if isinstance(each, Pattern)}
    # A traced call may be run with other inputs learned, whose gradients compute all that they need.
    training = typed._training(learned) if learned and wanted == learned else None
    saved = [results[place] for place in training.saved.values()] if training else []
    places, others = _flat.places_of(flat.layout), [None] * len(flat.tensors)
    read: list[int] = []
    for name in filter(places.__contains__, typed._signature.inputs):
        for at in places[name]:
            if name in patterns:
                others[at] = flat.tensors[at]
            elif training and name in training.unread:
                others[at] = _runners.hollow_like(flat.tensors[at])
            else:
                read.append(at)
    context.save_for_backward(*saved, *(flat.tensors[at] for at in read))
    context.call = typed, wanted, training is not None, read, Flat(flat.layout, others, *flat[2:])
    context.patterns = patterns
    context.values_set = typed._values_set


def _gradients(context: Any, slopes: Sequence[Any]) -> list[Any]:
    """For each of the operator's tensors."""
    runner, wanted, has_saved, read, rest = context.call
    stored, tensors = context.saved_tensors, list(rest.tensors)
    for at, tensor in zip(read, stored[len(stored) - len(read) :], strict=True):
        tensors[at] = tensor
    arguments = _flat.unflatten(rest._replace(tensors=tensors))
    for name in runner._signature.outputs:
        arguments.pop(name, None)
    results = gradients_of(
        runner, arguments, wanted, slopes, stored if has_saved else None, context.values_set
    )
    places = _flat.places_of(rest.layout)
    gradients: list[Any] = [None] * len(tensors)
    for name, result in zip(wanted, results, strict=False):
        gradients[places[name][-1]] = result
    return gradients


def _names_in(learned: str) -> Names:
    return tuple(filter(None, learned.split(",")))


@functools.cache
def _define(torch: Any) -> None:
    def run_on_tensors(key: str, learned: str, *flat: Any) -> list[Any]:
        return run(_runners.find(key), _flat.unflatten(Flat(*flat)), _names_in(learned))

    def run_on_fakes(key: str, learned: str, *flat: Any) -> list[Any]:
        return _run_on_fakes(_runners.find(key), _flat.unflatten(Flat(*flat)), _names_in(learned), flat[1])

    def remember(ctx: Any, inputs: tuple[Any, ...], output: list[Any]) -> None:
        _remember(ctx, _runners.find(inputs[0]), _names_in(inputs[1]), Flat(*inputs[2:]), output)

    def backward(context: Any, slopes: list[Any]) -> tuple[Any, ...]:
        flat = context.call[-1]
        nothing: list[Any] = [None if each else [] for each in (flat.integers, flat.reals)]
        return None, None, None, _gradients(context, slopes), *nothing

    flat = "str layout, Tensor[] tensors, SymInt[] integers, float[] reals"
    schema = f"(str kernel, str learned, {flat}) -> Tensor[]"
    operator = torch.library.custom_op("sparloom::call", run_on_tensors, mutates_args=(), schema=schema)
    operator.register_fake(run_on_fakes)
    operator.register_autograd(backward, setup_context=remember)


def register() -> bool:
    """Defines torch.ops.sparloom.call, if the program has imported a PyTorch that can have it."""
    torch = sys.modules.get("torch")
    if not hasattr(getattr(torch, "library", None), "custom_op"):
        return False
    _define(torch)
    return True


# What torch.compiler.assume_constant_result does: the function runs while a graph is traced.
register._dynamo_marked_constant = True  # type: ignore[attr-defined]
