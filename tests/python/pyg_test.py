"""sparloom.pyg's layers give PyG's outputs and gradients. These tests skip without PyG."""

import contextlib
import copy
import gc
import io
import itertools
import re
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sparloom

torch = pytest.importorskip("torch")
geometric = pytest.importorskip("torch_geometric")
pytestmark = pytest.mark.filterwarnings(
    "error::sparloom.KernelWarning", "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:Sparse"
)

from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from sparloom import pyg  # noqa: E402

VERTICES, EDGES, WIDTH, EDGE_WIDTH = 23, 90, 6, 3
ATTENTION = ["GATConv", "GATv2Conv", "TransformerConv"]


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch, request):
    if getattr(request, "param", "as_if_large") == "as_if_large":
        monkeypatch.setattr(pyg._linear_maps, "_FLOATS_WORTH_A_MOVE", {"cpu": 0, "cuda": 0})
    pyg._sightings._sightings.clear()
    pyg._sightings.Sighting.short_lived.clear()
    torch.manual_seed(0)


# SAGEConv and GINConv take another way through a small graph.
small = pytest.mark.parametrize("fresh_start", ["small"], indirect=True)
small_or_large = pytest.mark.parametrize("fresh_start", ["small", "as_if_large"], indirect=True)


def edges(device, sources=VERTICES, targets=VERTICES, count=EDGES):
    """Unsorted, with repeats and self loops, one of them twice. The last two vertices are isolated."""
    index = torch.stack([torch.randint(sources - 2, (count,)), torch.randint(targets - 2, (count,))])
    if count:
        index[:, :5] = torch.tensor([[1, 4, 4, 2, 1], [1, 7, 7, 2, 1]])
    return index.to(device)


def floats(device, *shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype).to(device).requires_grad_()


def layers(name, device, inputs=WIDTH, outputs=4, dtype=torch.float64, **options):
    """PyG's and ours, with the same random parameters."""

    def make(package):
        sizes = [torch.nn.Linear(inputs, outputs)] if name == "GINConv" else [inputs, outputs]
        return getattr(package, name)(*sizes, **options).to(device, dtype)

    theirs, ours = make(geometric.nn), make(pyg)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict(theirs.state_dict())
    return theirs, ours


def step(layer, *arguments, **named):
    """The output, and the gradients of the inputs and the parameters."""
    torch.manual_seed(1)
    out = layer(*arguments, **named)
    given = torch.utils._pytree.tree_leaves([arguments, named])
    learned = [each for each in [*given, *layer.parameters()] if getattr(each, "requires_grad", False)]
    slope = torch.arange(out.numel(), device=out.device).sin().view(out.shape).to(out.dtype)
    return out, torch.autograd.grad(out, learned, slope, materialize_grads=True)


def assert_same(theirs, ours, *arguments, steps=1, tolerance=1e-9, **named):
    want = step(theirs, *arguments, **named)
    for _ in range(steps):
        torch.testing.assert_close(step(ours, *arguments, **named), want, rtol=tolerance, atol=tolerance)


def case(name, *uses, **options):
    words = [name, *uses, *(f"{option}={value}" for option, value in options.items())]
    return pytest.param(name, uses, options, id="-".join(words))


CASES = [
    case("GCNConv"),
    case("GCNConv", outputs=9, bias=False),
    case("GCNConv", improved=True, flow="target_to_source"),
    case("GCNConv", add_self_loops=False),
    case("GCNConv", normalize=False),
    case("GCNConv", "weights"),
    case("GCNConv", "weights", improved=True, outputs=9, flow="target_to_source"),
    case("GCNConv", "weights", add_self_loops=False),
    case("GCNConv", "weights", normalize=False),
    case("GCNConv", cached=True),
    case("SAGEConv"),
    case("SAGEConv", outputs=9, normalize=True, project=True),
    case("SAGEConv", aggr="sum", root_weight=False, bias=False),
    case("SAGEConv", aggr="max"),
    case("SAGEConv", aggr="min", project=True, flow="target_to_source"),
    case("SAGEConv", "fewer targets", inputs=(WIDTH, WIDTH)),
    case("SAGEConv", "more targets"),
    case("SAGEConv", "featureless targets"),
    case("GINConv", eps=0.3, train_eps=True),
    case("GINConv", aggr="max", flow="target_to_source"),
    case("GINConv", "fewer targets", train_eps=True),
    case("GINConv", "featureless targets", aggr="mean"),
    case("GATConv", heads=3),
    case("GATConv", heads=3, concat=False, residual=True, negative_slope=1.5, flow="target_to_source"),
    case("GATConv", heads=3, add_self_loops=False, bias=False),
    case("GATConv", "features", heads=3, edge_dim=EDGE_WIDTH),
    case("GATConv", "features", heads=3, edge_dim=EDGE_WIDTH, fill_value="max", flow="target_to_source"),
    case("GATConv", "weights", heads=3, edge_dim=1, fill_value=0.5),
    case("GATConv", "features", heads=3),
    case("GATConv", heads=3, inputs=(WIDTH, WIDTH), flow="target_to_source"),
    case("GATConv", "fewer targets", "features", heads=3, edge_dim=EDGE_WIDTH, inputs=(WIDTH, WIDTH)),
    case("GATConv", "more targets", heads=3, residual=True),
    case("GATConv", "featureless targets", heads=3),
    case("GATv2Conv", heads=3),
    case("GATv2Conv", heads=3, share_weights=True, concat=False, residual=True),
    case("GATv2Conv", heads=3, add_self_loops=False, flow="target_to_source"),
    case("GATv2Conv", "features", heads=3, edge_dim=EDGE_WIDTH),
    case("GATv2Conv", "fewer targets", heads=3, share_weights=True),
    case("TransformerConv", heads=3),
    case("TransformerConv", heads=3, concat=False, beta=True, flow="target_to_source"),
    case("TransformerConv", "features", heads=3, edge_dim=EDGE_WIDTH),
    case("TransformerConv", "more targets", heads=3, root_weight=False, bias=False),
    case("TransformerConv", "fewer targets", heads=3, beta=True),
    case("TransformerConv", heads=3, bias=False),
    case("TransformerConv", heads=1, concat=False, root_weight=False),
    case("TransformerConv", "features", heads=3, edge_dim=EDGE_WIDTH, root_weight=False),
]
TARGETS = {"fewer targets": 11, "more targets": 31, "featureless targets": 11}


