"""Nested reductions, ranges read from data, and patterns that change on every call."""

import torch
import torch.nn.functional as F
from inputs import csr, degrees, graph, ints, offsets_of, rand, scatter_softmax, scatter_sum
from job import BF16_TOLERANCE, Job, Scale, by_hand, job, learns, pytorch
from torch import Tensor


@job
@learns("X")
def neighbour_max(n: Scale) -> Job:
    text = """
    kernel neighbour_max(A: csr[V, V], X: f32[V, F]) -> (Y: f32[V, F]) {
      Y[i, f] = max(X[j, f] for j in A[i, :], empty = 0)
    }"""
    _, col, a = graph(v := n(170_000), n(2_300_000))
    offsets, x = a.crow_indices().long(), rand(v, 128)

    def peer(x: Tensor) -> Tensor:
        return torch.segment_reduce(x[col], "max", offsets=offsets, unsafe=True).nan_to_num(neginf=0)

    return Job(text, {"A": a, "X": x}, pytorch(peer, x), ("A",))


@job
@learns("X")
def neighbour_std(n: Scale) -> Job:
    text = """
    kernel neighbour_std(A: csr[V, V], X: f32[V, F]) -> (Y: f32[V, F]) {
      let mu[i, f] = mean(X[j, f] for j in A[i, :])
      Y[i, f] = sqrt(mean((X[j, f] - mu[i, f]) * (X[j, f] - mu[i, f]) for j in A[i, :]) + 0.00001)
    }"""
    row, col, a = graph(v := n(170_000), n(2_300_000))
    x = rand(v, 64)

    def peer(x: Tensor) -> Tensor:
        count = degrees(row, v)
        mean = scatter_sum(x[col], row, v) / count
        return (scatter_sum((x[col] - mean[row]) ** 2, row, v) / count + 1e-5).sqrt()

    return Job(text, {"A": a, "X": x}, pytorch(peer, x), ("A",))


@job
@learns("Q", "K", "X")
def graph_transformer(n: Scale) -> Job:
    text = """
    kernel graph_transformer(A: csr[V, V], Q: f32[V, H, D], K: f32[V, H, D], X: f32[V, H, D]) -> (
        Y: f32[V, H, D]) {
      let score[i, j, h] = sum(Q[i, h, c] * K[j, h, c] for c)
      let peak[i, h] = max(score[i, j, h] for j in A[i, :])
      let total[i, h] = sum(exp(score[i, j, h] - peak[i, h]) for j in A[i, :])
      Y[i, h, d] = sum(exp(score[i, j, h] - peak[i, h]) / total[i, h] * X[j, h, d] for j in A[i, :])
    }"""
    row, col, a = graph(v := n(170_000), n(2_300_000))
    q, k, x = (rand(v, 4, 32, scale=0.5) for _ in range(3))

    def peer(q: Tensor, k: Tensor, x: Tensor) -> Tensor:
        share = scatter_softmax((q[row] * k[col]).sum(-1), row, v)
        return scatter_sum(share[..., None] * x[col], row, v)

    longest_first = a.crow_indices().diff().argsort(descending=True)
    peers = pytorch(peer, q, k, x) | by_hand("edge_attention", longest_first, a, q, k, x)
    return Job(text, {"A": a, "Q": q, "K": k, "X": x}, peers, ("A",))


@job
@learns("L", "R", "w")
def gatv2(n: Scale) -> Job:
    text = """
    kernel gatv2(A: csr[V, V], L: f32[V, H, D], R: f32[V, H, D], w: f32[H, D]) -> (Y: f32[V, H, D]) {
      let z[i, j, h, c] = L[i, h, c] + R[j, h, c]
      let score[i, j, h] = sum(max(z[i, j, h, c], 0.2 * z[i, j, h, c]) * w[h, c] for c in 0..D)
      let peak[i, h] = max(score[i, j, h] for j in A[i, :])
      let total[i, h] = sum(exp(score[i, j, h] - peak[i, h]) for j in A[i, :])
      Y[i, h, d] = sum(exp(score[i, j, h] - peak[i, h]) / total[i, h] * R[j, h, d] for j in A[i, :])
    }"""
    row, col, a = graph(v := n(170_000), n(2_300_000))
    left, right, w = rand(v, 8, 16), rand(v, 8, 16), rand(8, 16, scale=0.3)

    def peer(left: Tensor, right: Tensor, w: Tensor) -> Tensor:
        share = scatter_softmax((F.leaky_relu(left[row] + right[col], 0.2) * w).sum(-1), row, v)
        return scatter_sum(share[..., None] * right[col], row, v)

    return Job(text, {"A": a, "L": left, "R": right, "w": w}, pytorch(peer, left, right, w), ("A",))


