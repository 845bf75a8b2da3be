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
SCALE = "kernel scale(inout A: csr<f64>[M, K]) { A[i, j] = 2 * A[i, j] }"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")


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


def test_a_plan_from_scipy_follows_the_library_of_each_call():
    sparse = pytest.importorskip("scipy.sparse")
    plan = spmv().plan(A=sparse.csr_array(matrix("cpu").to_dense().numpy()), constant=["A"])
    x = vector([1, 10, 100], "cpu")
    for given in x, x, x.numpy(), x.numpy(), x:
        y = plan(x=given)
        assert (type(y), y.tolist()) == (type(given), [201, 0, 30])


@pytest.mark.parametrize(("element", "name"), [("i16", "int16"), ("u16", "uint16"), ("u32", "uint32")])
def test_short_and_unsigned_integers(device: str, element: str, name: str) -> None:
    dtype = getattr(torch, name, None) or pytest.skip(f"this PyTorch has no {name}")
    kernel = sparloom.compile(f"kernel k(x: {element}[N]) -> (y: {element}[N]) {{ y[i] = x[i] / 2 }}")
    top = torch.iinfo(dtype).max
    y = kernel(x=torch.tensor([5, top], dtype=dtype, device=device))
    assert (y.dtype, y.tolist()) == (dtype, [2, top // 2])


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
    assert spmv(form)(**arguments).requires_grad
    with torch.no_grad():
        assert spmv(form)(**arguments).tolist() == [201, 0, 30]


def test_a_pytorch_without_dlpacks_c_functions_gives_the_same(device):
    program = f"""
import sparloom, torch
torch.Tensor.__dlpack_c_exchange_api__ = None
x = torch.arange(12, device="{device}").view(3, 4).t()[1:3]
y = sparloom.compile("kernel k(x: i64[M, N]) -> (y: i64[M, N]) {{ y[i, j] = 2 * x[i, j] }}")(x=x)
assert (y.device, y.tolist()) == (x.device, [[2, 10, 18], [4, 12, 20]])
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_tensors_with_no_usable_memory_are_errors() -> None:
    x = vector([1, 10, 100], "cpu")
    for bad in x.to("meta"), x.to_sparse(), x.to(torch.complex128), x.to(torch.complex128).conj().imag:
        with pytest.raises(sparloom.Error, match="'x'"):
            spmv()(A=matrix("cpu"), x=bad)


def test_a_view_of_freed_memory_is_an_error(device):
    x = vector([0, 1, 10, 100], device)[1:]
    x.untyped_storage().resize_(0)
    with pytest.raises(sparloom.Error, match="'x' .*memory of its own"):
        spmv()(A=matrix(device), x=x)


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize("layout", ["strided", "jagged"])
@pytest.mark.parametrize("name", ["A", "x", "y"])
def test_a_nested_tensor_is_an_error(layout, name):
    nested = torch.nested.nested_tensor(
        [vector([1], "cpu"), vector([2, 3], "cpu")], layout=getattr(torch, layout)
    )
    with pytest.raises(sparloom.Error, match=f"'{name}' is a nested tensor"):
        spmv()(**{"A": matrix("cpu"), "x": vector([1, 10, 100], "cpu"), name: nested})


class Tagged(torch.Tensor):
    pass


class Doubled(torch.Tensor):
    """Its elements are twice those that it stores."""

    @staticmethod
    def __new__(cls, stored):
        return cls._make_wrapper_subclass(cls, stored.shape, dtype=stored.dtype, device=stored.device)

    def __init__(self, stored):
        self.stored = stored

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), named=None):
        plain = [2 * each.stored if isinstance(each, cls) else each for each in arguments]
        return operator(*plain, **(named or {}))


def test_subclasses_give_their_elements(device):
    a, x = matrix(device), vector([1, 10, 100], device)
    for call in lambda **given: spmv()(A=a, **given), spmv().plan(A=a, constant=["A"]):
        assert call(x=x.as_subclass(Tagged)).tolist() == [201, 0, 30]
        assert call(x=torch.nn.Parameter(x, requires_grad=False)).tolist() == [201, 0, 30]
        assert call(x=Doubled(x)).tolist() == [402, 0, 60]
        with pytest.raises(sparloom.Error, match="'y' is written .* Doubled"):
            call(x=x, y=Doubled(x.clone()))


def test_the_indices_of_pyg(device):
    pyg = pytest.importorskip("torch_geometric")
    pick = sparloom.compile("kernel k(x: f64[N], at: i64[E]) -> (y: f64[E]) { y[e] = x[at[e]] }")
    ends = sparloom.compile("kernel k(at: i64[2, E]) -> (y: i64[E]) { y[e] = at[0, e] + at[1, e] }")
    x, edges = vector([1, 10, 100], device), pyg.EdgeIndex([[2, 0], [1, 1]], device=device)
    assert pick(x=x, at=pyg.Index([2, 0], device=device)).tolist() == [100, 1]
    assert pick.plan(at=edges[0], N=3, constant=["at"])(x=x).tolist() == [100, 1]
    assert ends(at=edges).tolist() == [3, 1]


def test_sparse_arrays_may_have_gaps(device):
    edges = torch.tensor([[0, 0], [0, 2], [2, 1]], device=device)
    values = vector([1, -1, 2, -1, 3, -1], device)[::2]
    a, x = torch.sparse_coo_tensor(edges.t(), values, (3, 3)), vector([1, 10, 100], device)
    assert not a._indices()[0].is_contiguous() and not a._values().is_contiguous()
    assert spmv("coo")(A=a, x=x).tolist() == [201, 0, 30]
    assert spmv("coo").plan(A=a)(A=values, x=x).tolist() == [201, 0, 30]
    plan = spmv("coo").plan(A=a, constant=["A"])
    plan.set_values("A", vector([2], device).expand(3))
    assert plan(x=x).tolist() == [202, 0, 20]

    sparloom.compile(SCALE.replace("csr", "coo"))(A=a)
    assert values._base.tolist() == [2, -1, 4, -1, 6, -1]


def test_each_repeat_of_an_uncoalesced_matrix_counts(device):
    a = torch.sparse_coo_tensor(torch.zeros(2, 2, dtype=torch.int64), [3.0, 4.0], (1, 1)).to(device)
    squares = sparloom.compile("kernel k(A: coo<f32>[M, K]) -> (y: f32[M]) { y[i] = A[i, j] * A[i, j] }")
    assert (squares(A=a).item(), squares(A=a.coalesce()).item()) == (25, 49)


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("name", ["y", "z"])
def test_autograd_sees_a_write(device, planned, name):
    kernel = sparloom.compile(
        "kernel k(x: f64[N], inout y: f64[N]) -> (z: f64[N]) { y[i] += x[i]\n z[i] = x[i] }"
    )
    tensors = {each: vector([1, 2], device) for each in "xyz"}
    weight = vector([1, 1], device).requires_grad_()
    losses = {each: (weight * tensor).sum() for each, tensor in tensors.items()}
    (kernel.plan(**tensors) if planned else kernel)(**{each: tensor[:] for each, tensor in tensors.items()})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        losses[name].backward()
    losses["x"].backward()
    assert weight.grad.tolist() == [1, 2]


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_autograd_sees_a_write_to_sparse_values(device, form):
    a = matrix(device, form)
    before = a._version
    sparloom.compile(SCALE.replace("csr", form))(A=a)
    assert a._version > before
    assert a.to_dense().sum() == 12


def test_only_a_call_that_may_have_written_counts_as_a_write():
    scatter = sparloom.compile("kernel k(at: i64[E], inout y: f32[N]) { y[at[e]] += 1 }")
    y = torch.zeros(2)
    for at, version in (torch.zeros(1), 0), (torch.tensor([0, 9]), 1):
        with pytest.raises(sparloom.Error):
            scatter(at=at, y=y)
        assert y._version == version
    with torch.inference_mode():
        y = torch.zeros(2)
        scatter(at=torch.tensor([1]), y=y)
    assert y.tolist() == [0, 1]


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
    with pytest.raises(sparloom.Error, match="must be on"):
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


@needs_gpu
@pytest.mark.parametrize("deterministic", [False, True])
def test_a_captured_direct_call_groups_the_edges_of_each_replay(deterministic) -> None:
    edges, nodes = 400_000, 40_000
    kernel = sparloom.compile(
        "kernel k(to: i64[E], x: f32[E, F]) -> (y: f32[V, F]) { y[to[e], f] += x[e, f] }",
        deterministic=deterministic,
    )
    to = torch.randint(nodes, (edges,), device="cuda")
    x = torch.randint(9, (edges, 128), device="cuda").float()
    kernel(to=to, x=x, V=nodes)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = kernel(to=to, x=x, V=nodes)
    for limit in (nodes, 100):
        to.random_(limit)
        graph.replay()
        assert torch.equal(y, torch.zeros_like(y).index_add_(0, to, x))
