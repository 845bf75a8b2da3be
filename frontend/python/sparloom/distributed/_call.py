"""One call and its backward pass. Each exchanges rows once, while the inner part runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch.autograd import forward_ad

from .._call import as_outputs
from .._plan import Plan
from .._pytorch import dtype_of
from .._reports import error
from .._runners import hollow_like
from ._local import LocalKernel
from ._matrix import Matrix
from ._parts import Part, Selection
from ._setup import setup_for
from ._transfers import Exchange, Transfer, in_flight
from ._writer import Operand, Share

Tensors = dict[str, Any]


class Contribution(NamedTuple):
    """What some of this rank's places of an input add to its gradient."""

    operand: Operand
    places: Selection | None  # None for all
    values: Any


class Call:
    """It holds no tensor once the forward pass is over, since autograd decides how long those live."""

    def __init__(
        self,
        local: LocalKernel,
        matrix: Matrix,
        tensors: Tensors,
        numbers: dict[str, Any],
        sums_gradients: bool,
    ) -> None:
        self._local, self._matrix, self._numbers = local, matrix, numbers
        self._sums_gradients = sums_gradients
        self._parts = matrix._parts(local.is_additive)
        self._learned = [
            each for each in local.inputs if torch.is_grad_enabled() and tensors[each.source].requires_grad
        ]
        self._learned_names = tuple(each.name for each in self._learned)
        shapes, self._plans = setup_for(local, matrix, tensors, numbers)
        self._kept_names: list[tuple[Part, str]] = []
        self._halos = {
            each.name: matrix._halo_route.homeward(
                matrix._wanted.take(_unrecorded(tensors[each.source]), each.axis).movedim(each.axis, 0)
            )
            for each in local.inputs
            if each.share is Share.COLUMNS
        }
        self._outputs = [
            torch.empty(shape, dtype=dtype_of(each.type), device=matrix.device)
            for each, shape in zip(local.outputs, shapes, strict=True)
        ]
        self._title = f"call {matrix._calls + 1} on matrix {matrix._label}, of '{local.name}'"
        self._ballot = matrix._ranks.ballot(self._terms(tensors), self._may_fail())

    def _terms(self, tensors: Tensors) -> list[str]:
        """All that must be the same on every rank."""
        terms = [f"{self._title} ({self._local.digest})"]
        for each in self._local.inputs:
            extents = [str(extent) for extent in tensors[each.source].shape]
            if each.share is not Share.WHOLE:
                extents[each.axis] = ":"
            terms.append(f"{'learned ' * (each in self._learned)}{each.source}[{', '.join(extents)}]")
        terms += [f"{name}={number}" for name, number in sorted(self._numbers.items())]
        return terms if self._sums_gradients else [*terms, "sum_gradients=False"]

    def _may_fail(self) -> bool:
        """Whether the forward pass has a plan to make or an index to check."""
        runners = (
            plan._training(self._learned_names).forward if self._learned else plan
            for plan in self._plans.values()
        )
        return any(cast(Plan, each)._may_fail() for each in runners)

    # ---- Forward

    def run(self, tensors: Tensors) -> Sequence[Any]:
        """The outputs. It is autograd's node that refuses forward mode and torch.func."""
        if self._learned or forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
            outputs: Sequence[Any] = _Recorded.apply(self, list(tensors), *tensors.values())
            return outputs
        return self.forward(tensors)[0]

    def forward(self, tensors: Tensors) -> tuple[list[Any], list[Any]]:
        """The outputs, and what the backward pass must be given."""
        matrix, (inner, outer, _) = self._matrix, self._parts
        halos, outputs, self._halos, self._outputs = self._halos, self._outputs, {}, []
        exchange = Exchange(matrix._ranks, self._ballot, list(halos.values()), matrix.device.type == "cpu")
        try:
            kept = self._run(inner, tensors, {}, outputs)
        except BaseException:
            with exchange.end():  # The other ranks count on it.
                matrix._calls += 1
                raise
        with exchange.end():
            matrix._calls += 1
            return outputs, kept + self._run(outer, tensors, halos, outputs)

    def _run(self, part: Part, tensors: Tensors, halos: dict[str, Transfer], outputs: list[Any]) -> list[Any]:
        if not part.matrix.rows:
            return []
        local = self._local
        inputs = {each.name: _input_of(part, each, tensors[each.source], halos) for each in local.inputs}
        plan = self._plans[part]
        training = plan._training(self._learned_names) if self._learned else None
        adds = self._parts.share_rows and part is self._parts.outer
        in_place = {}
        for each, output in zip(local.outputs, outputs, strict=True):
            if (places := part.own[each.share]).is_run and not adds:
                # A view that is saved must not lead back to the output, which holds what is saved.
                view = places.take(output.detach() if training else output, each.axis)
                if view.is_contiguous():
                    in_place[each.name] = view
        runner = training.forward if training else plan
        results = as_outputs(runner._run({**inputs, **self._constants(part), **in_place}))
        for each, output, result in zip(local.outputs, outputs, results, strict=False):
            places = part.own[each.share]
            if each.name not in in_place:
                (places.add if adds and each.share is Share.ROWS else places.put)(output, each.axis, result)
        if training is None:
            return []
        kept = inputs | {name: results[place] for name, place in training.saved.items()}
        for name in kept.keys() & training.unread:  # only its shape is needed, and a halo may be large
            kept[name] = hollow_like(kept[name])
        self._kept_names += [(part, name) for name in kept]
        return list(kept.values())

    def _constants(self, part: Part) -> dict[str, Any]:
        return self._numbers | {name: part.ids[share] for share, name in self._local.ids.items()}

    # ---- Backward

    def backward(self, context: Any, slopes: list[Any]) -> Tensors:
        """The outer part goes first, so that the halo's gradients travel while the inner part runs."""
        matrix, (inner, outer, _) = self._matrix, self._parts
        with matrix._ranks.agreement() as agreed:
            agreed.append(f"the backward pass of {self._title}")
            if torch.is_grad_enabled():
                raise error("argument", "a distributed call's gradient cannot be differentiated again")
            saved, count = context.saved_tensors, len(self._local.sources)
            tensors = dict(zip(self._local.sources, saved, strict=False))
            kept = dict(zip(self._kept_names, saved[count:], strict=True))
            contributions, halos = self._contributions_of(outer, kept, slopes)
            transfers = {
                each: matrix._halo_route.outward(
                    halos.get(each, tensors[each.source].narrow(each.axis, 0, 0)).movedim(each.axis, 0)
                )
                for each in self._learned
                if each.share is Share.COLUMNS
            }
        with matrix._ranks.agreement():
            with in_flight(list(transfers.values())):
                contributions = self._contributions_of(inner, kept, slopes)[0] + contributions
            contributions += [
                Contribution(each, matrix._wanted, transfer.received.movedim(0, each.axis))
                for each, transfer in transfers.items()
            ]
            gradients = {
                source: _total(
                    tensors[source], [each for each in contributions if each.operand.source == source]
                )
                for source in dict.fromkeys(each.source for each in self._learned)
            }
        for each in self._learned:
            if each.share is Share.WHOLE and self._sums_gradients:
                matrix._ranks.reduce(gradients[each.source])
        return gradients

    def _contributions_of(
        self, part: Part, kept: dict[tuple[Part, str], Any], slopes: list[Any]
    ) -> tuple[list[Contribution], dict[Operand, Any]]:
        """What the part gives this rank's inputs, and what it gives the halo."""
        if not part.matrix.rows:
            return [], {}
        training = self._plans[part]._training(self._learned_names)
        arguments = {name: tensor for (owner, name), tensor in kept.items() if owner is part}
        floats = [pair for pair in zip(self._local.outputs, slopes, strict=True) if "f" in pair[0].type]
        for name, (each, slope) in zip(training.slopes, floats, strict=True):
            arguments[name] = part.own[each.share].take(slope, each.axis).contiguous()
        results = as_outputs(training.backward._run(arguments | self._constants(part)))
        contributions, halos = [], {}
        for each, gradient in zip(self._learned, results, strict=True):
            if each.share is Share.COLUMNS and part.halo_places:
                halos[each] = part.halo_places.take(gradient, each.axis)
                gradient = part.own_places.take(gradient, each.axis)
            contributions.append(Contribution(each, part.own.get(each.share), gradient))
        return contributions, halos