def arguments_for(uses, device, count=EDGES, dtype=torch.float64):
    x, targets, named = floats(device, VERTICES, WIDTH, dtype=dtype), VERTICES, {}
    if kind := next((use for use in uses if use in TARGETS), None):
        targets = TARGETS[kind]
        x = (x, floats(device, targets, WIDTH, dtype=dtype))
    if kind == "featureless targets":
        x, named = (x[0], None), {"size": (VERTICES, targets)}
    arguments = [x, edges(device, VERTICES, targets, count)]
    if "weights" in uses:
        weights = torch.rand(count, dtype=dtype) + 0.1
        if device != "cpu":  # There any weight of a repeated self loop may win, in PyG too.
            source, target = arguments[1].cpu()
            weights = torch.where(source == target, (source + 1) / VERTICES, weights)
        arguments.append(weights.to(device).requires_grad_())
    if "features" in uses:
        arguments.append(floats(device, count, EDGE_WIDTH, dtype=dtype))
    return arguments, named


@pytest.mark.parametrize(("name", "uses", "options"), CASES)
@small_or_large
def test_outputs_and_gradients_direct_and_then_planned(name, uses, options, device):
    arguments, named = arguments_for(uses, device)
    assert_same(*layers(name, device, **options), *arguments, steps=2, **named)


@pytest.mark.parametrize(("name", "uses", "options"), CASES)
def test_a_result_may_be_changed_in_place(name, uses, options, device):
    (theirs, ours), (arguments, named) = layers(name, device, **options), arguments_for(uses, device)
    for layer in theirs, ours:
        layer.register_forward_hook(lambda _layer, _inputs, result: result.relu_())
    assert_same(theirs, ours, *arguments, **named)


@pytest.mark.parametrize("name", pyg.__all__)
@small_or_large
def test_single_precision_with_32_bit_indices_in_any_layout(name, device):
    theirs, ours = layers(name, device, dtype=torch.float32)
    x, index = floats(device, WIDTH, VERTICES, dtype=torch.float32).t(), edges(device)
    want = step(theirs, x, index)
    torch.testing.assert_close(step(ours, x, index.t().int().contiguous().t()), want, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(step(ours, x, geometric.EdgeIndex(index)), want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", pyg.__all__)
@small_or_large
def test_a_graph_with_no_edges_or_no_vertices(name, device):
    theirs, ours = layers(name, device)
    assert_same(theirs, ours, floats(device, VERTICES, WIDTH), edges(device, count=0), steps=3)
    assert_same(theirs, ours, floats(device, 0, WIDTH), edges(device, count=0))


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize("uses", [(), ("features",)], ids=["plain", "features"])
def test_attention_dropout(name, uses, device, monkeypatch):
    def dropout(weights, p, training):
        kept = torch.empty_like(weights, dtype=torch.bool).bernoulli_(1 - p)
        return weights * kept / (1 - p) if training else weights

    if device == "cuda":  # where PyTorch's own draws other numbers from the same seed
        monkeypatch.setattr(torch.nn.functional, "dropout", dropout)
    theirs, ours = layers(name, device, heads=3, dropout=0.4, edge_dim=EDGE_WIDTH if uses else None)
    arguments, _ = arguments_for(uses, device)
    arguments[1][0] += arguments[1][0] == arguments[1][1]  # A self loop would have a draw that PyG's lacks.
    assert_same(theirs, ours, *arguments)
    dropped = ours(*arguments)
    assert_same(theirs.eval(), ours.eval(), *arguments)
    assert not torch.allclose(dropped, ours(*arguments))


@pytest.mark.parametrize("name", pyg.__all__)
@small_or_large
def test_autocast_gives_pygs_type(name, device):
    theirs, ours = layers(name, device, dtype=torch.float32)
    arguments, _ = arguments_for((), device, dtype=torch.float32)
    out, gradients = step(theirs, *arguments)
    with torch.autocast(device, torch.bfloat16):
        assert ours(*arguments).dtype == theirs(*arguments).dtype
        got = step(ours, *arguments)
    for one, right in [(got[0], out), (got[1][0], gradients[0])]:
        assert (one - right).norm() < 0.05 * right.norm()


@small_or_large
def test_the_gradient_of_a_gradient(device):
    (x, index), _ = arguments_for((), device)

    def second(layer):
        (slope,) = torch.autograd.grad(layer(x, index).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *layer.parameters()])

    for name in "GCNConv", "GATConv":
        torch.testing.assert_close(*map(second, layers(name, device)))


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv"])
@small_or_large
def test_lazy_sizes(name, device):
    arguments, _ = arguments_for((), device)
    theirs, ours = layers(name, device)[0], getattr(pyg, name)(-1, 4).to(device, torch.float64)
    ours(*arguments)
    theirs.load_state_dict(ours.state_dict())
    assert_same(theirs, ours, *arguments)


def hooked(network):
    network.register_forward_pre_hook(lambda module, inputs: inputs[0].tanh())
    return network


def with_own_forward(network):
    forward = network.forward
    network.forward = lambda x: forward(x.tanh())
    return network


def sequential(*first):
    return torch.nn.Sequential(*first, torch.nn.BatchNorm1d(4), torch.nn.ReLU(True), torch.nn.Linear(4, 5))


# Each with whether its first map may be applied before the sum.
GIN_NETWORKS = {
    "sequential": (lambda: sequential(torch.nn.Linear(WIDTH, 4)), True),
    "no bias": (lambda: sequential(torch.nn.Linear(WIDTH, 4, bias=False)), True),
    "mlp": (lambda: geometric.nn.MLP([WIDTH, 4, 5], dropout=0.3), True),
    "mlp of one map": (lambda: geometric.nn.MLP([WIDTH, 4]), True),
    "empty": (torch.nn.Sequential, False),
    "not linear first": (lambda: sequential(torch.nn.Tanh(), torch.nn.Linear(WIDTH, 4)), False),
    "hooked map": (lambda: sequential(hooked(torch.nn.Linear(WIDTH, 4))), False),
    "hooked mlp": (lambda: hooked(geometric.nn.MLP([WIDTH, 4, 5])), False),
    "own forward": (lambda: with_own_forward(sequential(torch.nn.Linear(WIDTH, 4))), False),
}


@pytest.mark.parametrize("network", GIN_NETWORKS)
@small_or_large
def test_gin_keeps_no_sums_where_its_network_starts_with_a_plain_map(network, device):
    make, is_moved = GIN_NETWORKS[network]
    theirs, ours = (each.GINConv(make(), 0.2).to(device, torch.float64) for each in (geometric.nn, pyg))
    ours.load_state_dict(theirs.state_dict())
    (x, index), _ = arguments_for((), device)
    assert_same(theirs, ours, x, index)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())

    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each):
        ours(x, index).square()
    assert (
        any(each.shape == x.shape and not torch.equal(each, x) for each in kept if any(each.stride()))
        != is_moved
    )


