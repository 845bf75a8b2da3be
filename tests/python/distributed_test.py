"""sparloom.distributed on loopback, against one process. These tests skip without PyTorch."""

import contextlib
import copy
import datetime
import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from unittest import mock

import pytest

import sparloom

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

import torch.distributed as dist  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from sparloom import distributed  # noqa: E402

EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENCE = datetime.timedelta(seconds=120)
SPMM = "kernel spmm(A: csr<f64>[M, K], X: f64[K, F]) -> (Y: f64[M, F]) { Y[i, f] = A[i, j] * X[j, f] }"

# ---- Ranks


def join(store, rank, count, backend):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", SPARLOOM_NUM_THREADS="1")
    torch.set_num_threads(1)
    dist.init_process_group(backend, f"file://{store}", PATIENCE, count, rank)


def run_on_last(count, timeout, pickled):
    """The last ranks, so that their numbers in the group are not those in the world."""
    members = range(dist.get_world_size() - count, dist.get_world_size())
    group = dist.new_group(list(members), timeout)
    function, arguments = pickle.loads(pickled)
    return pickle.dumps(function(group, *arguments)) if dist.get_rank() in members else None


class World:
    def __init__(self, folder, count, backend="gloo"):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch"])
        self.ranks = [
            ProcessPoolExecutor(1, context, join, (folder / "store", rank, count, backend))
            for rank in range(count)
        ]

    def start(self, count, function, *arguments, timeout=PATIENCE):
        pickled = pickle.dumps((function, arguments))
        return [rank.submit(run_on_last, count, timeout, pickled) for rank in self.ranks][-count:]

    def run(self, count, function, *arguments, **options):
        """What `function(group, *arguments)` gives on each of that many ranks."""
        return [pickle.loads(each.result()) for each in self.start(count, function, *arguments, **options)]

    def close(self):
        for rank in self.ranks:
            rank.shutdown()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with contextlib.closing(World(tmp_path_factory.mktemp("world"), 4)) as ranks:
        yield ranks


def error_of(function, *arguments, **named):
    with pytest.raises(sparloom.Error) as caught:
        function(*arguments, **named)
    return str(caught.value)


# ---- Graphs


def random_edges(height, width, count=150):
    """In no order, with repeats and with empty rows."""
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(height, (count,), generator=generator)
    return rows - (rows % 7 == 3).long(), torch.randint(width, (count,), generator=generator), (height, width)


def mesh_edges(side):
    ids = torch.arange(side * side).view(side, side)
    first = torch.cat([ids[:-1].flatten(), ids[:, :-1].flatten()])
    second = torch.cat([ids[1:].flatten(), ids[:, 1:].flatten()])
    return torch.cat([first, second]), torch.cat([second, first]), (side * side, side * side)


def share(group, per_edge):
    return per_edge[group.rank() :: group.size()]


def split(group, edges, values=None, owners=None, column_owners=None):
    own_rows, own_columns = (
        None if each is None else (each == group.rank()).nonzero()[:, 0] for each in (owners, column_owners)
    )
    return distributed.split(
        *(share(group, each) for each in edges[:2]),
        edges[2],
        None if values is None else share(group, values),
        own_rows=own_rows,
        own_columns=own_columns,
        group=group,
    )


def ones(*shape):
    return torch.ones(shape, dtype=torch.float64)


# ---- Results and gradients

