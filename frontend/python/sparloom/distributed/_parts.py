"""A rank's work as two small matrices: one that needs nothing from other ranks, and the rest.

Neither has a row that is not real. An emptied row could fault, or put NaN into a weight's gradient.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import torch

from .. import _sparse
from ._writer import Share

# A run of rows is used in place, and scattered ones are copied. So if the longest run holds this share of the
# inner rows, the rest of them wait for the exchange with the outer ones.
_SHARE_WORTH_A_RUN = 0.9
# So few runs are quicker to copy one by one than to scatter.
_MOST_RUNS = 4
_CSR = _sparse.FORMATS.index("csr")


class Selection:
    """Some places along an axis."""

    def __init__(self, places: Any) -> None:
        self.count = len(places)
        self._runs = _few_runs_in(places)
        self.is_run = self._runs is not None and len(self._runs) <= 1
        self._first = int(places[0]) if self.count else 0
        self._places = None if self.is_run else places

    def take(self, tensor: Any, axis: int) -> Any:
        """No copy, if it is a run."""
        if not self.is_run:
            return tensor.index_select(axis, self._places)
        return tensor if self.count == tensor.shape[axis] else tensor.narrow(axis, self._first, self.count)

    def put(self, tensor: Any, axis: int, values: Any) -> None:
        if self._runs is None:
            _signed(tensor).index_copy_(axis, self._places, _signed(values))
            return
        for place, among_values, length in self._runs:
            tensor.narrow(axis, place, length).copy_(values.narrow(axis, among_values, length))

    def move(self, tensor: Any, axis: int, places: "Selection", target: Any) -> None:
        """Takes these of the tensor, and puts them at those places of the target."""
        if places.is_run and not self.is_run:
            torch.index_select(tensor, axis, self._places, out=places.take(target, axis))
        else:
            places.put(target, axis, self.take(tensor, axis))

    def add(self, tensor: Any, axis: int, values: Any) -> None:
        if self._runs is None:
            tensor.index_add_(axis, self._places, values)
            return
        for place, among_values, length in self._runs:
            tensor.narrow(axis, place, length).add_(values.narrow(axis, among_values, length))


def _few_runs_in(places: Any) -> list[tuple[int, int, int]] | None:
    """Each run's first place, where that is among the places, and the run's length. None if they are many."""
    starts = _places(places.diff(prepend=places[:1]) != 1)
    if len(starts) > _MOST_RUNS:
        return None
    return [(int(places[at]), at, end - at) for at, end in pairwise([*starts.tolist(), len(places)])]


def _signed(tensor: Any) -> Any:
    """PyTorch cannot scatter the wider unsigned types."""
    return tensor if tensor.is_signed() else tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))


def _places(mask: Any) -> Any:
    return mask.nonzero()[:, 0]


class Held(NamedTuple):
    """A rank's rows. Rows, columns and the halo are numbered as in the whole matrix."""

    own_rows: Any
    own_columns: Any
    lengths: Any  # of each row
    columns: Any  # of each entry
    is_remote: Any  # for each entry, whether another rank owns its column
    places: Any  # of each entry in a tensor `like` the matrix, where the remote ones come last
    halo: Any  # the remote columns, in the order in which they arrive

    def rows_of_entries(self) -> Any:
        return torch.repeat_interleave(self.lengths)


class Part:
    def __init__(self, held: Held, has_row: Any, has_entry: Any, reads_halo: bool) -> None:
        rows, columns = _places(has_row), held.columns[has_entry]
        column_ids = columns.unique() if reads_halo else held.own_columns
        is_own = torch.isin(column_ids, held.own_columns)
        self.ids = {Share.ROWS: held.own_rows[rows], Share.COLUMNS: column_ids}
        self.own = {
            Share.ROWS: Selection(rows),
            Share.COLUMNS: Selection(torch.searchsorted(held.own_columns, column_ids[is_own])),
            Share.ENTRIES: Selection(held.places[has_entry]),
        }
        # Where among this part's columns the rank's own lie, and the halo's.
        self.own_places = Selection(_places(is_own))
        self.halo_places = Selection(torch.searchsorted(column_ids, held.halo)) if reads_halo else None
        lengths = held.rows_of_entries()[has_entry].bincount(minlength=len(has_row))[rows]
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        index_type = torch.int32 if max(len(columns), len(column_ids)) < 2**31 else torch.int64
        indices = torch.searchsorted(column_ids, columns)
        self.matrix = _sparse.Matrix(
            _CSR, len(rows), len(column_ids), offsets.to(index_type), indices.to(index_type), None
        )


class Parts(NamedTuple):
    inner: Part
    outer: Part
    share_rows: bool  # so the outer's results are added to the inner's


def _rows_with(held: Held, has_entry: Any) -> Any:
    return held.rows_of_entries()[has_entry].bincount(minlength=len(held.lengths)) > 0


def _longest_run(mask: Any) -> Any:
    runs = (~mask).cumsum(0)
    return mask & (runs == runs[mask].bincount(minlength=1).argmax())


def cut(held: Held, is_additive: bool) -> Parts:
    """By entries if the kernel allows it, since each part then reads its operands in place. Else by rows."""
    is_outer = _rows_with(held, held.is_remote)
    if is_additive:
        inner = Part(held, torch.ones_like(is_outer), ~held.is_remote, reads_halo=False)
        return Parts(inner, Part(held, is_outer, held.is_remote, reads_halo=True), share_rows=True)
    is_inner = ~is_outer
    if (run := _longest_run(is_inner)).sum() >= _SHARE_WORTH_A_RUN * is_inner.sum():
        is_inner = run
    has_entry = is_inner.repeat_interleave(held.lengths)
    inner = Part(held, is_inner, has_entry, reads_halo=False)
    return Parts(inner, Part(held, ~is_inner, ~has_entry, reads_halo=True), share_rows=False)