def test_a_cached_gcn_keeps_its_first_graph_until_it_is_reset(device):
    theirs, ours = layers("GCNConv", device, cached=True)
    x = floats(device, VERTICES, WIDTH)
    for _ in range(2):
        assert_same(theirs, ours, x, edges(device))
    theirs.reset_parameters(), ours.reset_parameters()
    ours.load_state_dict(theirs.state_dict())
    assert_same(theirs, ours, x, edges(device))


@pytest.mark.parametrize("name", pyg.__all__)
def test_nothing_is_kept_for_each_edge_and_channel(name, device):
    options = {"heads": 3, "edge_dim": EDGE_WIDTH, "dropout": 0.5} if name in ATTENTION else {}
    arguments, _ = arguments_for(["features"] * bool(options), device)

    def largest_kept(layer):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            layer(*arguments)
        return max(sizes)

    assert largest_kept(layers(name, device, **options)[1]) < EDGES * 4


@pytest.mark.parametrize("vertex", [-1, VERTICES, 2**32 + 1])
@pytest.mark.parametrize("end", [0, 1])
@small_or_large
def test_a_vertex_out_of_range_is_an_error(vertex, end, device):
    (x, index), _ = arguments_for((), device)
    wrong = index.clone()
    wrong[end, 7] = vertex
    for name in pyg.__all__:
        theirs, ours = layers(name, device)
        with pytest.raises(IndexError, match="edge_index"):
            ours(x, wrong)
        with pytest.raises(IndexError, match="edge_index"), FlopCounterMode(display=False):
            ours(x, wrong)
        with pytest.raises(IndexError, match="edge_index"):
            ours(x[:0], wrong)
        assert_same(theirs, ours, x, index)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("stray_end", [0, 1])
def test_each_end_of_a_bipartite_graph_has_its_own_range(stray_end, dtype, device):
    counts = (VERTICES, 2 * VERTICES) if stray_end == 0 else (2 * VERTICES, VERTICES)
    theirs, ours = layers("SAGEConv", device)
    x, index = tuple(floats(device, count, WIDTH) for count in counts), edges(device, *counts).to(dtype)
    wrong = index.clone()
    wrong[stray_end, -1] = VERTICES
    with pytest.raises(IndexError, match="edge_index"):
        ours(x, wrong)
    torch.testing.assert_close(ours(x, index), theirs(x, index.long()))


@small_or_large
def test_deterministic_algorithms(device):
    theirs, ours = layers("GATConv", device, heads=3)
    arguments, _ = arguments_for((), device)
    want = step(theirs, *arguments)
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        first, second = (step(ours, arguments[0], arguments[1].clone()) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, want)


def test_importing_sparloom_alone_imports_no_pytorch():
    subprocess.run(
        [sys.executable, "-c", "import sys, sparloom; assert 'torch' not in sys.modules"], check=True
    )


# What has no fused kernel


def with_hook(layer):
    layer.register_message_forward_hook(lambda module, inputs, messages: 2 * messages)


def with_mask(layer):
    mask = torch.linspace(-1, 1, EDGES, device=next(layer.parameters()).device)
    geometric.explain.algorithm.utils.set_masks(layer, mask, edges(mask.device))


def as_matrix(x, index):
    return x, geometric.utils.to_torch_csr_tensor(index, x.new_ones(EDGES).detach(), size=VERTICES)


FALLBACKS = {
    "aggr=\\['mean', 'std'\\]": ("SAGEConv", {"aggr": ["mean", "std"]}, None, None),
    "aggr=max": ("GATConv", {"aggr": "max"}, None, None),
    "a hook": ("GINConv", {}, with_hook, None),
    "explaining": ("SAGEConv", {}, with_mask, None),
    "a sparse matrix": ("GCNConv", {}, None, as_matrix),
    "features other than": ("GCNConv", {}, None, lambda x, index: (torch.stack([x, -x]), index)),
}


