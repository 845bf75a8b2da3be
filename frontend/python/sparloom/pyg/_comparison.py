"""Compares an edge_index with the copy that its plans were made from."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._kernel import compile
from .._library import HOST, Library

_COUNT_CHANGES = compile("""
kernel count_changes<I>(edges: I[2, E], first: i32[N], second: i32[N]) -> (changes: i64[]) {
  changes[] = sum((edges[0, e] != first[e]) | (edges[1, e] != second[e]) for e in 0..E)
}""")


class _Readback:
    """Brings a count from one stream to the host. To make these objects costs more than to use them."""

    def __init__(self, device: torch.device) -> None:
        with torch.inference_mode(False):
            self.count = torch.empty((), dtype=torch.int64, device=device)
            self._on_host = torch.empty((), dtype=torch.int64, device="cpu", pin_memory=True)
        self._value = self._on_host.numpy()
        self._stream, self._copied = torch.cuda.current_stream(device), torch.cuda.Event()

    def start(self) -> None:
        self._on_host.copy_(self.count, non_blocking=True)
        self._copied.record(self._stream)

    def wait(self) -> int:
        self._copied.synchronize()
        return int(self._value)


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.readbacks: dict[tuple[int, int], _Readback] = {}  # by device and stream


_of_thread = _OfThread()


def if_unchanged(
    library: Library, edges: Tensor, first: Tensor, second: Tensor, work: Callable[[], list[Any]]
) -> list[Any] | None:
    """What `work` gives, or None if the edges' two rows no longer start these. It may be run either way."""
    arguments = {"edges": edges, "first": first, "second": second}
    if library.ordinal == HOST:
        return None if _COUNT_CHANGES._run_directly(arguments).item() else work()
    place, readbacks = (library.ordinal, library.stream()), _of_thread.readbacks
    readback = readbacks.get(place) or readbacks.setdefault(place, _Readback(edges.device))
    arguments["changes"] = readback.count
    if library.takes_as_they_are((edges,)):
        _COUNT_CHANGES._run_plainly(library, arguments)
    else:
        _COUNT_CHANGES._run_directly(arguments)
    # The work is queued before the host waits for the count, so that the GPU is busy meanwhile.
    readback.start()
    result = work()
    return None if readback.wait() else result
