"""Checks which folders may include which."""

import sys
from collections.abc import Iterator
from pathlib import Path

from sources import PUBLIC, ROOT, all_files, find_header, included_names

# The first row that holds a file gives what it may include besides its own folder.
ALLOWED = {
    "ir": (),
    "passes": ("ir",),
    "codegen": ("ir",),
    "runtime": ("ir",),
    "frontend/include": (),
    "frontend/cli": ("frontend/include",),
    "frontend/python": ("frontend/include",),
    "frontend": ("ir", "passes", "codegen", "runtime"),
    "examples": ("frontend/include",),
    "bench": ("frontend/include",),
    "tests": ("ir", "passes", "codegen", "runtime", "frontend"),
}
# Inside these, a folder may include only those before it, and the files beside the folders come last.
ORDERS = {
    "passes": "analysis graph coiteration gradient sparse schedule tiles strategy loops threads barriers",
    "frontend": "include errors lang derive dsl io backend driver c cli python",
    "frontend/driver": "call compile run tune expand plan tools",
}
PRIVATE_LIBRARIES = (
    "fmt/",
    "nlohmann/",
    "CLI/",
    "llvm/",
    "fast_float/",
    "cuda",
    "nvrtc",
    "zip",
    "zlib",
    "xxhash",
)


def rank(path: Path, parent: str) -> int:
    order = ORDERS[parent].split()
    first, *rest = path.relative_to(ROOT / parent).parts
    return order.index(first) if rest else len(order)


def comes_later(header: Path, path: Path) -> bool:
    common = (
        parent for parent in ORDERS if all(each.is_relative_to(ROOT / parent) for each in (header, path))
    )
    return any(rank(header, parent) > rank(path, parent) for parent in common)


def faults(path: Path) -> Iterator[str]:
    own = next(folder for folder in ALLOWED if path.is_relative_to(ROOT / folder))
    for name in included_names(path):
        header = find_header(name, path)
        if header and not any(header.is_relative_to(ROOT / folder) for folder in (own, *ALLOWED[own])):
            yield f"{own}/ may not include {name}"
        if header and comes_later(header, path):
            yield f"{name} is in a later folder than this file"
        if not header and path.is_relative_to(PUBLIC) and name.startswith(PRIVATE_LIBRARIES):
            yield f"a public header may not include {name}"
        if name == "fmt/core.h":
            yield "include <fmt/format.h>: a current fmt has no fmt::format in <fmt/core.h>"


def main() -> int:
    reports = [f"{path.relative_to(ROOT)}: error: {fault}" for path in all_files() for fault in faults(path)]
    for report in reports:
        print(report, file=sys.stderr)
    return 1 if reports else 0


if __name__ == "__main__":
    sys.exit(main())