@pytest.mark.parametrize("words", FALLBACKS)
def test_pygs_code_runs_with_one_warning(words, device):
    name, options, prepare, convert = FALLBACKS[words]
    both = layers(name, device, **options)
    for layer in both if prepare else ():
        prepare(layer)
    arguments, _ = arguments_for((), device)
    with pytest.warns(sparloom.KernelWarning, match=f"{name} has no fused kernel for {words}") as caught:
        assert_same(*both, *(convert(*arguments) if convert else arguments), steps=2)
    assert [each.category for each in caught].count(sparloom.KernelWarning) == 1


def as_subclass(layer):
    layer.__class__ = type("Doubled", (type(layer),), {"message": lambda self, x_j: 2 * x_j})


def setting(name, make):
    return lambda layer: setattr(layer, name, make(layer))


# To the layer, and to the arguments.
STILL_FUSED = {
    "max": (setting("aggr_module", lambda _: geometric.nn.MaxAggregation()), None),
    "flow": (setting("flow", lambda _: "target_to_source"), None),
    "learned eps": (setting("eps", lambda layer: torch.nn.Parameter(layer.eps + 0.5)), None),
    "narrow eps": (setting("eps", lambda layer: layer.eps.float() + 0.5), None),
    "eps with no axis": (setting("eps", lambda layer: torch.nn.Parameter(layer.eps[0] + 0.5)), None),
    "eps by feature": (setting("eps", lambda layer: layer.eps + torch.arange(WIDTH).to(layer.eps)), None),
    "eps as a number": (lambda layer: delattr(layer, "eps") or setattr(layer, "eps", 0.5), None),
    "type": (lambda layer: layer.float(), lambda x, index: (x.float(), index)),
    "fixed features": (None, lambda x, index: (x.detach(), index)),
    "pair": (None, lambda x, index: ((x, -x), index)),
    "gaps": (None, lambda x, index: (x, index[:, ::2])),
}
LEFT_TO_PYG = {
    "hook": (with_hook, None),
    "mask": (with_mask, None),
    "message": (setting("message", lambda _: lambda x_j: 2 * x_j), None),
    "subclass": (as_subclass, None),
    "std": (setting("aggr_module", lambda _: geometric.nn.StdAggregation()), None),
    "batch axis": (None, lambda x, index: (torch.stack([x, -x]), index)),
    "matrix": (None, as_matrix),
}


@pytest.mark.parametrize("change", STILL_FUSED | LEFT_TO_PYG)
@small_or_large
def test_a_change_after_a_call_is_followed(change, device):
    (prepare, convert), both = (STILL_FUSED | LEFT_TO_PYG)[change], layers("GINConv", device)
    arguments, _ = arguments_for((), device)
    assert_same(*both, *arguments)
    for layer in both if prepare else ():
        prepare(layer)
    with pytest.warns(sparloom.KernelWarning) if change in LEFT_TO_PYG else contextlib.nullcontext():
        assert_same(*both, *(convert(*arguments) if convert else arguments), tolerance=1e-5)


@pytest.mark.parametrize("name", ["SAGEConv", "GINConv"])
@small
def test_a_kind_of_call_on_small_graphs_is_examined_once(name, device):
    theirs, ours = layers(name, device)
    assert_same(theirs, ours, floats(device, VERTICES, WIDTH), edges(device))
    ours._edges_of = None
    assert_same(theirs, ours, floats(device, 11, WIDTH), edges(device, 11, 11, 30))


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_weights_come_from_pyg(name, device):
    arguments, _ = arguments_for((), device)
    with pytest.warns(sparloom.KernelWarning, match="return_attention_weights"):
        results = [layer(*arguments, return_attention_weights=True) for layer in layers(name, device)]
    torch.testing.assert_close(*results)


def test_a_subclass_keeps_its_own_message(device):
    class Doubled(pyg.SAGEConv):
        def message(self, x_j, x_i):
            return 2 * x_j + 0 * x_i

    (x, index), _ = arguments_for((), device)
    theirs, ours = layers("SAGEConv", device)[0], Doubled(WIDTH, 4).to(device, torch.float64)
    ours.load_state_dict(theirs.state_dict())
    with pytest.warns(sparloom.KernelWarning, match="subclass's message"):
        torch.testing.assert_close(ours(x, index), theirs((2 * x, x), index))


def test_torch_func_runs_pygs_code(device):
    (x, index), _ = arguments_for((), device)
    with pytest.warns(sparloom.KernelWarning, match="torch.func"):
        slopes = [torch.func.grad(lambda x, f=f: f(x, index).sum())(x) for f in layers("GATConv", device)]
    torch.testing.assert_close(*slopes)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("SAGEConv", lambda x, index: (x, index.double())),
        ("SAGEConv", lambda x, index: (x, index.t())),
        ("GINConv", lambda x, index: (x, index[0])),
        ("SAGEConv", lambda x, index: (x, index, (VERTICES + 1, VERTICES))),
        ("GCNConv", lambda x, index: ((x, x), index)),
        ("GCNConv", lambda x, index: (x, index, torch.ones(EDGES - 1))),
        ("GATv2Conv", lambda x, index: ((x, None), index)),
    ],
)
@small_or_large
def test_what_pyg_refuses_gets_pygs_error(name, change):
    (right, _), errors = arguments_for((), "cpu"), []
    arguments = change(*right)
    for layer in layers(name, "cpu"):
        layer(*right)
        with pytest.raises((ValueError, IndexError, AssertionError)) as caught:
            layer(*arguments)
        errors.append(repr(caught.value))
    assert errors[0] == errors[1]


# Graphs that stay, change and go


class Network(torch.nn.Module):
    def __init__(self, package, names=("GCNConv", "SAGEConv", "SAGEConv", "GATConv")):
        super().__init__()
        self.layers = torch.nn.ModuleList(getattr(package, name)(WIDTH, WIDTH) for name in names)

    def forward(self, x, edge_index):
        for layer in self.layers:
            x = layer(x, edge_index).tanh()
        return x


