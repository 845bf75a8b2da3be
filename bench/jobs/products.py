"""Gathered, ragged, blocked and pruned products, for tensor cores."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from inputs import csr, ints, offsets_of, rand
from job import BF16_TOLERANCE, Job, Peers, Scale, by_hand, compiled_on_first_call, job, pytorch
from torch import Tensor

import sparloom

BF16 = torch.bfloat16
EXPERTS = 16


def pruned(sparsity: float, outputs: int, features: int, tokens: int) -> Job:
    text = """
    kernel pruned(W: csr<bf16>[M, K], X: bf16[T, K]) -> (Y: bf16[T, M]) { Y[t, o] = W[o, c] * X[t, c] }"""
    dense = rand(outputs, features, dtype=BF16) * (torch.rand(outputs, features) > sparsity)
    row, col = dense.nonzero().T.contiguous()
    x = rand(tokens, features, dtype=BF16)
    inputs = {"W": csr(row, col, dense[row, col], (outputs, features)), "X": x}
    return Job(text, inputs, {"dense cuBLAS": lambda: x @ dense.T}, ("W",), BF16_TOLERANCE)


@job
def pruned_prefill(n: Scale) -> Job:
    return pruned(0.7, n(3072), n(3072), n(2048))


@job
def pruned_decode(n: Scale) -> Job:
    return pruned(0.8, n(14336), n(4096), n(16))


@job
def block_sparse_linear(n: Scale) -> Job:
    text = """
    kernel block_sparse(A: csr[M, K], W: bf16[32, 32] like A, X: bf16[K, 32, T]) -> (Y: bf16[M, 32, T]) {
      Y[i, a, t] = sum(sum(W[i, j, a, b] * X[j, b, t] for b) for j in A[i, :])
    }"""
    side, block = n(128), 32
    row, col = (torch.rand(side, side) < 0.1).nonzero().T.contiguous()
    blocks, x = rand(len(row), block, block, dtype=BF16), rand(side, block, n(2048), dtype=BF16)
    pattern = csr(row, col, rand(len(row)), (side, side))
    dense = blocks.new_zeros(side, side, block, block).index_put((row, col), blocks)
    dense = dense.transpose(1, 2).reshape(side * block, -1)
    peers = {"dense cuBLAS": lambda: dense @ x.flatten(0, 1)} | by_hand("block_sparse", pattern, blocks, x)
    return Job(text, {"A": pattern, "W": blocks, "X": x}, peers, ("A", "W"), BF16_TOLERANCE)


def routed(tokens: int) -> tuple[Tensor, Tensor]:
    """Sends each token to two experts of uneven popularity. Gives their counts and their tokens."""
    expert = (torch.rand(2 * tokens) ** 1.5 * EXPERTS).long()
    return expert.bincount(minlength=EXPERTS), expert.argsort() // 2


def grouped(x: Tensor, w: Tensor, sizes: Tensor) -> Any:
    """A function of rows sorted by expert, which multiplies each by its expert's weights."""
    if not x.is_cuda:
        return lambda rows: torch.cat([part @ w[g] for g, part in enumerate(rows.split(sizes.tolist()))])
    by_column, ends = w.mT.contiguous().mT, sizes.cumsum(0).int()
    return lambda rows: torch._grouped_mm(rows, by_column, ends)


@job
def experts(n: Scale) -> Job:
    text = """
    kernel experts(m: i64[G], token: i64[g: G, m[g]], X: bf16[T, K], W: bf16[G, K, N]) -> (
        Y: bf16[g: G, m[g], N]) {
      Y[g, i, j] = X[token[g, i], l] * W[g, l, j]
    }"""
    sizes, token = routed(n(16_384))
    x, w = rand(n(16_384), n(1024), dtype=BF16), rand(EXPERTS, n(1024), n(2048), dtype=BF16, scale=0.05)
    multiply = grouped(x, w, sizes)
    peers = {"gather, grouped_mm": lambda: multiply(x[token])}
    return Job(text, {"m": sizes, "token": token, "X": x, "W": w}, peers, None, BF16_TOLERANCE)


@job
def gated_experts(n: Scale) -> Job:
    """The first half of SwiGLU experts, by offsets, with both weights as PyTorch keeps them."""
    text = """
    kernel gated_experts(at: i32[G + 1], token: i32[R], X: bf16[T, K], U: bf16[G, N, K], V: bf16[G, N, K])
        -> (Y: bf16[R, N]) {
      for g in 0..G {
        for r in at[g]..at[g + 1] {
          let gate[j] = sum(U[g, j, l] * X[token[r], l] for l)
          Y[r, j] = gate[j] / (1 + exp(-gate[j])) * sum(V[g, j, l] * X[token[r], l] for l)
        }
      }
    }"""
    sizes, token = routed(n(16_384))
    x = rand(n(16_384), n(1024), dtype=BF16)
    u, v = (rand(EXPERTS, n(1024), n(1024), dtype=BF16, scale=0.05) for _ in range(2))
    multiply = grouped(x, torch.cat([u, v], 1).mT, sizes)

    def peer() -> Tensor:
        gate, up = multiply(x[token]).chunk(2, 1)
        return F.silu(gate) * up

    inputs = {"at": offsets_of(sizes).int(), "token": token.int(), "X": x, "U": u, "V": v}
    return Job(text, inputs, {"gather, grouped_mm": peer}, None, BF16_TOLERANCE)