# A layout has a letter for each axis: r for rows, c for columns, e for entries, and else the extent.
CASES = {
    "sum over entries": (SPMM, {"A": "e", "X": "c3"}, ["r3"]),
    "for each entry": (
        """kernel k(A: csc[M, K], X: f64[M, F], Z: f64[F, K], W: f64[H, F], E: f64[H] like A)
                   -> (S: f64[H] like A) {
          S[i, j, h] = E[i, j, h] * X[i, f] * Z[f, j] * W[h, f]
        }""",
        {"X": "r3", "Z": "3c", "W": "23", "E": "e2"},
        ["e2"],
    ),
    "by row and by column": (
        """kernel k<T>(A: coo[V, V], X: T[B, V, F], W: T[F, G], slope: T) -> (Y: T[B, V, G], n: i32[V]) {
          let z[b, v, g] = sum(X[b, v, f] * W[f, g] for f)
          temp score: T[B] like A
          score[i, j, b] = slope * tanh(sum(z[b, i, g] * z[b, j, g] for g))
          let total[i, b] = logsumexp(score[i, j, b] for j in A[i, :])
          Y[b, i, g] = z[b, i, g] + sum(exp(score[i, j, b] - total[i, b]) * z[b, j, g] for j in A[i, :])
          n[i] = sum(1 for j in A[i, :])
        }""",
        {"X": "2c3", "W": "32", "slope": 0.5},
        ["2r2", "r"],
    ),
    "numbers of the whole": (
        """kernel k(A: csr[V, V], x: f64[V], T: f64[3]) -> (y: f64[V], best: i64[V]) {
          for i in 0..V {
            local total: f64 = T[i % 3]
            for j in A[i, :] { if j < i and not j == 4 { total += x[j] * j } else { total -= x[i] / V } }
            y[i] = max(total, -inf)
          }
          best[i] = argmax(floor(x[j]) for j in A[i, :] if j != i, empty = -7)
        }""",
        {"x": "c", "T": "3"},
        ["r", "r"],
    ),
}


def own_share(matrix, places_of_edges, layout, whole):
    places = {"r": matrix.own_rows, "c": matrix.own_columns, "e": places_of_edges}
    for axis, letter in enumerate(layout):
        if letter in places:
            return whole.index_select(axis, places[letter])
    return whole.clone()


