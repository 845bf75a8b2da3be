"""Choosing a kernel of a file, and its types."""

from pathlib import Path

import numpy as np
import pytest
from command import run, sparloom

TEXT = """fn twice(a) = 2 * a
kernel gather<T, I>(x: T[N], at: I[M]) -> (y: T[M]) { y[i] = twice(x[at[i]]) }
kernel spmv<T>(A: csr<T>[M, K], x: T[K], scale: T) -> (y: T[M]) { y[i] = scale * A[i, j] * x[j] }
"""
GATHER = ("two.loom", "--kernel", "gather")
SPMV = ("two.loom", "--kernel", "spmv", "A=m.mtx", "scale=0.5")


@pytest.fixture(autouse=True)
def files(folder: None) -> None:
    Path("two.loom").write_text(TEXT)
    Path("at.mtx").write_text("%%MatrixMarket matrix array integer general\n2 1\n2\n0\n")
    Path("x.mtx").write_text("%%MatrixMarket matrix array real general\n3 1\n1\n10\n100.5\n")


def test_several_kernels_need_a_name() -> None:
    assert "name one: gather, spmv" in run("two.loom", status=1)
    assert "no kernel 'sum'" in run("two.loom", "--kernel", "sum", status=1)


def test_numpy_files_fix_the_types_of_text_files() -> None:
    assert run(*SPMV, "x=x.npy") == "y: f64[3] = [100.5, 0, 15]\n"
    np.save("small.npy", np.int16([1, 10, 100]))
    assert run(*GATHER, "x=-", "at=at.mtx", stdin=Path("small.npy").read_bytes()) == "y: i16[2] = [200, 2]\n"


def test_text_and_random_inputs_are_typical_unless_a_type_is_given() -> None:
    assert run(*GATHER, "x=x.mtx", "at=at.mtx") == "y: f32[2] = [201, 2]\n"
    assert run(*GATHER, "x=random", "at=random", "--size", "N=3", "--size", "M=2").startswith("y: f32[2]")
    assert run(*SPMV, "x=x.mtx", "--type", "T=f64").startswith("y: f64[3]")
    assert run(*SPMV, "x=x.npy", "--type", "T=f16").startswith("y: f16[3]")
    assert "double" in sparloom("emit", *GATHER, "--target", "cuda", "--type", "T=f64")


def test_types_that_do_not_fit_are_named() -> None:
    assert "I = f64" in run(*GATHER, "x=x.npy", "at=x.npy", status=1)
    assert "x.mtx: " in run(*GATHER, "x=x.npy", "at=x.mtx", status=1)
    assert "'U' is not a type parameter" in run(*GATHER, "--type", "U=f64", status=1)
    assert "unknown type 'real'" in run(*GATHER, "--type", "T=real", status=2)