@job
def experts_gradient(n: Scale) -> Job:
    """The gradient of the experts' weights. The peer's rows are gathered beforehand."""
    text = """
    kernel experts_gradient(m: i64[G], token: i64[g: G, m[g]], X: bf16[T, K], D: bf16[g: G, m[g], N]) -> (
        W: bf16[G, K, N]) {
      W[g, l, j] = X[token[g, i], l] * D[g, i, j]
    }"""
    sizes, token = routed(n(16_384))
    x, slope = rand(n(16_384), n(1024), dtype=BF16), rand(len(token), n(2048), dtype=BF16)
    parts = list(zip(x[token].split(sizes.tolist()), slope.split(sizes.tolist()), strict=True))
    w = x.new_empty(EXPERTS, n(1024), n(2048))

    def peer() -> Tensor:
        for g, (rows, slopes) in enumerate(parts):
            torch.mm(rows.T, slopes, out=w[g])
        return w

    inputs = {"m": sizes, "token": token, "X": x, "D": slope.flatten(), "N": n(2048)}
    return Job(text, inputs, {"a loop of cuBLAS": peer}, None, BF16_TOLERANCE)


@job
def sparse_convolution(n: Scale) -> Job:
    text = """
    kernel sparse_convolution(near: i32[P, T], X: bf16[P, C], W: bf16[T, C, O]) -> (Y: bf16[P, O]) {
      Y[p, o] = sum(sum(X[near[p, t], c] * W[t, c, o] for c) for t if near[p, t] >= 0)
    }"""
    points, taps, channels = n(200_000), 27, 64
    near = (torch.arange(points)[:, None] + ints(4000, points, taps)) % points
    near = torch.where(torch.rand(points, taps) < 0.35, near, -1).int()
    x, w = rand(points, channels, dtype=BF16), rand(taps, channels, channels, dtype=BF16, scale=0.1)

    def peer(x: Tensor, w: Tensor) -> Tensor:
        return (x[near] * (near >= 0)[..., None]).flatten(1) @ w.flatten(0, 1)

    peers = pytorch(peer, x, w) | by_hand("convolution", near, x, w)
    return Job(text, {"near": near, "X": x, "W": w}, peers, (), BF16_TOLERANCE)


@job
def block_attention(n: Scale) -> Job:
    text = """
    kernel block_attention(A: csr[N, N], Q: bf16[H, N, 128, D], K: bf16[H, N, 128, D],
                           V: bf16[H, N, 128, D]) -> (O: bf16[H, N, 128, D]) {
      let score[h, i, a, j, b] = sum(Q[h, i, a, c] * K[h, j, b, c] for c)
      let peak[h, i, a] = max(max(score[h, i, a, j, b] for b in 0..128) for j in A[i, :])
      let weight[h, i, a, j, b] = exp(score[h, i, a, j, b] - peak[h, i, a])
      let total[h, i, a] = sum(sum(weight[h, i, a, j, b] for b in 0..128) for j in A[i, :])
      O[h, i, a, d] = sum(
        sum(bf16(weight[h, i, a, j, b]) * V[h, j, b, d] for b in 0..128) for j in A[i, :]) / total[h, i, a]
    }"""
    blocks, heads, block, width = n(64), n(16), 128, 64
    keep = (torch.rand(blocks, blocks) < 0.1) | torch.eye(blocks, dtype=torch.bool)
    row, col = keep.nonzero().T.contiguous()
    q, k, v = (rand(heads, blocks, block, width, dtype=BF16, scale=scale) for scale in (0.12, 1, 1))
    flat = [tensor.view(1, heads, -1, width) for tensor in (q, k, v)]
    peers: Peers
    if q.is_cuda:
        from torch.nn.attention.flex_attention import BlockMask, flex_attention

        counts = keep.sum(1).int()[None, None]
        order = keep.int().argsort(dim=1, descending=True, stable=True).int()[None, None]
        mask = BlockMask.from_kv_blocks(torch.zeros_like(counts), order, counts, order, block)
        flex = compiled_on_first_call(lambda *tensors: flex_attention(*tensors, block_mask=mask, scale=1.0))
        peers = {"FlexAttention": lambda: flex(*flat)}
    else:
        whole = keep.repeat_interleave(block, 0).repeat_interleave(block, 1)
        peers = {"masked": lambda: F.scaled_dot_product_attention(*flat, whole, scale=1)}
    inputs = {"A": csr(row, col, rand(len(row)), (blocks, blocks)), "Q": q, "K": k, "V": v}
    return Job(text, inputs, peers, ("A",), BF16_TOLERANCE)