def differentiated(call, inputs, slopes):
    learned = {name: each.requires_grad_() for name, each in inputs.items() if torch.is_tensor(each)}
    outputs = call(**inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    loss = sum((each * slope).sum() for each, slope in zip(outputs, slopes, strict=True))
    return [each.detach() for each in outputs], torch.autograd.grad(loss, list(learned.values()))


def in_one_process(text, edges, inputs, slopes):
    rows, columns, shape = edges
    kernel = sparloom.compile(text.replace("csr<f64>", "coo<f64>"))

    def call(A=None, **others):
        with_values = sparloom._sparse.Matrix(sparloom._sparse.COO, *shape, rows, columns, A)
        if A is None:
            return kernel(A=sparloom.pattern(*edges), **others)
        return kernel.plan(A=with_values._replace(values=A.detach()), **others)(A=A, **others)

    return differentiated(call, inputs, slopes)


def compare_on_rank(group, case, edges, partition, inputs, slopes, expected, device):
    text, layouts, output_layouts = case
    edges = (edges[0].to(device), edges[1].to(device), edges[2])
    matrix = split(group, edges, None, *partition)
    places = matrix.move(share(group, torch.arange(len(edges[0]), device=device)))
    torch.testing.assert_close(matrix.edges(), (edges[0][places], edges[1][places]))

    def own(layouts, tensors):
        return [
            own_share(matrix, places, layout, each.detach().to(device)) if torch.is_tensor(each) else each
            for layout, each in zip(layouts, tensors, strict=True)
        ]

    def call(A=None, **others):
        matrix.values = A
        return kernel(A=matrix, **others)

    kernel = distributed.Kernel(sparloom.compile(text))
    own_inputs = dict(zip(inputs, own(layouts.values(), inputs.values()), strict=True))
    outputs, gradients = differentiated(call, own_inputs, own(output_layouts, slopes))
    matrix.check()
    torch.testing.assert_close(outputs, own(output_layouts, expected[0]))
    learned_layouts = [each for each in layouts.values() if isinstance(each, str)]
    torch.testing.assert_close(list(gradients), own(learned_layouts, expected[1]))
    return len(matrix.own_rows), len(places)


def compare(world, count, case, edges, *partition, device="cpu"):
    torch.manual_seed(0)
    extents = {"r": edges[2][0], "c": edges[2][1], "e": len(edges[0])}

    def made(layout):
        if not isinstance(layout, str):
            return layout
        return torch.randn([int(extents.get(letter, letter)) for letter in layout], dtype=torch.float64)

    inputs, slopes = {name: made(each) for name, each in case[1].items()}, list(map(made, case[2]))
    expected = in_one_process(case[0], edges, inputs, slopes)
    return world.run(count, compare_on_rank, case, edges, partition, inputs, slopes, expected, device)


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_are_those_of_one_process(world, name):
    is_square = "[V, V]" in CASES[name][0]
    owners = torch.randint(2, (40,), generator=torch.Generator().manual_seed(1))
    compare(world, 2, CASES[name], random_edges(40, 40 if is_square else 23), owners)


@pytest.mark.parametrize("name", ["sum over entries", "for each entry"])
def test_a_rank_may_have_a_boundary_on_each_side(world, name):
    compare(world, 4, CASES[name], mesh_edges(16))


def test_rows_are_split_by_entries(world):
    rows, columns, shape = mesh_edges(8)
    hubs = torch.arange(4).repeat(40)
    edges = torch.cat([rows, hubs]), torch.cat([columns, torch.arange(160) % 64]), shape
    (few_rows, entries), (many_rows, other_entries) = compare(world, 2, CASES["sum over entries"], edges)
    assert 3 * few_rows < many_rows
    assert abs(few_rows + entries - many_rows - other_entries) <= 5


def test_ranks_may_have_no_rows_no_columns_or_no_edges(world):
    edges = torch.tensor([0, 0, 2]), torch.tensor([1, 4, 4]), (4, 5)
    partition = torch.tensor([0, 2, 0, 2]), torch.tensor([3, 3, 3, 3, 2])
    assert compare(world, 4, CASES["for each entry"], edges, *partition) == [(2, 3), (0, 0), (2, 0), (0, 0)]


def test_nccl_runs_with_one_rank(tmp_path):
    if not torch.cuda.is_available() or not dist.is_nccl_available():
        pytest.skip("PyTorch has no GPU, or no NCCL")
    with contextlib.closing(World(tmp_path, 1, "nccl")) as alone:
        compare(alone, 1, CASES["by row and by column"], random_edges(40, 40), device="cuda")


def other_types_and_inouts(group, text, edges, inputs):
    matrix = split(group, edges)
    own = {name: each[matrix.own_rows] for name, each in inputs.items()}
    kernel = copy.deepcopy(distributed.Kernel(sparloom.compile(text)))
    with torch.inference_mode():
        return kernel(A=matrix, R=2, **own), own["y"]


def test_narrow_types_inouts_and_sizes_given_by_name(world):
    text = """kernel k(A: csr[V, V], x: bf16[V], on: bool[V], q: u8[V, 3], inout y: f32[V])
              -> (n: i16[V, R]) {
      y[i] = 2 * y[i] + max(x[j] ** 2 for j in A[i, :] if on[j], empty = 0.1)
      n[i, r] = sum(i32(q[j, wrap(r - 1)]) << 1 for j in A[i, :])
    }"""
    torch.manual_seed(0)
    edges, x, q = random_edges(40, 40), torch.randn(40).bfloat16(), torch.randint(256, (40, 3)).byte()
    inputs = {"x": x, "on": torch.rand(40) < 0.6, "q": q, "y": torch.randn(40)}
    counts, ys = zip(*world.run(2, other_types_and_inouts, text, edges, inputs), strict=True)
    assert torch.equal(torch.cat(counts), sparloom.compile(text)(A=sparloom.pattern(*edges), R=2, **inputs))
    assert torch.equal(torch.cat(ys), inputs["y"])


def outputs_on_rank(group, text, edges, inputs):
    matrix = split(group, edges)
    own = {name: each[matrix.own_rows] for name, each in inputs.items()}
    return distributed.Kernel(sparloom.compile(text))(A=matrix, **own)


def test_an_integer_wraps_where_it_is_stored_and_saturates_where_it_is_cast(world):
    text = """kernel k(A: csr[V, V], q: u8[V], w: i64[V], s: i8[V])
              -> (a: u8[V], b: i8[V], c: i32[V], d: u8[V], e: i16[V], f: i64[V]) {
      a[i] = sum(q[j] for j in A[i, :])
      b[i] = max(q[j] for j in A[i, :])
      for i in 0..V { for j in A[i, :] { c[i] += w[j] } }
      d[i] = u8(sum(q[j] for j in A[i, :]))
      e[i] = -5
      for i in 0..V { for j in A[i, :] { e[i] max= w[j] } }
      f[i] = ceil_div(s[i], -1)
    }"""
    torch.manual_seed(0)
    edges, limits = random_edges(40, 40), torch.iinfo(torch.int64)
    inputs = {
        "q": torch.randint(256, (40,)).byte(),
        "w": torch.cat([torch.tensor([limits.min, limits.max]), torch.randint(-(2**40), 2**40, (38,))]),
        "s": torch.arange(-128, -88).char(),
    }
    got = list(map(torch.cat, zip(*world.run(2, outputs_on_rank, text, edges, inputs), strict=True)))
    torch.testing.assert_close(got, list(sparloom.compile(text)(A=sparloom.pattern(*edges), **inputs)))
    sums = torch.zeros(40, dtype=torch.int64).index_add(0, edges[0], inputs["q"].long()[edges[1]])
    assert torch.equal(got[0].long(), sums % 256) and torch.equal(got[3].long(), sums.clamp(max=255))


def gradient_of_weight(group, sum_gradients):
    text = """kernel k(A: csr[V, V], x: f64[V], w: f64[]) -> (y: f64[V]) {
      y[i] = w[] * sum(x[j] for j in A[i, :]) / sum(x[j] for j in A[i, :])
    }"""
    kernel = distributed.Kernel(sparloom.compile(text), sum_gradients=sum_gradients)
    matrix, w = split(group, mesh_edges(4), None, torch.arange(16) // 6), ones().requires_grad_()
    checkpoint(kernel, A=matrix, x=ones(len(matrix.own_rows)), w=w, use_reentrant=False).sum().backward()
    return w.grad.item()


def test_a_weights_gradient_is_summed_or_left_and_sees_only_real_rows(world):
    assert world.run(4, gradient_of_weight, True) == [16, 16, 16, 16]
    assert world.run(4, gradient_of_weight, False) == [6, 6, 4, 0]


def gradients_after_a_change(group):
    edges, kernel = mesh_edges(12), distributed.Kernel(sparloom.compile(SPMM))
    matrix, x = split(group, edges, ones(len(edges[0]))), ones(72, 3).requires_grad_()
    features = x.clone()
    loss = kernel(A=matrix, X=features).sum()
    features.zero_()
    total = torch.autograd.grad(loss, x)[0].sum().item()
    loss = kernel(A=matrix, X=x).sum()
    matrix.values.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    return total


def test_only_an_input_that_the_gradient_reads_must_stay_as_it_is(world):
    assert world.run(2, gradients_after_a_change) == [3 * 264] * 2


# ---- Training


def losses_of_gat(attend, features, labels, vertices, sum_over_ranks):
    torch.manual_seed(1)
    weights = [(0.3 * torch.randn(shape)).requires_grad_() for shape in [(8, 8), (2, 4), (2, 4)] * 2]
    optimizer, losses = torch.optim.SGD(weights, lr=0.5, momentum=0.8), []
    for _ in range(12):
        hidden = features
        for dense, left, right in weights[:3], weights[3:]:
            x = (hidden.tanh() @ dense).view(-1, 2, 4)
            hidden = attend(left=(x * left).sum(2), right=(x * right).sum(2), X=x).flatten(1)
        loss = torch.nn.functional.cross_entropy(hidden, labels, reduction="sum") / vertices
        optimizer.zero_grad()
        loss.backward()
        for each in weights:
            sum_over_ranks(each.grad)
        optimizer.step()
        sum_over_ranks(loss := loss.detach())
        losses.append(loss.item())
    return losses


def train_on_rank(group, edges, features, labels):
    gat, matrix = distributed.Kernel(sparloom.load(EXAMPLES / "gat.loom")), split(group, edges)
    return losses_of_gat(
        lambda **arguments: gat(A=matrix, **arguments),
        features[matrix.own_rows],
        labels[matrix.own_rows],
        len(labels),
        lambda tensor: dist.all_reduce(tensor, group=group),
    )


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_gat_follows_the_loss_curve_of_one_process(world, count):
    torch.manual_seed(0)
    edges, labels = mesh_edges(12), torch.arange(144) // 36
    features = torch.randn(144, 8) + torch.eye(8)[labels]
    gat, pattern = sparloom.load(EXAMPLES / "gat.loom"), sparloom.pattern(*edges)
    expected = losses_of_gat(lambda **others: gat(A=pattern, **others), features, labels, 144, lambda _: None)
    assert expected[-1] < 0.7 * expected[0]
    for losses in world.run(count, train_on_rank, edges, features, labels):
        assert losses == pytest.approx(expected, rel=1e-5)


def test_the_example_runs_under_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    where = ["--master-addr=127.0.0.1", f"--master-port={port}", "--nproc-per-node=2"]
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *where, EXAMPLES / "distributed_gat.py"],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        check=True,
    )


