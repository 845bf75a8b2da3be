"""A call under autograd and PyTorch's tracers. These tests skip without PyTorch."""

import contextlib
import gc
import io
import re
import weakref
from pathlib import Path

import pytest

import sparloom

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:Sparse"
)

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS, COLUMNS = [0, 0, 0, 2, 3, 3], [1, 2, 3, 2, 0, 3]
ATTENTION = """kernel attention<T>(A: csr[V, V], Q: T[V, D], X: T[V, D]) -> (Y: T[V, D]) {
  let score[i, j] = sum(Q[i, c] * X[j, c] for c)
  let peak[i] = max(score[i, j] for j in A[i, :])
  let total[i] = sum(exp(score[i, j] - peak[i]) for j in A[i, :])
  Y[i, d] = sum(exp(score[i, j] - peak[i]) / total[i] * X[j, d] for j in A[i, :])
}"""
SPMV = "kernel spmv(A: {}<f64>[M, K], x: f64[K]) -> (y: f64[M]) {{ y[i] = A[i, j] * x[j] }}"


def learned(device, *shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, device=device, requires_grad=True)


def matrix(device, values=None):
    values = torch.arange(1.0, 7, dtype=torch.float64, device=device) if values is None else values
    offsets, columns = torch.tensor([0, 3, 3, 4, 6], device=device), torch.tensor(COLUMNS, device=device)
    return torch.sparse_csr_tensor(offsets, columns, values, (4, 4))


def edges(device):
    order = [4, 1, 5, 0, 3, 2]
    return sparloom.pattern(
        torch.tensor(ROWS, device=device)[order], torch.tensor(COLUMNS, device=device)[order], (4, 4)
    )


def dense_attention(q, x):
    mask = torch.zeros(4, 4, dtype=torch.bool, device=q.device)
    mask[ROWS, COLUMNS] = True
    weights = (q @ x.T).exp() * mask
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-30) @ x


def assert_like_dense_attention(function, device, dtype=torch.float64):
    torch.manual_seed(0)
    q, x = learned(device, 4, 3, dtype=dtype), learned(device, 4, 3, dtype=dtype)
    got, want = function(q, x), dense_attention(q, x)
    slope = torch.randn_like(want)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(
        torch.autograd.grad(got, (q, x), slope), torch.autograd.grad(want, (q, x), slope)
    )


def example_arguments(name, device):
    def ints(*values):
        return torch.tensor(values, device=device)

    def reals(*shape):
        return learned(device, *shape)

    a = matrix(device)
    return {
        "embedding_bag": {
            "table": reals(5, 2),
            "ids": ints(1, 0, 4, 1, 3),
            "offsets": ints(0, 3, 3, 5),
            "padding": 0,
        },
        "gat": {"A": a, "left": reals(4, 2), "right": reals(4, 2), "X": reals(4, 2, 3)},
        "gather": {"src": reals(3, 2), "index": ints([0, 2], [0, 1])},
        "gcn": {"A": a, "scale": reals(4), "H": reals(4, 3), "bias": reals(3)},
        "ge_spmm_scheduled": {"A": reals(6), "B": reals(4, 2)},
        "grouped_gemm": {"m": ints(2, 1), "k": ints(1, 3), "n": ints(2, 2), "A": reals(5), "B": reals(8)},
        "lsqr_step": {
            "A": reals(6),
            "u": reals(4).detach(),
            "v": reals(4).detach(),
            "alpha": reals().detach(),
        },
        "neighbour_max": {"A": a, "X": reals(4, 3)},
        "scatter_add": {"src": reals(3, 2), "index": ints(1, 1, 0), "out": reals(2, 2).detach()},
        "sddmm": {"A": a, "X": reals(4, 2), "Y": reals(4, 2)},
        "spmm": {"A": reals(6), "B": reals(4, 2)},
        "spmv": {"A": reals(6), "x": reals(4)},
        "spmv_transposed": {"A": reals(6), "x": reals(4)},
    }[name]


