"""Peers for some of the jobs, as a skilled user would write them in Triton."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


def tuned(*steps_and_warps: tuple[int, int], stages: int) -> Any:
    configs = [
        triton.Config({"STEP": step}, num_warps=warps, num_stages=stages) for step, warps in steps_and_warps
    ]
    return triton.autotune(configs, key=[])


@tuned((4, 1), (8, 1), (16, 2), (32, 4), stages=1)
@triton.jit
def _edge_attention(
    order: tl.tensor,
    offsets: tl.tensor,
    columns: tl.tensor,
    Q: tl.tensor,
    K: tl.tensor,
    X: tl.tensor,
    Y: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    i, at = tl.load(order + tl.program_id(0)), tl.arange(0, H)[:, None] * D + tl.arange(0, D)
    q, end = tl.load(Q + i * H * D + at), tl.load(offsets + i + 1)
    peak, total, out = (
        tl.full((H,), -1e30, tl.float32),
        tl.zeros((H,), tl.float32),
        tl.zeros((H, D), tl.float32),
    )
    for start in range(tl.load(offsets + i), end, STEP):
        p = start + tl.arange(0, STEP)
        place = tl.load(columns + p, p < end, 0)[:, None, None] * H * D + at
        score = tl.where((p < end)[:, None], tl.sum(q * tl.load(K + place), 2), -1e30)
        higher = tl.maximum(peak, tl.max(score, 0))
        weight, fade = tl.exp(score - higher), tl.exp(peak - higher)
        peak, total = higher, total * fade + tl.sum(weight, 0)
        out = out * fade[:, None] + tl.sum(weight[:, :, None] * tl.load(X + place), 0)
    tl.store(Y + i * H * D + at, out / tl.maximum(total, 1e-30)[:, None])


def edge_attention(order: Tensor, a: Tensor, q: Tensor, k: Tensor, x: Tensor) -> Tensor:
    y = torch.empty_like(x)
    _edge_attention[(len(x),)](order, a.crow_indices(), a.col_indices(), q, k, x, y, *x.shape[1:])
    return y


@tuned((32, 1), (128, 4), (256, 4), stages=1)
@triton.jit
def _segment_softmax(at: tl.tensor, X: tl.tensor, Y: tl.tensor, H: tl.constexpr, STEP: tl.constexpr) -> None:
    begin, end = tl.load(at + tl.program_id(0)), tl.load(at + tl.program_id(0) + 1)
    peak, total = tl.full((H,), -1e30, tl.float32), tl.zeros((H,), tl.float32)
    for start in range(begin, end, STEP):
        p = (start + tl.arange(0, STEP))[:, None]
        x = tl.load(X + p * H + tl.arange(0, H), p < end, -1e30)
        higher = tl.maximum(peak, tl.max(x, 0))
        peak, total = higher, total * tl.exp(peak - higher) + tl.sum(tl.exp(x - higher), 0)
    for start in range(begin, end, STEP):
        p = (start + tl.arange(0, STEP))[:, None]
        place = p * H + tl.arange(0, H)
        tl.store(Y + place, tl.exp(tl.load(X + place, p < end) - peak) / total, p < end)


def segment_softmax(at: Tensor, x: Tensor) -> Tensor:
    y = torch.empty_like(x)
    _segment_softmax[(len(at) - 1,)](at, x, y, x.shape[1])
    return y


@tuned((32, 4), (64, 4), (128, 8), stages=3)
@triton.jit
def _paged_decode(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    table: tl.tensor,
    length: tl.tensor,
    Y: tl.tensor,
    pages: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    b, h, d = tl.program_id(0) // H, tl.program_id(0) % H, tl.arange(0, D)
    q, end = tl.load(Q + (b * H + h) * D + d).to(tl.float32), tl.load(length + b)
    peak, total, out = -1e30, 0.0, tl.zeros((D,), tl.float32)
    for start in range(0, end, STEP):
        t = start + tl.arange(0, STEP)
        token = tl.load(table + b * pages + t // 16, t < end, 0) * 16 + t % 16
        place = (token[:, None] * H + h) * D + d
        score = tl.where(t < end, tl.sum(q * tl.load(K + place).to(tl.float32), 1), -1e30)
        higher = tl.maximum(peak, tl.max(score, 0))
        weight, fade = tl.exp(score - higher), tl.exp(peak - higher)
        peak, total = higher, total * fade + tl.sum(weight, 0)
        out = out * fade + tl.sum(weight[:, None] * tl.load(V + place).to(tl.float32), 0)
    tl.store(Y + (b * H + h) * D + d, out / total)


def paged_decode(q: Tensor, k: Tensor, v: Tensor, table: Tensor, length: Tensor) -> Tensor:
    o = torch.empty_like(q)
    _paged_decode[(q.shape[0] * q.shape[1],)](q, k, v, table, length, o, table.shape[1], *q.shape[1:])
    return o


@tuned((128, 4), (256, 4), (512, 8), stages=3)
@triton.jit
def _block_sparse(
    offsets: tl.tensor,
    columns: tl.tensor,
    W: tl.tensor,
    X: tl.tensor,
    Y: tl.tensor,
    T: tl.tensor,
    B: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    i, a, t = tl.program_id(0), tl.arange(0, B), tl.program_id(1) * STEP + tl.arange(0, STEP)
    out = tl.zeros((B, STEP), tl.float32)
    for p in range(tl.load(offsets + i), tl.load(offsets + i + 1)):
        x = tl.load(X + (tl.load(columns + p) * B + a[:, None]) * T + t, t < T)
        out = tl.dot(tl.load(W + (p * B + a[:, None]) * B + a), x, out)
    tl.store(Y + (i * B + a[:, None]) * T + t, out, t < T)


def block_sparse(a: Tensor, blocks: Tensor, x: Tensor) -> Tensor:
    y = torch.empty_like(x)
    rows, block, tokens = x.shape
    launch = _block_sparse[lambda chosen: (rows, triton.cdiv(tokens, chosen["STEP"]))]
    launch(a.crow_indices(), a.col_indices(), blocks, x, y, tokens, block)
    return y


@tuned((64, 4), (128, 4), (128, 8), (256, 8), stages=3)
@triton.jit
def _convolution(
    near: tl.tensor,
    X: tl.tensor,
    W: tl.tensor,
    Y: tl.tensor,
    P: tl.tensor,
    T: tl.constexpr,
    C: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    p, c = (tl.program_id(0) * STEP + tl.arange(0, STEP))[:, None], tl.arange(0, C)
    out = tl.zeros((STEP, C), tl.float32)
    for t in range(T):
        j = tl.load(near + p * T + t, p < P, -1)
        out = tl.dot(tl.load(X + j * C + c, j >= 0, 0), tl.load(W + (t * C + c[:, None]) * C + c), out)
    tl.store(Y + p * C + c, out, p < P)


def convolution(near: Tensor, x: Tensor, w: Tensor) -> Tensor:
    y = torch.empty_like(x)
    launch = _convolution[lambda chosen: (triton.cdiv(len(x), chosen["STEP"]),)]
    launch(near, x, w, y, len(x), *w.shape[:2])
    return y