def networks(device, *names):
    theirs, ours = (Network(package, *names).to(device, torch.float64) for package in (geometric.nn, pyg))
    ours.load_state_dict(theirs.state_dict())
    return theirs, ours


@pytest.fixture
def plans(monkeypatch):
    """A weak reference to each plan that has been made for a graph."""
    made, make = [], sparloom.Plan._make

    def make_and_note(plan, arguments):
        made.extend([weakref.ref(plan)] * ("A" in arguments))
        make(plan, arguments)

    monkeypatch.setattr(sparloom.Plan, "_make", make_and_note)
    return made


@small_or_large
def test_a_graph_that_stays_is_planned_once_and_its_plans_go_with_it(device, plans):
    both, x, index = networks(device), floats(device, VERTICES, WIDTH), edges(device)
    assert_same(*both, x, index, steps=3)
    assert (count := len(plans)) > 0
    assert_same(*both, x, index[:, :], steps=3)
    assert len(plans) == count
    del index
    gc.collect()
    assert [plan() for plan in plans] == [None] * count


@small_or_large
def test_mini_batches_get_no_plans(device, plans):
    both, x = networks(device), floats(device, VERTICES, WIDTH)
    waiting, refilled = [edges(device) for _ in range(2)], edges(device)
    for _ in range(3):
        for index in [*waiting, edges(device), refilled.copy_(edges(device))]:
            assert_same(*both, x, index)
    assert plans == []


def test_mini_batches_that_serve_a_few_steps_stop_getting_plans(device, plans):
    both, x, counts = networks(device), floats(device, VERTICES, WIDTH), []
    for _ in range(3):
        assert_same(*both, x, edges(device), steps=3)
        counts.append(len(plans))
    assert 0 < counts[0] == counts[-1]


class Watching(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), named=None):
        return function(*arguments, **(named or {}))


@pytest.mark.parametrize("learns_x", [False, True])
@pytest.mark.parametrize("aggr", ["sum", "mean"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GINConv", {"eps": 0.3}),
        ("GINConv", {"eps": 0.3, "train_eps": True}),
        ("GINConv", {"eps": 0.3, "train_eps": True, "outputs": 2}),
        ("SAGEConv", {}),
        ("SAGEConv", {"bias": False, "normalize": True}),
        ("SAGEConv", {"outputs": 9}),
    ],
)
@pytest.mark.parametrize("way", ["plain", "checkpoint", "checkpoint in a mode", "twice"])
@small
def test_any_pass_may_end_a_call_on_a_mini_batch(learns_x, aggr, name, options, way, device):
    both = layers(name, device, aggr=aggr, **options)
    x, index = floats(device, VERTICES, WIDTH).requires_grad_(learns_x), edges(device)

    def gradients(layer):
        inputs = [each for each in (x, *layer.parameters()) if each.requires_grad]
        with Watching() if "mode" in way else contextlib.nullcontext():
            out = checkpoint(layer, x, index, use_reentrant=False) if "checkpoint" in way else layer(x, index)
        slopes = torch.autograd.grad(out.sin().sum(), inputs, create_graph=way == "twice")
        return torch.autograd.grad(sum(map(torch.norm, slopes)), inputs) if way == "twice" else slopes

    torch.testing.assert_close(*map(gradients, both))


@contextlib.contextmanager
def hooks_on_the_maps(layer):
    with contextlib.ExitStack() as stack:
        for module in layer.children():
            stack.enter_context(module.register_forward_hook(lambda *_: None))
        yield


def keeping_products():
    aten = torch.ops.aten
    return create_selective_checkpoint_contexts([aten.mm.default, aten.addmm.default])


# What surrounds the first pass alone, and the checkpoint's options.
CHECKPOINTS = {
    "hooks": (hooks_on_the_maps, {}),
    "a counter": (lambda _: FlopCounterMode(display=False), {}),
    "selective": (contextlib.nullcontext, {"context_fn": keeping_products}),
}


@pytest.mark.parametrize("way", CHECKPOINTS)
@pytest.mark.parametrize("outputs", [WIDTH, 9])
@pytest.mark.parametrize("name", pyg.__all__)
@small_or_large
def test_a_checkpoint_may_be_repeated_in_other_surroundings(name, outputs, way, device):
    (x, index), (surroundings, options) = arguments_for((), device)[0], CHECKPOINTS[way]

    def gradients(layer):
        with surroundings(layer):
            out = checkpoint(layer, x, index, use_reentrant=False, **options)
        return torch.autograd.grad(out.sin().sum(), [x, *layer.parameters()])

    torch.testing.assert_close(*map(gradients, layers(name, device, outputs=outputs)))


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GINConv", "TransformerConv"])
@small_or_large
def test_a_lazy_map_may_get_its_size_in_a_checkpoint(name, device):
    x, index = torch.nn.Parameter(floats(device, VERTICES, WIDTH)), edges(device)
    sizes = [torch.nn.LazyLinear(WIDTH)] if name == "GINConv" else [-1, WIDTH]
    ours, theirs = getattr(pyg, name)(*sizes).to(device, x.dtype), layers(name, device, outputs=WIDTH)[0]
    out = checkpoint(ours, x, index, use_reentrant=False)
    theirs.load_state_dict(ours.state_dict())
    slopes = [torch.autograd.grad(each.sin().sum(), x) for each in (out, theirs(x, index))]
    torch.testing.assert_close(*slopes)


@pytest.mark.parametrize("linear", ["lin_l", "lin_r"])
@small_or_large
def test_a_map_may_be_replaced_by_a_function(linear, device):
    both = layers("SAGEConv", device, outputs=WIDTH)
    for layer in both:
        delattr(layer, linear)
        setattr(layer, linear, torch.tanh)
    assert_same(*both, *arguments_for((), device)[0])