# ---- What is sent, and when


def events_of_a_step(group, edges, text=SPMM):
    """The bytes of each exchange, and the rows of each run."""
    matrix, kernel = split(group, edges, ones(len(edges[0]))), distributed.Kernel(sparloom.compile(text))
    has_sent = threading.Event()
    events, exchange, run = [], dist.all_to_all_single, sparloom.Plan._run

    def watched_exchange(received, sent, *arguments, **named):
        if sent.dtype != torch.uint8:  # an agreement
            return exchange(received, sent, *arguments, **named)
        events.append(("send", sent.nbytes))
        has_sent.set()
        work = exchange(received, sent, *arguments, **named)
        return mock.Mock(wait=lambda: (events.append("wait"), work.wait()))

    def watched_run(plan, arguments):
        assert has_sent.wait(60)  # Another thread may start the exchange, while the first run lasts.
        events.append(("run", plan._fixed["A"].rows))
        return run(plan, arguments)

    with (
        mock.patch.object(dist, "all_to_all_single", watched_exchange),
        mock.patch.object(sparloom.Plan, "_run", watched_run),
    ):
        kernel(A=matrix, X=ones(len(matrix.own_rows), 3).requires_grad_()).sum().backward()
    return events[:4], events[4:], matrix.rows_sent


@pytest.mark.parametrize(
    ("text", "inner"), [(SPMM, 72), (SPMM.replace("A[i, j] * X[j, f]", "max(X[j, f] for j in A[i, :])"), 60)]
)
def test_only_the_boundary_is_sent_and_the_inner_rows_run_meanwhile(world, text, inner):
    results = world.run(2, events_of_a_step, mesh_edges(12), text)
    for rank, (forward, backward, rows_sent) in enumerate(results):
        assert forward == [("send", 12 * 3 * 8), ("run", inner), "wait", ("run", 12)]
        assert backward == [("run", 12), ("send", 12 * 3 * 8), ("run", inner), "wait"]
        assert rows_sent == [(0, 12), (12, 0)][rank]


