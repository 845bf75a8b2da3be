"""`export`, and the host code that it writes, run against a fake of CUDA's runtime."""

import ctypes
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import EXAMPLES, SPMV, sparloom
from exported import NVCC, Exported, Status, needs_nvcc

SPMM = [str(EXAMPLES / "spmm.loom"), "--size=N=64"]
SIZES = {"M": 1000, "K": 500, "N": 64, "A_entries": 9000}
GAP = 1 << 40  # between the addresses of arrays, which the host never reads


class Faked(Exported):
    def __init__(self, *words):
        fake = str(Path(__file__).parent / "fake_runtime.cpp")
        super().__init__(list(words), ["-arch=compute_90", "-cudart=none", "-Xlinker=-Bsymbolic", fake])
        self.library.fake_take_requests.restype = ctypes.c_char_p
        self.set_gpu()

    def set_gpu(self, ptx_version=90, shared_bytes=227 << 10, is_capturing=0, true_flags=0, unreachable=0):
        ctypes.c_void_p.in_dll(self.library, "fake_unreachable").value = unreachable
        for name in ("ptx_version", "shared_bytes", "is_capturing", "true_flags"):
            ctypes.c_int.in_dll(self.library, f"fake_{name}").value = locals()[name]

    def launch(self, **values):
        """The status, and the launches. An array that is not given has an address of its own."""
        names = [name for name, kind in self.parameters("launch").items() if kind is ctypes.c_void_p]
        usual = {name: GAP * (at + 1) for at, name in enumerate(names)} | {"workspace_bytes": GAP}
        status = self.call("launch", **usual | {"stream": None} | values)
        return status, self.library.fake_take_requests().decode().splitlines()

    def refusal(self, status, **values):
        assert self.launch(**values) == (status, [])
        return self.error()

    def record_fault(self, *fields):
        """As `sl_report` would: the launch, the site, the value, its bounds and its position."""
        assert self.call("check") == Status.OK
        state = ctypes.c_void_p.in_dll(self.library, "fake_state").value
        (ctypes.c_longlong * 6).from_address(state)[:] = fields


@pytest.fixture(scope="module")
def built_spmm():
    return Faked(*SPMM)


@pytest.fixture
def spmm(built_spmm):
    built_spmm.set_gpu()
    return built_spmm


def test_it_writes_two_files_that_say_what_they_assume():
    assert (
        sparloom("export", *SPMM, "--arch=sm_86", "--name=wide", "-o", "a/b") == "a/b/wide.cu\na/b/wide.h\n"
    )
    header = Path("a/b/wide.h").read_text()
    for text in ("RTX 3080", "N from 1 to 4096 and a multiple of 64", "B, C aligned to 16", "wide_launch("):
        assert text in header
    assert str(EXAMPLES) not in header + Path("a/b/wide.cu").read_text()


def test_what_cannot_be_exported():
    assert "--output is required" in sparloom("export", SPMV, status=2)
    assert "--dynamic" in sparloom("export", SPMV, "-o", ".", "--dynamic=M", status=2)
    assert "only CUDA" in sparloom("export", SPMV, "-o", ".", "--target=cpu", status=1)
    assert "cannot name" in sparloom("export", SPMV, "-o", ".", "--name=../up", status=1)
    assert "cannot write" in sparloom("export", SPMV, "-o", "m.mtx", status=1)
    ragged = "kernel k(n: i64[G], x: f32[g: G, n[g]]) -> (y: f32[G]) { y[g] = sum(x[g, i] for i) }"
    too_many = f"--size=G={2**39}"  # for a GPU to add up their sizes with no overflow
    assert "a plan must build its tables" in sparloom("export", "-e", ragged, too_many, "-o", ".", status=1)
    assert not list(Path().glob("*.cu"))


def test_sizes_that_need_wide_offsets_get_them():
    sparloom("export", *SPMM, "--size=M=100000000", "--size=K=1000", "-o", ".")
    assert "C with 64-bit offsets" in Path("spmm.h").read_text().replace("\n//  ", "")


@needs_nvcc
def test_the_example_builds_and_runs():
    sparloom("export", *SPMM, "-o", ".")
    sparloom("export", SPMV, "-o", ".")  # two exports fit in one program
    Path("in_c.c").write_text('#include "spmm.h"\n#include "spmv.h"\n')
    subprocess.run([*NVCC, "-I.", EXAMPLES / "exported_spmm.cu", "spmm.cu", "spmv.cu", "in_c.c"], check=True)
    lines = subprocess.check_output(["./a.out"], text=True).splitlines()
    assert lines[0].startswith("refused: N is 50")
    if lines[1] == "there is no GPU to run on":
        pytest.skip("the example builds, but there is no GPU")
    assert lines[1] == "the product is right"
    assert "hold 10000 at position 123" in lines[2]


