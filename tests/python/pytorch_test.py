"""The Python package with PyTorch. These tests skip if it is not installed."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

import sparloom

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

EXAMPLES = Path(__file__).parents[2] / "examples"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request: pytest.FixtureRequest) -> str:
    return str(request.param)


def vector(values: list[int], device: str) -> Any:
    return torch.tensor(values, dtype=torch.float64, device=device)


def matrix(device: str, form: str = "csr") -> Any:
    dense = torch.tensor([[1, 0, 2], [0, 0, 0], [0, 3, 0]], dtype=torch.float64, device=device)
    return dense.to_sparse(layout=getattr(torch, f"sparse_{form}"))


def spmv(form: str = "csr") -> sparloom.Kernel:
    return sparloom.compile((EXAMPLES / "spmv.loom").read_text().replace("csr", form))


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_each_sparse_layout(device: str, form: str) -> None:
    a, x = matrix(device, form), vector([1, 10, 100], device)
    for y in spmv(form)(A=a, x=x), spmv(form).plan(A=a, constant=["A"])(x=x):
        assert (y.device, y.tolist()) == (x.device, [201, 0, 30])


def test_strided_views_and_bf16_are_used_in_place(device: str) -> None:
    kernel = sparloom.compile("kernel k(x: bf16[M, N]) -> (y: bf16[M, N]) { y[i, j] = 2 * x[i, j] }")
    x = torch.arange(12, dtype=torch.bfloat16, device=device).reshape(3, 4)
    memory = torch.zeros_like(x)
    kernel(x=x.T[1:], y=memory.T[1:])
    assert torch.equal(memory[:, 1:], 2 * x[:, 1:])
    assert not memory[:, 0].any()


@pytest.mark.parametrize(("name", "form"), [("x", "csr"), ("A", "csr"), ("A", "coo")])
def test_a_gradient_is_never_dropped_silently(device: str, name: str, form: str) -> None:
    arguments = {"A": matrix(device, form), "x": vector([1, 10, 100], device)}
    arguments[name].requires_grad_()
    with pytest.raises(sparloom.Error, match=f"'{name}' requires a gradient"):
        spmv(form)(**arguments)
    with torch.no_grad():
        assert spmv(form)(**arguments).tolist() == [201, 0, 30]


def test_tensors_with_no_usable_memory_are_errors() -> None:
    x = vector([1, 10, 100], "cpu")
    for bad in x.to("meta"), x.to_sparse(), x.to(torch.complex128), x.to(torch.complex128).conj().imag:
        with pytest.raises(sparloom.Error, match="'x'"):
            spmv()(A=matrix("cpu"), x=bad)


def test_a_bad_index_is_reported_and_the_next_call_works(device: str) -> None:
    gather = sparloom.load(EXAMPLES / "gather.loom")
    source = torch.tensor([[1.0], [2.0]], device=device)
    with pytest.raises(sparloom.Error, match="77"):
        gather(src=source, index=torch.tensor([[77]], device=device))
        gather.check()
    assert gather(src=source, index=torch.tensor([[1]], device=device)).tolist() == [[2]]
    gather.check()


def test_the_network_trains() -> None:
    subprocess.run([sys.executable, EXAMPLES / "gcn_training.py"], check=True)


@needs_gpu
def test_mixed_devices_are_an_error() -> None:
    with pytest.raises(sparloom.Error, match="is on the host"):
        spmv()(A=matrix("cpu"), x=vector([1, 10, 100], "cuda"))


@needs_gpu
def test_calls_follow_the_current_stream() -> None:
    a, late, x = matrix("cuda"), vector([1, 10, 100], "cuda"), vector([0, 0, 0], "cuda")
    kernel = spmv()
    plan = kernel.plan(A=a, constant=["A"])
    kernel(A=a, x=x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.copy_(late)
        results = plan(x=x), kernel(A=a, x=x)
        assert [y.tolist() for y in results] == [[201, 0, 30]] * 2


@needs_gpu
def test_a_planned_call_is_captured_in_a_graph() -> None:
    x = vector([1, 10, 100], "cuda")
    plan = spmv().plan(A=matrix("cuda"), constant=["A"])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = plan(x=x)
    x.copy_(vector([1, 2, 3], "cuda"))
    for _ in range(2):
        y.fill_(float("nan"))
        graph.replay()
        assert y.tolist() == [7, 0, 6]
    plan.check()
