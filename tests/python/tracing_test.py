"""PyTorch's tracers and transforms get the right value or an error. These tests skip without PyTorch."""

import pytest

import sparloom

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:Sparse"
)

from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

TWICE = "kernel twice(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"


@pytest.fixture
def x(device):
    return torch.tensor([1.0, 2, 3], device=device)


@pytest.fixture(params=["direct", "planned", "into an output"])
def twice(request, x):
    kernel = sparloom.compile(TWICE)
    call = kernel if request.param == "direct" else kernel.plan(x=x)
    if request.param == "into an output":
        return lambda x: call(x=x, y=torch.empty_like(x))
    return lambda x: call(x=x)


def export(function, x):
    class Module(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return torch.export.export(Module(), (x,), strict=False).module()


def with_tangent(function, x):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(x, x))


REFUSED = {
    "jit.trace": (lambda f, x: torch.jit.trace(f, x), "torch.jit.trace"),
    "symbolic_trace": (lambda f, x: torch.fx.symbolic_trace(f), "torch.fx"),
    "fake tensor": (lambda f, x: f(FakeTensorMode().from_tensor(x)), "fake tensor"),
    "meta tensor": (lambda f, x: f(x.to("meta")), "neither on the CPU"),
    "forward mode": (with_tangent, "tangent"),
    "vmap": (lambda f, x: torch.func.vmap(f)(torch.stack([x, x])), "torch.func"),
    "grad": (lambda f, x: torch.func.grad(lambda x: f(x).sum())(x), "torch.func"),
    "jvp": (lambda f, x: torch.func.jvp(f, (x,), (x,)), "tangent"),
    "jacfwd": (lambda f, x: torch.func.jacfwd(f)(x), "tangent"),
    "functionalize": (lambda f, x: torch.func.functionalize(f)(x), "torch.func"),
    "functionalize a view": (
        lambda f, x: torch.func.functionalize(lambda x: f(x[3:]))(x.repeat(2)),
        "torch.func",
    ),
}


@pytest.mark.parametrize("way", REFUSED)
def test_what_would_lose_the_kernel_is_an_error(way, twice, x):
    transform, words = REFUSED[way]
    with pytest.raises(sparloom.Error, match=words):
        transform(twice, x)
    assert twice(x).tolist() == [2, 4, 6]


TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "make_fx before dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "symbolic make_fx": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "export": export,
}


@pytest.mark.parametrize("way", TRACERS)
def test_a_traced_graph_holds_the_kernel(way, twice, x):
    assert TRACERS[way](twice, x)(-x).tolist() == [-2, -4, -6]


def test_a_fake_mode_gets_the_shape(twice, x):
    with FakeTensorMode() as mode:
        y = twice(mode.from_tensor(x))
    assert (y.shape, y.dtype, y.device) == (x.shape, x.dtype, x.device)


def test_plans_are_neither_made_nor_changed_in_a_trace(x):
    kernel = sparloom.compile("kernel k(A: csr<f32>[M, K]) -> (y: f32[M]) { y[i] = A[i, j] }")
    a = torch.diag(x).to_sparse_csr()
    plan = kernel.plan(A=a, constant=["A"])
    for use in lambda x: plan.set_values("A", x), lambda x: kernel.plan(A=a), lambda x: plan():
        with pytest.raises(sparloom.Error, match="make_fx"):
            make_fx(use)(x)


@pytest.mark.parametrize("form", ["csr", "coo"])
def test_a_sparse_matrix_in_forward_mode(form, x):
    kernel = sparloom.compile(f"kernel k(A: {form}<f32>[M, K]) -> (y: f32[M]) {{ y[i] = A[i, j] }}")
    a = torch.diag(x).to_sparse(layout=getattr(torch, f"sparse_{form}"))
    with forward_ad.dual_level():
        assert kernel(A=a).tolist() == [1, 2, 3]
        with pytest.raises(RuntimeError):  # Sparloom relies on PyTorch's having no sparse tangents.
            forward_ad.make_dual(a, a)


def test_modes_that_only_watch_get_the_value(twice, x):
    for mode in FlopCounterMode(display=False), torch.device(x.device), forward_ad.dual_level():
        with mode:
            assert twice(x).tolist() == [2, 4, 6]


def test_a_function_of_autograd_carries_tangents_and_batches(twice, x):
    class Twice(torch.autograd.Function):
        forward = staticmethod(twice)
        setup_context = staticmethod(lambda context, inputs, output: None)
        jvp = staticmethod(lambda context, tangent: twice(tangent))
        vmap = staticmethod(lambda info, axes, batch: (torch.stack([twice(row) for row in batch]), 0))

    with forward_ad.dual_level():
        y, tangent = forward_ad.unpack_dual(Twice.apply(forward_ad.make_dual(x, 10 * x)))
    assert (y.tolist(), tangent.tolist()) == ([2, 4, 6], [20, 40, 60])
    assert torch.func.vmap(Twice.apply)(torch.stack([x, -x])).tolist() == [[2, 4, 6], [-2, -4, -6]]


def test_torch_compile_makes_one_graph(twice, x):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: twice(x + 1) * 10, backend="aot_eager", fullgraph=True)
    assert compiled(x).tolist() == [40, 60, 80]
    assert compiled(-x).tolist() == [0, -20, -40]


def test_torch_compile_with_a_plan_made_from_numpy():
    x = torch.tensor([1.0, 2, 3])
    plan = sparloom.compile(TWICE).plan(x=x.numpy())
    for function in lambda x: plan(x=x + 1) * 10, lambda x: plan(x=x.numpy() + 1) * 10:
        compiled = torch.compile(function, backend="aot_eager")
        assert [compiled(each).tolist() for each in (x, -x)] == [[40, 60, 80], [0, -20, -40]]


def test_torch_compile_sees_a_write(x):
    add = sparloom.compile("kernel add(x: f32[N], inout y: f32[N]) { y[i] += x[i] }").plan(x=x)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def four_times(x):
        y = x * 1
        add(x=x, y=y)
        return y * 2

    assert [four_times(each).tolist() for each in (x, -x)] == [[4, 8, 12], [-4, -8, -12]]
