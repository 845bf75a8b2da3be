"""Attention over windows, packed sequences, pages, chosen keys and the vertices of graphs."""

import torch
import torch.nn.functional as F
from inputs import ints, offsets_of, rand, scatter_softmax, scatter_sum
from job import BF16_TOLERANCE, Job, Scale, job, pytorch
from torch import Tensor


@job
def sliding_window(n: Scale) -> Job:
    """Each token attends to the last 32."""
    text = """
    kernel sliding_window(Q: f32[H, T, D], K: f32[H, T, D], V: f32[H, T, D]) -> (O: f32[H, T, D]) {
      let score[h, t, s] = 0.125 * sum(Q[h, t, c] * K[h, s, c] for c)
      let peak[h, t] = max(score[h, t, s] for s in max(0, t - 31)..t + 1)
      let weight[h, t, s] = exp(score[h, t, s] - peak[h, t])
      let total[h, t] = sum(weight[h, t, s] for s in max(0, t - 31)..t + 1)
      O[h, t, d] = sum(weight[h, t, s] * V[h, s, d] for s in max(0, t - 31)..t + 1) / total[h, t]
    }"""
    heads, chunks, window, width = 8, n(256), 32, 64
    q, k, v = (rand(heads, chunks * window, width) for _ in range(3))
    # As in Longformer, a chunk of queries sees its own keys and those of the chunk before.
    query = torch.arange(chunks * window).view(chunks, window, 1)
    key = query[:, :1] + torch.arange(-window, window)
    mask = ((key >= 0) & (key <= query) & (key > query - window))[None]

    def peer(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = (F.pad(t, (0, 0, window, 0)).unfold(1, 2 * window, window).mT for t in (k, v))
        return F.scaled_dot_product_attention(q.view(heads, chunks, window, width), keys, values, mask)

    return Job(text, {"Q": q, "K": k, "V": v}, pytorch(peer, q, k, v), ())


@job
def packed_attention(n: Scale) -> Job:
    """Self-attention inside short sequences of different lengths, which lie end to end."""
    text = """
    kernel packed_attention(at: i32[B + 1], Q: f32[T, H, D], K: f32[T, H, D], V: f32[T, H, D]) -> (
        O: f32[T, H, D]) {
      for b in 0..B {
        for t in at[b]..at[b + 1] {
          for h in 0..H {
            let score[s] = sum(Q[t, h, c] * K[s, h, c] for c)
            let peak = max(score[s] for s in at[b]..at[b + 1])
            let total = sum(exp(score[s] - peak) for s in at[b]..at[b + 1])
            O[t, h, d] = sum(exp(score[s] - peak) * V[s, h, d] for s in at[b]..at[b + 1]) / total
          }
        }
      }
    }"""
    longest = 64
    lengths = 4 + (torch.rand(n(2048)) ** 3 * (longest - 4)).long()
    at = offsets_of(lengths)
    q, k, v = (rand(int(at[-1]), 4, 24, scale=0.5) for _ in range(3))
    present = torch.arange(longest) < lengths[:, None]
    padded = (at[:-1, None] + torch.arange(longest)) * present
    sequence, place = present.nonzero().T

    def peer(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        batches = (t[padded].transpose(1, 2) for t in (q, k, v))
        return F.scaled_dot_product_attention(*batches, present[:, None, None], scale=1)[sequence, :, place]

    return Job(text, {"at": at.int(), "Q": q, "K": k, "V": v}, pytorch(peer, q, k, v), None)


@job
def grouped_decode(n: Scale) -> Job:
    """Four query heads share each head of a paged cache, and scores are capped as in Gemma 2."""
    text = """
    kernel grouped_decode(q: bf16[B, H, G, D], K: bf16[N, H, 32, D], V: bf16[N, H, 32, D], table: i32[B, P],
                          length: i32[B]) -> (o: bf16[B, H, G, D]) {
      let dot[b, h, g, t] = sum(q[b, h, g, c] * K[table[b, t / 32], h, t % 32, c] for c)
      let score[b, h, g, t] = 50 * tanh(dot[b, h, g, t] / 50)
      let peak[b, h, g] = max(score[b, h, g, t] for t in 0..length[b])
      let weight[b, h, g, t] = exp(score[b, h, g, t] - peak[b, h, g])
      let total[b, h, g] = sum(weight[b, h, g, t] for t in 0..length[b])
      o[b, h, g, d] = sum(weight[b, h, g, t] / total[b, h, g] * V[table[b, t / 32], h, t % 32, d]
                          for t in 0..length[b])
    }"""
    batch, heads, group, width, page, pages = n(32), 8, 4, 128, 32, n(64)
    q = rand(batch, heads, group, width, dtype=torch.bfloat16, scale=0.1)
    k, v = (rand(batch * pages, heads, page, width, dtype=torch.bfloat16) for _ in range(2))
    table = torch.randperm(batch * pages).view(batch, pages).int()
    length = (1 + ints(pages * page, batch)).int()
    token = torch.arange(pages * page)

    def peer(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = (t[table].transpose(1, 2).flatten(2, 3) for t in (k, v))
        score = 50 * ((q @ keys.mT).float() / 50).tanh()
        score = score.masked_fill(token >= length[:, None, None, None], -torch.inf)
        return score.softmax(-1).to(q.dtype) @ values

    inputs = {"q": q, "K": k, "V": v, "table": table, "length": length}
    return Job(text, inputs, pytorch(peer, q, k, v), None, BF16_TOLERANCE)


@job
def top_k_attention(n: Scale) -> Job:
    """Each query attends to the keys that an indexer chose for it. -1 pads a short list."""
    text = """
    kernel top_k_attention(chosen: i32[T, S], Q: bf16[T, H, D], K: bf16[N, H, D], V: bf16[N, H, D]) -> (
        O: bf16[T, H, D]) {
      let score[t, h, s] = sum(Q[t, h, c] * K[chosen[t, s], h, c] for c)
      let peak[t, h] = max(score[t, h, s] for s in 0..S if chosen[t, s] >= 0)
      let weight[t, h, s] = exp(score[t, h, s] - peak[t, h])
      let total[t, h] = sum(weight[t, h, s] for s in 0..S if chosen[t, s] >= 0)
      O[t, h, d] = sum(weight[t, h, s] * V[chosen[t, s], h, d]
                       for s in 0..S if chosen[t, s] >= 0) / total[t, h]
    }"""
    queries, keys, kept, heads, width = n(4096), n(32_768), 48, 4, 96
    chosen = torch.where(
        torch.arange(kept) < kept - ints(16, queries, 1), ints(keys, queries, kept), -1
    ).int()
    q = rand(queries, heads, width, dtype=torch.bfloat16, scale=0.1)
    k, v = (rand(keys, heads, width, dtype=torch.bfloat16) for _ in range(2))

    def peer(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        score = (q[:, None] * k[chosen]).sum(-1, dtype=torch.float32)
        share = score.masked_fill(chosen[..., None] < 0, -torch.inf).softmax(1).to(q.dtype)
        return (share[..., None] * v[chosen]).sum(1)

    return Job(text, {"chosen": chosen, "Q": q, "K": k, "V": v}, pytorch(peer, q, k, v), None, BF16_TOLERANCE)


@job
def attention_readout(n: Scale) -> Job:
    """Pools the vertices of each small graph in a batch. A vector says which graph each belongs to."""
    text = """
    kernel attention_readout(batch: i64[N], X: f32[N, F], w: f32[F]) -> (
        Y: f32[G, F], gate: f32[N], peak: f32[G], total: f32[G]) {
      gate[v] = X[v, f] * w[f]
      peak[g] = -inf
      peak[batch[v]] max= gate[v]
      total[batch[v]] += exp(gate[v] - peak[batch[v]])
      Y[batch[v], f] += exp(gate[v] - peak[batch[v]]) / total[batch[v]] * X[v, f]
    }"""
    graphs = n(8192)
    batch = torch.repeat_interleave(8 + ints(36, graphs))
    x, w = rand(len(batch), 300), rand(300, 1, scale=0.1)
    peers = pytorch(lambda x, w: scatter_sum(scatter_softmax(x @ w, batch, graphs) * x, batch, graphs), x, w)
    return Job(text, {"batch": batch, "X": x, "w": w[:, 0], "G": graphs}, peers, None)