def test_a_sum_takes_its_own_columns_first_where_no_row_is_inner(world):
    edges = torch.arange(6).repeat_interleave(2), torch.tensor([0, 5]).repeat(6), (6, 6)
    for forward, _, _ in world.run(2, events_of_a_step, edges):
        assert forward[:3] == [("send", 3 * 8), ("run", 3), "wait"]


@pytest.mark.parametrize(
    ("body", "is_additive"),
    [
        ("for i in 0..M { for j in A[i, :] { y[i] -= exp(x[j]) } }", True),
        ("for i in 0..M { for j in A[i, :] { y[i] = x[j] } }", False),
        ("y[i] = 1 + sum(x[j] for j in A[i, :])", False),
        ("y[i] = mean(x[j] for j in A[i, :])", False),
        ("y[i] = sum(x[j] for j in A[i, :], empty = 1)", False),
        ("y[i] = sum(x[j] / sum(x[k] for k in A[i, :]) for j in A[i, :])", False),
        ("y[i] = sum(x[j] for j in A[i, :])\ny[i] *= sum(x[j] for j in A[i, :])", False),
    ],
)
def test_only_a_plain_sum_is_taken_in_two_halves(body, is_additive):
    kernel = sparloom.compile(f"kernel k(A: csr[M, K], x: f32[K]) -> (y: f32[M]) {{ {body} }}")
    assert distributed._local.LocalKernel(kernel).is_additive == is_additive


