import os
import subprocess
from pathlib import Path

import scipy.io

COMMAND = Path(os.environ["SPARLOOM_BUILD_DIR"]) / "bin/sparloom"
KERNELS = """
kernel square(A: csr<f64>[N, N]) -> (C: csr<f64>[N, N]) { C[i, k] = A[i, j] * A[j, k] }
kernel spmv<T>(A: csr<T>[M, K], x: T[K]) -> (y: T[M]) { y[i] = A[i, j] * x[j] }
"""


def test_the_command(tmp_path):
    def sparloom(line):
        done = subprocess.run([COMMAND, *line.split()], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (tmp_path / "k.loom").write_text(KERNELS)
    (tmp_path / "g.txt").write_text("1 2 3\n")
    for flags in "--target cpu", "--target sim --no-plan":
        sparloom(f"run k.loom --kernel square A=g.txt --read A:base=1,symmetric -o C=c.mtx {flags}")
        assert scipy.io.mmread(tmp_path / "c.mtx").toarray().tolist() == [[9, 0], [0, 9]]
        (tmp_path / "c.mtx").unlink()

    assert "d_x" in sparloom("grad k.loom --kernel spmv --wrt x")
    assert "__global__" in sparloom("emit k.loom --kernel spmv --target cuda --arch sm_86")
    sparloom("export k.loom --kernel spmv -o out")
    assert (tmp_path / "out/spmv.cu").exists() and (tmp_path / "out/spmv.h").exists()
