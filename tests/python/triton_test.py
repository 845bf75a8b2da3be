"""Triton brings an LLVM of its own into the process. This skips without it, PyTorch or a GPU."""

import pytest

import sparloom

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


@triton.jit
def twice(source, target):
    at = tl.arange(0, 4)
    tl.store(target + at, 2 * tl.load(source + at))


def plus(amount, x):
    return sparloom.compile(f"kernel plus(x: f32[N]) -> (y: f32[N]) {{ y[i] = x[i] + {amount} }}")(x=x)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
def test_each_compiles_after_the_other(monkeypatch):
    monkeypatch.setenv("SPARLOOM_CACHE_MB", "0")
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    x = plus(10, plus(1, torch.arange(4.0)).cuda())
    y = torch.empty_like(x)
    twice[(1,)](x, y)
    assert plus(1000, plus(100, y).cpu()).tolist() == [1122, 1124, 1126, 1128]
