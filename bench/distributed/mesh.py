"""SpMM on a triangle mesh that is split among single-threaded ranks on loopback: bytes sent, and time."""

import argparse
import os
import statistics
import tempfile
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

import sparloom
import sparloom.distributed

SPMM = "kernel spmm(A: csr<f32>[V, V], X: f32[V, F]) -> (Y: f32[V, F]) { Y[i, f] = A[i, j] * X[j, f] }"
STENCIL = [(-1, -1), (-1, 0), (0, -1), (0, 0), (0, 1), (1, 0), (1, 1)]


def edges_of(vertices: Any, side: int) -> tuple[Any, Any]:
    down, across = torch.tensor(STENCIL).unbind(1)
    y, x = vertices[:, None] // side + down, vertices[:, None] % side + across
    is_inside = (y >= 0) & (y < side) & (x >= 0) & (x < side)
    return vertices[:, None].expand_as(y)[is_inside], (y * side + x)[is_inside]


def features_of(vertices: Any, width: int) -> Any:
    return (vertices[:, None] % 101 + torch.arange(width)).float()


def bytes_on_loopback() -> int:
    """Linux's own count, so it includes the headers of TCP and gloo, and any other process's traffic."""
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def cost_of(call: Callable[[], Any], repeats: int) -> tuple[float, float]:
    """The median seconds and the mean bytes. No rank can get more than one call ahead of another."""
    call()
    before = bytes_on_loopback()
    seconds = timeit.repeat(call, repeat=repeats, number=1)
    return statistics.median(seconds), (bytes_on_loopback() - before) / repeats


def seconds_in_one_process(options: argparse.Namespace) -> float:
    warnings.filterwarnings("ignore", "Sparse")
    vertices = torch.arange(options.side**2)
    rows, columns = edges_of(vertices, options.side)
    matrix = torch.sparse_coo_tensor(torch.stack([rows, columns]), torch.ones(len(rows))).to_sparse_csr()
    x = features_of(vertices, options.width)
    plan = sparloom.compile(SPMM, threads=1).plan(A=matrix, X=x, constant=["A"])
    y = torch.empty_like(x)
    return cost_of(lambda: plan(X=x, Y=y), options.repeats)[0]


def run_rank(rank: int, count: int, store: str, alone: float, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=count)
    side, width = options.side, options.width
    rows, columns = edges_of(torch.arange(rank, side**2, count), side)
    matrix = sparloom.distributed.split(rows, columns, (side**2, side**2), torch.ones(len(rows)))
    spmm, own = sparloom.distributed.Kernel(sparloom.compile(SPMM, threads=1)), matrix.own_rows
    x = features_of(own, width)
    rows, columns = edges_of(own, side)
    first_column = torch.zeros(len(own)).index_add_(0, rows - own[0], features_of(columns, 1)[:, 0])
    if not torch.equal(spmm(A=matrix, X=x)[:, 0], first_column):
        raise AssertionError(f"rank {rank} has a wrong result")
    boundary = torch.isin(columns.unique(), own, invert=True).sum() * width * x.element_size()
    dist.all_reduce(boundary)
    seconds, sent = cost_of(lambda: spmm(A=matrix, X=x), options.repeats)
    y = torch.empty_like(x)
    # Only to read the features and write a result, which shows how far the machine's memory scales.
    copying = cost_of(lambda: (y.copy_(x), dist.barrier()), options.repeats)[0]
    if rank == 0:
        ratio = f"{sent / int(boundary):.3f}" if boundary else ""
        has_cores = count <= len(os.sched_getaffinity(0))
        speed = (
            f"{1e3 * seconds:.1f} | {alone / seconds:.2f}x | {1e3 * copying:.1f}"
            if has_cores
            else "too few cores | |"
        )
        print(f"| {count} | {int(boundary):,} | {sent:,.0f} | {ratio} | {speed} |", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--side", type=int, default=1000, help="vertices along each side of the mesh")
    parser.add_argument("--width", type=int, default=64, help="features of each vertex")
    parser.add_argument("--repeats", type=int, default=20)
    options = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # Otherwise only large results get new pages on each call, which flatters many ranks.
    os.environ["GLIBC_TUNABLES"] = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**40}"
    torch.set_num_threads(1)
    alone = seconds_in_one_process(options)
    print(f"A plan in one process takes {1e3 * alone:.1f} ms.\n")
    print("| Ranks | Boundary, bytes | Sent, bytes | Ratio | SpMM, ms | Over the plan | A plain copy, ms |")
    print("| --- " * 7 + "|", flush=True)
    for count in options.ranks:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(run_rank, (count, f"{folder}/store", alone, options), count)


if __name__ == "__main__":
    main()