# ---- Refusals

SQUARE = "A: csr<f32>[V, V], x: f32[V], at: i64[V], T: f32[N]) -> (y: f32[V]"
OBLONG = "A: csr<f32>[M, K], x: f32[M]) -> (y: f32[M]"


@pytest.mark.parametrize(
    ("signature", "body", "reason"),
    [
        (SQUARE, "y[j] = A[i, j] * x[i]", "walks a column of 'A'"),
        (SQUARE, "for i in 0..V { for j in A[i, :] { y[j] += x[i] } }", "scatters into 'y' by column"),
        (SQUARE, "y[i] = x[i] / sum(x[k] for k)", "axis 0 of 'x' is split"),
        (SQUARE, "let n = sum(sum(A[i, j] for j) for i)\ny[i] = n", "reduction over rows"),
        (SQUARE, "local n: f32\nfor i in 0..V { n += x[i]; y[i] = n }", "every row writes 'n'"),
        (SQUARE, "temp n: f32[N]\nn[at[i]] += x[i]\ny[i] = n[0]", "every row writes 'n'"),
        (SQUARE, "y[i] = sum(sum(x[k] for k in A[j, :]) for j in A[i, :])", "other than its own"),
        (SQUARE, "y[i] = sum(x[j] for j in A[at[i], :])", "other than its own"),
        (SQUARE, "temp z: f32[V]\nz[v] = exp(x[v])\ny[i] = A[i, j] * z[j]", "computes 'z' and gathers it"),
        (SQUARE, "y[i] = x[i]\ny[i] = A[i, j] * y[j]", "and gathers it"),
        (SQUARE, "y[i] = sum(x[at[j]] for j in A[i, :])", "axis 0 of 'x' is split"),
        (SQUARE, "y[i] = x[wrap(i + 1)]", "axis 0 of 'x' is split"),
        (SQUARE, "for i in 1..V { y[i] = 1 }", "axis 0 of 'y' is split"),
        (SQUARE, "y[i] = sum(T[j] for j in A[i, :])", "axis of 'T' that is not declared"),
        (OBLONG, "y[i] = sum(x[j] for j in A[i, :])", "axis of 'x' that is not declared"),
        (OBLONG, "temp z: f32[K]\nz[k] = 1\ny[i] = A[i, j] * z[j]", "computes 'z' and gathers it"),
        (OBLONG, "for i in 0..M { local n: i64; let k = fetch_add(n[], 1); y[i] = k }", "not supported"),
        (OBLONG + ", total: f32[]", "total[] = sum(x[i] for i)", "'total', which has no axis"),
        (OBLONG + ", z: f32[K]", "z[j] = A[i, j] * x[i]", "'z', which has no axis"),
        ("D: f32[M, K], " + OBLONG, "y[i] = A[i, j] * D[i, j]", "in one axis only"),
        ("ends: i64[M + 1], " + OBLONG, "y[i] = ends[i]", "in one axis only"),
        ("B: csr[M, K], " + OBLONG, "y[i] = 1", "it has 2"),
        ("x: f32[M]) -> (y: f32[M]", "y[i] = x[i]", "it has 0"),
        ("A: csr<f32>[V, V]) -> (y: f32[V]", "y[i] = A[i, i]", "outside a walk"),
        ("A: csr[8, K]) -> (y: f32[8]", "y[i] = 1", "a size alone"),
        ("m: i64[G], R: f32[g: G, m[g]], " + OBLONG, "y[i] = R[0, 0]", "'R' is neither dense"),
    ],
)
def test_a_kernel_that_cannot_be_split_is_refused_with_the_reason(signature, body, reason):
    kernel = sparloom.compile(f"kernel k({signature}) {{\n{body}\n}}")
    with pytest.raises(sparloom.Error, match=r"<kernel>:[1-9]\d*:\d+: error: 'k' cannot be split") as caught:
        distributed.Kernel(kernel)
    assert reason in str(caught.value) and caught.value.kind == "kernel"