@pytest.mark.parametrize("frozen", [["lin_l.bias"], ["lin_l.weight", "lin_r.weight"]])
@small
def test_sage_applies_both_maps_as_one_product_on_a_mini_batch(frozen, device):
    (theirs, ours), x = layers("SAGEConv", device), floats(device, VERTICES, WIDTH).detach()
    for layer, name in itertools.product([theirs, ours], frozen):
        layer.get_parameter(name).requires_grad_(False)
    assert_same(theirs, ours, x, edges(device), steps=3)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ours(x, edges(device))
    assert sum("mm" in each.name for each in profile.events()) == 1


@pytest.mark.parametrize("learned", ["eps", "nn.weight", "nn.bias"])
@pytest.mark.parametrize("aggr", ["sum", "mean"])
@small_or_large
def test_gin_may_learn_one_parameter_alone(learned, aggr, device):
    both = layers("GINConv", device, outputs=2, train_eps=True, aggr=aggr)
    for layer in both:
        layer.requires_grad_(False).get_parameter(learned).requires_grad_()
    assert_same(*both, floats(device, VERTICES, WIDTH).detach(), edges(device), steps=3)


@small
def test_mini_batches_of_about_one_size_share_their_launches(device):
    both, plan_of = layers("SAGEConv", device), pyg._scatters._plan_of
    plan_of.cache_clear()
    for vertices, count in (20, 70), (33, 255), (63, 64):
        assert_same(*both, floats(device, vertices, WIDTH), edges(device, vertices, vertices, count))
    assert plan_of.cache_info().misses == 2


@small
def test_a_mini_batch_may_be_views_at_any_place(device):
    theirs, ours = layers("GINConv", device, eps=0.3)
    ours.eps = ours.eps.repeat(2)[1:]
    wide, index = floats(device, VERTICES, 2 * WIDTH), edges(device)
    for x in wide[:, 1 : WIDTH + 1], wide[:, ::2], wide[:1, :WIDTH].expand(VERTICES, WIDTH):
        for view in index[:, 1:], index[:, ::3], index.t().contiguous().t(), index[:1].expand(2, EDGES):
            assert_same(theirs, ours, x, view)


@small
def test_threads_may_share_a_layer(device):
    (theirs, ours), x = layers("SAGEConv", device), floats(device, 400, WIDTH)
    batches = [edges(device, 400, 400, 9000) for _ in range(60)]
    with ThreadPoolExecutor(4) as threads:
        got = list(threads.map(lambda index: step(ours, x, index), batches))
    torch.testing.assert_close(got, [step(theirs, x, index) for index in batches])


def test_a_long_first_call_on_a_cpu_keeps_no_plan(plans):
    both = layers("GATConv", "cpu", outputs=16, heads=8)
    x, index = floats("cpu", 2000, WIDTH), edges("cpu", 2000, 2000, 40_000)
    assert_same(*both, x, index)  # A direct call would warn that it takes one thread.
    assert [plan() for plan in plans] == [None, None]


WRITES = {
    "copy_": lambda index, new: index.copy_(new),
    "one element": lambda index, new: index[1, 9:10].add_(1),
    "data": lambda index, new: index.data.copy_(new),
    "DLPack": lambda index, new: torch.from_dlpack(index)[0, 9:10].add_(1),
}


@pytest.mark.parametrize("way", WRITES)
@small_or_large
def test_a_graph_that_is_changed_in_place_is_noticed(way, device, plans):
    both, x, index = networks(device), floats(device, VERTICES, WIDTH), edges(device)
    assert_same(*both, x, index, steps=20)
    assert (count := len(plans)) > 0
    WRITES[way](index, edges(device))
    assert_same(*both, x, index, steps=3)
    assert len(plans) == 2 * count


def test_a_stray_vertex_that_is_written_and_mended_unseen_leaves_no_trace(device):
    both, x, index = layers("GCNConv", device), floats(device, VERTICES, WIDTH), edges(device)
    for steps in 1, 3:  # before it is planned, and after
        assert_same(*both, x, index, steps=steps)
        index.data[0, 7] = VERTICES
        with pytest.raises(IndexError, match="edge_index"):
            both[1](x, index)
        index.data[0, 7] = 0
    assert_same(*both, x, index)


def test_a_change_that_one_thread_finds_is_not_hidden_from_another(device):
    (theirs, ours), x = layers("GCNConv", device), floats(device, VERTICES, WIDTH)

    @torch.no_grad()
    def work(index, changes):
        for turn in range(150):
            if changes and turn % 35 == 34:
                index.data.copy_(index.roll(1).flip(0))
            torch.testing.assert_close(ours(x, index), theirs(x, index))

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, [edges(device) for _ in range(3)], [True, False, True]))


def test_a_new_thread_compiles_no_comparison(device, monkeypatch):
    both, x, index = layers("GCNConv", device), floats(device, VERTICES, WIDTH), edges(device)
    assert_same(*both, x, index, steps=3)
    monkeypatch.delattr(pyg._guards, "compile")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(assert_same, *both, x, index).result()


@small_or_large
def test_inference_plans_after_many_calls_and_notices_a_change(device, plans):
    theirs, ours = layers("SAGEConv", device)
    with torch.inference_mode():
        x, index = floats(device, VERTICES, WIDTH), edges(device)
        for _ in range(40):
            ours(x, index)
        assert len(plans) == 1
        index.copy_(edges(device))
        torch.testing.assert_close(ours(x, index), theirs(x, index))


@pytest.mark.parametrize("name", ["SAGEConv", "GATConv"])
@small_or_large
def test_a_checkpoint_may_be_repeated_after_its_graph_got_plans(name, device, plans):
    (theirs, ours), x, index = networks(device, [name]), floats(device, VERTICES, WIDTH), edges(device)
    out = checkpoint(ours, x, index, use_reentrant=False)
    while not plans:
        ours(x, index)
    slopes = [torch.autograd.grad(each.square().sum(), x) for each in (out, theirs(x, index))]
    torch.testing.assert_close(*slopes)


