from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import sparloom

SPMM = "kernel spmm(A: csr<f32>[M, K], B: f32[K, N]) -> (C: f32[M, N]) { C[i, k] = A[i, j] * B[j, k] }"


def test_the_package(tmp_path: Path) -> None:
    a = sp.csr_array(np.array([[1, 0, 2], [0, 0, 0], [0, 3, 0]], np.float32))
    b = np.array([[1], [10], [100]], np.float32)
    kernel = sparloom.compile(SPMM, barriers="auto", unchecked=False, deterministic=True, threads=1)
    assert kernel(A=a, B=b).tolist() == [[201], [0], [30]]
    kernel.check()
    assert (kernel.name, kernel.parameters[0][:4]) == ("spmm", ("A", "input", "sparse", "f32"))
    assert kernel.source("cuda") and kernel.explain(A=a, B=b)

    (tmp_path / "spmm.loom").write_text(SPMM)
    tuning = tmp_path / "tuning.json"
    plan = sparloom.load(tmp_path / "spmm.loom").plan(
        A=a, B=b, constant=["A"], tune=True, tune_seconds=0.5, tuning_file=tuning
    )
    plan.set_values("A", 2 * a.data)
    c = np.empty_like(b)
    assert plan(B=b, C=c) is c
    plan.check()
    assert c.tolist() == [[402], [0], [60]]
    assert plan.source() and plan.explain() and plan.memory_bytes and sparloom.__version__

    with pytest.raises(sparloom.Error) as caught:
        plan(B=b.T)
    assert caught.value.kind == "argument"
