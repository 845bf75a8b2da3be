"""Turns what the GPU benchmark printed into docs/gpu_cases.md and docs/gpu.svg, and prints a summary.

usage: digest.py BENCHMARK_OUTPUT
"""

import re
import sys
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from statistics import geometric_mean, median

DOCS = Path(__file__).resolve().parents[2] / "docs"


@dataclass
class Table:
    title: str
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)

    def numbers(self, column: str) -> list[float]:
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


def cases_page(tables: list[Table]) -> str:
    lines = [
        "# Every GPU case",
        "",
        "Microseconds. [Performance](performance.md#gpu) has the method and the means.",
    ]
    for table in tables:
        columns = ["Case", *table.peers(), "Untuned, us", "Tuned, us", "Floor, us"]
        columns = [name for name in columns if name == "Case" or table.numbers(name)]
        lines += ["", f"## {table.title}", "", markdown_row([name.removesuffix(", us") for name in columns])]
        lines.append(markdown_row(["---"] + ["---:"] * (len(columns) - 1)))
        for row in table.rows:
            lines.append(
                markdown_row([re.sub(r" \(.*", "", row[table.header.index(name)]) for name in columns])
            )
    return "\n".join(lines) + "\n"


def short_title(table: Table) -> str:
    return re.split(", (?:beside|with B|timed|8 heads|f16 table|width)", table.title)[0]


def chart(tables: list[Table]) -> str:
    """A bar for each workload's mean gain on each library, and a dot for each of its cases."""
    left, step, unit, most = 380, 24, 70, 6
    bars = [
        (f"{short_title(table)} / {peer.removesuffix(', us')}", table.gains(peer, table.times()))
        for table in tables
        for peer in table.peers()
        if re.match("cu|Dense cu|torch|Py|index_add", peer)
    ]
    bottom = step * (len(bars) + 1)
    shapes = ['<rect width="100%" height="100%" fill="white"/>']
    for place, (label, gains) in enumerate(bars, 1):
        y, mean = step * place, geometric_mean(gains)
        shapes.append(f'<text x="{left - 8}" y="{y + 4}" text-anchor="end">{escape(label)}</text>')
        shapes.append(
            f'<rect x="{left}" y="{y - 8}" width="{unit * min(mean, most):.0f}" height="16" fill="#9cc3e6"/>'
        )
        shapes += [
            f'<circle cx="{left + unit * min(gain, most):.0f}" cy="{y}" r="2" fill="#1f4e79"/>'
            for gain in gains
        ]
        shapes.append(
            f'<text x="{left + unit * most + 12}" y="{y + 4}" font-weight="bold">{mean:.2f}x</text>'
        )
    shapes.append(f'<path d="M{left + unit} 8V{bottom - 8}" stroke="#c00000"/>')
    for gain in range(most + 1):
        label = f"{gain}x{'+' if gain == most else ''}"
        shapes.append(f'<text x="{left + unit * gain}" y="{bottom + 6}" text-anchor="middle">{label}</text>')
    size = f'width="{left + unit * most + 70}" height="{bottom + 16}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *shapes, "</svg>", ""])


def main(output: Path) -> None:
    tables = read_tables(output.read_text())
    (DOCS / "gpu_cases.md").write_text(cases_page(tables))
    (DOCS / "gpu.svg").write_text(chart(tables))
    print("\n".join(row for table in tables for row in summary_rows(table)))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
