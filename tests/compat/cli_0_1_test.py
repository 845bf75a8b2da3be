import json
import os
import subprocess
from pathlib import Path

import numpy as np

COMMAND = Path(os.environ["SPARLOOM_BUILD_DIR"]) / "bin/sparloom"
SPMM = "kernel spmm(A: csr<f32>[M, K], B: f32[K, N]) -> (C: f32[M, N]) { C[i, k] = A[i, j] * B[j, k] }"


def test_the_command(tmp_path: Path) -> None:
    def sparloom(line: str, *more: str, status: int = 0) -> str:
        done = subprocess.run([COMMAND, *line.split(), *more], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    (tmp_path / "k.loom").write_text(SPMM)
    (tmp_path / "a.mtx").write_text(
        "%%MatrixMarket matrix coordinate real general\n3 3 3\n1 1 1\n1 3 2\n3 2 3\n"
    )
    np.save(tmp_path / "b.npy", np.array([[1], [10], [100]], np.float32))
    for flags in "--target cpu", "--target sim --no-plan --barriers block", "--unchecked --deterministic":
        sparloom(f"run k.loom A=a.mtx B=b.npy -o C=c.npy {flags}")
        assert np.load(tmp_path / "c.npy").tolist() == [[201], [0], [30]]
        (tmp_path / "c.npy").unlink()

    assert "201" in sparloom("run A=a.mtx B=b.npy -e", SPMM)
    assert "__global__" in sparloom("emit k.loom --target cuda")
    assert "define" in sparloom("emit k.loom --target cpu A=a.mtx B=b.npy")
    assert json.loads(sparloom("explain k.loom --json"))
    assert sparloom("bench k.loom --target cpu A=a.mtx B=random --size N=8")
    assert sparloom("info")
    assert ":1:1: error: " in sparloom("emit -e nonsense", status=1)
    assert sparloom("run --no-such-flag", status=2)
