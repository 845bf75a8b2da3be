"""Runs clang-tidy on a build's sources, skipping those that passed before and have not changed.

usage: tidy.py BUILD_FOLDER [PATH...]
"""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sources import ROOT, all_files, with_headers

TIDY = "clang-tidy-22"  # the first to skip system headers, which makes it three times as quick
# Clang's own omp.h is in a package that would displace any other version's, so it borrows GCC's.
GCC_HEADERS = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
FLAGS = ["-Wno-unknown-warning-option", f"-idirafter{GCC_HEADERS}"]
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sparloom-lint"


def commands_of(build: Path) -> dict[Path, dict[str, str]]:
    """One compile command for each of the project's files, though several targets may build it."""
    ours = set(all_files())
    entries = reversed(json.loads((build / "compile_commands.json").read_text()))
    return {
        path: entry
        for entry in entries
        if (path := Path(entry["file"]).resolve()) in ours and path.suffix != ".cu"
    }


def stamp_of(path: Path, entry: dict[str, str], version: str) -> Path:
    """Named by all that the verdict depends on, but not by where the clone is."""
    command = entry["command"].replace(entry["directory"], "").replace(str(ROOT), "")
    digest = hashlib.sha256(f"{version}\0{command}\0".encode())
    for source in sorted({*with_headers(path), ROOT / ".clang-tidy"}):
        digest.update(hashlib.sha256(source.read_bytes()).digest())
    return PASSED / digest.hexdigest()


def passes(path: Path, stamp: Path, database: Path) -> bool:
    command = [TIDY, "--quiet", "-p", str(database), *(f"--extra-arg={flag}" for flag in FLAGS), str(path)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main(build: Path, only: list[Path]) -> int:
    commands = commands_of(build)
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(commands.values())))
    PASSED.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([TIDY, "--version"], text=True)
    chosen = [path for path in commands if not only or any(path.is_relative_to(folder) for folder in only)]
    stamps = {path: stamp_of(path, commands[path], version) for path in chosen}
    changed = [path for path, stamp in stamps.items() if not stamp.exists()]
    print(f"clang-tidy: {len(changed)} of {len(stamps)} files to check", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda path: passes(path, stamps[path], database), changed))
    return 0 if stamps and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), [Path(word).resolve() for word in sys.argv[2:]]))
