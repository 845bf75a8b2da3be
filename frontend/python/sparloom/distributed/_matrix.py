"""A sparse matrix whose rows are split among ranks."""

import operator
import secrets
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from .._pytorch import not_compiled
from .._reports import error, refusal
from ._owners import Blocks, Owners, rows_by_entries
from ._parts import Held, Parts, Selection, cut
from ._ranks import Ranks
from ._setup import Setup
from ._transfers import Route
from ._writer import Share


class Matrix:
    """This rank's rows of a matrix. `split` makes one. One thread may use it at a time."""

    __module__ = "sparloom.distributed"

    def __init__(
        self, ranks: Ranks, rows: Any, columns: Any, shape: tuple[int, int], own_rows: Any, own_columns: Any
    ) -> None:
        self.shape, self.device, self._ranks = shape, rows.device, ranks
        self.values: Any = None
        row_blocks, column_blocks = (Blocks(ranks, extent, self.device) for extent in shape)
        self.own_rows = rows_by_entries(row_blocks, rows) if own_rows is None else own_rows
        row_owners = Owners(row_blocks, "own_rows", self.own_rows)
        if own_columns is None and shape[0] == shape[1]:
            self.own_columns, column_owners = self.own_rows, row_owners
        else:
            self.own_columns = column_blocks.ids if own_columns is None else own_columns
            column_owners = Owners(column_blocks, "own_columns", self.own_columns)

        self._edge_route = Route(ranks, row_owners.of(rows))
        local_rows, by_row = torch.searchsorted(self.own_rows, self._edge_route.send(rows)).sort(stable=True)
        columns = self._edge_route.send(columns)[by_row]
        lengths = local_rows.bincount(minlength=len(self.own_rows))

        is_remote = torch.isin(columns, self.own_columns, invert=True)
        remote_last = is_remote.to(torch.uint8).argsort(stable=True)
        self._edge_order = by_row[remote_last]
        places = _reordered(torch.arange(len(columns), device=self.device), remote_last)
        halo = columns[is_remote].unique()
        self._halo_route = Route(ranks, column_owners.of(halo))
        self._wanted = Selection(torch.searchsorted(self.own_columns, self._halo_route.send(halo)))
        self.rows_sent = tuple(self._halo_route.arriving)
        self._held = Held(
            self.own_rows, self.own_columns, lengths, columns, is_remote, places, halo[self._halo_route.order]
        )

        self._cuts: dict[bool, Parts] = {}
        self._setups: OrderedDict[Hashable, Setup] = OrderedDict()
        # These two tell the ranks whether they are in the same call.
        self._label, self._calls = f"{ranks.highest([secrets.randbits(32)])[0]:08x}", 0

    def edges(self) -> tuple[Any, Any]:
        """The row and the column of each of this rank's entries, in the order of a tensor `like` it."""
        held = self._held
        rows = self.own_rows[held.rows_of_entries()]
        return _reordered(rows, held.places), _reordered(held.columns, held.places)

    @not_compiled
    def move(self, per_edge: Any) -> Any:
        """Takes a value for each edge that this rank gave to `split`, and gives those of its entries."""
        with self._ranks.agreement() as terms:
            _require_per_edge("per_edge", per_edge, len(self._edge_route.order), self.device)
            terms.append(f"a move for matrix {self._label} of {per_edge.dtype} {list(per_edge.shape[1:])}")
            transfer = self._edge_route.outward(per_edge.index_select(0, self._edge_route.order))
        return transfer.start().wait().index_select(0, self._edge_order)

    @not_compiled
    def check(self) -> None:
        """Waits for the GPUs, and raises on every rank if any has met an index error."""
        with self._ranks.agreement() as terms:
            terms.append(f"a check of matrix {self._label}")
            for setup in self._setups.values():
                for plan in setup.plans.values():
                    plan.check()

    def _count(self, share: Share) -> int:
        held = self._held
        return len({Share.ROWS: held.own_rows, Share.COLUMNS: held.own_columns}.get(share, held.columns))

    def _parts(self, is_additive: bool) -> Parts:
        if is_additive not in self._cuts:
            # What is made in inference mode could not take part in training.
            with torch.inference_mode(False):
                self._cuts[is_additive] = cut(self._held, is_additive)
        return self._cuts[is_additive]


def _reordered(items: Any, places: Any) -> Any:
    return torch.empty_like(items).index_copy_(0, places, items)


def _require_per_edge(name: str, tensor: Any, count: int, device: Any) -> None:
    if not isinstance(tensor, torch.Tensor) or tensor.shape[:1] != (count,) or tensor.device != device:
        raise refusal(name, f"must be a tensor on {device} whose first axis has this rank's {count} edges")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise refusal(
            name, "requires a gradient, which a move does not carry; learn the moved tensor instead"
        )


def _checked_ids(name: str, ids: Any, extent: int, device: Any) -> Any:
    if not isinstance(ids, torch.Tensor) or ids.dim() != 1 or ids.dtype not in (torch.int32, torch.int64):
        raise refusal(name, "must be a tensor of int32 or int64 with one axis")
    if ids.device != device:
        raise refusal(name, f"is on {ids.device}, but 'rows' is on {device}")
    for outside in ids[(ids < 0) | (ids > min(extent - 1, torch.iinfo(ids.dtype).max))][:1].tolist():
        raise refusal(name, f"holds {outside}, but the matrix's extent is {extent}")
    return ids.long()


def _checked_own(name: str, ids: Any, extent: int, device: Any) -> Any:
    if ids is None:
        return None
    own = _checked_ids(name, ids, extent, device).clone(memory_format=torch.contiguous_format)
    if not (own.diff() > 0).all():
        raise refusal(name, "must rise; sort it, and this rank's features with it")
    return own


def _checked_shape(shape: Sequence[int]) -> tuple[int, int]:
    try:
        height, width = map(operator.index, shape)
    except (TypeError, ValueError):
        height = width = -1
    if min(height, width) < 0:
        raise error("argument", f"a matrix's shape is two integers that are not negative, not {shape!r}")
    return height, width


@not_compiled
def split(
    rows: Any,
    columns: Any,
    shape: Sequence[int],
    values: Any = None,
    *,
    own_rows: Any = None,
    own_columns: Any = None,
    group: Any = None,
) -> Matrix:
    """Every rank calls this with any share of the edges, and each edge goes to the rank that owns its row.

    Without `own_rows`, the ranks get runs of rows with about as many entries each. Without `own_columns`, a
    square matrix's columns go with its rows, and any other's are split evenly.
    """
    ranks = Ranks(group)
    with ranks.agreement() as terms:
        height, width = _checked_shape(shape)
        device = getattr(rows, "device", None)
        rows, columns = (
            _checked_ids("rows", rows, height, device),
            _checked_ids("columns", columns, width, device),
        )
        if len(rows) != len(columns):
            raise error("argument", f"there are {len(rows)} rows for the edges, but {len(columns)} columns")
        own_rows = _checked_own("own_rows", own_rows, height, device)
        own_columns = _checked_own("own_columns", own_columns, width, device)
        if values is not None:
            _require_per_edge("values", values, len(rows), device)
        optional = {"values": values, "own_rows": own_rows, "own_columns": own_columns}
        terms.append(f"a split of {height} x {width} on {rows.device.type}")
        terms += [f"with {name}" for name, given in optional.items() if given is not None]
    with torch.inference_mode(False):
        matrix = Matrix(ranks, rows, columns, (height, width), own_rows, own_columns)
    if values is not None:
        matrix.values = matrix.move(values)
    return matrix