def test_only_the_subpackage_imports_pytorch():
    subprocess.run(
        [sys.executable, "-c", "import sparloom, sys; assert 'torch' not in sys.modules"], check=True
    )
    assert "no process group" in error_of(distributed.split, *mesh_edges(2))


def faults_of_splits(group):
    (rows, columns, shape), is_last = mesh_edges(2), group.rank() == 1

    def fault(rows=rows, shape=shape, **named):
        return error_of(distributed.split, rows, columns, shape, group=group, **named)

    return [
        fault(rows + 4 * is_last),
        fault(shape=(4, 4 + is_last)),
        fault(own_rows=torch.tensor([1, 2, 3] if is_last else [0, 1])),
        fault(own_rows=torch.tensor([3] if is_last else [0, 1])),
        fault(own_rows=torch.tensor([3, 2] if is_last else [0, 1])),
        fault(values=ones(8 - is_last)),
    ]


def test_a_fault_in_one_ranks_share_is_an_error_on_all(world):
    reasons = ["holds 4", "disagree", "1 is on 2 ranks", "2 is on 0 ranks", "must rise", "8 edges"]
    for messages in world.run(2, faults_of_splits):
        for message, reason in zip(messages, reasons, strict=True):
            assert reason in message


# ---- Failures

LOOKUP = "kernel k(A: csr[V, V], at: i64[V], T: f64[N]) -> (y: f64[V]) { y[i] = T[at[i]] }"


def faults_of_calls(group):
    edges, is_last = mesh_edges(12), group.rank() == 1
    matrix, kernel = split(group, edges, ones(len(edges[0]))), distributed.Kernel(sparloom.compile(SPMM))
    x, at = ones(72, 3), torch.full([72], 9 * is_last)
    messages = [
        error_of(kernel, A=matrix, X=ones(144, 3) if is_last else x),
        error_of(kernel, A=matrix, X=x.float() if is_last else x),
        error_of(kernel, A=matrix, X=ones(72, 3 + is_last)),
        error_of(kernel, A=matrix, X=x.clone().requires_grad_(is_last)),
        error_of(kernel, A=matrix, X=x, M=72),
        error_of(distributed.Kernel(sparloom.compile(LOOKUP)), A=matrix, at=at, T=ones(2)),
    ]
    loss = kernel(A=matrix, X=x.requires_grad_()).sum()
    messages.append(
        error_of(kernel, A=matrix, X=x) if is_last else error_of(loss.backward, retain_graph=True)
    )
    messages.append(error_of(torch.autograd.grad, loss, x, create_graph=True))
    return messages, kernel(A=matrix, X=x).sum().item()


def test_a_call_that_fails_on_one_rank_fails_on_all_and_the_next_works(world):
    reasons = [
        "only its own",
        "must hold f64",
        "X[:, 4]",
        "learned X",
        "makes it 144",
        "9",
        "backward",
        "again",
    ]
    results = world.run(2, faults_of_calls)
    for messages, total in results:
        for message, reason in zip(messages, reasons, strict=True):
            assert reason in message
        assert total == 3 * 264
    assert "rank 1 failed" in results[0][0][0] and "rank 1 failed" in results[0][0][5]