@job
def causal_attention(n: Scale) -> Job:
    """Inside sequences of 256 to 4,096 tokens, which lie end to end and change on every call."""
    text = """
    kernel causal_attention(at: i32[B + 1], Q: bf16[T, H, D], K: bf16[T, H, D], V: bf16[T, H, D]) -> (
        O: bf16[T, H, D]) {
      for b in 0..B {
        for t in at[b]..at[b + 1] {
          for h in 0..H {
            let score[s] = 0.088 * sum(Q[t, h, c] * K[s, h, c] for c)
            let peak = max(score[s] for s in at[b]..t + 1)
            let total = sum(exp(score[s] - peak) for s in at[b]..t + 1)
            O[t, h, d] = sum(bf16(exp(score[s] - peak)) * V[s, h, d] for s in at[b]..t + 1) / total
          }
        }
      }
    }"""
    lengths = n(256) + (torch.rand(16) ** 2 * n(3840)).long()
    at, longest = offsets_of(lengths).int(), int(lengths.max())
    q, k, v = (rand(int(at[-1]), n(16), 128, dtype=BF16) for _ in range(3))
    bounds = list(itertools.pairwise(at.tolist()))

    def each_sequence() -> Tensor:
        parts = ((tensor[None, begin:end].transpose(1, 2) for tensor in (q, k, v)) for begin, end in bounds)
        attended = [F.scaled_dot_product_attention(*part, is_causal=True, scale=0.088) for part in parts]
        return torch.cat([part[0].transpose(0, 1) for part in attended])

    def flash() -> Any:
        forward = torch.ops.aten._flash_attention_forward
        return forward(q, k, v, at, at, longest, longest, 0.0, True, False, scale=0.088)[0]

    peers: Peers = {
        "SDPA on each sequence": each_sequence,
        **({"FlashAttention": flash} if q.is_cuda else {}),
    }
    return Job(text, {"at": at, "Q": q, "K": k, "V": v}, peers, None, BF16_TOLERANCE)


@job
def quantised_linear(n: Scale) -> Job:
    """Weights and activations of eight bits, with a scale for each row and each column."""
    text = """
    kernel quantised(X: i8[T, K], W: i8[M, K], a: f32[T], b: f32[M]) -> (Y: bf16[T, M]) {
      Y[t, o] = f32(sum(i32(X[t, c]) * i32(W[o, c]) for c)) * a[t] * b[o]
    }"""
    x, w = ((ints(255, rows, 2 * n(2048)) - 127).to(torch.int8) for rows in (4 * n(1024), n(4096)))
    a, b = torch.rand(len(x)), torch.rand(len(w))

    def peer(x: Tensor, w: Tensor) -> Tensor:
        return (torch._int_mm(x, w.T) * a[:, None] * b).to(BF16)

    return Job(text, {"X": x, "W": w, "a": a, "b": b}, pytorch(peer, x, w), None, BF16_TOLERANCE)


@job
def small_products(_: Scale) -> Job:
    """The 44 small GEMMs of the GPU benchmark, beside the same kernel in f32."""
    text = """
    kernel small(m: i64[G], k: i64[G], n: i64[G], A: bf16[g: G, m[g], k[g]], B: bf16[g: G, k[g], n[g]]) -> (
        C: bf16[g: G, m[g], n[g]]) {
      C[g, i, j] = A[g, i, l] * B[g, l, j]
    }"""
    m = [100, 128, 20, 284, 89, 10, 82, 92, 10, 20, 30] * 4
    k = ([48, 256, 33, 92, 17, 520] * 3 + [33, 92, 17, 520]) * 2
    n = ([200, 30, 17, 30] * 6)[:22] * 2
    lefts = [rand(*shape, dtype=BF16) for shape in zip(m, k, strict=True)]
    rights = [rand(*shape, dtype=BF16) for shape in zip(k, n, strict=True)]
    extents = {"m": torch.tensor(m), "k": torch.tensor(k), "n": torch.tensor(n)}
    a, b = (torch.cat([each.flatten() for each in blocks]) for blocks in (lefts, rights))
    wide = {"A": a.float(), "B": b.float()}
    in_f32 = sparloom.compile(text.replace("bf16", "f32")).plan(extents | wide, constant=list(extents))
    peers: Peers = {
        "a loop of cuBLAS calls": lambda: torch.cat(
            [(x @ y).flatten() for x, y in zip(lefts, rights, strict=True)]
        ),
        "Sparloom in f32": lambda: in_f32(**wide),
    }
    return Job(text, extents | {"A": a, "B": b}, peers, tuple(extents), BF16_TOLERANCE)
