"""The ranks of a group, and how they keep in step."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy
import torch
import torch.distributed as dist

from .. import _native
from .._reports import error

_Cause = tuple[Any, str]  # an error's kind and its text


class GroupError(_native.Error):
    """A collective failed, so the ranks can no longer tell each other anything."""


@contextlib.contextmanager
def communicating() -> Iterator[None]:
    try:
        yield
    except RuntimeError as cause:
        failure = GroupError(f"error: another rank died or did not take part in time: {cause}")
        failure.kind = "device"
        raise failure from cause


def _cause_of(failure: BaseException, when: str = "") -> _Cause:
    return getattr(failure, "kind", "device"), f"{when}with {type(failure).__name__}: {failure}"


class Ballot(NamedTuple):
    """What one rank brings to an agreement. Each learns the highest of all ranks' numbers."""

    terms: str  # that must be the same on every rank
    cause: _Cause | None  # of its failure
    may_fail: bool = False  # in the work that follows

    def numbers(self) -> list[int]:
        digest = int.from_bytes(hashlib.blake2b(self.terms.encode(), digest_size=7).digest(), "little")
        return [int(self.cause is not None), digest, -digest, int(self.may_fail)]

    @staticmethod
    def is_unanimous(highest: list[int]) -> bool:
        return not highest[0] and highest[1] == -highest[2]

    @staticmethod
    def any_may_fail(highest: list[int]) -> bool:
        return bool(highest[3])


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
        with communicating():
            dist.all_reduce(tensor, operation, self.group)
        return tensor

    def highest(self, numbers: list[int]) -> list[int]:
        """Of up to four."""
        if self._agrees_on == "cuda":
            return list(self.reduce(torch.tensor(numbers, device="cuda"), dist.ReduceOp.MAX).tolist())
        with communicating():
            self._tell_all(numbers).wait()
        return self._highest_told()

    def highest_then(self, numbers: list[int], then: Callable[[list[int]], None]) -> Any:
        """On the host, and gives a future. `then` may run on one of the group's threads."""

        def on_arrival(arrival: Any) -> None:
            arrival.value()  # raises if the group has failed
            then(self._highest_told())

        with communicating():
            return self._tell_all(numbers).get_future().then(on_arrival)

    def _tell_all(self, numbers: list[int]) -> Any:
        # This takes one message's time. Gloo's reduction goes twice around a ring.
        self._numbers[0, :, : len(numbers)] = numbers
        return dist.all_to_all_single(self._arriving, self._leaving, group=self.group, async_op=True)

    def _highest_told(self) -> list[int]:
        return [max(each) for each in self._numbers[1].T.tolist()]

    def ballot(self, terms: list[str], may_fail: bool = False) -> Ballot:
        cause, self._untold = self._untold, None
        return Ballot(", ".join(terms), cause, may_fail)

    @contextlib.contextmanager
    def agreement(self) -> Iterator[list[str]]:
        """Raises on every rank if the block fails on any, or if they add different terms to the list.

        Messages carry no labels, so ranks that went on out of step would take each other's for their own.
        """
        terms: list[str] = []
        with self.before_agreement():
            yield terms
        ballot = self.ballot(terms)
        self.require_unanimous(ballot, self.highest(ballot.numbers()))

    @contextlib.contextmanager
    def before_agreement(self) -> Iterator[None]:
        """If the block fails, this rank goes to the agreement at once, to say so."""
        try:
            yield
        except GroupError:
            raise
        except Exception as failure:
            ballot = self.ballot([])._replace(cause=_cause_of(failure))
            with contextlib.suppress(_native.Error):
                self.require_unanimous(ballot, self.highest(ballot.numbers()))
            raise

    @contextlib.contextmanager
    def telling_later(self) -> Iterator[None]:
        """If the block fails, so does the next agreement."""
        try:
            yield
        except Exception as failure:
            self._untold = _cause_of(failure, "in an earlier call ")
            raise

    def require_unanimous(self, ballot: Ballot, highest: list[int]) -> None:
        if Ballot.is_unanimous(highest):
            return
        ballots: list[Any] = [None] * self.count
        with communicating():
            dist.all_gather_object(ballots, ballot, self.group)
        for rank, each in enumerate(ballots):
            if each.cause:
                raise error(each.cause[0], f"rank {rank} failed {each.cause[1]}")
        other = next(rank for rank, each in enumerate(ballots) if each.terms != ballots[0].terms)
        first, second = (ballots[rank].terms or "the end of a step" for rank in (0, other))
        raise error("argument", f"the ranks disagree: rank 0 is at {first}; rank {other} is at {second}")
