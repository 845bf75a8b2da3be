"""Writes the fuzzers' first inputs: seeds.py FOLDER."""

import gzip
import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse

ROOT = Path(__file__).parents[2]
DENSE = np.array([[1, 0, 2], [0, 0, 0], [0, 3, 0]])
TEXTS = (
    (
        "mtx",
        "%%MatrixMarket matrix coordinate real general\n%\n3 3 3\n3 2 3\n1 1 1.5D0\n1 1 -1e3\n",
    ),
    ("mtx", "%%MatrixMarket matrix coordinate pattern symmetric\r\n3 3 2\r\n2 1\r\n3 3\r\n"),
    ("mtx", "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n0\n-7\n"),
    ("mtx", "%%MatrixMarket vector array double general\n2\ninf\n.5\n"),
    ("smtx", "3, 3, 3\n0 2 2 3\n2 0 1\n"),
    ("csv", "# edges\n0\t1\n2\t0\n"),
    ("csv", '\ufeff,"Target",source,weight\n0,1,2,0.5\n1,0,0,3\n'),
    ("csv", "% sym posweighted\n% 3 4 4\n1 2 5\n3 3 1 1082040961\n1 2\n"),
    ("csv", "Roads\n\nfrom;to;km;date\n0;1;2.5;2024-05-17\n1;0;4;2024-05-18\n"),
    ("csv", "0::1::5::978300760\n1::0::3::978302109\n"),
    ("csv", "0 1 {}\n1 2 {'weight': 3, 'kind': 'a'}\n"),
    ("csv", ",0,1\n0,1.5,True\n1,nan,-2\n"),
    ("csv", "# src dst time\n1\n2e3\n"),
    ("csv", "+1 1:0.7 3:1\n-1 qid:2 2:0.5\n"),
    ("csv", "% METIS\n3 2 011 1\n5 2 7\n5 1 7 3 9\n5 2 9\n"),
    ("csv", "Title\n3 1 1 1\nRUA 2 2 2 0\n(3I2) (2I2) (2E9.1)\n"),
    ("csv", "c\np sp 2 1\na 1 2 7\n"),
    ("tns", "# a matrix\n4 2 2.5\n1 1 4\n4 2 1\n"),
    ("tns", "2 1 3 1.5\n1 2 1 -2\n2 1 3 1e3\n"),
    ("tns", "3 1\n4 5 6\n1 2 3 7\n"),
)
SPARSE_SIGNATURE = (
    "kernel k(A: csr<f32>[N, N], B: coo<f32>[N, N], D: bsr<f32, 2, 2>[N, N], T: coo<f32>[N, N, N], r: i32[E])"
    " -> (C: csr<f32>[N, N], y: f32[N])"
)
SPARSE_BODIES = (
    "C[i, j] = A[i, j] + B[j, i] if i < j",
    "C[i, k] = B[i, k] * sum(A[i, j] * D[j, k] for j)",
    "C[r[e], r[e]] += 1\ny[i] = C[i, i]",
    "y[i] = max(A[i, j] - B[i, j] for j in A[i, :] | B[i, :], empty = 1)",
    "temp P: csc<f32>[N, N]\nP[i, j] = T[i, j, k] * A[k, j]\ny[j] = min(P[i, j] for i)",
    "for i in 0..N { for j in A[i, :] & B[:, i] { C[i, j] = D[i, j] } }",
)


def seeds() -> Iterator[tuple[str, bytes]]:
    for kernel in sorted(ROOT.glob("examples/*.loom")):
        yield "loom", kernel.read_bytes()
    for source in sorted([*ROOT.glob("examples/*.cpp"), *ROOT.glob("tests/frontend/*/*_test.cpp")]):
        for text in re.findall(r'R"\((\s*(?:kernel|fn) .*?)\)"', source.read_text(), re.DOTALL):
            yield "loom", text.encode()
    for page in sorted(ROOT.glob("docs/*.md")):
        for text in re.findall(
            r"^```\n((?:kernel|fn|#) .*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
        ):
            yield "loom", text.encode()
    for body in SPARSE_BODIES:
        yield "loom", f"{SPARSE_SIGNATURE} {{\n{body}\n}}".encode()
    for kind, text in TEXTS:
        yield kind, text.encode()
        yield kind, text.encode("utf-16")
        yield "gz", gzip.compress(text.encode())
    for dtype in ("<f4", ">f8", "<f2", "<u8", ">i2", "?"):
        np.save(file := io.BytesIO(), DENSE.astype(dtype).T)
        yield "npy", file.getvalue()
    for layout in ("csr", "csc", "coo", "dia", "bsr"):
        for compressed in (False, True):
            scipy.sparse.save_npz(
                file := io.BytesIO(), scipy.sparse.coo_matrix(DENSE).asformat(layout), compressed
            )
            yield "npz", file.getvalue()
    for array in DENSE[0], DENSE, np.stack([DENSE, DENSE.T]):
        coords = array.nonzero()
        np.savez(file := io.BytesIO(), format=b"coo", shape=array.shape, coords=coords, data=array[coords])
        yield "npz", file.getvalue()


if __name__ == "__main__":
    for number, (kind, contents) in enumerate(seeds()):
        folder = Path(sys.argv[1]) / kind
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"seed-{number}").write_bytes(contents)
