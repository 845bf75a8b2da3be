"""Embedding tables and users' histories. The indices are new in every batch."""

import torch
from inputs import ints, offsets_of, popular, rand, scatter_sum
from job import BF16_TOLERANCE, Job, Scale, job, pytorch
from torch import Tensor


@job
def bag_backward(n: Scale) -> Job:
    """The gradient of the table under bags that take a mean."""
    text = """
    kernel bag_backward(at: i64[B + 1], ids: i64[P], slope: f32[B, D]) -> (gradient: f32[R, D]) {
      for b in 0..B {
        let share = 1 / f32(at[b + 1] - at[b])
        for p in at[b]..at[b + 1] {
          gradient[ids[p], d] += share * slope[b, d]
        }
      }
    }"""
    rows, lengths = n(200_000), 1 + (torch.rand(n(32_768)) ** 4 * 150).long()
    bag = torch.repeat_interleave(lengths)
    ids, slope = popular(rows, len(bag)), rand(len(lengths), 96)
    peers = pytorch(lambda slope: scatter_sum((slope / lengths[:, None])[bag], ids, rows), slope)
    return Job(text, {"at": offsets_of(lengths), "ids": ids, "slope": slope, "R": rows}, peers, None)


@job
def rowwise_adagrad(n: Scale) -> Job:
    """Updates the rows that a batch touched. No row is listed twice, but the kernel does not say so."""
    text = """
    kernel rowwise_adagrad(inout W: f32[R, D], inout moment: f32[R], rows: i64[U], g: f32[U, D], rate: f32) {
      for u in 0..U {
        let r = rows[u]
        moment[r] = moment[r] + mean(g[u, d] * g[u, d] for d)
        let step = rate / (sqrt(moment[r]) + 0.00000001)
        for d in 0..D { W[r, d] = W[r, d] - step * g[u, d] }
      }
    }"""
    w, rate = rand(n(400_000), 128), 0.5
    moment, rows = torch.rand(len(w)), torch.randperm(len(w))[: n(120_000)]
    g = rand(len(rows), 128)

    def peer(w: Tensor, moment: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        moment.index_add_(0, rows, (g * g).mean(1))
        return w.index_add_(0, rows, g * (-rate / (moment[rows].sqrt() + 1e-8))[:, None]), moment

    inputs = {"W": w, "moment": moment, "rows": rows, "g": g, "rate": rate}
    return Job(text, inputs, pytorch(peer, w, moment, g, updates=2), None, updated=("W", "moment"))


@job
def factorization_machine(n: Scale) -> Job:
    """The linear and pairwise terms over 39 fields, as on the Criteo data."""
    text = """
    kernel factorization_machine(ids: i32[B, F], x: f32[B, F], w: f32[R], E: f32[R, K]) -> (y: f32[B]) {
      let e[b, f, k] = x[b, f] * E[ids[b, f], k]
      let total[b, k] = sum(e[b, f, k] for f in 0..F)
      let squares[b, k] = sum(e[b, f, k] * e[b, f, k] for f in 0..F)
      let linear[b] = sum(x[b, f] * w[ids[b, f]] for f)
      y[b] = linear[b] + 0.5 * sum(total[b, k] * total[b, k] - squares[b, k] for k in 0..K)
    }"""
    batch, fields, rows = n(131_072), 39, n(1_000_000)
    ids, x = popular(rows, batch * fields).view(batch, fields).int(), torch.rand(batch, fields)
    w, table = rand(rows), rand(rows, 10)

    def peer(w: Tensor, table: Tensor) -> Tensor:
        e = x[..., None] * table[ids]
        return (x * w[ids]).sum(1) + 0.5 * (e.sum(1) ** 2 - (e * e).sum(1)).sum(1)

    return Job(text, {"ids": ids, "x": x, "w": w, "E": table}, pytorch(peer, w, table), ())


@job
def interest_pooling(n: Scale) -> Job:
    """As in the Deep Interest Network, a small network weighs each past item against the candidate."""
    text = """
    kernel interest_pooling(history: i64[B, T], length: i64[B], candidate: i64[B], E: f32[R, D],
                            W: f32[U, D], bias: f32[U], v: f32[U]) -> (y: f32[B, D]) {
      let both[b, t, c] = E[history[b, t], c] * E[candidate[b], c]
      let hidden[b, t, u] = max(0, bias[u] + sum(W[u, c] * both[b, t, c] for c in 0..D))
      let weight[b, t] = sum(v[u] * hidden[b, t, u] for u in 0..U)
      y[b, d] = sum(weight[b, t] * E[history[b, t], d] for t in 0..length[b])
    }"""
    batch, longest, rows, width, units = n(8192), 100, n(400_000), 36, 16
    history, candidate = popular(rows, batch * longest).view(batch, longest), popular(rows, batch)
    length, place = 1 + ints(longest, batch), torch.arange(longest)
    table, w, bias, v = rand(rows, width), rand(units, width, scale=0.2), rand(units), rand(units)

    def peer(table: Tensor) -> Tensor:
        items = table[history]
        weight = ((items * table[candidate][:, None]) @ w.T + bias).relu() @ v
        return ((weight * (place < length[:, None]))[..., None] * items).sum(1)

    inputs = {"history": history, "length": length, "candidate": candidate}
    return Job(text, inputs | {"E": table, "W": w, "bias": bias, "v": v}, pytorch(peer, table), None)


@job
def running_profile(n: Scale) -> Job:
    """At each step of a session, the mean of the items so far: a scan of gathered rows."""
    text = """
    kernel running_profile(items: i32[B, T], E: bf16[R, D]) -> (profile: bf16[B, T, D]) {
      profile[b, t, d] = sum(E[items[b, s], d] for s in 0..t + 1) / f32(t + 1)
    }"""
    batch, steps, rows = n(2048), 200, n(500_000)
    items, table = popular(rows, batch * steps).view(batch, steps).int(), rand(rows, 80, dtype=torch.bfloat16)
    count = torch.arange(1, steps + 1)[:, None]
    peers = pytorch(
        lambda table: (table[items].cumsum(1, dtype=torch.float32) / count).to(table.dtype), table
    )
    return Job(text, {"items": items, "E": table}, peers, (), BF16_TOLERANCE)
