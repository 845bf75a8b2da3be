"""The Python package with NumPy, SciPy and plain DLPack objects."""

import pickle
import threading
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import scipy.sparse as sp

import sparloom

EXAMPLES = Path(__file__).parents[2] / "examples"
M = sp.csr_array(([1.0, 2, 3], [0, 2, 1], [0, 2, 2, 3]), (3, 3))
X = np.array([1.0, 10, 100])


def example(name: str) -> sparloom.Kernel:
    return sparloom.load(EXAMPLES / f"{name}.loom")


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_each_sparse_format(form: str) -> None:
    kernel = sparloom.compile((EXAMPLES / "spmv.loom").read_text().replace("csr", form))
    y = kernel(A=M.asformat(form), x=X)
    assert isinstance(y, np.ndarray)
    assert y.tolist() == [201, 0, 30]
    assert kernel.plan(A=sp.csr_matrix(M).asformat(form))(A=M.data * 0, x=X).tolist() == [0, 0, 0]


@pytest.mark.parametrize(("element", "dtype"), [("i16", np.int16), ("u16", np.uint16), ("u32", np.uint32)])
def test_short_and_unsigned_integers(element: str, dtype: Any) -> None:
    kernel = sparloom.compile(
        "kernel k(x: T[N], s: T) -> (y: T[N]) { y[i] = x[i] / s }".replace("T", element)
    )
    x = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    y = kernel(x=x, s=dtype(3))
    assert (y.dtype, y.tolist()) == (dtype, (x // 3).tolist())


def test_views_are_used_in_place() -> None:
    memory = np.zeros((3, 2))
    memory[:, 0] = X
    y = memory[:, 1]
    assert example("spmv")(A=M, x=memory[::-1, 0], y=y) is y
    assert memory[:, 1].tolist() == [102, 0, 30]


def test_several_outputs_none_and_scalars() -> None:
    best, winner = example("neighbour_max")(A=M, X=np.array([[5], [6], [7]], np.float32))
    assert (best.ravel().tolist(), winner.ravel().tolist(), winner.dtype) == ([7, 0, 6], [2, -1, 1], np.int64)

    kernel = sparloom.compile(
        "kernel k(a: f64, n: i32, on: bool, inout y: f16[N]) { y[i] += select(on, a * n, 0) }"
    )
    y = np.ones(2, np.float16)
    assert kernel(a=np.float32(0.5), n=np.int64(4), on=True, y=y) is None
    assert y.tolist() == [3, 3]
    assert sparloom.compile("kernel k() -> (y: bool[N]) { y[i] = i > 0 }")(N=2).tolist() == [False, True]


def test_scalars_of_numpy_are_numbers():
    kernel = sparloom.compile(
        "kernel k(a: f64, n: i32, on: bool, s: f64[]) -> (y: f64[N]) { y[i] = select(on, a * n, s[]) }",
        unchecked=np.False_,
        threads=np.int64(1),
    )
    plan = kernel.plan(N=np.uint8(1), tune=np.False_)
    for call in plan, lambda **given: kernel(N=np.int16(1), **given):
        for a in np.float16(0.5), np.float64(0.5), np.longdouble(0.5):
            assert call(a=a, n=np.uint64(4), on=np.True_, s=np.float64(7)).tolist() == [2]
        assert call(a=np.True_, n=np.True_, on=np.False_, s=np.float64(7)).tolist() == [7]
        with pytest.raises(sparloom.Error, match="'a' must be a number"):
            call(a=np.complex128(1j), n=1, on=True, s=np.float64(7))


def test_sparse_arrays_may_have_gaps():
    edges, memory = np.array([[0, 0], [0, 2], [2, 1]]), np.array([1.0, -1, 2, -1, 3, -1])
    a = sp.coo_array((memory[::2], (edges[:, 0], edges[:, 1])), (3, 3))
    assert not a.row.flags.contiguous and not a.data.flags.contiguous
    kernel = sparloom.compile((EXAMPLES / "spmv.loom").read_text().replace("csr", "coo"))
    assert kernel(A=a, x=X).tolist() == [201, 0, 30]
    assert kernel.plan(A=a)(A=a, x=X).tolist() == [201, 0, 30]
    assert kernel.plan(A=a)(A=a.data[::-1], x=X).tolist() == [203, 0, 10]
    plan = kernel.plan(A=a, constant=["A"])
    plan.set_values("A", np.broadcast_to(2.0, 3))
    assert plan(x=X).tolist() == [202, 0, 20]

    scale = sparloom.compile("kernel k(inout A: coo<f64>[M, K]) { A[i, j] = 2 * A[i, j] }")
    scale(A=a)
    assert memory.tolist() == [2, -1, 4, -1, 6, -1]
    a.data.flags.writeable = False
    with pytest.raises(sparloom.Error, match="'A'"):
        scale(A=a)


def test_a_plan_keeps_its_constants_and_takes_new_values(tmp_path: Path) -> None:
    a = M.copy()
    tuning = tmp_path / "tuning.json"
    plan = example("spmv_transposed").plan(A=a, constant=["A"], tune=True, tune_seconds=1, tuning_file=tuning)
    a.data[:] = 0
    assert plan(x=X).tolist() == [1, 300, 2]
    plan.set_values("A", X)
    assert plan(x=X).tolist() == [1, 10000, 10]
    plan.check()
    assert plan.memory_bytes >= M.data.nbytes
    assert "schedule cpu" in plan.explain()


def test_a_ragged_output_is_allocated() -> None:
    extents = {"m": np.array([1, 2]), "k": np.array([2, 1]), "n": np.array([1, 1])}
    flat = {"A": np.array([1, 2, 3, 4], np.float32), "B": np.array([10, 100, 2], np.float32)}
    kernel = example("grouped_gemm")
    assert kernel(**extents, **flat).tolist() == [210, 6, 8]
    assert kernel.plan(extents)(**flat).tolist() == [210, 6, 8]


class Foreign:
    def __init__(self, array: Any) -> None:
        self.array = array

    def __dlpack__(self, **options: Any) -> Any:
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()


def from_dlpack(tensor: Any) -> Foreign:
    """What makes this module an array library, one that has no 64-bit integers."""
    array = np.from_dlpack(tensor)
    return Foreign(array.astype(np.int32) if array.dtype == np.int64 else array)


def test_any_dlpack_tensor_gives_its_own_kind() -> None:
    y = example("spmv")(A=M, x=Foreign(X))
    assert isinstance(y, Foreign)
    assert y.array.tolist() == [201, 0, 30]


def test_a_library_may_not_narrow_an_output():
    with pytest.raises(sparloom.Error, match="is i64, .* into i32"):
        example("neighbour_max")(A=M, X=Foreign(np.ones((3, 1), np.float32)))


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"x": X.astype(np.float32)}, "argument", "'x' is declared f64"),
        ({"x": X.astype(np.uint64)}, "argument", "'x' has an element type"),
        ({"x": X.astype(">f8")}, "argument", "'x' must be a dense tensor"),
        ({"x": X.tolist()}, "argument", "'x' must be a dense tensor.*list"),
        ({"x": np.ma.masked_equal(X, 10)}, "argument", "'x' has masked elements"),
        ({"x": np.ones(4)}, "argument", "K is 3"),
        ({"y": np.broadcast_to(np.ones(3), 3)}, "argument", "'y' .*read-only"),
        ({"y": X}, "argument", "'y' .*overlaps 'x'"),
        ({"A": M.tolil()}, "argument", "'A' .*lil"),
        ({"A": M.toarray()}, "argument", "'A' must be a sparse matrix"),
        ({"A": "M"}, "argument", "'A' must be a sparse matrix"),
        ({"xx": X}, "argument", "no parameter named 'xx'"),
        ({"M": 2**70}, "argument", "64 bits"),
        ({"A": sp.csr_array((M.data, [0, 77, 1], M.indptr), (3, 3))}, "data", "77"),
    ],
)
def test_bad_arguments_are_errors(changes: dict[str, Any], kind: str, words: str) -> None:
    kernel = example("spmv")
    with pytest.raises(sparloom.Error, match=words) as caught:
        kernel(**({"A": M, "x": X} | changes))
    assert caught.value.kind == kind
    assert kernel(A=M, x=X).tolist() == [201, 0, 30]


