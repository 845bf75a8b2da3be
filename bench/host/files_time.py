"""Reading Matrix Market files of 2 and 20 million entries as csr<f32>: speed, and the peak of memory."""

import multiprocessing
import tempfile
from pathlib import Path

from processes import cost_of

ENTRIES_IN_A_ROW = 20
# It does nothing with the matrix but read it.
KERNEL = "kernel k(A: csr<f32>[M, K]) -> (y: i64[]) { y[] = M }"


def write(path: Path, entries: int, order: str) -> None:
    import numpy as np
    import scipy.io
    import scipy.sparse

    random = np.random.default_rng(0)
    size = entries // ENTRIES_IN_A_ROW
    step = size // ENTRIES_IN_A_ROW
    rows = np.arange(entries) // ENTRIES_IN_A_ROW
    columns = np.arange(entries) % ENTRIES_IN_A_ROW * step + random.integers(step, size=entries)
    keys = {"by row": rows, "by column": columns, "shuffled": random.random(entries)}[order]
    at = np.argsort(keys, kind="stable")
    values = random.standard_normal(entries, np.float32)
    matrix = scipy.sparse.coo_array((values, (rows[at], columns[at])), (size, size))
    scipy.io.mmwrite(path, matrix, symmetry="general")


def main(path: Path) -> None:
    print("entries     order      file MB  seconds  MB/s  peak MB  peak / matrix")
    for entries in (2_000_000, 20_000_000):
        for order in ("by row", "by column", "shuffled"):
            # In a process of its own, because a child's peak of memory starts from its parent's.
            writer = multiprocessing.Process(target=write, args=(path, entries, order))
            writer.start()
            writer.join()
            cost = cost_of("run", "-e", KERNEL, f"A={path}", "--target", "sim", "--no-plan")
            file = path.stat().st_size / 1e6
            matrix = (8 * entries + 4 * entries / ENTRIES_IN_A_ROW) / 1e6
            print(
                f"{entries:<11,} {order:<10} {file:7.0f} {cost.seconds:8.2f} {file / cost.seconds:5.0f}"
                f" {cost.megabytes:8.0f} {cost.megabytes / matrix:14.2f}",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "matrix.mtx")