@job
def pair_forces(n: Scale) -> Job:
    text = """
    kernel pair_forces(A: csr[V, V], x: f32[V, 3]) -> (force: f32[V, 3]) {
      let s[i, j] = 1 / (sum((x[i, c] - x[j, c]) * (x[i, c] - x[j, c]) for c) + 1)
      let cube[i, j] = s[i, j] * s[i, j] * s[i, j]
      force[i, d] = sum((x[i, d] - x[j, d]) * s[i, j] * cube[i, j] * (2 * cube[i, j] - 1) for j in A[i, :])
    }"""
    v, near = n(500_000), 48
    row = torch.arange(v).repeat_interleave(near)
    col = (row + 1 + ints(min(2000, v - 1), v * near)) % v
    x = rand(v, 3)

    def peer(x: Tensor) -> Tensor:
        d = x.view(v, 1, 3) - x[col].view(v, near, 3)
        s = 1 / ((d * d).sum(-1, keepdim=True) + 1)
        return (d * s**4 * (2 * s**3 - 1)).sum(1)

    return Job(text, {"A": csr(row, col, rand(len(row)), (v, v)), "x": x}, pytorch(peer, x), ("A",))


@job
def element_operator(n: Scale) -> Job:
    text = """
    kernel element_operator(cells: i32[E, 8], K: f64[8, 8], w: f64[E], u: f64[N]) -> (y: f64[N]) {
      y[cells[e, a]] += w[e] * K[a, b] * u[cells[e, b]]
    }"""
    side = n(96)
    corner = torch.arange(side**3).view(side, side, side)[:-1, :-1, :-1].flatten()
    steps = torch.tensor([(a * side + b) * side + c for a in (0, 1) for b in (0, 1) for c in (0, 1)])
    cells = (corner[:, None] + steps).int()
    local, weight, u = (rand(*shape, dtype=torch.float64) for shape in ((8, 8), (len(cells),), (side**3,)))

    def peer(u: Tensor) -> Tensor:
        return scatter_sum((weight[:, None] * (u[cells] @ local.T)).flatten(), cells.flatten(), len(u))

    return Job(text, {"cells": cells, "K": local, "w": weight, "u": u}, pytorch(peer, u), ("cells",))


@job
@learns("B", "C")
def mttkrp(n: Scale) -> Job:
    text = """
    kernel mttkrp(i: i32[P], j: i32[P], k: i32[P], v: f32[P], B: f32[J, R], C: f32[K, R]) -> (
        A: f32[I, R]) {
      A[i[p], r] += v[p] * B[j[p], r] * C[k[p], r]
    }"""
    extents, count = (n(12_000), n(9_000), n(28_000)), n(10_000_000)
    i, j, k = (ints(extent, count).int() for extent in extents)
    i, values, b, c = i.sort().values, rand(count), rand(extents[1], 32), rand(extents[2], 32)

    def peer(b: Tensor, c: Tensor) -> Tensor:
        return scatter_sum(values[:, None] * b[j] * c[k], i, extents[0])

    inputs = {"i": i, "j": j, "k": k, "v": values, "B": b, "C": c, "I": extents[0]}
    return Job(text, inputs, pytorch(peer, b, c), ("i", "j", "k", "v"))


@job
@learns("X")
def sampled_mean(n: Scale) -> Job:
    text = """
    kernel sampled_mean(A: csr[V, S], X: f32[S, F]) -> (Y: f32[V, F]) {
      Y[i, f] = mean(X[j, f] for j in A[i, :])
    }"""
    row, col, a = graph(v := n(60_000), n(600_000), sources := n(300_000))
    x = rand(sources, 128)
    peers = pytorch(lambda x: scatter_sum(x[col], row, v) / degrees(row, v), x)
    return Job(text, {"A": a, "X": x}, peers, None)


def fresh_gat(n: Scale, as_coo: bool) -> Job:
    text = f"""
    kernel gat(A: {"coo" if as_coo else "csr"}[V, V], left: f32[V, H], right: f32[V, H],
        X: f32[V, H, D]) -> (Y: f32[V, H, D]) {{
      let raw[i, j, h] = left[i, h] + right[j, h]
      let score[i, j, h] = max(raw[i, j, h], 0.2 * raw[i, j, h])
      let peak[i, h] = max(score[i, j, h] for j in A[i, :])
      let weight[i, j, h] = exp(score[i, j, h] - peak[i, h])
      let total[i, h] = sum(weight[i, j, h] for j in A[i, :])
      Y[i, h, d] = sum(weight[i, j, h] / total[i, h] * X[j, h, d] for j in A[i, :])
    }}"""
    row, col, a = graph(v := n(100_000), n(1_000_000))
    if as_coo:
        order = torch.randperm(len(row))
        row, col = row[order], col[order]
        a = torch.sparse_coo_tensor(torch.stack([row, col]), torch.ones(len(row)), (v, v))
    left, right, x = rand(v, 8), rand(v, 8), rand(v, 8, 16)

    def peer(left: Tensor, right: Tensor, x: Tensor) -> Tensor:
        share = scatter_softmax(F.leaky_relu(left[row] + right[col], 0.2), row, v)
        return scatter_sum(share[..., None] * x[col], row, v)

    return Job(text, {"A": a, "left": left, "right": right, "X": x}, pytorch(peer, left, right, x), None)