@needs_nvcc
def test_it_launches_what_the_library_would():
    words = [str(EXAMPLES / "spmv_transposed.loom"), "A=random:9", "--size=M=9000", "--size=K=700"]
    words += ["--deterministic", "--no-plan", "--arch=sm_90"]  # so the columns are sorted on the device
    report = json.loads(sparloom("explain", *words, "--json"))
    assert any("repeats" in launch for launch in report["launches"])
    kernel = Faked(*words)
    sizes = {"M": 9000, "K": 700, "A_entries": 81000}
    needed = kernel.workspace_bytes(**sizes)
    least = sum(workspace["bytes"] for workspace in report["workspaces"])
    assert least <= needed <= least + 256 * len(report["workspaces"])
    workspace = np.ones(needed // 16, "c16")
    status, launches = kernel.launch(**sizes, workspace=workspace.ctypes.data, workspace_bytes=needed)
    wanted = ["overlap " + " ".join(map(str, each["grid"] + each["block"])) for each in report["launches"]]
    assert (status, set(launches)) == (Status.OK, set(wanted))
    assert len(launches) > len(wanted)


@needs_nvcc
@pytest.mark.parametrize(
    ("status", "values", "message"),
    [
        (Status.BAD_SIZE, {"N": 96}, "N is 96, and must be from 1 to 4096 and a multiple of 64"),
        (Status.BAD_SIZE, {"N": 8192}, "N is 8192"),
        (Status.BAD_SIZE, {"M": -1}, "M is -1"),
        (Status.BAD_SIZE, {"K": 0}, "K is 0"),
        (Status.BAD_SIZE, {"K": 2**32 + 500}, "K is 4294967796"),
        (Status.BAD_SIZE, {"A_entries": 0}, "A_entries is 0"),
        (Status.BAD_SIZE, {"A_entries": 2**28 + 1}, "A_entries is 268435457"),
        (Status.BAD_SIZE, {"M": 2**24, "N": 128}, "C spans 2147483648 elements"),
        (Status.BAD_SIZE, {"K": 2**19, "N": 4096}, "B spans 2147483648 elements"),
        (Status.BAD_POINTER, {"B": GAP // 2 + 4}, "B must be aligned to 16 bytes"),
        (Status.BAD_POINTER, {"C": GAP // 2 + 8}, "C must be aligned to 16 bytes"),
        (Status.BAD_POINTER, {"A_indices": GAP // 2 + 2}, "A_indices must be aligned to 4 bytes"),
        (Status.BAD_POINTER, {"workspace": GAP // 2 + 8}, "the workspace must be aligned"),
        (Status.BAD_POINTER, {"A_values": None}, "A_values is null"),
        (Status.BAD_POINTER, {"workspace": None}, "the workspace is null"),
        (Status.BAD_POINTER, {"B": 4096, "C": 4096 + 500 * 256 - 16}, "C is written, but it overlaps B"),
        (Status.BAD_POINTER, {"A_offsets": 4096, "workspace": 4096 + 4000}, "overlaps A_offsets"),
        (Status.SMALL_WORKSPACE, {"workspace_bytes": 100}, "has 100 bytes"),
    ],
)
def test_a_refused_call_launches_nothing(spmm, status, values, message):
    assert message in spmm.refusal(status, **SIZES | values)


@needs_nvcc
@pytest.mark.parametrize(
    "values",
    [
        {"M": 2**24 - 1, "N": 128},
        {"A_indices": GAP // 2 + 4, "A_values": GAP // 2 + 4},  # inputs may overlap
        {"B": 4096, "C": 4096 + 500 * 256},
    ],
)
def test_a_call_at_a_limit_launches(spmm, values):
    sizes = SIZES | values
    status, launches = spmm.launch(**sizes, workspace_bytes=spmm.workspace_bytes(**sizes))
    assert status == Status.OK
    assert launches


@needs_nvcc
def test_an_empty_output_needs_nothing(spmm):
    sizes = SIZES | {"M": 0, "A_entries": 0}
    assert spmm.workspace_bytes(**sizes) == 0
    assert spmm.launch(**sizes, C=None, workspace=None, workspace_bytes=0) == (Status.OK, [])


@needs_nvcc
def test_the_gpu_is_checked(spmm):
    spmm.set_gpu(ptx_version=0)
    assert "no GPU can run" in spmm.refusal(Status.WRONG_GPU, **SIZES)
    spmm.set_gpu(unreachable=4096)
    assert "B is not in memory" in spmm.refusal(Status.BAD_POINTER, **SIZES, B=4096)
    # Code that was built for an older GPU would not wait for the launch before it.
    spmm.set_gpu(ptx_version=75)
    assert {line.split()[0] for line in spmm.launch(**SIZES)[1]} == {"launch"}


@needs_nvcc
def test_a_failed_check_is_reported_once(spmm):
    spmm.record_fault(1, 1, 777, 0, 500, 42)
    spmm.set_gpu(is_capturing=1)
    assert spmm.call("check") == Status.CUDA_ERROR
    spmm.set_gpu()
    assert spmm.call("check") == Status.BAD_DATA
    assert spmm.error().startswith("spmm.loom:2: the column indices of 'A' hold 777 at position 42")
    assert spmm.call("check") == Status.OK


@needs_nvcc
def test_sizes_that_are_worked_out():
    kernel = Faked(
        "-e",
        """kernel select(stream: f16[N - 3], size_t: i8[D, D * D * D], by: bf16)
             -> (workspace: f32[1]) {
          for b in 0..N / 10 bind block.x {
            shared s: f32[30000]
            for t in 0..32 bind thread.x { s[t] = stream[t] * by + f32(size_t[0, t]) }
            for t in 0..1 bind thread.x { workspace[0] += s[31] }
          }
        }""",
    )
    good = {"N": 100, "D": 7, "by": 1.0, "stream": 4096, "stream_1": None, "workspace_1": None}
    assert kernel.launch(**good)[1][-1] == "overlap 10 1 1 32 1 1"
    assert "the extent N - 3 is -1" in kernel.refusal(Status.BAD_SIZE, **good | {"N": 2})
    assert "D * D * D overflows" in kernel.refusal(Status.BAD_SIZE, **good | {"D": 2**22})
    kernel.set_gpu(shared_bytes=99 << 10)
    assert "needs 120000 bytes of shared memory" in kernel.refusal(Status.WRONG_GPU, **good)


@needs_nvcc
def test_a_loop_of_launches():
    kernel = Faked(
        "-e",
        """kernel k(inout x: f32[N], last: i64) -> (total: f32[]) {
          for t in 0..last {
            total[] = sum(x[i] for i)
            x[i] = x[i] / total[]
          }
        }""",
        "--size=N=4000",
    )
    workspace = np.ones(kernel.workspace_bytes(N=800) // 16 + 1, "c16")
    values = {"N": 800, "workspace": workspace.ctypes.data, "workspace_bytes": workspace.nbytes}
    none, one, ten = (len(kernel.launch(**values, last=last)[1]) for last in (0, 1, 10))
    assert ten - none == 10 * (one - none) > 0


@needs_nvcc
def test_a_while_on_the_host():
    kernel = Faked(
        "-e",
        """kernel k<T>(at: i32[N], inout x: T[N]) -> (y: T[N]) {
          while x[0] > 1 {
            y[i] = x[at[i]] / 2
            x[i] = y[i]
          }
        }""",
        "--size=N=1000000",
        "--type=T=f64",
    )
    assert "double* x" in kernel.header
    workspace = np.ones(kernel.workspace_bytes(N=800) // 16, "c16")
    values = {"N": 800, "workspace": workspace.ctypes.data, "workspace_bytes": workspace.nbytes}
    counts = []
    for turns in (0, 1, 5):
        kernel.set_gpu(true_flags=turns)
        counts.append(len(kernel.launch(**values)[1]))
    assert counts[2] - counts[0] == 5 * (counts[1] - counts[0]) > 0
    kernel.set_gpu(is_capturing=1)
    assert "cannot capture" in kernel.refusal(Status.CUDA_ERROR, **values)
    kernel.set_gpu(true_flags=2**30)
    kernel.record_fault(1, 0, 900, 0, 800, 0)
    assert kernel.launch(**values)[0] == Status.BAD_DATA


@needs_nvcc
def test_strides():
    np.save("t.npy", np.zeros((64, 32), "f4").T)
    kernel = Faked("-e", "kernel k(inout x: f32[M, N]) { x[i, j] = x[i, j] * 2 }", "x=t.npy")
    sizes = {"M": 32, "N": 64}
    assert "with strides [1, x_stride1]" in kernel.header
    assert kernel.launch(**sizes, x_stride1=-32)[0] == Status.OK
    assert "a multiple of 4" in kernel.refusal(Status.BAD_SIZE, **sizes, x_stride1=33)
    assert "may overlap" in kernel.refusal(Status.BAD_SIZE, **sizes, x_stride1=28)
    assert "32-bit offsets" in kernel.refusal(Status.BAD_SIZE, **sizes, x_stride1=-(2**30))
