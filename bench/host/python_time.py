"""The host time of one call from Python, on a product so small that the call is all that it costs."""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

import sparloom

SPMM = "kernel spmm(A: csr<f32>[M, K], B: f32[K, N]) -> (C: f32[M, N]) { C[i, k] = A[i, j] * B[j, k] }"
# A batch is shorter than a stream's queue, so no launch waits for the GPU.
CALLS_IN_A_BATCH, BATCHES = 200, 100
Calls = Iterator[tuple[str, Callable[[], Any]]]


def microseconds(call: Callable[[], Any], wait: Callable[[], None]) -> float:
    times = []
    for _ in range(BATCHES):
        start = time.perf_counter()
        for _ in range(CALLS_IN_A_BATCH):
            call()
        times.append(time.perf_counter() - start)
        wait()
    return statistics.median(times) / CALLS_IN_A_BATCH * 1e6


def calls_on(a: Any, b: Any, c: Any) -> Calls:
    kernel = sparloom.compile(SPMM)
    plan = kernel.plan(A=a, B=b, constant=["A"])
    yield "planned, output passed in", lambda: plan(B=b, C=c)
    yield "planned, output allocated", lambda: plan(B=b)
    yield "direct, output passed in", lambda: kernel(A=a, B=b, C=c)
    yield "the library's own A @ B", lambda: a @ b


def report(title: str, calls: Calls, wait: Callable[[], None] = lambda: None) -> None:
    for name, call in calls:
        print(f"{title:<14} {name:<27} {microseconds(call, wait):6.1f} us", flush=True)


def main() -> None:
    dense = np.eye(8, dtype=np.float32)
    report("NumPy", calls_on(scipy.sparse.csr_array(dense), dense, dense.copy()))
    try:
        import torch
    except ImportError:
        return
    warnings.filterwarnings("ignore", "Sparse")
    b = torch.eye(8)
    report("PyTorch, CPU", calls_on(b.to_sparse_csr(), b, b.clone()))
    if torch.cuda.is_available():
        b = b.cuda()
        report("PyTorch, CUDA", calls_on(b.to_sparse_csr(), b, b.clone()), torch.cuda.synchronize)


if __name__ == "__main__":
    main()