def test_a_bad_kernel_is_an_error_at_once() -> None:
    with pytest.raises(sparloom.Error, match=":2:10: error") as caught:
        sparloom.compile("kernel k(x: f32[N]) -> (y: f32[N]) {\n  y[i] = z[i]\n}")
    assert caught.value.kind == "kernel"


def test_a_target_may_name_a_gpu() -> None:
    assert "RTX 3080 (sm_86" in example("spmv").explain("sm_86", A=M, x=X)
    assert "V100 (sm_70" in example("spmv").source("sm_70")
    with pytest.raises(sparloom.Error, match="choose from sm_70"):
        example("spmv").source("sm_87")


def test_cuda_source_needs_no_gpu() -> None:
    assert "__global__" in example("spmv").source("cuda", A=M, x=X)


def test_a_run_releases_the_gil() -> None:
    kernel = sparloom.compile("kernel k(x: f64[N]) -> (y: f64[]) { y[] = sum(exp(x[i]) for i) }", threads=1)
    x = np.broadcast_to(np.zeros(1), 1 << 22)
    plan = kernel.plan(x=x)
    refusals: list[str] = []
    start = threading.Barrier(2)

    # The two can meet inside the plan only if the first to enter has let go of the GIL.
    def run_until_refused() -> None:
        start.wait()
        for _ in range(1000):
            try:
                plan(x=x)
            except sparloom.Error as error:
                refusals.append(str(error))
            if refusals:
                return

    other = threading.Thread(target=run_until_refused)
    other.start()
    run_until_refused()
    other.join()
    assert "another thread" in refusals[0]


def test_tf32_is_asked_for_and_survives_pickling():
    text = "kernel k(A: f32[M, K], B: f32[K, N]) -> (C: f32[M, N]) { C[i, j] = A[i, l] * B[l, j] }"
    square = np.zeros((1024, 1024), "f4")
    rounded = pickle.loads(pickle.dumps(sparloom.compile(text, tf32=True)))
    assert "on tensor cores" in rounded.explain("sm_90", A=square, B=square)
    assert "on tensor cores" not in sparloom.compile(text).explain("sm_90", A=square, B=square)
