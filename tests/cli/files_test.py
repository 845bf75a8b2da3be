"""Graph files as people publish them."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from command import SPARLOOM, SPMV, run

SQUARE = "kernel k(A: csr<f64>[V, V], x: f64[V]) -> (y: f64[V]) { y[i] = A[i, j] * x[j] }"
WEIGHTED = """kernel k(A: {}[V, V], w: f64 like A, x: f64[V]) -> (y: f64[V]) {{
  y[i] = sum(w[i, j] * x[j] for j in A[i, :])
}}"""


def write(name, text):
    Path(name).write_text(text)
    return name


def run_and_report(*words):
    done = subprocess.run(
        [SPARLOOM, "run", "--target", "cpu", *words], capture_output=True, text=True, check=True
    )
    return done.stdout, done.stderr


def options_in(report):
    return [f"--read={option}" for option in re.findall(r"--read (\w+:[\w=,]*\w)", report)]


def as_dense(path, *words):
    text = """kernel k(A: csr<f64>[M, K]) -> (D: f64[M, K]) {
      for i in 0..M { for j in A[i, :] { D[i, j] += A[i, j] } }
    }"""
    run("-e", text, f"A={path}", "-o", "D=d.npy", *words)
    return np.load("d.npy")


def test_other_inputs_and_sizes_fix_an_edge_lists_shape():
    write("g.txt", "0 1\n1 0\n")
    assert run("-e", SQUARE, "A=-", "x=x.npy", stdin=b"0 1\n1 0\n") == "y: f64[3] = [10, 1, 0]\n"
    assert run(SPMV, "A=g.txt", "x=x.npy", "--size", "M=4") == "y: f64[4] = [10, 1, 0, 0]\n"
    assert run(SPMV, "A=g.txt", "x=x.npy") == "y: f64[2] = [10, 1]\n"
    wide = "kernel k(A: csr<f64>[2 * N, N]) -> (y: f64[2 * N]) { y[i] = A[i, j] }"
    assert run("-e", wide, "A=g.txt") == "y: f64[4] = [1, 1, 0, 0]\n"


@pytest.mark.parametrize(("other", "sums"), [("m.mtx", "[4, 1, 3]"), ("h.txt", "[1, 1, 0, 5]")])
def test_sparse_inputs_share_a_size(other, sums):
    text = """kernel k(A: csr<f64>[V, V], B: csr<f64>[V, V]) -> (y: f64[V]) {
      y[i] = sum(A[i, j] for j in A[i, :]) + sum(B[i, j] for j in B[i, :])
    }"""
    write("g.txt", "0 1\n1 0\n")
    write("h.txt", "3 0 5\n")
    assert run("-e", text, "A=g.txt", f"B={other}").endswith(f"{sums}\n")
    assert run("-e", text, "B=g.txt", f"A={other}").endswith(f"{sums}\n")


def test_the_hint_for_ids_from_one_works():
    words = ("-e", SQUARE, "A=" + write("g.txt", "1 2\n2 3\n"), "x=x.npy")
    report = run(*words, status=1)
    assert report.startswith("g.txt:2: error: ")
    assert run(*words, *options_in(report)) == "y: f64[3] = [10, 100, 0]\n"
    assert run(*words, "--read", "A:base=1,symmetric") == "y: f64[3] = [10, 101, 10]\n"


def test_merged_repeats_are_counted():
    text = "kernel k(A: csr<f64>[M, K]) -> (y: f64[M]) { y[i] = max(A[i, j] for j in A[i, :], empty = 0) }"
    words = ("-e", text, "A=" + write("g.txt", "0 1 4\n0 1 3\n1 0 1\n0 1 2\n"))
    result, report = run_and_report(*words)
    assert result == "y: f64[2] = [9, 1]\n"
    assert report.startswith("g.txt: warning: 2 repeated entries")
    keep, add = options_in(report)
    assert run_and_report(*words, keep) == ("y: f64[2] = [4, 1]\n", "")
    assert run_and_report(*words, add) == (result, "")


def test_the_hints_for_a_time_column_work():
    words = (SPMV, "A=" + write("g.csv", "to,from,time\n1,0,7\n"), "x=x.npy")
    result, report = run_and_report(*words)
    assert result == "y: f64[2] = [10, 0]\n"
    ones, times = options_in(report)
    assert run_and_report(*words, ones) == (result, "")
    assert run_and_report(*words, times) == ("y: f64[2] = [70, 0]\n", "")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("options", [(), ("--read=A:symmetric",), ("--read=A:repeats=keep,symmetric",)])
def test_like_values_follow_the_file(layout, options):
    rng = np.random.default_rng(0)
    edges = rng.choice([0, 1, 7, 2047, 2048, 4100], (50, 2))
    w, x = rng.random(50), rng.random(4101)
    np.savetxt("g.txt", edges, "%d")
    np.savetxt("w.txt", w)
    np.save("x.npy", x)
    matrix = scipy.sparse.coo_array((w, edges.T), (4101, 4101))
    if options:
        matrix = matrix + matrix.T - scipy.sparse.diags_array(matrix.diagonal())
    run("-e", WEIGHTED.format(layout), "A=g.txt", "w=w.txt", "x=x.npy", "-o", "y=y.npy", *options)
    assert np.allclose(np.load("y.npy"), matrix @ x)


def test_like_values_with_trailing_axes():
    text = """kernel k(A: csr[V, V], w: i32[H] like A) -> (y: i32[V, H]) {
      y[i, h] = max(w[i, j, h] for j in A[i, :])
    }"""
    np.save("w.npy", np.asfortranarray([[1, 2], [3, 4], [5, 6]]))
    run("-e", text, "A=" + write("g.txt", "2 0\n0 2\n1 1\n"), "w=w.npy", "-o", "y=y.npy")
    assert np.load("y.npy").tolist() == [[3, 4], [5, 6], [1, 2]]
    words = ("-e", text, "A=" + write("g.txt", "1 0\n0 1\n1 0\n"), "w=w.npy", "-o", "y=y.npy")
    run(*words, *options_in(run(*words, status=1)))
    assert np.load("y.npy").tolist() == [[3, 4], [5, 6]]


def test_like_values_that_cannot_be_matched():
    words = ("-e", WEIGHTED.format("csr"), "w=x.npy", "x=x.npy")
    assert "lists 2 entries, but 'w' has values for 3" in run(
        *words, "A=" + write("g.txt", "1 0\n0 1\n"), status=1
    )
    np.save("a.npy", np.asfortranarray(scipy.io.mmread("m.mtx").toarray()))
    assert "no list of entries" in run(*words, "A=a.npy", status=1)


def test_a_like_output_in_another_order_is_pointed_out():
    text = "kernel k(A: csr<f64>[V, V]) -> (s: f64 like A) { s[i, j] = A[i, j] }"
    words = ("-e", text, "A=" + write("g.txt", "1 0 5\n0 1 7\n"))
    assert "sorted order" in run_and_report(*words, "-o", "s=s.npy")[1]
    assert np.load("s.npy").tolist() == [7, 5]
    assert run_and_report(*words, "-o", "s=s.mtx") == ("", "")


def test_dense_text_takes_the_declared_rank():
    text = "kernel k<T>(a: T, x: T[N], B: T[N, F]) -> (y: T[F]) { y[f] = a * sum(x[i] * B[i, f] for i) }"
    files = {"a": "2\n", "x": "1,10,100\n", "B": "name,price\na,1\nb,2\nc,3\n"}
    inputs = [f"{name}={write(name + '.csv', contents)}" for name, contents in files.items()]
    assert run("-e", text, *inputs, "--read", "B:columns=price") == "y: f32[1] = [642]\n"


@pytest.mark.parametrize("shape", [(6, 4), (4, 6)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_other_layouts_of_npz(shape, order):
    dense = np.arange(24.0).reshape(shape) % 5
    dense[:2, :2] = 0
    padded = scipy.sparse.dia_array((np.arange(1.0, 16).reshape(3, 5), [-2, 9, 1]), shape)
    for matrix in scipy.sparse.dia_array(dense), padded, scipy.sparse.bsr_array(dense, blocksize=(2, 2)):
        matrix.data = np.asarray(matrix.data, order=order)
        scipy.sparse.save_npz("a.npz", matrix)
        assert np.array_equal(as_dense("a.npz"), matrix.toarray())
    coords = np.asarray(dense.nonzero(), order=order)
    np.savez("a.npz", format=b"coo", shape=shape, coords=coords, data=dense[dense != 0])
    assert np.array_equal(as_dense("a.npz"), dense)
    np.savez("a.npz", format=b"coo", shape=(2, 2), coords=coords, data=dense[dense != 0])
    assert "coords[1, 0] is 2, outside 0 to 1" in run(SPMV, "A=a.npz", "x=random", status=1)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("METIS", "% a path\n4 2\n3\n\n1 4\n3\n", [[0, 0, 1, 0], [0, 0, 0, 0], [1, 0, 0, 1], [0, 0, 1, 0]]),
        ("DIMACS", "c roads\np sp 2 1\na 1 2 7\n", [[0, 7], [0, 0]]),
    ],
)
def test_the_conversion_in_the_shell_works(name, text, expected):
    report = run(SPMV, "A=" + write("FILE", text), "x=random", status=1)
    assert name in report
    subprocess.run(re.search("with: (.*)", report)[1] + " > g.txt", shell=True, check=True)
    assert as_dense("g.txt").tolist() == expected


def test_the_conversion_of_harwell_boeing_works():
    matrix = scipy.io.mmread("m.mtx").tocsc()
    scipy.io.hb_write("a.rua", matrix)
    report = run(SPMV, "A=a.rua", "x=x.npy", status=1)
    assert "Rutherford-Boeing" in report
    eval(re.search(r"scipy\.io.*", report)[0], {"scipy": scipy, "FILE": "a.rua"})
    assert np.array_equal(as_dense("a.mtx"), matrix.toarray())


@pytest.mark.parametrize("text", ["ann bob\n", "ann bob\nbob cy\n", "from,to\nann,bob\n", "ann,bob,2\n"])
def test_ids_that_are_names(text):
    assert "pandas.factorize" in run(SPMV, "A=" + write("g.txt", text), "x=x.npy", status=1)


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("--read base=1", "NAME:OPTION"),
        ("--read B:base=1", "needs an input B=FILE"),
        ("--read x:base=1", "needs an input x=FILE"),
        ("--read A:symetric", "did you mean 'symmetric'?"),
        ("--read A:base=one", "base=0 or base=1"),
        ("--read A:symmetric=no", "with no value"),
        ("--read A:repeats=max", "repeats=sum or repeats=keep"),
        ("--read A:base=1 --read A:base=0", "twice"),
    ],
)
def test_wrong_options(words, hint):
    assert hint in run(SPMV, "A=m.mtx", "x=random", *words.split(), status=2)
