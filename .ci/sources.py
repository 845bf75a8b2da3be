"""The project's C and C++ files, and what each includes."""

import functools
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PUBLIC = ROOT / "frontend/include"
FOLDERS = ("ir", "passes", "codegen", "runtime", "frontend", "tests", "examples", "bench")

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.MULTILINE)


def all_files() -> list[Path]:
    paths = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))
    return sorted(path for path in paths if path.suffix in (".c", ".cpp", ".cu", ".h"))


@functools.cache
def included_names(path: Path) -> list[str]:
    return _INCLUDE.findall(path.read_text())


def find_header(name: str, includer: Path) -> Path | None:
    """The project's file that an include names; None for another library's."""
    candidates = (folder / name for folder in (includer.parent, ROOT, PUBLIC))
    return next((path.resolve() for path in candidates if path.is_file()), None)


def with_headers(path: Path) -> set[Path]:
    found, waiting = {path}, [path]
    while waiting:
        includer = waiting.pop()
        headers = {find_header(name, includer) for name in included_names(includer)}
        new = {header for header in headers if header} - found
        found |= new
        waiting += new
    return found


if __name__ == "__main__":
    print("\n".join(str(path.relative_to(ROOT)) for path in all_files()))