def _unrecorded(tensor: Any) -> Any:
    return tensor.detach() if tensor.requires_grad else tensor


def _input_of(part: Part, operand: Operand, tensor: Any, halos: dict[str, Transfer]) -> Any:
    tensor, axis = _unrecorded(tensor), operand.axis
    if operand.share is Share.WHOLE:
        return tensor.contiguous()
    own = part.own[operand.share]
    if operand.share is not Share.COLUMNS or not part.halo_places:
        return own.take(tensor, axis).contiguous()
    halo = halos[operand.name].received.movedim(0, axis)
    if not part.own_places.count and part.halo_places.is_run:
        return halo.contiguous()
    joined = tensor.new_empty([part.matrix.columns if at == axis else n for at, n in enumerate(tensor.shape)])
    own.move(tensor, axis, part.own_places, joined)
    part.halo_places.put(joined, axis, halo)
    return joined


def _total(tensor: Any, contributions: list[Contribution]) -> Any:
    """The others are added to one that covers the whole tensor in order, which saves two passes over it."""
    covers = (
        each
        for each in contributions
        if each.values.shape == tensor.shape and (not each.places or each.places.is_run)
    )
    first = next(covers, None)
    total = first.values.contiguous() if first else tensor.new_zeros(tensor.shape)
    for each in contributions:
        if each is first:
            continue
        if each.places:
            each.places.add(total, each.operand.axis, each.values)
        else:
            total.add_(each.values)
    return total


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """One node for the whole call, so that every rank's backward pass holds the same collectives."""

    @staticmethod
    def forward(context: Any, call: Call, names: list[str], *tensors: Any) -> Any:
        outputs, kept = call.forward(dict(zip(names, tensors, strict=True)))
        # Saved, the inputs' shapes make a checkpoint run again even on a rank that has no rows.
        context.save_for_backward(*map(hollow_like, tensors), *kept)
        context.call, context.names = call, names
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *slopes: Any) -> Any:
        gradients = context.call.backward(context, list(slopes))
        return None, None, *map(gradients.get, context.names)
