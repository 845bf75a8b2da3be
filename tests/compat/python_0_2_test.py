import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import sparloom

KERNELS = """
fn twice(x) = 2 * x
kernel spmv<T>(A: csr<T>[M, K], x: T[K]) -> (y: T[M]) { y[i] = twice(sum(A[i, j] * x[j] for j)) }
kernel add(A: csr<f64>[N, N]) -> (C: csr<f64>[N, N]) { C[i, j] = A[i, j] + A[j, i] }
kernel total(x: f64[T]) -> (y: f64[]) { y[] = logsumexp(x[t] for t) }
"""
A = sp.csr_array(np.array([[1.0, 5], [0, 0]]))


def test_generic_kernels_gradients_and_pickles():
    kernel = pickle.loads(pickle.dumps(sparloom.compile(KERNELS, name="spmv")))
    x = np.array([1.0, 10])
    assert kernel(A=A, x=x).tolist() == [102, 0]
    assert kernel.gradient(["x"])(A=A, x=x, d_y=np.ones(2)).tolist() == [2, 10]


def test_new_patterns():
    kernel = sparloom.compile(KERNELS, name="add")
    assert kernel(A=A).toarray().tolist() == [[2, 5], [5, 0]]
    assert kernel.plan(A=A)(A=2 * A.data).toarray().tolist() == [[4, 10], [10, 0]]


def test_dynamic_sizes():
    plan = sparloom.compile(KERNELS, name="total").plan(T=100, dynamic=["T"])
    assert plan(x=np.zeros(4)) == pytest.approx(np.log(4))


def test_warnings():
    with pytest.warns(sparloom.KernelWarning):
        sparloom.compile("kernel k(n: i64[N]) -> (y: f64[N]) { y[i] = 1 / n[i] * 0.5 }")(n=np.array([2]))


def test_pytorch():
    torch = pytest.importorskip("torch")
    text = "kernel k(A: coo[M, K], x: f32[K]) -> (y: f32[M]) { y[i] = sum(x[j] for j in A[i, :]) }"
    pattern = sparloom.pattern(torch.tensor([1, 0, 1]), torch.tensor([0, 0, 1]), (2, 2))
    x = torch.ones(2, requires_grad=True)
    sparloom.compile(text)(A=pattern, x=x).sum().backward()
    assert x.grad.tolist() == [2, 1]
