"""Layers of graph neural networks."""

import torch
from inputs import degrees, graph, ints, popular, rand, scatter_softmax, scatter_sum
from job import BF16_TOLERANCE, Job, Scale, job, pytorch
from torch import Tensor


@job
def pna(n: Scale) -> Job:
    """Principal neighbourhood aggregation: four aggregators of the same messages, side by side."""
    text = """
    kernel pna(A: csr[V, V], X: f32[V, F]) -> (Y: f32[V, 4, F]) {
      let mu[i, f] = mean(X[j, f] for j in A[i, :])
      let square[i, f] = mean(X[j, f] * X[j, f] for j in A[i, :])
      Y[i, 0, f] = mu[i, f]
      Y[i, 1, f] = min(X[j, f] for j in A[i, :], empty = 0)
      Y[i, 2, f] = max(X[j, f] for j in A[i, :], empty = 0)
      Y[i, 3, f] = sqrt(max(square[i, f] - mu[i, f] * mu[i, f], 0) + 0.00001)
    }"""
    row, col, a = graph(v := n(100_000), n(1_000_000))
    x = rand(v, 75)

    def peer(x: Tensor) -> Tensor:
        messages, count = x[col], degrees(row, v)
        mean, square = (scatter_sum(terms, row, v) / count for terms in (messages, messages * messages))
        index, zeros = row[:, None].expand_as(messages), torch.zeros_like(x)
        low, high = (
            zeros.scatter_reduce(0, index, messages, how, include_self=False) for how in ("amin", "amax")
        )
        return torch.stack([mean, low, high, ((square - mean * mean).relu() + 1e-5).sqrt()], 1)

    return Job(text, {"A": a, "X": x}, pytorch(peer, x), ("A",))


@job
def gated_convolution(n: Scale) -> Job:
    """GatedGCN on a new batch of graphs. It updates the features of the edges too."""
    text = """
    kernel gated_convolution(A: csr[V, V], C: f32[F] like A, D: f32[V, F], E: f32[V, F], B: f32[V, F]) -> (
        Y: f32[V, F], edge: f32[F] like A) {
      edge[i, j, f] = C[i, j, f] + D[i, f] + E[j, f]
      let gate[i, j, f] = 1 / (1 + exp(-edge[i, j, f]))
      let total[i, f] = sum(gate[i, j, f] for j in A[i, :])
      Y[i, f] = sum(gate[i, j, f] * B[j, f] for j in A[i, :]) / (total[i, f] + 0.000001)
    }"""
    row, col, a = graph(v := n(60_000), n(500_000))
    c, d, e, b = rand(len(row), 70), rand(v, 70), rand(v, 70), rand(v, 70)

    def peer(c: Tensor, d: Tensor, e: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        edge = c + d[row] + e[col]
        gate = edge.sigmoid()
        return scatter_sum(gate * b[col], row, v) / (scatter_sum(gate, row, v) + 1e-6), edge

    return Job(text, {"A": a, "C": c, "D": d, "E": e, "B": b}, pytorch(peer, c, d, e, b), None)


@job
def edge_softmax(n: Scale) -> Job:
    """Attention coefficients, kept for each edge and head."""
    text = """
    kernel edge_softmax(A: csr[V, V], score: f32[H] like A) -> (share: f32[H] like A) {
      let peak[i, h] = max(score[i, j, h] for j in A[i, :])
      let total[i, h] = sum(exp(score[i, j, h] - peak[i, h]) for j in A[i, :])
      share[i, j, h] = exp(score[i, j, h] - peak[i, h]) / total[i, h]
    }"""
    row, _, a = graph(v := n(250_000), n(4_000_000))
    score = rand(len(row), 6)
    return Job(text, {"A": a, "score": score}, pytorch(lambda s: scatter_softmax(s, row, v), score), ("A",))


@job
def edge_convolution(n: Scale) -> Job:
    """DGCNN's EdgeConv after its two linear maps. The nearest neighbours are found anew for each layer."""
    text = """
    kernel edge_convolution(near: i64[B, P, K], theta: bf16[B, P, F], phi: bf16[B, P, F]) -> (
        Y: bf16[B, P, F]) {
      let z[b, p, k, f] = theta[b, near[b, p, k], f] - theta[b, p, f] + phi[b, p, f]
      Y[b, p, f] = max(max(z[b, p, k, f], 0.2 * z[b, p, k, f]) for k in 0..K)
    }"""
    clouds, points = n(64), n(2048)
    near, cloud = ints(points, clouds, points, 20), torch.arange(clouds)[:, None, None]
    theta, phi = (rand(clouds, points, 64, dtype=torch.bfloat16) for _ in range(2))

    def peer(theta: Tensor, phi: Tensor) -> Tensor:
        return torch.nn.functional.leaky_relu(theta[cloud, near] + (phi - theta)[:, :, None], 0.2).amax(2)

    return Job(
        text, {"near": near, "theta": theta, "phi": phi}, pytorch(peer, theta, phi), None, BF16_TOLERANCE
    )


@job
def relational_messages(n: Scale) -> Job:
    """CompGCN on the triples of a knowledge graph."""
    text = """
    kernel relational_messages(head: i64[E], kind: i64[E], tail: i64[E], norm: f32[E], X: f32[V, F],
                               relation: f32[R, F]) -> (Y: f32[V, F]) {
      for e in 0..E {
        for f in 0..F {
          Y[tail[e], f] += norm[e] * X[head[e], f] * relation[kind[e], f]
        }
      }
    }"""
    v, edges, kinds = n(40_000), n(600_000), 474
    head, kind, tail = popular(v, edges), popular(kinds, edges), popular(v, edges)
    norm, x, relation = torch.rand(edges), rand(v, 100), rand(kinds, 100)
    peers = pytorch(
        lambda x, relation: scatter_sum(norm[:, None] * x[head] * relation[kind], tail, v), x, relation
    )
    inputs = {"head": head, "kind": kind, "tail": tail, "norm": norm, "X": x, "relation": relation}
    return Job(text, inputs, peers, ("head", "kind", "tail"))
