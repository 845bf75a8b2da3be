"""Which rank owns each row or column. Each rank keeps the answers for one block, so none has them all."""

from typing import Any

import torch

from .._reports import refusal
from ._ranks import Ranks
from ._transfers import Route


class Blocks:
    """Equal runs of the numbers below `extent`, one for each rank."""

    def __init__(self, ranks: Ranks, extent: int, device: Any) -> None:
        self.ranks, self._length = ranks, max(-(-extent // ranks.count), 1)
        self.first = min(ranks.own * self._length, extent)
        self.ids = torch.arange(self.first, min(self.first + self._length, extent), device=device)

    def route(self, ids: Any) -> Route:
        return Route(self.ranks, ids // self._length)


def rows_by_entries(blocks: Blocks, rows: Any) -> Any:
    """This rank's run of rows. A row weighs its entries and one more, so empty rows are spread too."""
    ranks = blocks.ranks
    ids, counts = rows.unique(return_counts=True)
    route = blocks.route(ids)
    weights = torch.ones_like(blocks.ids).index_add_(0, route.send(ids) - blocks.first, route.send(counts))
    totals = weights.new_zeros(ranks.count)
    totals[ranks.own] = weights.sum()
    ranks.reduce(totals)
    twice_middles = 2 * (totals[: ranks.own].sum() + weights.cumsum(0)) - weights
    return Route(ranks, twice_middles * ranks.count // (2 * totals.sum())).send(blocks.ids)


class Owners:
    def __init__(self, blocks: Blocks, name: str, own: Any) -> None:
        self._blocks = blocks
        route = blocks.route(own)
        places = route.send(own) - blocks.first
        with blocks.ranks.agreement():
            claims = places.bincount(minlength=len(blocks.ids))
            for place in (claims != 1).nonzero()[:1, 0].tolist():
                raise refusal(
                    name,
                    f"must hold each number on exactly one rank, but {blocks.first + place} is on "
                    f"{int(claims[place])} ranks",
                )
        senders = torch.repeat_interleave(own.new_tensor(route.arriving))
        self._of_block = torch.empty_like(blocks.ids).index_copy_(0, places, senders)

    def of(self, ids: Any) -> Any:
        distinct, places = ids.unique(return_inverse=True)
        route = self._blocks.route(distinct)
        return route.answer(self._of_block[route.send(distinct) - self._blocks.first])[places]
