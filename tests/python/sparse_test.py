"""Results with a new pattern, blocks, and tensors of more axes."""

import gc
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import sparloom

PRODUCT = """kernel k(A: csr<f64>[M, K], B: csr<f64>[K, N]) -> (C: {}<f64>[M, N]) {{
  C[i, k] = A[i, j] * B[j, k]
}}"""
BLOCKS = "kernel k(A: bsr<f64, 2, 3>[M, K], x: f64[K]) -> (y: f64[M]) { y[i] = A[i, j] * x[j] }"
TENSOR = "kernel k(T: coo<f64>[I, J, K], x: f64[K]) -> (Y: f64[I, J]) { Y[i, j] = T[i, j, k] * x[k] }"
A = sp.random_array((6, 9), density=0.3, format="csr", rng=1)
B = sp.random_array((9, 5), density=0.3, format="csr", rng=2)
CUBE = np.arange(24.0).reshape(2, 3, 4) % 5


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
def test_a_result_is_of_the_callers_kind(form, kind):
    c = sparloom.compile(PRODUCT.format(form))(A=kind(A), B=kind(B))
    gc.collect()
    assert (c.format, c.nnz, isinstance(c, sp.sparray)) == (form, (A @ B).nnz, kind is sp.csr_array)
    assert np.allclose(c.toarray(), (A @ B).toarray())
    c.data[0] = 0
    c.eliminate_zeros()
    assert c.nnz == (A @ B).nnz - 1


def test_an_empty_result_and_a_dense_one_beside_it():
    text = """kernel k(r: i64[E], c: i64[E]) -> (C: csr<i32>[N, N], n: i64[]) {
      C[r[e], c[e]] += 1
      n[] = sum(sum(1 for j in C[i, :]) for i in 0..N)
    }"""
    kernel = sparloom.compile(text)
    matrix, count = kernel(r=np.array([1, 0, 1]), c=np.array([0, 0, 0]), N=2)
    assert (matrix.toarray().tolist(), matrix.dtype, count) == ([[1, 0], [2, 0]], np.int32, 2)
    matrix, count = kernel(r=np.zeros(0, "i8"), c=np.zeros(0, "i8"), N=3)
    assert (matrix.shape, matrix.nnz, count) == ((3, 3), 0, 0)


@pytest.mark.parametrize("form", ["csr", "coo"])
def test_a_plan_keeps_its_pattern_whatever_becomes_of_a_result(form):
    plan = sparloom.compile(PRODUCT.format(form)).plan(A=A, B=B)
    for each in plan, pickle.loads(pickle.dumps(plan)):
        first = each(A=0 * A.data, B=B)
        assert first.nnz == (A @ B).nnz
        first.eliminate_zeros()
        assert np.allclose(each(A=2 * A.data, B=B.data).toarray(), 2 * (A @ B).toarray())


def test_a_pattern_that_follows_values_is_not_planned():
    text = "kernel k(D: f64[M, N]) -> (C: csr<f64>[M, N]) { C[i, j] = D[i, j] if D[i, j] > 2 }"
    kernel = sparloom.compile(text)
    with pytest.raises(sparloom.Error, match="constant"):
        kernel.plan(D=CUBE[0])
    assert np.array_equal(kernel.plan(D=CUBE[0], constant=["D"])().toarray(), CUBE[0] * (CUBE[0] > 2))


def test_scipys_blocks_and_tensors():
    x = np.arange(9.0)
    kernel, blocks = sparloom.compile(BLOCKS), A.tobsr((2, 3))
    assert np.allclose(kernel(A=blocks, x=x), A @ x)
    assert np.allclose(kernel.plan(A=blocks)(A=2 * blocks.data, x=x), 2 * A @ x)
    with pytest.raises(sparloom.Error, match="blocks of 2 by 3, but the argument's are 3 by 3"):
        kernel(A=A.tobsr((3, 3)), x=x)
    assert np.array_equal(sparloom.compile(TENSOR)(T=sp.coo_array(CUBE), x=x[:4]), CUBE @ x[:4])
    with pytest.raises(sparloom.Error, match="'T'"):
        sparloom.compile(TENSOR)(T=A.tocoo(), x=x[:4])


@pytest.mark.filterwarnings("ignore:Sparse .* support is in beta")
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_pytorch_gets_its_own_matrices(device, form):
    torch = pytest.importorskip("torch")
    a, b = (torch.tensor(each.toarray(), device=device) for each in (A, B))
    kernel, arguments = (
        sparloom.compile(PRODUCT.format(form)),
        {"A": a.to_sparse_csr(), "B": b.to_sparse_csr()},
    )
    for c in kernel(**arguments), kernel.plan(**arguments)(**arguments):
        assert (c.layout, c.device) == (getattr(torch, f"sparse_{form}"), a.device)
        assert torch.allclose(c.to_dense(), a @ b)


@pytest.mark.filterwarnings("ignore:Sparse .* support is in beta")
def test_pytorchs_blocks_and_tensors(device):
    torch = pytest.importorskip("torch")
    a, cube = torch.tensor(A.toarray(), device=device), torch.tensor(CUBE, device=device)
    x = torch.arange(9.0, dtype=a.dtype, device=device)
    assert torch.allclose(sparloom.compile(BLOCKS)(A=a.to_sparse_bsr((2, 3)), x=x), a @ x)
    assert torch.equal(sparloom.compile(TENSOR)(T=cube.to_sparse(), x=x[:4]), cube @ x[:4])


@pytest.mark.filterwarnings("ignore:Sparse .* support is in beta")
def test_a_gradient_that_cannot_be_had_is_not_dropped():
    torch = pytest.importorskip("torch")
    a, b = (torch.tensor(each.toarray()).to_sparse_csr() for each in (A, B))
    with pytest.raises(sparloom.Error, match="gradient"):
        sparloom.compile(PRODUCT.format("csr"))(A=a.requires_grad_(), B=b)
    x = torch.ones(4, dtype=a.dtype, requires_grad=True)
    with pytest.raises(sparloom.Error, match="gradient"):
        sparloom.compile(TENSOR)(T=torch.tensor(CUBE).to_sparse(), x=x)
