"""Sums up what the GPU benchmark printed, as the rows of the table in docs/performance.md.

usage: digest.py BENCHMARK_OUTPUT
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median


@dataclass
class Table:
    title: str
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)

    def numbers(self, column: str) -> list[float]:
        if column not in self.header:  # With `--tune 0`, the tuner's columns are left out.
            return []
        cells = (row[self.header.index(column)].split()[0] for row in self.rows)
        return [float(cell) for cell in cells if cell != "-"]

    def peers(self) -> list[str]:
        return self.header[1 : self.header.index("Untuned, us")]

    def times(self) -> list[float]:
        return self.numbers("Tuned, us") or self.numbers("Untuned, us")

    def gains(self, peer: str, times: list[float]) -> list[float]:
        return [theirs / ours for theirs, ours in zip(self.numbers(peer), times, strict=True)]


def read_tables(text: str) -> list[Table]:
    tables: list[Table] = []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if line.startswith("### "):
            tables.append(Table(line[4:]))
        elif cells[:1] == ["Case"]:
            tables[-1].header = cells
        elif cells and cells[0] not in ("---", "Geometric mean", "Worst"):
            tables[-1].rows.append(cells)
    return [table for table in tables if "Untuned, us" in table.header]


def markdown_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def summary_rows(table: Table) -> list[str]:
    rows = []
    for peer in table.peers():
        gains = table.gains(peer, table.times())
        untuned = geometric_mean(table.gains(peer, table.numbers("Untuned, us")))
        ratios = [geometric_mean(gains), min(gains), untuned]
        over_floor = 1 / geometric_mean(table.gains("Floor, us", table.times()))
        set_up = [table.numbers(column) for column in ("Compile, s", "Plan, ms", "Tune, s")]
        cells = [
            table.title,
            peer.removesuffix(", us"),
            *(f"{ratio:.2f}x" for ratio in ratios),
            f"{over_floor:.1f}x",
        ]
        rows.append(markdown_row(cells + [f"{median(times):.2g}" if times else "-" for times in set_up]))
    return rows


def main(output: Path) -> None:
    tables = read_tables(output.read_text())
    print("\n".join(row for table in tables for row in summary_rows(table)))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
