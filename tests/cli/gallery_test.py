"""Each kernel in docs/gallery.md gives what NumPy does.

A reference has its kernel's name. It makes the inputs, and gives them with the outputs to expect.
"""

import re

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.csgraph
from command import EXAMPLES, sparloom
from scipy.special import softmax

PAGE = (EXAMPLES.parent / "docs/gallery.md").read_text()
BLOCKS = re.findall(r"^```\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)
KERNELS = {re.search(r"^kernel (\w+)", text, re.MULTILINE)[1]: text for text in BLOCKS}
REFERENCES = {}
N = 40


def reference(function):
    REFERENCES[function.__name__] = function
    return function


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def mask(rng):
    """Row 0 and column 1 are empty, row 2 is nearly full, and the diagonal is empty."""
    edges = rng.random((N, N)) < 0.1
    edges[2] = True
    edges[0] = edges[:, 1] = False
    np.fill_diagonal(edges, False)
    return edges


def csr(dense, dtype=np.float32):
    return scipy.sparse.csr_array(dense.astype(dtype))


def attend(query, keys, values):
    if len(keys) == 0:
        return np.zeros_like(query)
    return softmax(keys @ query / np.sqrt(len(query))) @ values


def dominant(rng):
    """Symmetric, with a diagonal that outweighs the rest of its row."""
    half = mask(rng) * rng.random((N, N))
    return np.diag((half + half.T).sum(1) + 1) - half - half.T


@reference
def aggregate(rng):
    a, x = mask(rng), normal(rng, N, 5)
    groups = [x[row] if row.any() else np.zeros((1, 5)) for row in a]
    return {"A": csr(a), "X": x}, {"Y": [[each.mean(0), each.max(0), each.std(0)] for each in groups]}


@reference
def edge_softmax(rng):
    a = csr(mask(rng))
    score = 50 * normal(rng, a.nnz, 3)
    rows = [softmax(row, axis=0) for row in np.split(score, a.indptr[1:-1]) if len(row)]
    return {"A": a, "score": score}, {"share": np.concatenate(rows)}


@reference
def pagerank_step(rng):
    a, rank = mask(rng), softmax(normal(rng, N))
    links = np.where(a.any(0), a, 1)
    moved = links / links.sum(0) @ rank
    return {"A": csr(a), "rank": rank, "damping": 0.85}, {"next": 0.15 / N + 0.85 * moved}


@reference
def shortest_paths(rng):
    a = csr(mask(rng) * rng.random((N, N)))
    return {"A": a, "source": 5}, {"distance": scipy.sparse.csgraph.dijkstra(a.T, indices=5)}


@reference
def triangles(rng):
    half = mask(rng)
    a = (half | half.T).astype(np.float32)
    return {"A": csr(a)}, {"count": np.diag(a @ a @ a) / 2}


@reference
def masked_attention(rng):
    a, (q, k, v) = mask(rng), normal(rng, 3, N, 2, 8)
    o = [[attend(q[i, h], k[a[i], h], v[a[i], h]) for h in range(2)] for i in range(N)]
    return {"A": csr(a), "Q": q, "K": k, "V": v}, {"O": o}


@reference
def packed_attention(rng):
    start, (q, k, v) = np.repeat(np.int32([0, 1, 30]), [1, 29, 10]), normal(rng, 3, N, 8)
    o = [attend(q[i], k[first : i + 1], v[first : i + 1]) for i, first in enumerate(start)]
    return {"start": start, "Q": q, "K": k, "V": v}, {"O": o}


@reference
def paged_decode(rng):
    q, (k, v) = normal(rng, 3, 8), normal(rng, 2, 9, 16, 8).astype(np.float16)
    pages, length = rng.permutation(9).reshape(3, 3).astype(np.int32), np.int32([48, 1, 21])
    keys, values = k[pages].reshape(3, 48, 8), v[pages].reshape(3, 48, 8)
    o = [attend(q[b], keys[b, :count], values[b, :count]) for b, count in enumerate(length)]
    return {"q": q, "K": k, "V": v, "pages": pages, "length": length}, {"o": o}


@reference
def route(rng):
    logits = normal(rng, N, 6)
    expert, gate = logits.argmax(1), softmax(logits, axis=1).max(1)
    return {"logits": logits}, {"expert": expert, "gate": gate, "load": np.bincount(expert, minlength=6)}


@reference
def apply_experts(rng):
    load, token = np.array([35, 0, 7]), rng.integers(N, size=42)
    x, w = normal(rng, N, 9), normal(rng, 3, 9, 6)
    y = np.einsum("sk,skn->sn", x[token], np.repeat(w, load, axis=0))
    return {"load": load, "token": token, "X": x, "W": w}, {"Y": y.ravel()}


@reference
def combine(rng):
    token, gate, y, x = rng.integers(N, size=80), normal(rng, 80), normal(rng, 80, 6), normal(rng, N, 6)
    combined = x.copy()
    np.add.at(combined, token, gate[:, None] * y)
    return {"token": token, "gate": gate, "Y": y, "X": x}, {"X": combined}


@reference
def weighted_bags(rng):
    at, ids = np.array([0, 3, 3, 90, 100]), rng.integers(N, size=100)
    weight, table = normal(rng, 100), normal(rng, N, 6)
    y = [weight[bag] @ table[ids[bag]] for bag in map(slice, at, at[1:])]
    return {"at": at, "ids": ids, "weight": weight, "table": table}, {"y": y}


@reference
def factorization_machine(rng):
    x, w, v = mask(rng) * normal(rng, N, N), normal(rng, N), normal(rng, N, 4)
    pairs = np.einsum("bf,fg,bg->b", x, np.triu(v @ v.T, 1), x)
    return {"X": csr(x), "w": w, "V": v}, {"y": x @ w + pairs}


@reference
def adagrad(rng):
    rows, g, w, state = rng.integers(N, size=90), normal(rng, 90, 6), normal(rng, N, 6), normal(rng, N) ** 2
    new_w, new_state = w.copy(), state.copy()
    for row, slope in zip(rows, g, strict=True):
        new_state[row] += np.mean(slope**2)
        new_w[row] -= 0.1 * slope / np.sqrt(new_state[row] + 1e-8)
    return {"rows": rows, "G": g, "rate": 0.1, "W": w, "state": state}, {"W": new_w, "state": new_state}


@reference
def jacobi(rng):
    a, b, x = dominant(rng), rng.random(N), np.zeros(N)
    for _ in range(5):
        x = x + (b - a @ x) / a.diagonal()
    return {"A": csr(a, np.float64), "b": b, "sweeps": 5}, {"x": x}


@reference
def conjugate_gradient(rng):
    a, b = dominant(rng), rng.random(N)
    return {"A": csr(a, np.float64), "b": b, "tolerance": 1e-11}, {"x": np.linalg.solve(a, b)}


@reference
def element_operator(rng):
    nodes, k, u = rng.integers(N, size=(30, 4), dtype=np.int32), rng.random((30, 4, 4)), rng.random(N)
    y = np.bincount(nodes.ravel(), np.einsum("eab,eb->ea", k, u[nodes]).ravel(), N)
    return {"nodes": nodes, "K": k, "u": u}, {"y": y}


@reference
def lennard_jones(rng):
    near, x = csr(mask(rng)), 6 * rng.random((N, 3))
    i, j = near.nonzero()
    r = np.linalg.norm(x[i] - x[j], axis=1, keepdims=True)
    force = np.zeros((N, 3))
    np.add.at(force, i, (48 / r**13 - 24 / r**7) * (x[i] - x[j]) / r)
    return {"near": near, "x": x}, {"force": force}


@reference
def deposit(rng):
    x, charge, grid = 6 * normal(rng, N, 2), normal(rng, N), normal(rng, 5, 7)

    def hats(positions, cells):
        gap = (positions[:, None] - np.arange(cells)) % cells
        return np.maximum(0, 1 - np.minimum(gap, cells - gap))

    added = np.einsum("p,ph,pw->hw", charge, hats(x[:, 0], 5), hats(x[:, 1], 7))
    return {"x": x, "charge": charge, "grid": grid}, {"grid": grid + added}


@reference
def diffuse(rng):
    u = first = normal(rng, 9, 12)
    for _ in range(3):
        edged = np.pad(u, 1, "edge")
        u = u + 0.2 * (edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:] - 4 * u)
    return {"rate": 0.2, "steps": 3, "u": first}, {"u": u}


def saved(name, value):
    """As an input of the command."""
    if np.isscalar(value):
        return f"{name}={value}"
    if scipy.sparse.issparse(value):
        scipy.sparse.save_npz(name, value)
        return f"{name}={name}.npz"
    np.save(name, value)
    return f"{name}={name}.npy"


def test_the_page_and_the_references_have_the_same_kernels():
    assert list(KERNELS) == list(REFERENCES)
    assert len(KERNELS) == len(BLOCKS)


@pytest.mark.parametrize("way", [[], ["--no-plan"]], ids=["planned", "direct"])
@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_gives_what_numpy_does(name, target, way):
    inputs, expected = REFERENCES[name](np.random.default_rng(0))
    words = [saved(*each) for each in inputs.items()]
    for output in expected:
        words += ["-o", f"{output}=new_{output}.npy"]
    sparloom("run", "-e", KERNELS[name], "--target", target, *way, *words)
    for output, right in expected.items():
        got = np.load(f"new_{output}.npy")
        tolerance = 1e-9 if got.dtype == np.float64 else 1e-4
        assert got.shape == np.shape(right)
        np.testing.assert_allclose(got, right, rtol=tolerance, atol=tolerance / 10, err_msg=output)
