"""A new process's first kernel with a cold and a warm cache, and how compiling grows with length."""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from processes import cost_of

EXAMPLES = Path(__file__).parents[2] / "examples"
DENSE_SHAPES: dict[str, dict[str, tuple[int, ...]]] = {
    "spmm": {"B": (64, 64)},
    "gcn": {"scale": (64,), "H": (64, 64), "bias": (64,)},
    "gat": {"left": (64, 4), "right": (64, 4), "X": (64, 4, 16)},
}
HEADING = "kernel long(A: csr<f32>[M, M], x: f32[M], inout u: f32[M], inout v: f32[M]) {\n"


def first_kernel_milliseconds(name: str, device: str, planned: bool) -> float:
    """From the kernel's file to the end of its first call, on a matrix too small to count."""
    import numpy as np
    import scipy.sparse

    import sparloom

    arguments: dict[str, Any] = {key: np.ones(shape, "f4") for key, shape in DENSE_SHAPES[name].items()}
    matrix: Any = scipy.sparse.csr_array(np.eye(64, dtype="f4"))
    if device == "cuda":
        import cupy
        import cupyx.scipy.sparse

        arguments = {key: cupy.asarray(value) for key, value in arguments.items()}
        matrix = cupyx.scipy.sparse.csr_matrix(matrix)
    start = time.perf_counter()
    kernel = sparloom.load(EXAMPLES / f"{name}.loom")
    if planned:
        kernel.plan(A=matrix, constant=["A"], **arguments)(**arguments)
    else:
        kernel(A=matrix, **arguments)
    return (time.perf_counter() - start) * 1e3


def in_a_new_process(*arguments: Any) -> float:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(first_kernel_milliseconds, arguments)


def first_kernels(device: str, names: list[str], repeats: int) -> None:
    print(f"first kernel on {device:<5} cold ms  warm ms")
    for name in names:
        for planned in (False, True):
            cold, *warm = (in_a_new_process(name, device, planned) for _ in range(1 + repeats))
            label = f"{name}, {'planned' if planned else 'direct'}"
            print(f"{label:<20} {cold:8.1f} {statistics.median(warm):8.1f}", flush=True)


def products(count: int) -> str:
    return "".join(f"u[i] += {n} * A[i, j] * v[j]\nv[i] += A[i, j] * u[j]\n" for n in range(count // 2))


def updates(count: int) -> str:
    return "".join(f"u[i] = u[i] * x[i] + {n}\n" for n in range(count))


def one_body(count: int) -> str:
    lets = "".join(f"let t{n + 1} = t{n} * x[(i + {n}) % M] + 1\n" for n in range(count))
    return f"for i in 0..M {{\nlet t0 = x[i]\n{lets}u[i] = t{count}\n}}\n"


def growth(path: Path) -> None:
    bodies: dict[str, Callable[[int], str]] = {
        "sparse products": products,
        "fusable updates": updates,
        "one loop body": one_body,
    }
    print(f"{'emit, statements':<22}" + "".join(f"{count:>18,}" for count in (10, 100, 1000)))
    for name, body in bodies.items():
        for target in ("cuda", "cpu"):
            print(f"{name + ', ' + target:<22}", end="")
            for count in (10, 100, 1000):
                path.write_text(HEADING + body(count) + "}\n")
                cost = cost_of("emit", str(path), "--target", target, repeats=1)
                print(f"{cost.seconds:8.2f} s {cost.megabytes:4.0f} MB", end="", flush=True)
            print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true", help="time only a first SpMM on the GPU; needs CuPy")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPARLOOM_CACHE_DIR"] = folder
        if parser.parse_args().cuda:
            first_kernels("cuda", ["spmm"], repeats=2)
        else:
            first_kernels("cpu", list(DENSE_SHAPES), repeats=5)
            growth(Path(folder) / "long.loom")
