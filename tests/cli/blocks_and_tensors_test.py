"""Files and `random` for bsr matrices, and for coo tensors with other than two axes."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from command import run

SCALE_BLOCKS = """kernel k(A: bsr<f64, 2, 3>[M, K], W: f64 like A) -> (S: f64 like A) {
  S[i, j] = A[i, j] * W[i, j]
}"""
SCALE_TENSOR = """kernel k(T: coo<f64>[I, J, K], W: f64 like T, x: f64[K]) -> (S: f64 like T) {
  S[i, j, k] = T[i, j, k] * W[i, j, k] * x[k]
}"""


def test_blocks_from_an_edge_list():
    Path("g.txt").write_text("3 0 2\n0 4 5\n")
    Path("w.txt").write_text("10\n100\n")
    words = ("-e", SCALE_BLOCKS, "A=g.txt", "W=w.txt", "-o", "S=s.npz")
    assert "not a multiple of the block" in run(*words, status=1)
    run(*words, "--size=M=4", "--size=K=6")
    result = scipy.sparse.load_npz("s.npz")
    assert (result.format, result.blocksize, result.nnz) == ("bsr", (2, 3), 12)
    assert dict(scipy.sparse.dok_array(result.toarray())) == {(3, 0): 20, (0, 4): 500}


def test_like_blocks_follow_a_file_of_blocks():
    data = np.arange(1.0, 13).reshape(2, 2, 3)
    matrix = scipy.sparse.bsr_array((data, [1, 0], [0, 2]), (2, 6))
    scipy.sparse.save_npz("a.npz", matrix)
    scipy.io.mmwrite("a.mtx", matrix.tocsr())
    for name, blocks in {"a.npz": data, "a.mtx": data[::-1]}.items():
        np.save("w.npy", np.asfortranarray(blocks))
        run("-e", SCALE_BLOCKS, f"A={name}", "W=w.npy", "-o", "S=s.mtx")
        assert np.array_equal(scipy.io.mmread("s.mtx").toarray(), matrix.toarray() ** 2)


def test_a_tensor_takes_its_shape_and_keeps_its_values_order():
    words = ("-e", SCALE_TENSOR, "T=-", "W=x.npy", "x=x.npy", "--size=I=4")
    packed = gzip.compress(b"2 1 2 3\n1 2 1 5\n1 1 2 7\n")
    run(*words, "-o", "S=s.tns", stdin=packed)
    assert Path("s.tns").read_text() == "1 1 2 7000\n1 2 1 50\n2 1 2 30\n"
    run(*words, "-o", "S=s.npz", stdin=packed)
    result = scipy.sparse.load_npz("s.npz")
    assert (result.shape, result.toarray()[1, 0, 1]) == ((4, 2, 3), 30)
    assert "make 'T' 4 x 1 x 3" in run(*words, stdin=b"1 1 4 1\n1 1 1 1\n1 1 2 1\n", status=1)


@pytest.mark.parametrize("shape", [(7,), (2, 3, 4)])
def test_tensors_from_scipy_and_numpy(shape):
    dense = np.arange(np.prod(shape), dtype="f4").reshape(shape) % 3
    sizes, indices = ", ".join("IJK"[: len(shape)]), ", ".join("ijk"[: len(shape)])
    text = f"kernel k<V>(T: coo<V>[{sizes}]) -> (D: V[{sizes}]) {{ D[{indices}] = T[{indices}] }}"
    scipy.sparse.save_npz("t.npz", scipy.sparse.coo_array(dense))
    np.save("t.npy", np.asfortranarray(dense))
    for name in "t.npz", "t.npy":
        run("-e", text, f"T={name}", "-o", "D=d.npy")
        assert np.array_equal(np.load("d.npy"), dense)


def test_random_blocks():
    words = ("-e", SCALE_BLOCKS, "A=random:2", "W=random", "--size=K=30", "-o", "S=s.npz")
    run(*words, "--size=M=6")
    result = scipy.sparse.load_npz("s.npz")
    assert (result.shape, result.indptr.tolist(), result.has_canonical_format) == (
        (6, 30),
        [0, 2, 4, 6],
        True,
    )
    assert "not a multiple" in run(*words, "--size=M=5", status=2)


@pytest.mark.parametrize(("word", "count"), [("random:4", 4), ("random", 6)])
def test_a_random_tensor(word, count):
    run("-e", SCALE_TENSOR, f"T={word}", "W=random", "x=x.npy", "--size=I=5", "--size=J=2", "-o", "S=s.npz")
    result = scipy.sparse.load_npz("s.npz")
    assert result.shape == (5, 2, 3)
    assert np.count_nonzero(result.toarray(), axis=(1, 2)).tolist() == [count] * 5
