"""The command as a person uses it, on files that NumPy and SciPy write and read."""

import gzip
import json
import os
import pty
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from command import EXAMPLES, MATRIX, PRODUCT, SPARLOOM, SPMV, run, sparloom

SCALE = "kernel scale(A: csr<f64>[M, K], W: f64 like A) -> (S: f64 like A) { S[i, j] = A[i, j] * W[i, j] }"


def copier(element: str, rank: int = 1) -> str:
    sizes, indices = ", ".join("MNK"[:rank]), ", ".join("ijk"[:rank])
    return f"kernel copy(x: {element}[{sizes}]) -> (y: {element}[{sizes}]) {{ y[{indices}] = x[{indices}] }}"


@pytest.mark.parametrize("flags", [(), ("--no-plan",)])
def test_run_prints_or_saves(flags: tuple[str, ...]) -> None:
    assert run(SPMV, "A=m.mtx", "x=x.npy", *flags) == PRODUCT
    assert run(SPMV, "-o", "y=résultat 1.npy", "A=m.mtx", "x=x.npy", *flags) == ""
    assert np.load("résultat 1.npy").tolist() == [201, 0, 30]


def test_a_large_output_is_shortened() -> None:
    np.save("x.npy", np.arange(5000))
    assert run("-e", copier("i64"), "x=x.npy") == "y: i64[5000] = [0, 1, 2, ..., 4997, 4998, 4999]\n"


def test_standard_input() -> None:
    assert run("-", "A=m.mtx", "x=x.npy", stdin=Path(SPMV).read_bytes()) == PRODUCT
    assert run(SPMV, "A=-", "x=x.npy", stdin=gzip.compress(Path("m.mtx").read_bytes())) == PRODUCT


def test_a_vector_from_matrix_market_under_any_name() -> None:
    scipy.io.mmwrite("x.mtx", [[1.0], [10], [100]])
    assert run(SPMV, "A=m.mtx", "x=-", stdin=Path("x.mtx").read_bytes()) == PRODUCT
    assert run(SPMV, "A=m.mtx", f"x={Path('x.mtx').rename('X.MTX')}") == PRODUCT


def test_numbers_and_sizes() -> None:
    text = "kernel k(a: f32, n: i8, r: f64[]) -> (y: f64[N]) { y[i] = a * i + n + r[] }"
    assert run("-e", text, "a=-0.5", "n=+3", "r=10", "--size", "N=2") == "y: f64[2] = [13, 12.5]\n"
    assert "cannot hold 300" in run("-e", text, "a=1", "n=300", "r=1", "--size", "N=2", status=1)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<f2", ">i2", "u1", "<u8"])
def test_npy_in_every_form(version: tuple[int, int], dtype: str) -> None:
    array = np.asfortranarray(np.arange(24).reshape(2, 3, 4).astype(dtype))
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    run("-e", copier("f32", 3), "x=x.npy", "-o", "y=y.npy")
    assert np.load("y.npy").dtype == np.float32
    assert np.array_equal(np.load("y.npy"), array)


@pytest.mark.parametrize(("element", "dtype"), [("i16", "i2"), ("u16", "u2"), ("u32", "u4")])
@pytest.mark.parametrize("order", ["<", ">"])
def test_short_and_unsigned_integers(element: str, dtype: str, order: str) -> None:
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    np.save("x.npy", np.array(ends, order + dtype))
    assert run("-e", copier(element, 1), "x=x.npy") == f"y: {element}[2] = {ends}\n"
    run("-e", copier(element, 1), "x=x.npy", "-o", "y=y.mtx")
    run("-e", copier(element, 1), "x=y.mtx", "-o", "y=y.npy")
    assert (np.load("y.npy").dtype, np.load("y.npy").tolist()) == (np.dtype(dtype), ends)
    run("-e", copier("i64", 1), "x=x.npy", "-o", "y=y.npy")
    assert np.load("y.npy").tolist() == ends
    assert "cannot hold" in run(
        "-e", copier(element, 1), f"x=random:{ends[1] + 2}", "--size", "M=2", status=2
    )