class Operators(torch.utils._python_dispatch.TorchDispatchMode):
    """Collects the arguments of each call of the operator."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        if function is torch.ops.sparloom.call.default:
            self.calls.append(arguments)
        return function(*arguments, **(named or {}))


# Its threads exchange values through a shared array.
@pytest.mark.parametrize("name", sorted({path.stem for path in EXAMPLES.glob("*.loom")} - {"ge_spmm"}))
def test_every_example_passes_the_checks_of_pytorch(name, device):
    torch.manual_seed(1)
    kernel = sparloom.compile(re.sub(r"\bf(16|32)\b", "f64", (EXAMPLES / f"{name}.loom").read_text()))
    arguments = example_arguments(name, device)
    names = [key for key, value in arguments.items() if getattr(value, "requires_grad", False)]
    inouts = [each.name for each in kernel.parameters if each.role == "inout"]
    has_values = any(each.kind == "sparse" for each in kernel.parameters)
    call = kernel.plan({**arguments, "A": matrix(device)}) if has_values else kernel

    def function(*tensors):
        given = (
            arguments
            | dict(zip(names, tensors, strict=True))
            | {key: arguments[key].clone() for key in inouts}
        )
        results = call(**given)
        results = results if isinstance(results, tuple) else () if results is None else (results,)
        return tuple(each for each in (*results, *(given[key] for key in inouts)) if each.is_floating_point())

    tensors = tuple(arguments[key] for key in names)
    assert torch.autograd.gradcheck(function, tensors, fast_mode=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True, nondet_tol=1e-12)
    with Operators() as seen:
        function(*tensors)
    (flat,) = seen.calls
    leaves = [each.detach().requires_grad_(each.requires_grad) for each in flat[3]]
    torch.library.opcheck(torch.ops.sparloom.call.default, (*flat[:3], leaves, *flat[4:]))


@pytest.fixture(params=["pattern", "plan", "dynamic plan", "plan of a pattern"])
def attention(request, device):
    kernel, a = sparloom.compile(ATTENTION), edges(device)
    if request.param == "pattern":
        return lambda q, x: kernel(A=a, Q=q, X=x)
    dynamic = ["D"] if request.param == "dynamic plan" else []
    shown = learned(device, 4, 5 if dynamic else 3)
    plan = kernel.plan(A=a if "pattern" in request.param else matrix(device), Q=shown, dynamic=dynamic)
    return lambda q, x: plan(Q=q, X=x)


def test_eager_calls(attention, device):
    for _ in range(3):  # a pattern is planned at its second use
        assert_like_dense_attention(attention, device)


@pytest.mark.parametrize("dynamic", [False, True])
def test_one_compiled_graph(attention, device, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(attention, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for _ in range(3):
        assert_like_dense_attention(compiled, device)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(attention, device, reentrant):
    q, x = learned(device, 4, 3), learned(device, 4, 3)
    checkpoint(attention, q, x, use_reentrant=reentrant).square().sum().backward()
    torch.testing.assert_close(
        (q.grad, x.grad), torch.autograd.grad(dense_attention(q, x).square().sum(), (q, x))
    )


REPEATED = {
    "dense": ("kernel k(x: f64[N], w: f64[N]) -> (y: f64[N]) { y[i] = tanh(exp(x[i]) * w[i]) }", {}),
    "unread": ("kernel k(x: f64[N], w: f64[N]) -> (y: f64[N]) { y[i] = x[i] + sin(w[i]) }", {}),
    "saved": (
        """kernel k(x: f64[N], w: f64[N]) -> (y: f64[N]) {
          temp t: f64[N]
          t[i] = sum(sin(x[i] * w[j]) for j)
          y[i] = t[i] * t[i]
        }""",
        {},
    ),
    "matrix": (
        "kernel k(x: f64[N], A: csr<f64>[N, N], w: f64[N]) -> (y: f64[N]) { y[i] = A[i, j] * x[j] * w[i] }",
        {"A": matrix},
    ),
    "pattern": (
        """kernel k(x: f64[N], A: csr[N, N], w: f64[N]) -> (y: f64[N]) {
          y[i] = sum(x[j] * w[i] for j in A[i, :])
        }""",
        {"A": edges},
    ),
}


@pytest.mark.parametrize("is_first_counted", [False, True])
@pytest.mark.parametrize("name", REPEATED)
def test_a_mode_may_cover_one_pass_of_a_checkpoint(name, is_first_counted, device):
    text, makers = REPEATED[name]
    kernel, x, w = sparloom.compile(text), learned(device, 4), learned(device, 4)
    arguments = {name: make(device) for name, make in makers.items()} | {"w": w, "x": x}
    counter, plain = FlopCounterMode(display=False), contextlib.nullcontext()
    first, second = (counter, plain) if is_first_counted else (plain, counter)
    with first:
        y = checkpoint(kernel, use_reentrant=False, **arguments)
    with second:
        got = torch.autograd.grad(y.sum(), (x, w))
    torch.testing.assert_close(got, torch.autograd.grad(kernel(**arguments).sum(), (x, w)))


def test_a_batch_of_slopes_is_an_error(device):
    x = learned(device, 4)
    y = sparloom.compile(SPMV.format("csr"))(A=matrix(device), x=x)
    with pytest.raises(sparloom.Error, match="'d_y' .* vmap"):
        torch.autograd.grad(y, x, torch.eye(4).to(x), is_grads_batched=True)


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel = sparloom.compile(ATTENTION)

    def forward(self, rows, columns, q, x):
        return self.kernel(A=sparloom.pattern(rows, columns, (x.shape[0], x.shape[0])), Q=q, X=x)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_takes_any_size_and_outlives_its_kernel(device, strict):
    ends = torch.tensor([[0, 1, 4], [1, 2, 0]], device=device)
    example = ends[0].clone(), ends[1].clone(), learned(device, 5, 3).detach(), learned(device, 5, 3).detach()
    edge_count, vertices = torch.export.Dim("edges"), torch.export.Dim("vertices")
    shapes = ({0: edge_count}, {0: edge_count}, {0: vertices}, {0: vertices})
    stored = io.BytesIO()
    torch.export.save(torch.export.export(Layer(), example, dynamic_shapes=shapes, strict=strict), stored)
    stored.seek(0)
    loaded = torch.export.load(stored).module()
    rows, columns = torch.tensor(ROWS, device=device), torch.tensor(COLUMNS, device=device)
    assert_like_dense_attention(lambda q, x: loaded(rows, columns, q, x), device)


def test_inductor_with_a_pattern_made_in_the_graph(device):
    torch.compiler.reset()
    compiled = torch.compile(Layer(), fullgraph=True)
    rows, columns = torch.tensor(ROWS, device=device), torch.tensor(COLUMNS, device=device)
    assert_like_dense_attention(lambda q, x: compiled(rows, columns, q, x), device, torch.float32)


@pytest.mark.parametrize("compiles", [False, True])
def test_autocast_narrows_a_generic_kernel(device, compiles):
    kernel, a = sparloom.compile(ATTENTION), edges(device)
    q, x = learned(device, 4, 3, dtype=torch.float32), learned(device, 4, 3, dtype=torch.float32)
    call = lambda q, x: kernel(A=a, Q=q, X=x)  # noqa: E731
    with torch.autocast(device, torch.bfloat16):
        y = (torch.compile(call, backend="aot_eager", fullgraph=True) if compiles else call)(q.bfloat16(), x)
        assert kernel(A=a, Q=q.double(), X=x.double()).dtype == torch.float64
    assert y.dtype == torch.bfloat16
    got, want = (torch.autograd.grad(each.sum(), (q, x)) for each in (y, dense_attention(q, x)))
    torch.testing.assert_close(got, want, atol=0.1, rtol=0.1)


def test_a_training_step_in_a_cuda_graph(attention, device):
    if device != "cuda":
        pytest.skip("only a GPU has graphs")
    gc.collect()  # PyTorch spoils a capture if an earlier test's graphs are collected during it
    samples = learned(device, 4, 3), learned(device, 4, 3)
    assert_like_dense_attention(torch.cuda.make_graphed_callables(attention, samples), device)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_sparse_matrix_gets_a_gradient_on_its_pattern(form, device):
    a = matrix(device).to_dense().to_sparse(layout=getattr(torch, f"sparse_{form}")).requires_grad_()
    x = learned(device, 4)
    d_a, d_x = torch.autograd.grad(sparloom.compile(SPMV.format(form))(A=a, x=x).sum(), (a, x))
    dense = a.detach().to_dense()
    torch.testing.assert_close(d_a.to_dense(), (dense != 0) * x.detach())
    torch.testing.assert_close(d_x, dense.sum(0))


def test_a_plan_differentiates_its_own_values(device):
    a, x = matrix(device), learned(device, 4)
    plan = sparloom.compile(SPMV.format("csr")).plan(A=a, constant=["A"])
    column_sums = a.to_dense().sum(0)
    a.values().zero_()
    assert torch.autograd.grad(plan(x=x).sum(), x)[0].tolist() == column_sums.tolist()
    earlier = plan(x=x).sum()
    plan.set_values("A", torch.ones(6, dtype=torch.float64, device=device))
    assert torch.autograd.grad(plan(x=x).sum(), x)[0].tolist() == [1, 1, 2, 2]
    with pytest.raises(sparloom.Error, match="new values"):
        earlier.backward()


def test_a_planned_scatter_has_the_same_bits_each_time(device):
    at = torch.randint(7, (20_000,), device=device)
    x, slope = learned(device, 7, dtype=torch.float32), torch.randn(20_000, device=device)
    plan = sparloom.compile("kernel k(x: f32[N], at: i64[E]) -> (y: f32[E]) { y[e] = x[at[e]] }").plan(
        x=x, at=at
    )
    assert len({tuple(torch.autograd.grad(plan(x=x, at=at), x, slope)[0].tolist()) for _ in range(10)}) == 1


def test_a_given_output_gets_the_history(device):
    x, y = learned(device, 4), torch.empty(4, dtype=torch.float64, device=device)
    assert sparloom.compile(SPMV.format("csr"))(A=matrix(device), x=x, y=y) is y
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [5, 1, 6, 9]


def test_a_bad_index_in_a_recorded_call_is_reported(device):
    kernel = sparloom.compile(
        "kernel k(x: f64[N], at: i64[E]) -> (y: f64[]) { y[] = sin(sum(x[at[e]] for e)) }"
    )
    with pytest.raises(sparloom.Error, match="7"):  # noqa: PT012
        kernel(x=learned(device, 3), at=torch.tensor([7], device=device))
        kernel.check()


def test_what_cannot_be_recorded_is_refused(device):
    x, spmv = learned(device, 4), sparloom.compile(SPMV.format("csr"))
    add = sparloom.compile("kernel k(x: f64[N], inout y: f64[N]) { y[i] += x[i] }")
    scan = sparloom.compile("kernel k(x: f64[N]) -> (y: f64[N]) { for i in 1..N { y[i] = y[i - 1] + x[i] } }")
    repeats = (
        torch.sparse_coo_tensor([[0, 0], [1, 1]], [1.0, 2], (4, 4), device=device).double().requires_grad_()
    )
    for words, call in {
        "'y' is an inout": lambda: add(x=x.detach(), y=x * 1),
        "cannot be differentiated": lambda: scan(x=x),
        "cannot be constant": lambda: spmv.plan(A=matrix(device), x=x, constant=["x"]),
        "coalesce": lambda: sparloom.compile(SPMV.format("coo"))(A=repeats, x=x),
        "needs values": lambda: spmv(A=edges(device), x=x),
    }.items():
        with pytest.raises(sparloom.Error, match=words):
            call()


def test_a_module_that_holds_them_is_saved_and_copied(device):
    module = torch.nn.Module()
    module.kernel, module.pattern = sparloom.compile(ATTENTION), edges(device)
    module.plan = module.kernel.plan(A=matrix(device), Q=learned(device, 4, 3))
    stored = io.BytesIO()
    torch.save(module, stored)
    stored.seek(0)
    loaded = torch.load(stored, weights_only=False)
    assert_like_dense_attention(lambda q, x: loaded.kernel(A=loaded.pattern, Q=q, X=x), device)
    assert_like_dense_attention(lambda q, x: loaded.plan(Q=q, X=x), device)


@pytest.mark.parametrize("planned", [False, True])
def test_an_input_that_the_gradient_does_not_read_is_not_kept(planned, device):
    a, x = matrix(device), learned(device, 4)
    kernel = sparloom.compile(SPMV.format("csr"))
    call = kernel.plan(A=a, x=x) if planned else kernel
    doubled = 2 * x
    y, memory = call(A=a, x=doubled), weakref.ref(doubled.untyped_storage())
    del doubled
    assert memory() is None
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * a.to_dense().sum(0))


@pytest.mark.parametrize("changed", ["values", "col_indices"])
def test_a_matrix_that_changes_before_the_backward_pass_is_noticed(changed, device):
    a, x = matrix(device), learned(device, 4)
    y = sparloom.compile(SPMV.format("csr"))(A=a, x=x)
    getattr(a, changed)().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_calls_of_other_shapes_come_between_a_call_and_its_backward_pass(device):
    kernel = sparloom.compile(
        "kernel k(x: f64[N], at: i64[M]) -> (n: i64[M], y: f64[M]) { n[i] = i; y[i] = x[at[i]] }"
    )
    at, inputs = torch.tensor([1, 1], device=device), [learned(device, 2), learned(device, 3)]
    sum(kernel(x=x, at=at)[1].sum() for x in inputs).backward()
    assert [x.grad.tolist() for x in inputs] == [[0, 2], [0, 2, 0]]


def test_a_traced_call_gives_a_gradient_that_it_was_not_traced_for(device):
    kernel = sparloom.compile("kernel k(a: f64[N], b: f64[N]) -> (y: f64[N]) { y[i] = a[i] * b[i] }")
    a, b = learned(device, 4), learned(device, 4)
    traced = make_fx(lambda a, b: kernel(a=a, b=b))(a, b.detach())
    torch.testing.assert_close(torch.autograd.grad(traced(a, b).sum(), (a, b)), (b, a))
