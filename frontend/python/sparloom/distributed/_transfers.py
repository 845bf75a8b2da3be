"""Rows on their way between the ranks of a group."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from ._ranks import Ballot, Ranks, communicating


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
        with communicating():
            self._work = dist.all_to_all_single(*self._buffers, *self._lengths, self._group, async_op=True)
        return self

    def wait(self) -> Any:
        assert self._work is not None
        with communicating():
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


class Exchange:
    """An agreement, and the transfers that may start only if it holds. The caller works meanwhile."""

    def __init__(self, ranks: Ranks, ballot: Ballot, transfers: Sequence[Transfer], on_cpu: bool) -> None:
        self._ranks, self._ballot, self._transfers, self._started = ranks, ballot, transfers, None
        if on_cpu:
            self._started = ranks.highest_then(ballot.numbers(), self._start)
        else:  # A GPU's transfer would wait for all the work that was queued before it.
            self._start(ranks.highest(ballot.numbers()))

    def _start(self, highest: list[int]) -> None:
        self._highest = highest
        for transfer in self._transfers if Ballot.is_unanimous(highest) else ():
            transfer.start()

    def end(self) -> contextlib.AbstractContextManager[Any]:
        """Waits, and raises if the ranks disagree. Gives what tells them all of a failure in the call."""
        if self._started is not None:
            with communicating():
                self._started.wait()
        self._ranks.require_unanimous(self._ballot, self._highest)
        for transfer in self._transfers:
            transfer.wait()
        return self._ranks.agreement() if Ballot.any_may_fail(self._highest) else self._ranks.telling_later()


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
