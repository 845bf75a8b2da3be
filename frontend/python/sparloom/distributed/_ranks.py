"""All that passes between the ranks of a group."""

import contextlib
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy
import torch
import torch.distributed as dist

from .. import _native
from .._reports import error


class GroupError(_native.Error):
    """A collective failed, so the ranks can no longer tell each other anything."""


@contextlib.contextmanager
def _communicating() -> Iterator[None]:
    try:
        yield
    except RuntimeError as cause:
        failure = GroupError(f"error: another rank died or did not take part in time: {cause}")
        failure.kind = "device"
        raise failure from cause


_Cause = tuple[Any, str]  # an error's kind and its text


def _cause_of(failure: Exception, when: str = "") -> _Cause:
    return getattr(failure, "kind", "device"), f"{when}with {type(failure).__name__}: {failure}"


class Terms(list[str]):
    """What must be the same on every rank."""

    # Whether the work that follows may fail. Once the ranks have agreed, whether it may on any of them.
    may_fail = False


class Ranks:
    def __init__(self, group: Any) -> None:
        if not dist.is_available() or not dist.is_initialized():
            raise error("argument", "there is no process group; call torch.distributed.init_process_group")
        self.group, self.own, self.count = group, dist.get_rank(group), dist.get_world_size(group)
        if self.own < 0:
            raise error("argument", "this process is not a member of the group")
        # Agreeing on the host spares a wait for the GPU.
        self._agrees_on = "cpu" if "cpu:" in dist.get_backend_config(group) else "cuda"
        self._numbers = numpy.zeros((2, self.count, 4), "int64")  # those that leave, and those that arrive
        with torch.inference_mode(False):
            self._leaving, self._arriving = map(torch.from_numpy, self._numbers)
        self._untold: _Cause | None = None

    def reduce(self, tensor: Any, operation: Any = dist.ReduceOp.SUM) -> Any:
        with _communicating():
            dist.all_reduce(tensor, operation, self.group)
        return tensor

    def highest(self, numbers: list[int]) -> list[int]:
        """Of up to four."""
        if self._agrees_on == "cuda":
            return list(self.reduce(torch.tensor(numbers, device="cuda"), dist.ReduceOp.MAX).tolist())
        # This takes one message's time. Gloo's reduction goes twice around a ring.
        self._numbers[0, :, : len(numbers)] = numbers
        with _communicating():
            dist.all_to_all_single(self._arriving, self._leaving, group=self.group)
        return [max(each) for each in self._numbers[1, :, : len(numbers)].T.tolist()]

    @contextlib.contextmanager
    def agreement(self) -> Iterator[Terms]:
        """Raises on every rank if the block fails on any, or if they add different terms to the list.

        Messages carry no labels, so ranks that went on out of step would take each other's for their own.
        """
        terms = Terms()
        try:
            yield terms
        except GroupError:
            raise
        except Exception as failure:
            with contextlib.suppress(_native.Error):
                self._compare("", False, _cause_of(failure))
            raise
        terms.may_fail = self._compare(", ".join(terms), terms.may_fail, self._untold)

    @contextlib.contextmanager
    def telling_later(self) -> Iterator[None]:
        """If the block fails, so does the next agreement, and no rank goes on unaware for longer."""
        try:
            yield
        except Exception as failure:
            self._untold = _cause_of(failure, "in an earlier call ")
            raise

    def _compare(self, terms: str, may_fail: bool, cause: _Cause | None) -> bool:
        self._untold = None
        digest = int.from_bytes(hashlib.blake2b(terms.encode(), digest_size=7).digest(), "little")
        has_failed, highest, lowest_negated, any_may_fail = self.highest(
            [int(cause is not None), digest, -digest, int(may_fail)]
        )
        if not has_failed and highest == -lowest_negated:
            return bool(any_may_fail)
        reports: list[Any] = [None] * self.count
        with _communicating():
            dist.all_gather_object(reports, (terms, cause), self.group)
        for rank, (_, told) in enumerate(reports):
            if told:
                raise error(told[0], f"rank {rank} failed {told[1]}")
        other = next(rank for rank, report in enumerate(reports) if report != reports[0])
        first, second = (reports[rank][0] or "the end of a step" for rank in (0, other))
        raise error("argument", f"the ranks disagree: rank 0 is at {first}; rank {other} is at {second}")


class Transfer:
    """Slices along a tensor's first axis, so many to each rank and so many from each."""

    def __init__(self, ranks: Ranks, tensor: Any, to_each: Sequence[int], from_each: Sequence[int]) -> None:
        self.received = tensor.new_empty((sum(from_each), *tensor.shape[1:]))
        slice_bytes = math.prod(tensor.shape[1:]) * tensor.element_size()
        self._group, self._work = ranks.group, None
        # As bytes, since the back ends lack some element types.
        self._buffers = [_bytes_of(each) for each in (self.received, tensor.contiguous())]
        self._lengths = [[count * slice_bytes for count in counts] for counts in (from_each, to_each)]

    def start(self) -> "Transfer":
        with _communicating():
            self._work = dist.all_to_all_single(*self._buffers, *self._lengths, self._group, async_op=True)
        return self

    def wait(self) -> Any:
        assert self._work is not None
        with _communicating():
            self._work.wait()
        return self.received


def _bytes_of(tensor: Any) -> Any:
    # A contiguous tensor of one element or none may still have any stride.
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)


@contextlib.contextmanager
def in_flight(transfers: Sequence[Transfer]) -> Iterator[None]:
    """They end even if the block fails, since the other ranks count on them."""
    for transfer in transfers:
        transfer.start()
    try:
        yield
    finally:
        for transfer in transfers:
            transfer.wait()


class Route:
    """Takes each of this rank's items to the rank that is named for it. Making one is a collective."""

    def __init__(self, ranks: Ranks, destinations: Any) -> None:
        self._ranks = ranks
        self.order = destinations.argsort(stable=True)
        counts, ones = destinations.bincount(minlength=ranks.count), [1] * ranks.count
        self.leaving: list[int] = counts.tolist()
        self.arriving: list[int] = Transfer(ranks, counts, ones, ones).start().wait().tolist()

    def outward(self, items_in_order: Any) -> Transfer:
        return Transfer(self._ranks, items_in_order, self.leaving, self.arriving)

    def homeward(self, answers: Any) -> Transfer:
        return Transfer(self._ranks, answers, self.arriving, self.leaving)

    def send(self, items: Any) -> Any:
        """Gives the items that were sent here, by their senders' ranks and then in their order."""
        return self.outward(items[self.order]).start().wait()

    def answer(self, answers: Any) -> Any:
        """Takes one for each item that was sent here, and gives one for each that left."""
        in_order = self.homeward(answers).start().wait()
        return torch.empty_like(in_order).index_copy_(0, self.order, in_order)