@small_or_large
def test_a_loss_that_is_kept_does_not_keep_its_graphs_plans(device, plans):
    ours, x, index, losses = networks(device)[1], floats(device, VERTICES, WIDTH), edges(device), []
    for _ in range(2):
        losses.append(ours(x, index).sum())
        losses[-1].backward()
    del index
    gc.collect()
    assert plans and not any(plan() for plan in plans)


def test_a_planned_graph_takes_other_widths_strides_and_numpys_numbers(device, plans):
    index = edges(device)
    for outputs in 2, 3:
        both = layers("GATConv", device, outputs=outputs, dropout=np.float32(1))
        assert_same(*both, floats(device, VERTICES, WIDTH), index, steps=2)
    both = layers("SAGEConv", device, aggr="max")
    for x in floats(device, VERTICES, WIDTH), floats(device, WIDTH, VERTICES).t():
        count = len(plans)
        assert_same(*both, x, index, steps=2)
        assert len(plans) > count


@small_or_large
def test_a_captured_call_reads_the_edges_of_each_replay():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    (theirs, ours), x, index = networks("cuda"), floats("cuda", VERTICES, WIDTH), edges("cuda")
    with torch.no_grad():
        for _ in range(40):
            ours(x, index)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = ours(x, index)
        index.copy_(edges("cuda"))
        graph.replay()
        torch.testing.assert_close(out, theirs(x, index))


@pytest.mark.parametrize("name", pyg.__all__)
@small_or_large
def test_a_captured_training_step_reads_the_edges_of_each_replay(name):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        (theirs, ours), x, index = layers(name, "cuda"), floats("cuda", VERTICES, WIDTH), edges("cuda")

        def trained(layer):
            out = layer(x, index)
            return out.detach(), torch.autograd.grad(out.sin().sum(), [x, *layer.parameters()])

        for _ in range(3):
            trained(ours)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            results = trained(ours)
        index.copy_(edges("cuda"))
        graph.replay()
        torch.testing.assert_close(results, trained(theirs))


# Whole models


@small_or_large
def test_a_model_is_copied_and_saved_without_its_graph(device):
    (theirs, ours), x, index = networks(device), floats(device, VERTICES, WIDTH), edges(device)

    def saved():
        torch.save(ours, file := io.BytesIO())
        return file.getvalue()

    before = saved()
    assert_same(theirs, ours, x, index, steps=3)
    assert len(saved()) == len(before)
    for again in copy.deepcopy(ours), torch.load(io.BytesIO(before), weights_only=False):
        assert isinstance(again.layers[0], pyg.GCNConv)
        assert_same(theirs, again, x, index)


def test_torch_compile_makes_one_graph_that_gets_plans_and_takes_other_sizes(device, plans):
    torch.compiler.reset()
    theirs, ours = networks(device, ["GCNConv", "SAGEConv", *ATTENTION])
    ours.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same(theirs, ours, floats(device, VERTICES, WIDTH), edges(device), steps=3)
    assert plans
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(theirs, ours, floats(device, 40, WIDTH), edges(device, 40, 40, 70))


@pytest.mark.parametrize(
    ("name", "uses", "options"),
    [
        case("GCNConv", "weights"),
        case("GINConv", train_eps=True),
        case("GATConv", "featureless targets", "features", heads=3, edge_dim=EDGE_WIDTH),
        case("GATv2Conv", "features", heads=3, edge_dim=EDGE_WIDTH),
        case("TransformerConv", "features", heads=3, edge_dim=EDGE_WIDTH, dropout=1.0),
    ],
)
def test_torch_compile_with_options(name, uses, options, device):
    torch.compiler.reset()
    theirs, ours = layers(name, device, **options)
    ours.compile(backend="aot_eager", fullgraph=True)
    arguments, named = arguments_for(uses, device)
    assert_same(theirs, ours, *arguments, **named)


def test_torch_compile_of_pygs_code(device):
    torch.compiler.reset()
    theirs, ours = layers("GATConv", device, aggr="mean", add_self_loops=False)
    ours.compile(backend="aot_eager", fullgraph=True)
    with pytest.warns(sparloom.KernelWarning, match="aggr=mean"):
        assert_same(theirs, ours, *arguments_for((), device)[0])


@small_or_large
def test_torch_export(device):
    (theirs, ours), x = networks(device), floats(device, VERTICES, WIDTH)
    exported, index = torch.export.export(ours, (x, edges(device))).module(), edges(device)
    torch.testing.assert_close(exported(x, index), theirs(x, index))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", ATTENTION)
def test_torch_export_with_edge_features(name, strict, device):
    theirs, ours = layers(name, device, edge_dim=EDGE_WIDTH)
    arguments = floats(device, VERTICES, WIDTH), edges(device), floats(device, EDGES, EDGE_WIDTH)
    exported = torch.export.export(ours, arguments, strict=strict).module()
    torch.testing.assert_close(exported(*arguments), theirs(*arguments))


def test_torchscript_gets_pygs_layers(device):
    (theirs, ours), x, index = networks(device, ["GCNConv"]), floats(device, VERTICES, WIDTH), edges(device)
    with pytest.warns(sparloom.KernelWarning, match="TorchScript"):
        scripted = torch.jit.script(ours)
    torch.testing.assert_close(scripted(x, index), theirs(x, index))


