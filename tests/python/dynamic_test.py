"""Plans whose sizes differ from call to call."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import scipy.sparse as sp

import sparloom

SPMM = Path(__file__).parents[2] / "examples/spmm.loom"
A = sp.csr_array(np.array([[1, 0, 2], [0, 0, 0], [0, 3, 0]], np.float32))
LAYER = """kernel layer(X: f64[T, F], W: f64[F, H]) -> (Y: f64[T, H], total: f64[H]) {
  Y[t, h] = X[t, f] * W[f, h]
  total[h] = sum(Y[t, h] for t)
}"""


def counting(rows: int, columns: int, dtype: Any = np.float64) -> np.ndarray:
    return np.arange(rows * columns, dtype=dtype).reshape(rows, columns)


@pytest.mark.parametrize("dynamic", ["T", ["T"], {"T"}])
def test_outputs_have_each_calls_shape(dynamic: Any) -> None:
    w = counting(3, 5)
    plan = sparloom.compile(LAYER).plan(X=counting(8, 3), W=w, constant=["W"], dynamic=dynamic)
    for rows in 8, 0, 1, 100, 7:
        x = counting(rows, 3)
        y, total = plan(X=x)
        assert np.array_equal(y, x @ w)
        assert np.array_equal(total, (x @ w).sum(axis=0))


def test_a_matrix_or_its_values_and_a_slice() -> None:
    plan = sparloom.load(SPMM).plan(A=A, N=64, dynamic=["N"])
    whole = counting(3, 64, np.float32)
    for columns in 64, 63, 4:
        b = whole[:, :columns]
        assert np.array_equal(plan(A=A, B=b), A @ b)
        assert np.array_equal(plan(A=2 * A.data, B=b), 2 * A @ b)


def test_a_size_that_only_an_output_has() -> None:
    plan = sparloom.compile("kernel count() -> (y: i64[N]) { y[i] = i }").plan(N=2, dynamic=["N"])
    assert plan(N=4).tolist() == [0, 1, 2, 3]
    assert plan(y=np.empty(3, np.int64)).tolist() == [0, 1, 2]
    with pytest.raises(sparloom.Error, match="no argument fixes the size N"):
        plan()


@pytest.mark.parametrize(
    ("dynamic", "words"),
    [
        (["M"], "'A' has a pattern"),
        (["Q"], "no size named 'Q'"),
        (True, "must name sizes"),
        ([1], "must name"),
    ],
)
def test_what_cannot_be_dynamic(dynamic: Any, words: str) -> None:
    with pytest.raises(sparloom.Error, match=words) as raised:
        sparloom.load(SPMM).plan(A=A, N=4, dynamic=dynamic)
    assert raised.value.kind == "argument"


def test_a_parameter_named_dynamic_is_still_passed_by_keyword() -> None:
    kernel = sparloom.compile("kernel twice(dynamic: f64[N]) -> (y: f64[N]) { y[i] = 2 * dynamic[i] }")
    ones: Any = np.ones(2)
    assert kernel.plan(dynamic=ones, constant=["dynamic"])().tolist() == [2, 2]
    assert kernel.plan({"dynamic": ones}, dynamic=["N"])(dynamic=np.ones(3)).tolist() == [2, 2, 2]


def test_pytorch_allocates_each_calls_outputs(device: str) -> None:
    torch = pytest.importorskip("torch")
    w = torch.tensor(counting(3, 5), device=device)
    plan = sparloom.compile(LAYER).plan(W=w, T=16, constant=["W"], dynamic=["T"])
    for rows in 16, 0, 1, 300:
        x = torch.tensor(counting(rows, 3), device=device)
        y, total = plan(X=x)
        plan.check()
        assert torch.equal(y, x @ w)
        assert torch.equal(total, (x @ w).sum(0))
