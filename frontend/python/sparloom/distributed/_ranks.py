"""All that passes between the ranks of a group."""

import contextlib
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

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


class Ranks:
    def __init__(self, group: Any) -> None:
        if not dist.is_available() or not dist.is_initialized():
            raise error("argument", "there is no process group; call torch.distributed.init_process_group")
        self.group, self.own, self.count = group, dist.get_rank(group), dist.get_world_size(group)
        if self.own < 0:
            raise error("argument", "this process is not a member of the group")
        # Agreeing on the host spares a wait for the GPU.
        self._agrees_on = "cpu" if "cpu:" in dist.get_backend_config(group) else "cuda"

    def reduce(self, tensor: Any, operation: Any = dist.ReduceOp.SUM) -> Any:
        with _communicating():
            dist.all_reduce(tensor, operation, self.group)
        return tensor

    def highest(self, numbers: list[int]) -> list[int]:
        if self._agrees_on == "cuda":
            return list(self.reduce(torch.tensor(numbers, device="cuda"), dist.ReduceOp.MAX).tolist())
        # This takes one message's time. Gloo's reduction goes twice around a ring.
        own = torch.tensor([numbers] * self.count, device="cpu")
        everyones = torch.empty_like(own)
        with _communicating():
            dist.all_to_all_single(everyones, own, group=self.group)
        return list(everyones.amax(0).tolist())

    @contextlib.contextmanager
    def agreement(self) -> Iterator[list[str]]:
        """Raises on every rank if the block fails on any, or if they add different terms to the list.

        Messages carry no labels, so ranks that went on out of step would take each other's for their own.
        """
        terms: list[str] = []
        try:
            yield terms
        except GroupError:
            raise
        except Exception as failure:
            with contextlib.suppress(_native.Error):
                self._compare("", failure)
            raise
        self._compare(", ".join(terms), None)

    def _compare(self, terms: str, failure: Exception | None) -> None:
        digest = int.from_bytes(hashlib.blake2b(terms.encode(), digest_size=7).digest(), "little")
        has_failed, highest, lowest_negated = self.highest([int(failure is not None), digest, -digest])
        if not has_failed and highest == -lowest_negated:
            return
        reports: list[Any] = [None] * self.count
        cause = failure and (getattr(failure, "kind", "device"), f"{type(failure).__name__}: {failure}")
        with _communicating():
            dist.all_gather_object(reports, (terms, cause), self.group)
        for rank, (_, cause) in enumerate(reports):
            if cause:
                raise error(cause[0], f"rank {rank} failed with {cause[1]}")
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
