"""Runs the built command."""

import os
import resource
import subprocess
from pathlib import Path

import scipy.sparse

SPARLOOM = Path(os.environ["SPARLOOM_BUILD_DIR"]).resolve() / "bin/sparloom"
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SPMV = str(EXAMPLES / "spmv.loom")
MATRIX = scipy.sparse.csr_matrix(([1.0, 2, 3], [0, 2, 1], [0, 2, 2, 3]), (3, 3))
PRODUCT = "y: f64[3] = [201, 0, 30]\n"


def sparloom(*words: str, status: int = 0, stdin: bytes = b"", limit: tuple[int, int] | None = None) -> str:
    """What it printed: the result if it should succeed, else the report."""
    done = subprocess.run(
        [SPARLOOM, *words],
        input=stdin,
        capture_output=True,
        check=False,
        timeout=300,
        preexec_fn=(lambda: resource.setrlimit(limit[0], (limit[1], limit[1]))) if limit else None,
    )
    assert done.returncode == status, done.stderr.decode(errors="replace")
    return (done.stderr if status else done.stdout).decode()


def run(*words: str, status: int = 0, stdin: bytes = b"", limit: tuple[int, int] | None = None) -> str:
    return sparloom("run", "--target", "cpu", *words, status=status, stdin=stdin, limit=limit)
