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
)


def seeds() -> Iterator[tuple[str, bytes]]:
    for kernel in sorted(ROOT.glob("examples/*.loom")):
        yield "loom", kernel.read_bytes()
    for source in sorted([*ROOT.glob("examples/*.cpp"), *ROOT.glob("tests/frontend/*/*_test.cpp")]):
        for text in re.findall(r'R"\((\s*(?:kernel|fn) .*?)\)"', source.read_text(), re.DOTALL):
            yield "loom", text.encode()
    for kind, text in TEXTS:
        yield kind, text.encode()
        yield kind, text.encode("utf-16")
        yield "gz", gzip.compress(text.encode())
    for dtype in ("<f4", ">f8", "<f2", "<u8", ">i2", "?"):
        np.save(file := io.BytesIO(), DENSE.astype(dtype).T)
        yield "npy", file.getvalue()
    for layout in ("csr", "csc", "coo"):
        for compressed in (False, True):
            scipy.sparse.save_npz(
                file := io.BytesIO(), scipy.sparse.coo_matrix(DENSE).asformat(layout), compressed
            )
            yield "npz", file.getvalue()


if __name__ == "__main__":
    for number, (kind, contents) in enumerate(seeds()):
        folder = Path(sys.argv[1]) / kind
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"seed-{number}").write_bytes(contents)