def test_rank_zero_and_bf16() -> None:
    np.save("x.npy", np.float32(257))
    run("-e", copier("bf16", 0), "x=x.npy", "-o", "y=y.npy")
    assert np.load("y.npy").shape == ()
    assert np.load("y.npy") == 256


@pytest.mark.parametrize(
    ("array", "element", "reason"),
    [
        (np.array([{}], object), "f32", "object arrays"),
        (np.array([1j]), "f32", "complex"),
        (np.zeros(1, "f4,i4"), "f32", "structured"),
        (np.array([1.5]), "i32", "1.5 does not fit i32"),
        (np.array([2**32 + 1]), "i32", "4294967297 does not fit i32"),
        (np.array([2**24 + 1]), "f32", "16777217 does not fit f32"),
        (np.array([2**63], np.uint64), "i64", "does not fit i64"),
    ],
)
def test_npy_that_would_lose_a_value(array: Any, element: str, reason: str) -> None:
    np.save("x.npy", array)
    report = run("-e", copier(element), "x=x.npy", status=1)
    assert report.startswith("x.npy: error: ")
    assert reason in report


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("width", [np.int32, np.int64])
def test_unsorted_npz_from_scipy(layout: str, width: type) -> None:
    matrix = scipy.sparse.csr_matrix(([2.0, 1, 1, 2], [2, 0, 1, 1], [0, 2, 2, 4]), (3, 3)).asformat(layout)
    if layout == "coo":
        matrix.coords = tuple(axis.astype(width) for axis in matrix.coords)
    else:
        matrix.indices, matrix.indptr = matrix.indices.astype(width), matrix.indptr.astype(width)
    scipy.sparse.save_npz("m.npz", matrix)
    assert run(SPMV, "A=m.npz", "x=x.npy") == PRODUCT
    assert run(SPMV, "A=-", "x=x.npy", stdin=Path("m.npz").read_bytes()) == PRODUCT


def test_damaged_archives() -> None:
    scipy.sparse.save_npz("m.npz", MATRIX, compressed=False)
    whole, packed = Path("m.npz").read_bytes(), gzip.compress(Path("m.mtx").read_bytes())
    for name, contents in {
        "cut.npz": whole[:-30],
        "flipped.npz": whole.replace(np.float64(3).tobytes(), np.float64(4).tobytes()),
        "cut.mtx.gz": packed[:-3],
        "flipped.mtx.gz": packed[:-8] + bytes(8),
    }.items():
        Path(name).write_bytes(contents)
        assert run(SPMV, f"A={name}", "x=x.npy", status=1).startswith(name)


def test_like_tensors() -> None:
    for name, read in {"s.mtx": scipy.io.mmread, "s.npz": scipy.sparse.load_npz}.items():
        run("-e", SCALE, "A=m.mtx", "W=x.npy", "-o", f"S={name}")
        assert read(name).toarray().tolist() == [[1, 0, 20], [0, 0, 0], [0, 300, 0]]
    run("-e", SCALE, "A=m.mtx", "W=x.npy", "-o", "S=s.npy")
    assert np.load("s.npy").tolist() == [1, 20, 300]
    scipy.io.mmwrite("m.mtx", MATRIX.tocsc())
    assert run("-e", SCALE, "A=m.mtx", "W=x.npy") == "S: f64[3] = [1, 200, 30]\n"