def test_the_benchmark_checks_and_times_each_contender(monkeypatch, capsys, device):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench" / "gpu")
    import pyg_training

    assert pyg_training.main(["SAGEConv", "--device", device, "--scale", "0.002", "--no-compile"]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| SAGEConv")]
    assert [len(re.findall(r"\| [\d.,]+x? ", row)) for row in rows] == (
        [7, 4, 3, 3] if device == "cuda" else [7, 3]
    )


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GINConv"])
def test_a_large_graph_keeps_no_sums_of_fixed_features(name, device, monkeypatch):
    monkeypatch.setattr(pyg._linear_maps, "_MANY_ENTRIES", EDGES)
    (theirs, ours), x = layers(name, device, outputs=WIDTH), floats(device, VERTICES, WIDTH).detach()
    assert_same(theirs, ours, x, edges(device))
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, print):
        ours(x, edges(device))
    assert {each.data_ptr() for each in kept if each.shape == x.shape} == {x.data_ptr()}


def test_sage_sums_first_where_that_is_quick(device, monkeypatch):
    monkeypatch.setitem(pyg._linear_maps._FLOATS_WORTH_A_MOVE, device, EDGES * WIDTH + 1)
    (theirs, ours), x = layers("SAGEConv", device, root_weight=False), floats(device, VERTICES, WIDTH)
    for count, sums_first in (EDGES, True), (EDGES + 1, False):
        assert_same(theirs, ours, x, edges(device, count=count), steps=2)
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(kept.append, print):
            ours(x, edges(device, count=count))
        assert any(each.shape == x.shape and each.data_ptr() != x.data_ptr() for each in kept) == sums_first


@pytest.mark.parametrize(("name", "linear"), [("SAGEConv", "lin_l"), ("TransformerConv", "lin_value")])
@small_or_large
def test_a_map_keeps_its_backward_hook(name, linear, device):
    (theirs, ours), calls = layers(name, device), []
    getattr(ours, linear).register_full_backward_hook(lambda *_: calls.append(1))
    assert_same(theirs, ours, floats(device, VERTICES, WIDTH), edges(device))
    assert calls == [1]


class RoundingWeight(torch.Tensor):
    """As a quantiser's weight: its product rounds the input, so the map is not linear."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), named=None):
        if function is not torch.nn.functional.linear:
            return super().__torch_function__(function, types, arguments, named)
        with torch._C.DisableTorchFunctionSubclass():
            return function(arguments[0].round(), *arguments[1:])


@pytest.mark.parametrize("special", [torch.Tensor.to_sparse_csr, lambda w: w.as_subclass(RoundingWeight)])
@pytest.mark.parametrize(
    ("name", "linear", "outputs"),
    [
        ("GCNConv", "lin", 9),
        ("SAGEConv", "lin_l", 4),
        ("SAGEConv", "lin_r", 4),
        ("GINConv", "nn", 4),
        ("TransformerConv", "lin_key", 4),
    ],
)
@torch.no_grad()
@small_or_large
def test_a_map_with_a_special_weight_stays_where_it_is(name, linear, outputs, special, device):
    theirs, ours = layers(name, device, outputs=outputs)
    for each in getattr(theirs, linear), getattr(ours, linear):
        each.weight = torch.nn.Parameter(special(each.weight.detach()), requires_grad=False)
    x, index = floats(device, VERTICES, WIDTH), edges(device)
    torch.testing.assert_close(ours(x, index), theirs(x, index))


def replace(name, module, *layers):
    for layer in layers:
        setattr(layer, name, copy.deepcopy(module).to(next(layer.parameters())))


def test_a_bias_in_the_map_of_gcn_is_summed(device):
    theirs, ours = layers("GCNConv", device, outputs=9)
    replace("lin", torch.nn.Linear(WIDTH, 9), theirs, ours)
    assert_same(theirs, ours, floats(device, VERTICES, WIDTH), edges(device))


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize(
    "make", [lambda: torch.nn.Linear(EDGE_WIDTH, 4), lambda: geometric.nn.MLP([EDGE_WIDTH, 5, 4])]
)
def test_another_kind_of_lin_edge_is_left_to_pyg(name, make, device):
    theirs, ours = layers(name, device, edge_dim=EDGE_WIDTH)
    replace("lin_edge", make(), theirs, ours)
    arguments = floats(device, VERTICES, WIDTH), edges(device), floats(device, EDGES, EDGE_WIDTH)
    with pytest.warns(sparloom.KernelWarning, match="lin_edge"):
        assert_same(theirs, ours, *arguments)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("name", ATTENTION)
def test_a_lazy_lin_edge_is_fused(name, device):
    theirs, ours = (getattr(each, name)(WIDTH, 4, edge_dim=-1) for each in (geometric.nn, pyg))
    arguments = floats(device, VERTICES, WIDTH), edges(device), floats(device, EDGES, EDGE_WIDTH)
    got = ours.to(device, torch.float64)(*arguments)
    theirs.to(device, torch.float64).load_state_dict(ours.state_dict())
    torch.testing.assert_close(got, theirs(*arguments))


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "TransformerConv"])
@small_or_large
def test_a_hook_on_all_modules_sees_each_map(name, device):
    def bend(module, _, output):
        return output.tanh() if isinstance(module, geometric.nn.Linear) else None

    theirs, ours = layers(name, device, outputs=9)
    with torch.nn.modules.module.register_module_forward_hook(bend):
        assert_same(theirs, ours, floats(device, VERTICES, WIDTH), edges(device))


def test_to_hetero(device):
    x = {"user": floats(device, VERTICES, WIDTH), "film": floats(device, 11, WIDTH)}
    index = edges(device, VERTICES, 11)
    indices = {("user", "saw", "film"): index, ("film", "seen", "user"): index.flip(0)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        theirs, ours = (
            geometric.nn.to_hetero(network, (list(x), list(indices)))
            for network in networks(device, ["SAGEConv", "TransformerConv"])
        )
    ours.load_state_dict(theirs.state_dict())
    assert any(isinstance(module, pyg.SAGEConv) for module in ours.modules())
    torch.testing.assert_close(ours(x, indices), theirs(x, indices))


def test_the_example_in_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "pyg.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["layer"].att_src.grad.abs().sum() > 0