def agreements_of_calls(group):
    edges = mesh_edges(12)
    matrix, counts = split(group, edges, ones(len(edges[0]))), []
    spmm, lookup = (distributed.Kernel(sparloom.compile(text)) for text in (SPMM, LOOKUP))
    calls = [lambda width=width: spmm(A=matrix, X=ones(72, width)) for width in (3, 3, 4, 3)]
    calls += [lambda: lookup(A=matrix, at=torch.zeros(72, dtype=torch.int64), T=ones(2))] * 2
    for call in calls:
        with mock.patch.object(matrix._ranks, "_tell_all", wraps=matrix._ranks._tell_all) as agreements:
            call()
        counts.append(agreements.call_count)
    return counts, error_of(lookup, A=matrix, at=torch.full([72], 9 * group.rank()), T=ones(2))


def test_only_a_call_that_plans_or_checks_ends_with_an_agreement(world):
    for counts, message in world.run(2, agreements_of_calls):
        assert counts == [2, 1, 2, 1, 2, 2]
        assert "9" in message


def calls_after_a_lone_failure(group):
    edges = mesh_edges(12)
    matrix, kernel = split(group, edges, ones(len(edges[0]))), distributed.Kernel(sparloom.compile(SPMM))
    arguments = {"A": matrix, "X": ones(72, 3)}
    kernel(**arguments)
    if group.rank() == 0:
        assert kernel(**arguments).sum() == 3 * 264
    else:
        with (
            mock.patch.object(sparloom.Plan, "_run", side_effect=MemoryError("full")),
            pytest.raises(MemoryError),
        ):
            kernel(**arguments)
    return error_of(kernel, **arguments), kernel(**arguments).sum().item()


def test_a_rank_that_fails_alone_tells_the_others_in_the_next_call(world):
    for message, total in world.run(2, calls_after_a_lone_failure):
        assert "rank 1 failed in an earlier call with MemoryError: full" in message
        assert total == 3 * 264


def inner_run_before_the_other_calls(group, flag):
    edges = mesh_edges(12)
    matrix, kernel = split(group, edges, ones(len(edges[0]))), distributed.Kernel(sparloom.compile(SPMM))
    run, deadline = sparloom.Plan._run, time.monotonic() + 60
    while group.rank() == 1 and not flag.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    with mock.patch.object(sparloom.Plan, "_run", lambda *all: flag.touch() or run(*all)):
        return kernel(A=matrix, X=ones(72, 3)).sum().item()


def test_a_rank_runs_its_inner_rows_while_another_is_late(world, tmp_path):
    assert world.run(2, inner_run_before_the_other_calls, tmp_path / "ran") == [3 * 264] * 2


def test_a_program_may_end_right_after_a_collective(tmp_path):
    program = f"""
import sys, torch, sparloom.distributed
torch.distributed.init_process_group("gloo", "file://{tmp_path}/store", rank=0, world_size=1)
ends = torch.zeros(1, dtype=torch.int64)
matrix = sparloom.distributed.split(ends, ends, (1, 1))
sys.setswitchinterval(100)  # so that gloo's thread cannot take the GIL by itself
torch.distributed.all_to_all_single(torch.empty(10**7), torch.empty(10**7), async_op=True)
sum(range(2 * 10**7))
"""
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=120)


def call_without_last_rank(group, dies):
    edges = mesh_edges(12)
    matrix, kernel = split(group, edges, ones(len(edges[0]))), distributed.Kernel(sparloom.compile(SPMM))
    x = ones(len(matrix.own_rows), 3)
    if group.rank() < group.size() - 1:
        return error_of(kernel, A=matrix, X=x)
    if dies:
        with mock.patch.object(dist, "all_to_all_single", lambda *_, **__: os._exit(1)):
            kernel(A=matrix, X=x)


def test_a_rank_that_never_calls_gives_the_other_an_error_at_the_time_out(world):
    message, _ = world.run(2, call_without_last_rank, False, timeout=datetime.timedelta(seconds=4))
    assert "did not take part in time" in message and "Timed out" in message


def test_a_rank_that_dies_in_an_exchange_gives_the_others_an_error(tmp_path):
    with contextlib.closing(World(tmp_path, 3)) as doomed:
        *others, last = doomed.start(3, call_without_last_rank, True, timeout=datetime.timedelta(seconds=20))
        assert isinstance(last.exception(), BrokenProcessPool)
        for other in others:
            assert "another rank died" in pickle.loads(other.result())