@pytest.mark.parametrize(
    ("kernel", "inputs", "sizes"),
    [
        ("spmm", "A B", "M=40 K=30 N=5"),
        ("gather", "src index", "R=3 M=50 N=4"),
        ("scatter_add", "src index out", "E=90 F=2 V=3"),
        ("embedding_bag", "table ids offsets padding", "V=5 D=2 P=60 B=9"),
        ("ge_spmm", "indptr indices feat", "M=9 Z=200 K=5 N=3"),
        ("grouped_gemm", "m k n A B", "G=4"),
    ],
)
def test_random_inputs_are_valid_and_repeatable(kernel: str, inputs: str, sizes: str) -> None:
    words = [str(EXAMPLES / f"{kernel}.loom"), *(f"{name}=random" for name in inputs.split())]
    assert "--size" in run(*words, status=1)
    words += [f"--size={size}" for size in sizes.split()]
    assert run(*words) == run(*words) != ""


def test_a_failed_run_keeps_the_old_output() -> None:
    np.save("index.npy", [[77]])
    np.save("src.npy", [[1.0]])
    report = run(str(EXAMPLES / "gather.loom"), "src=src.npy", "index=index.npy", "-o", "out=x.npy", status=1)
    assert "77" in report
    assert np.load("x.npy").tolist() == [1, 10, 100]


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ((), "Usage"),
        (("rnu",), "did you mean 'run'?"),
        (("run",), "no kernel"),
        (("run", SPMV, "--no-plna"), "did you mean '--no-plan'?"),
        (("run", SPMV, "--target", "cude"), "did you mean 'cuda'?"),
        (("run", SPMV, "a=m.mtx"), "did you mean 'A'?"),
        (("run", SPMV, "m.mtx"), "NAME=FILE"),
        (("run", SPMV, "A=m.mtx"), "'x' is missing"),
        (("run", SPMV, "A=m.mtx", "A=m.mtx"), "twice"),
        (("run", SPMV, "A=m.mtx", "x=3"), "'x' is a tensor"),
        (("run", SPMV, "A=-", "x=-"), "only once"),
        (("run", SPMV, "y=x.npy"), "-o y=FILE"),
        (("emit", SPMV, "--stage", "ptxx"), "did you mean 'ptx'?"),
        (("emit", SPMV, "--size", "M=-1"), "whole number"),
        (("emit", SPMV, "--size", "x=3"), "without --size"),
        (("cache", "claer"), "did you mean 'clear'?"),
    ],
)
def test_wrong_usage(words: tuple[str, ...], hint: str) -> None:
    assert hint in sparloom(*words, status=2)


def test_colour_only_on_a_terminal() -> None:
    words = ("emit", "-e", "kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = z[i] }")
    assert sparloom(*words, status=1).startswith("<kernel>:1:45: error: ")
    ours, theirs = pty.openpty()
    subprocess.run(
        [SPARLOOM, *words], stderr=theirs, env=os.environ | {"TERM": "xterm", "NO_COLOR": ""}, check=False
    )
    assert b"\x1b[31merror:" in os.read(ours, 4096)


def test_inputs_select_the_variant_that_emit_prints() -> None:
    words = ("emit", str(EXAMPLES / "spmm.loom"), "--target", "cuda")
    inputs = ("A=m.mtx", "B=random", "--size", "N=3")
    sources = sparloom(*words), sparloom(*words, *inputs), sparloom(*words, *inputs, "--no-plan")
    assert all("__global__" in source for source in sources)
    assert sources[1] not in (sources[0], sources[2])
    assert "define " in sparloom("emit", SPMV, "--target", "cpu")


def test_the_other_commands() -> None:
    assert json.loads(sparloom("explain", SPMV, "--target", "cuda", "A=m.mtx", "--json"))
    report = sparloom("bench", SPMV, "--target", "cpu", "A=m.mtx", "x=random")
    assert all(word in report for word in ("compile", "plan", "run", "GB/s", "GFLOP/s"))
    assert sparloom("--version").split()[1] in sparloom("info")
    assert "sparloom run spmm.loom" in sparloom("run", "--help")
    assert "entries  0" not in sparloom("cache")
    assert "entries  0" in sparloom("cache", "clear")
