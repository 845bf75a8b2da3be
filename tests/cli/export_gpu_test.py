"""Exported kernels give the library's results on a GPU."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from command import EXAMPLES, sparloom
from exported import Exported, Status, needs_nvcc

pytestmark = needs_nvcc
RANDOM = np.random.default_rng(1)


class Gpu:
    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        assert self.driver.cuInit(0) == self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert self.driver.cuCtxSetCurrent(context) == 0

    def upload(self, array):
        memory, size = ctypes.c_void_p(), ctypes.c_size_t(array.nbytes)
        if array.size:
            assert self.driver.cuMemAlloc_v2(ctypes.byref(memory), size) == 0
            assert self.driver.cuMemcpyHtoD_v2(memory, array.ctypes, size) == 0
        return memory.value

    def download(self, address, like):
        array = np.empty_like(like)
        assert (
            self.driver.cuMemcpyDtoH_v2(array.ctypes, ctypes.c_void_p(address), ctypes.c_size_t(like.nbytes))
            == 0
        )
        return array


@pytest.fixture(scope="module")
def gpu():
    if "cuda 0: NVIDIA" not in sparloom("info"):
        pytest.skip("there is no GPU")
    return Gpu()


def floats(*shape):
    return RANDOM.random(shape, "f4")


def graph(vertices, kind="f4"):
    """A few rows are long enough to be cut."""
    lengths = np.minimum(RANDOM.zipf(1.7, vertices) - 1, vertices)
    rows = np.repeat(np.arange(vertices, dtype="i4"), lengths)
    columns = RANDOM.integers(vertices, size=len(rows), dtype="i4")
    return scipy.sparse.csr_matrix((floats(len(rows)).astype(kind), (rows, columns)), (vertices, vertices))


def inputs_as_words(inputs):
    for name, value in inputs.items():
        if scipy.sparse.issparse(value):
            scipy.sparse.save_npz(f"{name}.npz", value)
            yield f"{name}={name}.npz"
        elif isinstance(value, np.ndarray):
            np.save(f"{name}.npy", value)
            yield f"{name}={name}.npy"
        else:
            yield f"{name}={value}"


def launch(gpu, kernel, values):
    """The workspace holds rubbish. Gives the status of the check, and where each array is."""
    for name, value in list(values.items()):
        if scipy.sparse.issparse(value):
            parts = {
                "entries": value.nnz,
                "offsets": value.indptr,
                "indices": value.indices,
                "values": value.data,
            }
            values |= {f"{name}_{part}": array for part, array in parts.items()}
    values = {
        name: gpu.upload(value) if isinstance(value, np.ndarray) else value for name, value in values.items()
    }
    size = kernel.workspace_bytes(**values)
    workspace = gpu.upload(np.full(size, 0x5A, "u1"))
    assert kernel.call("launch", **values, workspace=workspace, workspace_bytes=size) == Status.OK, (
        kernel.error()
    )
    return kernel.call("check"), values


V = 5000
EXTENTS = RANDOM.integers(1, 70, 20)
CASES = {
    "spmm": (["spmm.loom"], {"M": V, "K": V, "N": 64}, {"A": graph(V), "B": floats(V, 64)}, "C"),
    "spmv": (["spmv.loom"], {"M": V, "K": V}, {"A": graph(V, "f8"), "x": floats(V).astype("f8")}, "y"),
    "strided": (
        ["spmm.loom"],
        {"M": V, "K": V, "N": 40, "B_stride1": V},
        {"A": graph(V), "B": floats(40, V).T},
        "C",
    ),
    "gather": (
        ["gather.loom"],
        {"R": 300, "N": 77, "M": 900},
        {"src": floats(300, 77), "index": RANDOM.integers(300, size=(900, 77))},
        "out",
    ),
    "gat": (
        ["gat.loom"],
        {"V": V, "H": 4, "D": 16},
        {"A": graph(V), "left": floats(V, 4), "right": floats(V, 4), "X": floats(V, 4, 16)},
        "Y",
    ),
    "sorted on the device": (
        ["spmv_transposed.loom", "--deterministic"],
        {"M": V, "K": V},
        {"A": graph(V, "f8"), "x": floats(V).astype("f8")},
        "y",
    ),
    "ragged": (
        [
            "-e",
            """kernel k(n: i64[G], x: f32[g: G, n[g]], by: f16) -> (y: f32[G]) {
              y[g] = by * sum(x[g, i] for i)
            }""",
        ],
        {"G": 20, "x_entries": int(EXTENTS.sum())},
        {"n": EXTENTS, "x": floats(EXTENTS.sum()), "by": 0.25},
        "y",
    ),
    "arrivals": (
        ["-e", "kernel k(x: f32[N]) -> (y: f32[]) { y[] = sum(x[i] for i) }"],
        {"N": 3_000_000},
        {"x": floats(3_000_000)},
        "y",
    ),
    "while": (
        [
            "-e",
            """kernel k(A: csr<f32>[V, V], x: f32[V]) -> (y: f32[V]) {
              temp peak: f32[]
              y[i] = x[i]
              peak[] = 1
              while peak[] > 1e-6 {
                y[i] = y[i] / 2 + 1e-5 * sum(A[i, j] * y[j] for j)
                peak[] = max(y[i] for i)
              }
            }""",
        ],
        {"V": V},
        {"A": graph(V), "x": floats(V)},
        "y",
    ),
    "loop of launches": (
        [
            "-e",
            """kernel k(A: csr<f32>[V, V], x: f32[V], turns: i64) -> (y: f32[V]) {
              y[i] = x[i]
              for t in 0..turns { y[i] = f32(t) + 0.01 * sum(A[i, j] * y[j] for j) }
            }""",
        ],
        {"V": V},
        {"A": graph(V), "x": floats(V), "turns": 7},
        "y",
    ),
}


# The default architecture's code does not wait for the launch before it.
@pytest.mark.parametrize(("case", "nvcc_words"), [*((case, ["-arch=native"]) for case in CASES), ("gat", [])])
def test_the_results_are_the_librarys(gpu, case, nvcc_words):
    words, sizes, inputs, output = CASES[case]
    words = [str(EXAMPLES / word) if word.endswith(".loom") else word for word in words]
    words += inputs_as_words(inputs)
    sparloom("run", *words, "--target=cuda", "--no-plan", "-o", f"{output}=wanted.npy")
    wanted = np.load("wanted.npy")
    kernel = Exported(words, nvcc_words)
    status, addresses = launch(gpu, kernel, sizes | inputs | {output: np.full_like(wanted, np.nan)})
    assert status == Status.OK, kernel.error()
    np.testing.assert_allclose(gpu.download(addresses[output], wanted), wanted, rtol=1e-6, equal_nan=False)


def test_one_export_serves_other_sizes_and_reports_bad_data(gpu):
    kernel = Exported([str(EXAMPLES / "spmm.loom")], ["-arch=native"])
    for vertices, width in [(40, 1), (V, 47), (700, 300)]:
        a, b = graph(vertices), floats(vertices, width)
        values = {"M": vertices, "K": vertices, "N": width, "A": a, "B": b, "C": np.full_like(b, np.nan)}
        status, addresses = launch(gpu, kernel, dict(values))
        assert status == Status.OK
        np.testing.assert_allclose(gpu.download(addresses["C"], b), a @ b, rtol=1e-4)
        a.indices[5] = -3
        assert launch(gpu, kernel, dict(values))[0] == Status.BAD_DATA
        assert "hold -3 at position 5" in kernel.error()

    on_host = addresses | {
        "B": b.ctypes.data,
        "workspace": gpu.upload(floats(1 << 22)),
        "workspace_bytes": 4 << 22,
    }
    assert kernel.call("launch", **on_host) == Status.BAD_POINTER


def test_an_index_into_an_empty_array(gpu):
    Path("k.loom").write_text(
        "kernel k(t: f32[T / 32, W], at: i32[N]) -> (y: f32[N, W]) { y[i, w] = t[at[i], w] }"
    )
    kernel = Exported(["k.loom"], ["-arch=native"])
    values = {"T": 5, "W": 1 << 20, "N": 3, "t": None, "at": np.zeros(3, "i4"), "y": floats(3, 1 << 20)}
    assert launch(gpu, kernel, values)[0] == Status.BAD_DATA


def test_code_for_another_gpu_is_refused(gpu):
    kernel = Exported([str(EXAMPLES / "spmv.loom")], ["-gencode=arch=compute_75,code=sm_75"])
    if "(sm_75" in sparloom("info"):
        pytest.skip("it is for this GPU")
    assert kernel.call("check") == Status.WRONG_GPU