@job
@learns("left", "right", "X")
def fresh_gat_csr(n: Scale) -> Job:
    return fresh_gat(n, as_coo=False)


@job
@learns("left", "right", "X")
def fresh_gat_edges(n: Scale) -> Job:
    return fresh_gat(n, as_coo=True)


@job
def fresh_scatter_mean(n: Scale) -> Job:
    text = """
    kernel scatter_mean(to: i64[E], x: f32[E, F]) -> (y: f32[V, F], count: f32[V]) {
      count[to[e]] += 1
      y[to[e], f] += x[e, f] / count[to[e]]
    }"""
    to, x = ints(v := n(100_000), count := n(1_000_000)), rand(count, 64)
    peers = pytorch(lambda x: scatter_sum(x, to, v) / degrees(to, v), x)
    return Job(text, {"to": to, "x": x, "V": v}, peers, None)


@job
def fresh_segment_softmax(n: Scale) -> Job:
    text = """
    kernel segment_softmax(at: i64[G + 1], x: f32[P, H]) -> (y: f32[P, H]) {
      for g in 0..G {
        for h in 0..H {
          let peak = max(x[p, h] for p in at[g]..at[g + 1])
          let total = sum(exp(x[p, h] - peak) for p in at[g]..at[g + 1])
          for p in at[g]..at[g + 1] { y[p, h] = exp(x[p, h] - peak) / total }
        }
      }
    }"""
    lengths = (torch.rand(n(20_000)) ** 8 * n(3000)).long()
    at, row = offsets_of(lengths), torch.repeat_interleave(lengths)
    x = rand(len(row), 8)
    peers = pytorch(lambda x: scatter_softmax(x, row, len(lengths)), x) | by_hand("segment_softmax", at, x)
    return Job(text, {"at": at, "x": x}, peers, None)


@job
@learns("table")
def uneven_bags(n: Scale) -> Job:
    text = """
    kernel bags(at: i64[G + 1], ids: i64[P], weight: f32[P], table: f32[R, D]) -> (y: f32[G, D]) {
      y[g, d] = sum(weight[p] * table[ids[p], d] for p in at[g]..at[g + 1])
    }"""
    lengths = (torch.rand(n(16_000)) ** 40 * n(4000)).long() + 4
    at, table = offsets_of(lengths), rand(n(400_000), 64)
    ids = ints(len(table), int(at[-1]))
    weight = rand(len(ids))

    def peer() -> Tensor:
        return F.embedding_bag(
            ids, table, at, mode="sum", per_sample_weights=weight, include_last_offset=True
        )

    return Job(text, {"at": at, "ids": ids, "weight": weight, "table": table}, {"embedding_bag": peer}, None)


@job
def paged_decode(n: Scale) -> Job:
    text = """
    kernel paged_decode(q: bf16[B, H, D], K: bf16[N, 16, H, D], V: bf16[N, 16, H, D],
        table: i32[B, P], length: i32[B]) -> (o: bf16[B, H, D]) {
      let score[b, h, t] = sum(q[b, h, c] * K[table[b, t / 16], t % 16, h, c] for c)
      let peak[b, h] = max(score[b, h, t] for t in 0..length[b])
      let total[b, h] = sum(exp(score[b, h, t] - peak[b, h]) for t in 0..length[b])
      o[b, h, d] = sum(exp(score[b, h, t] - peak[b, h]) / total[b, h]
                       * V[table[b, t / 16], t % 16, h, d] for t in 0..length[b])
    }"""
    batch, heads, width, page, pages = n(64), 8, 128, 16, n(128)
    q = rand(batch, heads, width, dtype=torch.bfloat16, scale=0.1)
    k, v = (rand(batch * pages, page, heads, width, dtype=torch.bfloat16) for _ in range(2))
    table = torch.randperm(batch * pages).view(batch, pages).int()
    length = (1 + ints(pages * page, batch)).int()

    def peer(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = (t[table].view(batch, -1, heads, width).transpose(1, 2) for t in (k, v))
        mask = (torch.arange(pages * page, device=q.device) < length[:, None])[:, None, None]
        return F.scaled_dot_product_attention(q[:, :, None], keys, values, mask, scale=1)[:, :, 0]

    peers = pytorch(peer, q, k, v) | by_hand("paged_decode", q, k, v, table, length)
    return Job(text, {"q": q, "K": k, "V": v, "table": table, "length": length}, peers, None, BF16_TOLERANCE)
